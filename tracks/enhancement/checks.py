"""What is checked without scoring: whether an output is sane, and whether a new task is."""

from __future__ import annotations

from statistics import fmean

import numpy as np
from scipy import ndimage

from tracks.core.base import SelfCheck, Trivial
from tracks.core.task import Case, PublicCase, Task
from tracks.enhancement.arrays import REFERENCE, EnhancementSpec, Slice, read_input, read_reference
from tracks.enhancement.metrics import ssim
from tracks.enhancement.pipeline import STORED_OFFSET, drift, in_task_units, repeat, shrink

_SAME = 1e-6
"""A share of the data range below which two values differ by rounding alone."""
_MAX_ROUGHNESS = 3.0
_MAX_CASES = 30
"""For the blind scores. The cases are shuffled, so the first are a random sample."""
_HARDLY_DEGRADED = 0.98
"""An unprocessed input always scores well on SSIM. It is reported only from here on."""


def implausible(case: PublicCase[EnhancementSpec], output: Slice) -> str | None:
    spec = case.spec
    image = in_task_units(read_input(case), spec.value_range)
    moved = min(drift(image - offset, output, spec.data_range) for offset in _offsets(spec, image))
    if moved > spec.max_drift:
        return (
            f"it does not show what its input shows: drift {moved:.2f}, with values from "
            f"{output.min():.4g} to {output.max():.4g} for an input from {image.min():.4g} to "
            f"{image.max():.4g}"
        )
    allowed = _MAX_ROUGHNESS * max(_roughness(image), spec.data_range / 100)
    if _roughness(shrink(output, spec.scale)) > allowed:
        return "it is far noisier than its input"
    return None


def _offsets(spec: EnhancementSpec, image: Slice) -> tuple[int, ...]:
    """A CT slice may be stored without its intercept. Taking that off is a repair, not a drift."""
    floor = spec.value_range[0] if spec.value_range else -STORED_OFFSET
    stored = spec.unit.upper() == "HU" and np.median(image) - STORED_OFFSET >= floor
    return (0, STORED_OFFSET) if stored else (0,)


def trivial(case: PublicCase[EnhancementSpec], output: Slice) -> Trivial | None:
    rounding = _SAME * case.spec.data_range
    if np.ptp(output) <= rounding:
        return "constant" if output.any() else "empty"
    if np.abs(output - repeat(read_input(case), case.spec.scale)).max() <= rounding:
        return "copy"
    return None


def _roughness(image: Slice) -> float:
    return float(np.std(image - ndimage.uniform_filter(image, 3)))


def self_check(spec: EnhancementSpec) -> SelfCheck[EnhancementSpec, Slice]:
    return SelfCheck(spec, REFERENCE, _extents, _blind_scores, "every clean slice is blank")


def _extents(case: Case[EnhancementSpec], clean: Slice) -> dict[str, tuple[float, ...]]:
    return {"the contrast": (float(clean.std()),)} if np.ptp(clean) else {}


def _blind_scores(task: Task[EnhancementSpec]) -> dict[str, float]:
    """The constant is the input's median, which is most often the air round the patient."""
    rows = []
    for case in task.cases()[:_MAX_CASES]:
        clean, given = read_reference(case), repeat(read_input(case), task.spec.scale)
        outputs = np.zeros_like(clean), np.full_like(clean, np.median(given)), given
        rows.append([ssim(clean, output, task.spec.data_range) for output in outputs])
    zeros, constant, copied = map(fmean, zip(*rows, strict=True))
    scores = {"empty slices": zeros, "constant slices": constant}
    return scores | ({"the unprocessed inputs": copied} if copied >= _HARDLY_DEGRADED else {})
