"""Faults that can be planted in a detection task."""

from __future__ import annotations

import json
from collections.abc import Mapping
from random import Random

from PIL import ImageOps

from tracks.core.base import Probe
from tracks.core.errors import TaskError
from tracks.core.task import CARD, Case, Task
from tracks.detection.boxes import IMAGE, Boxes, DetectionSpec, by_rank, read_references
from tracks.detection.candidates import COLUMNS, IN_FRACTIONS
from tracks.detection.metrics import count_references, match
from tracks.kit.images import image_size, read_image

_SHARE = 0.6
_CONFIDENT = 0.5
_SWAPPED = ("y1", "x1", "y2", "x2", *COLUMNS[4:])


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
        path.unlink()  # it may be a hard link to the clean task's file
        path.write_text(text, encoding="utf-8")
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
}
