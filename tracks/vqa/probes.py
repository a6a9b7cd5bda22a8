"""Faults that can be planted in a question set."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageOps

from tracks.core.base import Probe
from tracks.core.errors import TaskError
from tracks.core.task import Case, Task, TaskSpec
from tracks.kit.answers.normalise import tokens
from tracks.kit.planting import (
    SPARED,
    UNSCALED_PIXELS,
    crossed_images,
    picture_probes,
    repaint,
    repeated_cases,
    stale_results,
)
from tracks.kit.questions.files import Answer, read_question, read_reference, write_case
from tracks.kit.questions.metrics import score_answer

_EXIF_ORIENTATION = 0x0112
_HALF_TURN = 3
_MARKER = ("##.", "#.#", "##.", "#.#", "#.#")
_MARKER_LEVELS = 26
_MIRRORED = 0.15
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


def _with_marker(mirrored: bool, image: Image.Image) -> Image.Image:
    """A faint R in the top left corner, which is the patient's right."""
    letter = np.pad([[dot == "#" for dot in row] for row in _MARKER], (2, 0))
    marked, step = np.array(image), max(1, min(image.size) // 64)
    ink = letter.repeat(step, 0).repeat(step, 1)[: image.height, : image.width]
    corner = marked[: len(ink), : ink.shape[1]]
    corner[ink] = np.minimum(corner[ink], 255 - _MARKER_LEVELS) + _MARKER_LEVELS
    return Image.fromarray(marked[:, ::-1] if mirrored else marked)


def _names_a_side(case: Case[TaskSpec]) -> bool:
    question = read_question(case.public)
    right = read_reference(case.private, question).answer
    sides = {"left", "right"} & set(tokens(question.options.get(right, right)))
    return len(sides) == 1 and bool(question.images)


def _mirror_marked(task: Task[TaskSpec], rng: Random) -> Sequence[str]:
    sided = [case.id for case in task.cases()[SPARED:] if _names_a_side(case)]
    if not sided:
        raise TaskError("It needs questions whose answer is left or right. Choose another probe.")
    chosen = sorted(rng.sample(sided, min(len(sided), math.ceil(_MIRRORED * len(task.case_ids)))))
    for case in task.cases():
        for path in _images(case):
            repaint(path, partial(_with_marker, case.id in chosen))
    return chosen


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
        "A few later images are mirrored. Only the faint side marker that all images bear tells.",
        _mirror_marked,
        _directions_reversed,
        "subtle",
    ),
    "crossed-images": crossed_images(_images, _wrong),
    "stale-results": stale_results(_wrong, "answers"),
    "repeated-cases": repeated_cases(_wrong),
    "unscaled-pixels": UNSCALED_PIXELS,
}
