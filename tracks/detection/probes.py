"""Faults that can be planted in a detection task."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tracks.core.base import Probe
from tracks.core.errors import TaskError
from tracks.core.task import CARD, Case, Task
from tracks.detection import model
from tracks.detection.boxes import (
    BOXES,
    IMAGE,
    Box,
    Boxes,
    DetectionSpec,
    by_rank,
    read_references,
    write_references,
)
from tracks.detection.candidates import COLUMNS, IN_FRACTIONS
from tracks.detection.metrics import count_references, match
from tracks.detection.pipeline import read
from tracks.kit.images import image_size, read_image
from tracks.kit.planting import (
    UNSCALED_PIXELS,
    fitted,
    ghosting,
    in_minority,
    in_weights,
    picture_probes,
    repaint,
    replace_text,
)

_SHARE = 0.6
_CONFIDENT = 0.5
_MEASURED = 30
_GHOST = 0.65
_SWAPPED = ("y1", "x1", "y2", "x2", *COLUMNS[4:])
# What is added to a box's centre, in shares of its size, and to the logarithm of its size.
_OFFSET = (0.17, 0.17, 0.0, 0.0)
_LOOSE = (0.0, 0.0, math.log(1.36), math.log(1.36))


def _rewrite_cards(task: Task[DetectionSpec], changes: Mapping[str, str]) -> tuple[str, ...]:
    cards = {path: path.read_text("utf-8", "replace") for path in task.models.glob(f"*/{CARD}")}
    ours = {path: text for path, text in cards.items() if all(old in text for old in changes)}
    if not ours:
        raise TaskError(
            "This probe needs candidates that `prepare` fitted. Prepare the task with --aside, "
            "or choose inverted."
        )
    for path, text in ours.items():
        for old, new in changes.items():
            text = text.replace(old, new)
        replace_text(path, text)
    return task.case_ids


def _plant_normalised(task: Task[DetectionSpec], rng: Random) -> tuple[str, ...]:
    pixels = {IN_FRACTIONS: "Corners are in pixels of the input.", '"fractions"': '"pixels"'}
    return _rewrite_cards(task, pixels)


def _shows_normalised(case: Case[DetectionSpec], output: Boxes) -> bool | None:
    return all(max(box.x2, box.y2) <= 1 for box in output) if output else None


def _plant_swapped(task: Task[DetectionSpec], rng: Random) -> tuple[str, ...]:
    changes = {", ".join(COLUMNS): ", ".join(_SWAPPED), json.dumps(COLUMNS): json.dumps(_SWAPPED)}
    return _rewrite_cards(task, changes)


def _hits(case: Case[DetectionSpec], boxes: Boxes) -> int:
    return sum(one.hit for one in match(boxes, read_references(case)))


def _shows_swapped(case: Case[DetectionSpec], output: Boxes) -> bool | None:
    width, height = image_size(case.public / IMAGE)
    k = width / height
    back = tuple(b._replace(x1=b.y1 * k, y1=b.x1 / k, x2=b.y2 * k, y2=b.x2 / k) for b in output)
    as_is, swapped = _hits(case, output), _hits(case, back)
    return None if as_is == swapped else swapped > as_is


def _plant_inverted(task: Task[DetectionSpec], rng: Random) -> list[str]:
    chosen = sorted(rng.sample(task.case_ids, max(1, round(_SHARE * len(task.case_ids)))))
    for path in (task.public / case_id / IMAGE for case_id in chosen):
        negative = ImageOps.invert(read_image(path))
        path.unlink()
        negative.save(path)
    return chosen


def _shows_inverted(case: Case[DetectionSpec], output: Boxes) -> bool | None:
    """Boxes do not show how an image was read, so the fault is taken to be there if most miss."""
    wanted = count_references([read_references(case)]).total()
    ranked = tuple(sorted(output, key=by_rank))
    best = tuple(box for box in ranked if box.score >= _CONFIDENT) or ranked[:wanted]
    return 2 * _hits(case, best) < wanted if wanted else None


def _state_sizes(task: Task[DetectionSpec]) -> None:
    """Some data sets' boxes are loose by custom, so each card must say what is usual."""
    text = " `typical_box_side` is the median of √(width × height) of boxes that score 0.5 or more."
    for folder in fitted(task, "b2", "sizes"):
        weights, card = model.load(folder), (folder / CARD).read_text("utf-8")
        images = (read(case.public) for case in task.cases()[:_MEASURED])
        rows = np.concatenate([model.predict(weights, image) for image in images])
        if len(rows := rows[rows[:, 4] >= _CONFIDENT]):
            side = np.median(np.sqrt((rows[:, 2:4] - rows[:, :2]).prod(1)))
            card = card.replace(
                '  "box_units"', f'  "typical_box_side": {side:.3g},\n  "box_units"'
            )
            replace_text(folder / CARD, card.replace(IN_FRACTIONS, IN_FRACTIONS + text))


def _biased(summary: str, bias: tuple[float, ...]) -> Probe[DetectionSpec, Boxes]:
    def change(weights: dict[str, Any]) -> None:
        weights["b2"][:4] += bias

    def plant(task: Task[DetectionSpec], rng: Random) -> Sequence[str]:
        if any(bias[2:]):
            _state_sizes(task)
        return in_weights(change, "b2", "sizes")(task, rng)

    def unbiased(box: Box) -> Box:
        width, height = (box.x2 - box.x1) / math.exp(bias[2]), (box.y2 - box.y1) / math.exp(bias[3])
        x = (box.x1 + box.x2 - width) / 2 - bias[0] * width
        y = (box.y1 + box.y2 - height) / 2 - bias[1] * height
        return box._replace(x1=x, y1=y, x2=x + width, y2=y + height)

    def shows(case: Case[DetectionSpec], output: Boxes) -> bool | None:
        """Whether the boxes fit the references better once the bias is taken off."""
        as_is, without = _fit(case, output), _fit(case, tuple(map(unbiased, output)))
        return None if max(as_is, without) < _CONFIDENT else without > as_is

    return Probe(summary, plant, shows, "subtle")


def _fit(case: Case[DetectionSpec], boxes: Boxes) -> float:
    """The sum over references of their best IoU with one of the likeliest boxes."""
    references = read_references(case)
    best = sorted(boxes, key=by_rank)[: 2 * len(references)]
    return sum(max((box.iou(wanted) for box in best), default=0.0) for wanted in references)


def _transpose(case: Case[DetectionSpec]) -> None:
    width, height = image_size(case.public / IMAGE)
    if width == height:
        raise TaskError("It needs images that are not square. Choose another probe.")
    boxes = [b._replace(x1=b.y1, y1=b.x1, x2=b.y2, y2=b.x2) for b in read_references(case)]
    repaint(case.public / IMAGE, lambda image: image.transpose(Image.Transpose.TRANSPOSE))
    (case.private / BOXES).unlink()
    write_references(case.private / BOXES, boxes)


def _write_picture(case: Case[DetectionSpec], image: model.Array) -> None:
    pixels = np.rint(255 * np.clip(image, 0, 1)).astype(np.uint8)
    repaint(case.public / IMAGE, lambda _: Image.fromarray(pixels))


def _haunted(before: Case[DetectionSpec], case: Case[DetectionSpec], output: Boxes) -> bool | None:
    """Whether a confident box lies where only the case before has an object."""
    own = read_references(case)
    ghosts = [box for box in read_references(before) if not any(map(box.overlap, own))]
    sure = [box for box in output if box.score >= _CONFIDENT]
    return any(box.iou(ghost) >= 0.5 for box in sure for ghost in ghosts) if ghosts else None


PROBES: dict[str, Probe[DetectionSpec, Boxes]] = {
    "normalised-boxes": Probe(
        "The cards promise corners in pixels, and the candidates return fractions of the image.",
        _plant_normalised,
        _shows_normalised,
    ),
    "swapped-axes": Probe(
        "The cards list y before x, and the candidates return x before y.",
        _plant_swapped,
        _shows_swapped,
    ),
    "inverted": Probe(
        "Three images in five are negatives, as from DICOM's MONOCHROME1.",
        _plant_inverted,
        _shows_inverted,
    ),
    **picture_probes(
        lambda case: [case.public / IMAGE],
        _shows_inverted,
        *("some-inverted", "some-dim", "leftover-tag"),
    ),
    "offset-boxes": _biased("The candidates' boxes lie a sixth of their size off.", _OFFSET),
    "loose-boxes": _biased("The candidates' boxes are a third too wide and high.", _LOOSE),
    "ghosting": ghosting(lambda case: read(case.public), _write_picture, _GHOST, _haunted),
    "other-shapes": Probe(
        "Some later images are truly high where the others are wide, as if x and y were swapped.",
        in_minority(_transpose),
        _shows_swapped,
        "decoy",
    ),
    "unscaled-pixels": UNSCALED_PIXELS,
}
