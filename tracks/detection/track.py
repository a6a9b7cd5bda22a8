"""The detection track. NumPy and the rest are imported at first use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracks.core.base import Briefing, CaseScore, Probe, SelfCheck, TaskScore, Track, Trivial
from tracks.core.dataset import Layout, Request
from tracks.core.task import Candidate, Case, PublicCase, Task
from tracks.detection.boxes import (
    BOXES,
    IMAGE,
    MAX_BOXES,
    Boxes,
    DetectionSpec,
    by_rank,
    check_references,
    read_output,
    read_references,
)
from tracks.detection.checks import implausible

if TYPE_CHECKING:
    from PIL.Image import Image


def _size(case: PublicCase[DetectionSpec]) -> tuple[int, int]:
    from tracks.kit.images import image_size

    return image_size(case.public / IMAGE)


class Detection(Track[DetectionSpec, Boxes]):
    name = "detection"
    spec_type = DetectionSpec
    public_files = (IMAGE,)
    private_files = (BOXES,)
    output_file = BOXES
    max_output_bytes = 2 << 20
    thread_safe = True

    def briefing(self, spec: DetectionSpec) -> Briefing:
        return Briefing(
            goal="Find every object of the listed `classes` in each image, and give its box.",
            inputs=f"`{IMAGE}`: one image. It may hold no object, one, or many.",
            output=(
                '`{"boxes": [{"class": "NAME", "x1": 10.5, "y1": 20, "x2": 48, "y2": 61.5, '
                '"score": 0.9}]}`, with an empty list where nothing is found. Corners are in '
                "pixels from the image's top left corner, x to the right and y down, with x1 < x2, "
                "y1 < y2 and the box's centre inside the image. `class` is one of `classes`. "
                f"`score` is your confidence from 0 to 1, and 1 if left out. At most {MAX_BOXES:,} "
                "boxes. One bad box makes the case invalid."
            ),
            scoring=(
                "Pascal VOC mAP (all points, IoU 0.5) over the classes that have references, with "
                "the boxes of all cases ranked together by `score`. A second box on one object is "
                "a false positive. A missing or invalid case counts as having no boxes, and mAP is "
                "then multiplied by the share of valid cases. COCO AP and FROC are reported too."
            ),
            targets=spec.classes,
            facts={"classes": list(spec.classes)},
            setup_hint="Look at the size, the channels and the brightness of every image, and "
            "compare them with what the model expects.",
            validate_hint="Read each pilot output back and lay its boxes over the image: are they "
            "in pixels, on the objects, and of the right class?",
        )

    def check(self, case: PublicCase[DetectionSpec], path: Path) -> Boxes:
        return read_output(path, case.spec.classes, _size(case))

    def plausible(self, case: PublicCase[DetectionSpec], output: Boxes) -> str | None:
        return implausible(output, _size(case))

    def trivial(self, case: PublicCase[DetectionSpec], output: Boxes) -> Trivial | None:
        return None if output else "empty"

    def digest(self, output: Boxes) -> str:
        return super().digest(tuple(sorted(output, key=by_rank)))

    def ensure_scorable(self, task: Task[DetectionSpec]) -> None:
        for case in task.cases():
            check_references(case, _size(case))

    def cautions(self, task: Task[DetectionSpec]) -> Sequence[str]:
        if any(not box.ignore for case in task.cases() for box in read_references(case)):
            return ()
        return (
            "No reference has a box to find, so an empty submission scores 1. If the task is from "
            "CVAT, prepare it again.",
        )

    def score_case(self, case: Case[DetectionSpec], output: Boxes | None) -> CaseScore:
        from tracks.detection.scoring import score_case

        return score_case(case, output)

    def pool(
        self, task: Task[DetectionSpec], cases: Mapping[str, CaseScore]
    ) -> tuple[float, dict[str, Any]]:
        from tracks.detection.scoring import pool

        return pool(task, cases)

    def account(self, spec: DetectionSpec, score: TaskScore) -> str:
        from tracks.detection.scoring import account

        return account(score)

    def layouts(self) -> Mapping[str, Layout]:
        from tracks.detection.demo import generate
        from tracks.detection.layouts import automedbench, coco, vindr, voc, yolo

        return {
            "coco": coco.read,
            "vindr": vindr.read,
            "voc": voc.read,
            "yolo": yolo.read,
            "automedbench": automedbench.read,
            "demo": generate,
        }

    def fit(
        self, aside: Task[DetectionSpec], models: Path, request: Request
    ) -> Sequence[Candidate]:
        from tracks.detection.candidates import fit_candidates

        return fit_candidates(aside, models, request.seed)

    def self_check(self, spec: DetectionSpec) -> SelfCheck[DetectionSpec, Boxes]:
        from tracks.detection.checks import self_check

        return self_check(spec)

    def picture(self, case: Case[DetectionSpec], output: Boxes | None) -> Image:
        from tracks.detection.picture import picture

        return picture(case, output)

    def probes(self) -> Mapping[str, Probe[DetectionSpec, Boxes]]:
        from tracks.detection.probes import PROBES

        return PROBES


TRACK = Detection
