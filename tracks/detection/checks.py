"""What is checked without scoring: whether an output is sane, and whether a new task is."""

from __future__ import annotations

from collections import defaultdict
from statistics import fmean, median

from tracks.core.base import SelfCheck
from tracks.core.task import Case, Task
from tracks.detection.boxes import BOXES, IMAGE, Box, Boxes, DetectionSpec, by_rank, read_references
from tracks.detection.metrics import average_precisions, count_references, match_all
from tracks.kit.images import image_size

_CONFIDENT = 0.5
_REPEATED_IOU = 0.7
_COMPARED = 200
_MANY = 10
_MAX_CASES = 200
"""For the blind score. The cases are shuffled, so the first are a random sample."""


def implausible(boxes: Boxes, size: tuple[int, int]) -> str | None:
    """No box at all is plausible: a case may be normal."""
    if not boxes:
        return None
    image = Box("", 0, 0, *size)
    if all(max(box.x2, box.y2) <= 1.5 for box in boxes) and min(size) > 4:
        return "every box lies in the first pixel, as if its corners were fractions of the image"
    if _most([min(box.x2 - box.x1, box.y2 - box.y1) < 1 for box in boxes]):
        return "most boxes are thinner than a pixel"
    if _most([box.overlap(image) < 0.7 * box.area for box in boxes]):
        return "most boxes reach far outside the image"
    if _most([box.overlap(image) > 0.98 * image.area for box in boxes]):
        return "most boxes cover the whole image"
    sure = [box for box in sorted(boxes, key=by_rank) if box.score >= _CONFIDENT][:_COMPARED]
    repeated = [
        any(box.label == other.label and box.iou(other) > _REPEATED_IOU for other in sure[:rank])
        for rank, box in enumerate(sure)
    ]
    if len(sure) >= _MANY and _most(repeated):
        return "most confident boxes repeat another, as if overlaps were not suppressed"
    return None


def _most(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def self_check(spec: DetectionSpec) -> SelfCheck[DetectionSpec, Boxes]:
    nothing = "there is no box, other than crowds and those marked difficult"
    return SelfCheck(spec, BOXES, _extents, _blind_scores, nothing, spec.classes)


def _extents(case: Case[DetectionSpec], output: Boxes) -> dict[str, tuple[float, ...]]:
    """In shares of the image. Several boxes of a class have a median size, but no one place."""
    width, height = image_size(case.public / IMAGE)
    by_class = defaultdict(list)
    for box in read_references(case):
        if not box.ignore:
            centre = (box.x1 + box.x2) / 2 / width, (box.y1 + box.y2) / 2 / height
            by_class[box.label].append((box.area / width / height, *centre))
    return {
        name: rows[0] if len(rows) == 1 else (median(row[0] for row in rows),)
        for name, rows in by_class.items()
    }


def _blind_scores(task: Task[DetectionSpec]) -> dict[str, float]:
    references = {case.id: read_references(case) for case in task.cases()[:_MAX_CASES]}
    given = next((key for key, boxes in references.items() if boxes), "")
    boxes = [Box(*box[:5]) for box in references.pop(given, ())]
    ranked = match_all(dict.fromkeys(references, boxes), references)
    precisions = average_precisions(ranked, count_references(references.values()))
    return {"one case's boxes for all others": fmean(precisions.values())} if precisions else {}
