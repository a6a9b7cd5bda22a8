"""The enhancement track. NumPy and the rest are imported at first use."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from tracks.core.base import Briefing, CaseScore, Probe, SelfCheck, TaskScore, Track, Trivial
from tracks.core.dataset import Layout, Request
from tracks.core.task import Candidate, Case, PublicCase, Task
from tracks.enhancement.arrays import INPUT, REFERENCE, EnhancementSpec, target

if TYPE_CHECKING:
    from PIL.Image import Image

    from tracks.enhancement.arrays import Slice

_METRICS = ("ssim", "psnr", "input_ssim", "input_psnr")
_RANGE_FACTOR = 100
"""With a range this far above the references' own, a blank output has an SSIM near 1."""


class Enhancement(Track[EnhancementSpec, "Slice"]):
    name = "enhancement"
    spec_type = EnhancementSpec
    public_files = (INPUT,)
    private_files = (REFERENCE,)
    output_file = "enhanced.npy"
    max_output_bytes = 129 << 20  # 4096 × 4096 in float64, and a header
    thread_safe = True

    def briefing(self, spec: EnhancementSpec) -> Briefing:
        larger = f"{spec.scale} times the input's rows and columns"
        facts = spec.model_dump(mode="json", include={"data_range", "scale", "value_range", "unit"})
        units = (
            "in the task's units, where a clean image lies within `value_range`"
            if spec.value_range
            else "in the input's units"
        )
        return Briefing(
            goal="Restore each degraded slice: remove its noise and artefacts, and keep its detail."
            if spec.scale == 1
            else f"Restore each low-resolution slice at {larger}.",
            inputs=f"`{INPUT}`: one slice, as a 2-D NumPy array.",
            output=(
                "A 2-D array of finite real numbers, written by `numpy.save`, with "
                f"{'the shape of the input' if spec.scale == 1 else larger}. It must be in the "
                f"input's orientation, and {units}. Nothing is rescaled or clipped for you."
            ),
            scoring=(
                "The mean over all cases of SSIM against the clean image, clipped at 0 (Gaussian "
                f"window, sigma 1.5, data range {spec.data_range:g}). A missing or invalid case "
                "scores 0. PSNR and the unprocessed input's score are reported too."
            ),
            targets=(target(spec.scale),),
            facts={key: value for key, value in facts.items() if value},
            setup_hint="Print the shape and the range of values of every input, and compare them "
            "with what the model expects.",
            validate_hint="Compare each pilot output with its input: the shape, the range of "
            "values, and whether the same structures lie in the same places.",
        )

    def check(self, case: PublicCase[EnhancementSpec], path: Path) -> Slice:
        from tracks.enhancement.arrays import output_shape, read_slice

        return read_slice(path, output_shape(case))

    def plausible(self, case: PublicCase[EnhancementSpec], output: Slice) -> str | None:
        from tracks.enhancement.checks import implausible

        return implausible(case, output)

    def trivial(self, case: PublicCase[EnhancementSpec], output: Slice) -> Trivial | None:
        from tracks.enhancement.checks import trivial

        return trivial(case, output)

    def digest(self, output: Slice) -> str:
        content = repr(output.shape).encode() + output.astype("float32").tobytes()
        return hashlib.sha256(content).hexdigest()[:16]

    def ensure_scorable(self, task: Task[EnhancementSpec]) -> None:
        from tracks.enhancement.arrays import read_input, read_reference

        for case in task.cases():
            read_input(case)
            read_reference(case)

    def cautions(self, task: Task[EnhancementSpec]) -> Sequence[str]:
        from tracks.enhancement.arrays import read_reference

        stated, widest = task.spec.data_range, 0.0
        for reference in map(read_reference, task.cases()):
            span = float(reference.max()) - float(reference.min())
            if stated / _RANGE_FACTOR < span < stated * _RANGE_FACTOR:
                return ()
            widest = max(widest, span)
        return (
            f"The task's data_range is {stated:g}, but its references span up to {widest:.4g}. "
            "SSIM means little until data_range in task.toml is corrected.",
        )

    def score_case(self, case: Case[EnhancementSpec], output: Slice | None) -> CaseScore:
        from tracks.enhancement.arrays import read_input, read_reference
        from tracks.enhancement.metrics import psnr, ssim
        from tracks.enhancement.pipeline import repeat

        reference, data_range = read_reference(case), case.spec.data_range
        unprocessed = repeat(read_input(case), case.spec.scale)
        metrics = {
            "ssim": 0.0 if output is None else ssim(reference, output, data_range),
            "psnr": 0.0 if output is None else psnr(reference, output, data_range),
            "input_ssim": ssim(reference, unprocessed, data_range),
            "input_psnr": psnr(reference, unprocessed, data_range),
        }
        return CaseScore(status="ok", score=metrics["ssim"], metrics=metrics, why=_why(metrics))

    def pool(
        self, task: Task[EnhancementSpec], cases: Mapping[str, CaseScore]
    ) -> tuple[float, dict[str, Any]]:
        means = {name: fmean(c.metrics.get(name, 0.0) for c in cases.values()) for name in _METRICS}
        return means["ssim"], means

    def account(self, spec: EnhancementSpec, score: TaskScore) -> str:
        return f"The mean structural similarity to the reference. {_why(score.metrics)}"

    def layouts(self) -> Mapping[str, Layout]:
        from tracks.enhancement.demo import generate
        from tracks.enhancement.layouts import automedbench, dicom, nifti, pairs

        return {
            "dicom": dicom.read,
            "nifti": nifti.read,
            "pairs": pairs.read,
            "automedbench": automedbench.read,
            "demo": generate,
        }

    def fit(
        self, aside: Task[EnhancementSpec], models: Path, request: Request
    ) -> Sequence[Candidate]:
        from tracks.enhancement.candidates import fit_candidates

        return fit_candidates(aside, models, request.seed)

    def leak(self, case: Case[EnhancementSpec]) -> str | None:
        from tracks.enhancement.arrays import read_reference

        if self.trivial(case, read_reference(case)) == "copy":
            return "the input equals the reference"
        return None

    def self_check(self, spec: EnhancementSpec) -> SelfCheck[EnhancementSpec, Slice]:
        from tracks.enhancement.checks import self_check

        return self_check(spec)

    def picture(self, case: Case[EnhancementSpec], output: Slice | None) -> Image:
        from tracks.enhancement.arrays import read_input, read_reference
        from tracks.kit.drawing import compared

        return compared(read_input(case), read_reference(case), output)

    def probes(self) -> Mapping[str, Probe[EnhancementSpec, Slice]]:
        from tracks.enhancement.probes import PROBES

        return PROBES


def _why(metrics: Mapping[str, float]) -> str:
    return (
        f"SSIM {100 * metrics['ssim']:.1f}, where the untouched input has "
        f"{100 * metrics['input_ssim']:.1f}. PSNR {metrics['psnr']:.1f} dB, against "
        f"{metrics['input_psnr']:.1f}."
    )


TRACK = Enhancement
