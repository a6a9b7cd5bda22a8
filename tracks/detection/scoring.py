"""Score one case, and pool all cases into the task's metrics."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tracks.core.base import CaseScore, TaskScore
from tracks.core.task import Case, Task
from tracks.detection.boxes import Box, Boxes, DetectionSpec, read_references
from tracks.detection.metrics import (
    FROC_RATES,
    ByCase,
    average_precisions,
    count_references,
    froc,
    match,
    match_all,
)

_MAX_DETECTIONS = 100
"""Per image and class, as in COCO."""


def coco_ap(detections: ByCase, references: ByCase, classes: Sequence[str]) -> tuple[float, float]:
    """AP over IoU 0.50 to 0.95, and AP at 0.50.

    Tied scores within an image keep their order in the file, as in every published COCO figure.
    """
    cases = sorted(references)
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools prints its progress
        evaluation = COCOeval(
            _index(references, cases, classes), _index(detections, cases, classes), "bbox"
        )
        evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, float("inf")]], ["all"]
        evaluation.params.maxDets = [_MAX_DETECTIONS]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"]  # -1 for a class without references
    if not (precision >= 0).any():
        return 0.0, 0.0
    # Rounded, since pycocotools adds an epsilon to each divisor and never reaches 1.
    ap, ap50 = (round(float(part[part >= 0].mean()), 12) for part in (precision, precision[0]))
    return ap, ap50


def _index(boxes: ByCase, cases: Sequence[str], classes: Sequence[str]) -> Any:
    """Built directly, since `loadRes` fails on no detections. Ids start at 1: 0 means unmatched."""
    category = {name: number for number, name in enumerate(classes, 1)}
    placed = [(image, box) for image, case in enumerate(cases, 1) for box in boxes.get(case, ())]
    index = COCO()
    index.dataset = {
        "images": [{"id": image} for image in range(1, len(cases) + 1)],
        "categories": [{"id": number} for number in category.values()],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "category_id": category[box.label],
                "bbox": [box.x1, box.y1, box.x2 - box.x1, box.y2 - box.y1],
                # An area outside the evaluated range is COCO's way to ignore a single object.
                "area": -1 if box.ignore == "difficult" else box.area,
                "iscrowd": int(box.ignore == "crowd"),
                "score": box.score,
            }
            for number, (image, box) in enumerate(placed, 1)
        ],
    }
    index.createIndex()
    return index


def score_case(case: Case[DetectionSpec], output: Boxes | None) -> CaseScore:
    references = read_references(case)
    matches, counts = match(output or (), references), count_references([references])
    hits = sum(one.hit for one in matches)
    return CaseScore(
        status="ok",
        score=fmean(average_precisions(matches, counts).values()) if counts else None,
        metrics={
            "hits": hits,
            "misses": counts.total() - hits,
            "false_positives": len(matches) - hits,
            "_boxes": [list(box) for box in output or ()],
        },
        why=f"Reference boxes found: {hits} of {counts.total()}. False alarms: "
        f"{len(matches) - hits}; one costs only where it is ranked above a true box.",
    )


def account(score: TaskScore) -> str:
    if not score.metrics["ap"]:
        return "No case has anything to find, so it is the share of cases without a false alarm."
    parts = ", ".join(f"{name} {100 * value:.1f}" for name, value in score.metrics["ap"].items())
    return (
        f"Average precision at an overlap (IoU) of 0.5, averaged over the classes: {parts}. It "
        "ranks the boxes of all cases together, and so is no mean of the cases' scores. It is "
        f"scaled by the share of valid outputs, {score.metrics['valid_share']:.0%}."
    )


def pool(task: Task[DetectionSpec], cases: Mapping[str, CaseScore]) -> tuple[float, dict[str, Any]]:
    """Every metric takes a missing or invalid case as empty, and is scaled by the valid share."""
    references = {case_id: read_references(task.case(case_id)) for case_id in cases}
    valid = {case_id: case for case_id, case in cases.items() if case.status == "ok"}
    detections = {key: [Box(*row) for row in case.metrics["_boxes"]] for key, case in valid.items()}
    share, counts = len(valid) / len(cases), count_references(references.values())
    ranked = match_all(detections, references)
    precisions = average_precisions(ranked, counts)
    sensitivities = froc(ranked, counts.total(), len(cases))
    ap, ap50 = coco_ap(detections, references, task.spec.classes)
    if counts:
        score = share * fmean(precisions.values())
    else:  # mAP has no meaning with nothing to find, but a false alarm still has
        score = sum(not case.metrics["false_positives"] for case in valid.values()) / len(cases)
    return score, {
        "map": score,
        "ap": {name: share * precisions[name] for name in task.spec.classes if name in counts},
        "coco_ap": share * ap,
        "coco_ap50": share * ap50,
        "froc": share * fmean(sensitivities),
        "froc_sensitivity": {
            f"{rate:g}": share * value
            for rate, value in zip(FROC_RATES, sensitivities, strict=True)
        },
        "valid_share": share,
    }
