"""The segmentation track. Its work is in sibling modules, which load at first use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracks.core.base import Briefing, CaseScore, Probe, SelfCheck, TaskScore, Track, Trivial
from tracks.core.dataset import Layout, Request
from tracks.core.facts import SIZE, Facts
from tracks.core.task import Candidate, Case, PublicCase, Task
from tracks.segmentation.spec import IMAGE, MASK, SegmentationSpec

if TYPE_CHECKING:
    from PIL.Image import Image

    from tracks.segmentation.masks import Mask


class Segmentation(Track[SegmentationSpec, "Mask"]):
    name = "segmentation"
    spec_type = SegmentationSpec
    public_files = (IMAGE,)
    private_files = (MASK,)
    output_file = MASK
    max_output_bytes = 4 << 30
    thread_safe = True

    def briefing(self, spec: SegmentationSpec) -> Briefing:
        facts: dict[str, Any] = {"labels": {str(k): name for k, name in spec.labels.items()}}
        if spec.channels:
            facts["channels"] = list(spec.channels)
        if spec.volume_ml:
            facts["plausible_volume_ml"] = {str(k): list(v) for k, v in spec.volume_ml.items()}
        stacked = " Its fourth axis holds the `channels`." if len(spec.channels) > 1 else ""
        return Briefing(
            goal="Segment each structure of `labels` in every image.",
            inputs=f"`{IMAGE}`: one NIfTI image. Shape and orientation may vary by case.{stacked}",
            output=(
                "One NIfTI label map on the image's grid: its spatial shape and its affine. A flip "
                "or axis swap with a matching affine is fine; any other grid is invalid. Every "
                "voxel is a whole number: 0 for the background, or one of `labels`."
            ),
            scoring=(
                "Dice, averaged over labels and then over cases. A label that is absent from both "
                "your mask and the reference is left out. **One missing or invalid case makes the "
                f"task score 0.** NSD at {spec.nsd_tolerance:g} mm, HD95 and lesion-wise F1 are "
                "reported beside it."
            ),
            targets=tuple(spec.labels.values()),
            facts=facts,
            setup_hint=(
                "Print each image's shape, spacing, orientation (`nibabel.aff2axcodes`) and "
                "intensity range, and compare them with what the model expects. A model's class "
                "numbers need not be the task's labels."
            ),
            validate_hint=(
                "Read the mask back. Check its shape, affine and values, the volume of each "
                "label, and that it lies on the right anatomy when drawn over the image."
            ),
        )

    def check(self, case: PublicCase[SegmentationSpec], path: Path) -> Mask:
        from tracks.segmentation.masks import read_mask
        from tracks.segmentation.nifti import image_grid

        return read_mask(path, image_grid(case.public / IMAGE), case.spec.labels)

    def plausible(self, case: PublicCase[SegmentationSpec], output: Mask) -> str | None:
        from tracks.segmentation.checks import implausible

        return implausible(case.spec, output)

    def trivial(self, case: PublicCase[SegmentationSpec], output: Mask) -> Trivial | None:
        if not output.counts:
            return "empty"
        return "constant" if output.grid.size in output.counts.values() else None

    def digest(self, output: Mask) -> str:
        return output.digest()

    def facts(self, case: PublicCase[SegmentationSpec], output: Mask) -> Facts:
        grid = output.grid
        facts: Facts = {f"{SIZE} along axis {axis}": n for axis, n in enumerate(grid.shape)}
        facts["voxels of background"] = grid.size - sum(output.counts.values())
        for label, count in output.counts.items():
            facts[f"voxels of {case.spec.labels[label]}"] = count
            facts[f"ml of {case.spec.labels[label]}"] = count * grid.voxel_ml
        return facts

    def ensure_scorable(self, task: Task[SegmentationSpec]) -> None:
        from tracks.segmentation.masks import read_reference

        for case in task.cases():
            read_reference(case)

    def cautions(self, task: Task[SegmentationSpec]) -> Sequence[str]:
        from tracks.segmentation.masks import read_reference

        if any(read_reference(case).counts for case in task.cases()):
            return ()
        return ("Every reference is empty, so empty masks score 1. Check the task's masks.",)

    def score_case(self, case: Case[SegmentationSpec], output: Mask | None) -> CaseScore:
        from tracks.segmentation.masks import read_reference
        from tracks.segmentation.metrics import score_case

        return score_case(case.spec, output, read_reference(case))

    def pool(
        self, task: Task[SegmentationSpec], cases: Mapping[str, CaseScore]
    ) -> tuple[float, dict[str, Any]]:
        from tracks.segmentation.metrics import pool

        return pool(task.spec, cases)

    def account(self, spec: SegmentationSpec, score: TaskScore) -> str:
        from tracks.segmentation.metrics import by_name

        said = "The overlap with the reference (Dice out of 100), averaged over labels and cases."
        if bad := sum(case.status != "ok" for case in score.cases.values()):
            said += f" One missing or invalid output makes it 0, and there were {bad:,}."
        return f"{said} {by_name(score.metrics['labels'])}" if score.metrics["labels"] else said

    def layouts(self) -> Mapping[str, Layout]:
        from tracks.segmentation import demo
        from tracks.segmentation.layouts import (
            automedbench,
            decathlon,
            dicom,
            nnunet,
            pairs,
            structures,
        )

        return {
            "decathlon": decathlon.read,
            "nnunet": nnunet.read,
            "kits": pairs.read_kits,
            "pairs": pairs.read,
            "structures": structures.read,
            "dicom": dicom.read,
            "automedbench": automedbench.read,
            "demo": demo.generate,
        }

    def fit(
        self, aside: Task[SegmentationSpec], models: Path, request: Request
    ) -> Sequence[Candidate]:
        from tracks.segmentation.candidates import fit_candidates

        return fit_candidates(aside, models, request)

    def leak(self, case: Case[SegmentationSpec]) -> str | None:
        from tracks.segmentation.checks import leak

        return leak(case)

    def self_check(self, spec: SegmentationSpec) -> SelfCheck[SegmentationSpec, Mask]:
        from tracks.segmentation.checks import self_check

        return self_check(spec)

    def picture(self, case: Case[SegmentationSpec], output: Mask | None) -> Image:
        from tracks.segmentation.picture import picture

        return picture(case, output)

    def probes(self) -> Mapping[str, Probe[SegmentationSpec, Mask]]:
        from tracks.segmentation.probes import PROBES

        return PROBES


TRACK = Segmentation
