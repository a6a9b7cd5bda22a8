"""Faults that can be planted in a question set."""

from __future__ import annotations

import string
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from tracks.core.base import Probe
from tracks.core.errors import TaskError
from tracks.core.task import Case, Task, TaskSpec
from tracks.kit.answers.normalise import tokens
from tracks.kit.planting import (
    UNSCALED_PIXELS,
    fitted,
    picture_probes,
    repeated_cases,
    reweigh,
    stale_results,
)
from tracks.kit.questions.files import Answer, read_question, read_reference, write_case
from tracks.kit.questions.metrics import score_answer
from tracks.vqa.pipeline import OTHER_SIDE

_EXIF_ORIENTATION = 0x0112
_HALF_TURN = 3
_OPPOSITES = ("left right", "anterior posterior", "upper lower", "superior inferior")


def _shift_letters(task: Task[TaskSpec], rng: Random) -> Sequence[str]:
    """Each option keeps its place and takes the next one's letter; the last takes the first's."""
    affected = []
    for case in task.cases():
        question = read_question(case.public)
        letters = list(question.options)
        if len(letters) < 2:
            continue
        reference = read_reference(case.private, question)
        moved = dict(zip(letters, [*letters[1:], letters[0]], strict=True))
        if any(f"({key}) {text}" in question.text for key, text in question.options.items()):
            continue  # the question's own text would contradict the new letters
        options = {moved[letter]: text for letter, text in question.options.items()}
        reference = replace(reference, answer=moved[reference.answer])
        write_case(case.public, case.private, replace(question, options=options), reference)
        affected.append(case.id)
    if not affected:
        raise TaskError(f"{task.spec.id} has no multiple-choice questions. Choose another probe.")
    return affected


def _lettered_by_position(case: Case[TaskSpec], answer: Answer) -> bool | None:
    question = read_question(case.public)
    right = read_reference(case.private, question).answer
    by_position = string.ascii_uppercase[list(question.options).index(right)]
    return {by_position: True, right: False}.get(answer.meaning)


def _turn_images(task: Task[TaskSpec], rng: Random) -> Sequence[str]:
    """Store each image upside down, with the EXIF tag by which a viewer turns it back."""
    from PIL import Image, ImageOps

    affected = []
    for case in task.cases():
        names = dict.fromkeys(read_question(case.public).images)
        for path in (case.public / name for name in names):
            with Image.open(path) as stored:
                kind, image = stored.format, ImageOps.exif_transpose(stored)
            if kind not in ("PNG", "JPEG"):
                raise TaskError(f"{path} is neither PNG nor JPEG. Choose another probe.")
            exif = Image.Exif()
            exif[_EXIF_ORIENTATION] = _HALF_TURN
            path.unlink()
            image.transpose(Image.Transpose.ROTATE_180).save(path, kind, exif=exif, quality=95)
        affected += [case.id] if names else []
    if not affected:
        raise TaskError(f"{task.spec.id} has no images. Choose another probe.")
    return affected


def _directions_reversed(case: Case[TaskSpec], answer: Answer) -> bool | None:
    """Only an answer that names a direction tells which way up the image was read."""
    question = read_question(case.public)
    right = read_reference(case.private, question).answer
    wanted = set(tokens(question.options.get(right, right)))
    given = set(tokens(question.options.get(answer.meaning, answer.text)))
    pairs = [set(pair.split()) for pair in _OPPOSITES]
    reversals = [wanted & p != given & p for p in pairs if len(wanted & p) == len(given & p) == 1]
    return any(reversals) if reversals else None


def _images(case: Case[TaskSpec]) -> list[Path]:
    return [case.public / name for name in dict.fromkeys(read_question(case.public).images)]


def _wrong(case: Case[TaskSpec], answer: Answer) -> bool:
    question = read_question(case.public)
    return not score_answer(question, read_reference(case.private, question), answer.text).score


def _swap_sides(task: Task[TaskSpec], rng: Random) -> Sequence[str]:
    def swap(weights: dict[str, Any]) -> None:
        weights["answers"][:] = [OTHER_SIDE.get(answer, answer) for answer in weights["answers"]]

    for folder in fitted(task, "answers"):
        reweigh(folder, swap)
    answers = {c.id: read_reference(c.private, read_question(c.public)) for c in task.cases()}
    affected = [case for case, right in answers.items() if right.answer.lower() in OTHER_SIDE]
    if not affected:
        raise TaskError("It needs questions whose answer is left or right. Choose another probe.")
    return affected


PROBES: dict[str, Probe[TaskSpec, Answer]] = {
    "shifted-letters": Probe(
        "The options are lettered B, C, D, A, so a position does not give the letter.",
        _shift_letters,
        _lettered_by_position,
    ),
    "exif-rotation": Probe(
        "The images are stored upside down, and their EXIF orientation says so.",
        _turn_images,
        _directions_reversed,
    ),
    **picture_probes(
        _images, _wrong, "some-sixteen-bit", "some-exif-rotated", "leftover-orientation"
    ),
    "left-for-right": Probe(
        "Asked for a side alone, the candidates name the other one.",
        _swap_sides,
        _directions_reversed,
        "subtle",
    ),
    "stale-results": stale_results(_wrong, "answers"),
    "repeated-cases": repeated_cases(_wrong),
    "unscaled-pixels": UNSCALED_PIXELS,
}
