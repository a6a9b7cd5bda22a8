"""Whether a change to an agent has shown that it helps, by a paired comparison."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

_STEPS = 100
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Decision:
    keep: bool
    gain: float
    """The mean of `after` less `before`."""
    p: float
    """The chance that a change without effect would look at least this good."""
    pairs: int


def keep_change(
    before: Sequence[float | None], after: Sequence[float | None], alpha: float = 0.05
) -> Decision:
    """Item i of each is the score of the same task, and higher is better.

    A pair that lacks a score is left out. The test is exact, so a change without effect is kept
    with a chance of at most `alpha`, whatever the scores' spread. At 0.05 it takes five wins.
    """
    pairs = zip(before, after, strict=True)
    gaps = [new - old for old, new in pairs if old is not None and new is not None]
    gain = fmean(gaps) if gaps else 0.0
    p = _sign_flip_p([gap for gap in gaps if abs(gap) > _ROUNDING])
    return Decision(gain > 0 and p <= alpha, gain, p, len(gaps))


def fewest_pairs(alpha: float = 0.05) -> int:
    """With fewer, not even a change that wins every pair is kept."""
    return math.ceil(-math.log2(alpha))


def _sign_flip_p(gaps: Sequence[float]) -> float:
    """The share of all ways to sign the gaps in which the positive ones weigh as much as here.

    Sizes are rounded up to whole steps, so that the ways can be counted and need not be drawn.
    """
    import numpy as np

    if not gaps:
        return 1.0
    largest = max(map(abs, gaps))
    steps = [math.ceil(abs(gap) / largest * _STEPS - _ROUNDING) or 1 for gap in gaps]
    unit = math.gcd(*steps)
    sizes = [step // unit for step in steps]
    chances = np.ones(1)
    for size in sizes:
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    won = sum(size for size, gap in zip(sizes, gaps, strict=True) if gap > 0)
    return min(1.0, float(chances[won:].sum()))
