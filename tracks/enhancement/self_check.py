"""What `prepare` measures of an enhancement task."""

from __future__ import annotations

from statistics import fmean

import numpy as np

from tracks.base import SelfCheck
from tracks.enhancement.arrays import Slice, read_input, read_reference
from tracks.enhancement.metrics import ssim
from tracks.enhancement.pipeline import repeat
from tracks.enhancement.spec import REFERENCE, EnhancementSpec
from tracks.task import Case, Task

_MAX_CASES = 30
"""For the blind scores. The cases are shuffled, so the first are a random sample."""
_HARDLY_DEGRADED = 0.98
"""An unprocessed input always scores well on SSIM. It is reported only from here on."""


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
