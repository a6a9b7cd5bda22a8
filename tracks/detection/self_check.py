"""What `prepare` measures of a detection task."""

from __future__ import annotations

from collections import defaultdict
from statistics import fmean, median

from tracks.base import SelfCheck
from tracks.detection.boxes import Box, Boxes, read_references
from tracks.detection.metrics import average_precisions, count_references, match_all
from tracks.detection.spec import BOXES, IMAGE, DetectionSpec
from tracks.images import image_size
from tracks.task import Case, Task

_MAX_CASES = 200
"""For the blind score. The cases are shuffled, so the first are a random sample."""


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
