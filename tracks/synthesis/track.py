"""The synthesis track. NumPy and the rest are imported at first use."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from tracks.core.base import Briefing, CaseScore, Probe, SelfCheck, TaskScore, Track, Trivial
from tracks.core.dataset import Layout, Request
from tracks.core.task import Candidate, Case, PublicCase, Task
from tracks.synthesis import volumes
from tracks.synthesis.volumes import INPUT, MASK, REFERENCE, SynthesisSpec

if TYPE_CHECKING:
    from PIL.Image import Image

    from tracks.segmentation.grid import Array

_OUT_OF_RANGE = 0.25
"""The share of the voxels that may lie outside `value_range`."""
_FLAT = 0.005
"""An output that spans less of `value_range` than this is in other units."""
_BLIND_CASES = 4


class Synthesis(Track[SynthesisSpec, "Array"]):
    name = "synthesis"
    spec_type = SynthesisSpec
    public_files = (INPUT,)
    private_files = (REFERENCE,)
    output_file = "synthetic.nii.gz"
    max_output_bytes = 2 << 30

    def briefing(self, spec: SynthesisSpec) -> Briefing:
        facts = spec.model_dump(mode="json", include={"source", "target", "value_range", "unit"})
        return Briefing(
            goal="From each image of the `source` modality, make the `target` image.",
            inputs=f"`{INPUT}`: one NIfTI image, with one slice or many. Where there is a "
            f"`{MASK}`, it marks the body.",
            output="One NIfTI image of finite numbers on the input's grid: its shape and its "
            "affine. A flip or axis swap with a matching affine is fine. Its values are the "
            "target's, within `value_range`. Nothing is rescaled for you.",
            scoring="The mean over all cases of SSIM against the true image, clipped at 0 "
            f"(Gaussian window, sigma 1.5, data range {spec.data_range:g}). Both images are first "
            "clipped to `value_range`. Where there is a mask, only its inside counts. A missing "
            "or invalid case scores 0. MAE and PSNR are reported too.",
            targets=(spec.job,),
            facts={key: value for key, value in facts.items() if value},
            setup_hint="Print each input's shape and range of values, and compare them with what "
            "the model expects. Note the scale of what it returns.",
            validate_hint="Read each pilot output back. Are its values right for the target, and "
            "do its structures lie where the input's do?",
        )

    def check(self, case: PublicCase[SynthesisSpec], path: Path) -> Array:
        return volumes.read_on(path, volumes.grid_of_input(case))

    def plausible(self, case: PublicCase[SynthesisSpec], output: Array) -> str | None:
        mask, (low, high) = volumes.read_mask(case), case.spec.value_range
        values, slack = output if mask is None else output[mask], case.spec.data_range / 20
        outside = ((values < low - slack) | (values > high + slack)).mean()
        if outside > _OUT_OF_RANGE or 0 < values.max() - values.min() < _FLAT * (high - low):
            return (
                f"its values run from {values.min():.4g} to {values.max():.4g}, for a target from "
                f"{low:g} to {high:g}"
            )
        return None

    def trivial(self, case: PublicCase[SynthesisSpec], output: Array) -> Trivial | None:
        if output.min() == output.max():
            return "constant" if output.any() else "empty"
        return "copy" if (output == volumes.read_input(case)).all() else None

    def digest(self, output: Array) -> str:
        return hashlib.sha256(repr(output.shape).encode() + output.tobytes()).hexdigest()[:16]

    def ensure_scorable(self, task: Task[SynthesisSpec]) -> None:
        from tracks.segmentation.masks import placement
        from tracks.segmentation.nifti import read_header, task_file

        for case in task.cases():
            volumes.read_mask(case)
            grid = volumes.grid_of_input(case)
            for path in (case.public / INPUT, case.private / REFERENCE):
                with task_file(path):
                    placement(read_header(path), grid)

    def score_case(self, case: Case[SynthesisSpec], output: Array | None) -> CaseScore:
        from tracks.synthesis.metrics import measure

        if output is None:
            return CaseScore(status="ok")
        reference, mask = volumes.read_reference(case), volumes.read_mask(case)
        found = measure(reference, output, mask, case.spec.value_range)
        return CaseScore(
            status="ok", score=found["ssim"], metrics=found, why=_why(case.spec, found)
        )

    def pool(
        self, task: Task[SynthesisSpec], cases: Mapping[str, CaseScore]
    ) -> tuple[float, dict[str, Any]]:
        """A case without a valid output has the worst value of each metric."""
        worst = {"ssim": 0.0, "mae": task.spec.data_range, "psnr": 0.0}
        means = {k: fmean(c.metrics.get(k, v) for c in cases.values()) for k, v in worst.items()}
        return means["ssim"], means

    def account(self, spec: SynthesisSpec, score: TaskScore) -> str:
        return f"The mean structural similarity to the true image. {_why(spec, score.metrics)}"

    def layouts(self) -> Mapping[str, Layout]:
        from tracks.synthesis import demo, layouts

        return {
            "pairs": layouts.read_pairs,
            "synthrad": layouts.read_synthrad,
            "demo": demo.generate,
        }

    def fit(
        self, aside: Task[SynthesisSpec], models: Path, request: Request
    ) -> Sequence[Candidate]:
        from tracks.synthesis.candidates import fit_candidates

        return fit_candidates(aside, models)

    def leak(self, case: Case[SynthesisSpec]) -> str | None:
        copied = self.trivial(case, volumes.read_reference(case)) == "copy"
        return "the input equals the reference" if copied else None

    def self_check(self, spec: SynthesisSpec) -> SelfCheck[SynthesisSpec, Array]:
        def extents(case: Case[SynthesisSpec], true: Array) -> dict[str, tuple[float]]:
            spread = float(true.clip(*spec.value_range).std())
            return {"the contrast": (spread,)} if spread else {}

        nothing = "every reference is blank within `value_range`"
        return SelfCheck(spec, REFERENCE, extents, self._blind_scores, nothing)

    def _blind_scores(self, task: Task[SynthesisSpec]) -> dict[str, float]:
        rows = []
        for case in task.cases()[:_BLIND_CASES]:
            given = volumes.read_input(case)
            rows.append([self.score_case(case, one).score or 0.0 for one in (0 * given, given)])
        names = ("zeros", "the unprocessed inputs")
        return dict(zip(names, map(fmean, zip(*rows, strict=True)), strict=True))

    def picture(self, case: Case[SynthesisSpec], output: Array | None) -> Image:
        import numpy as np

        from tracks.kit.drawing import compared

        def middle(volume: Array) -> Array:
            axis = 2 - int(np.argmin(volume.shape[::-1]))
            plane = volume.take(volume.shape[axis] // 2, axis)
            return np.asarray(plane.T if volume.shape[axis] == 1 else np.rot90(plane))

        given, reference = middle(volumes.read_input(case)), middle(volumes.read_reference(case))
        made = None if output is None else middle(output)
        return compared(given, reference.clip(*case.spec.value_range), made, same_units=False)

    def probes(self) -> Mapping[str, Probe[SynthesisSpec, Array]]:
        from tracks.synthesis.probes import PROBES

        return PROBES


def _why(spec: SynthesisSpec, metrics: Mapping[str, float]) -> str:
    error = f"{metrics['mae']:.3g} {spec.unit}".strip()
    return f"SSIM {100 * metrics['ssim']:.1f}, MAE {error}, PSNR {metrics['psnr']:.1f} dB."


TRACK = Synthesis
