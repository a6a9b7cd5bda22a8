"""Means, 95% intervals and tests. `benchmarks/intervals.py` measures how often they hold.

A sample maps each task and tier to the values of its repeats. Repeats are averaged first, and
then the tiers of a task. Every result answers two questions:

- What would more runs of these very tasks give? Only the spread between repeats matters.
- What would other tasks like these give? The task is the unit, and only more tasks help.

The first is `these_tasks`, and the second the result itself. A sample of one task has only its
runs to go by, so there both speak of that task alone.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple, Self

Cell = tuple[str, str]
Sample = Mapping[Cell, Sequence[float]]
Weighting = Literal["tasks", "runs"]
Intervals = Literal["these", "any"]
INTERVALS: tuple[Intervals, ...] = ("these", "any")

ALPHA = 0.05
Z = NormalDist().inv_cdf(1 - ALPHA / 2)
MAX_REPEATS = 1000
_POWER = NormalDist().inv_cdf(0.8)


class Repeats(tuple[float, ...]):
    """A cell's values. They are summed once, however many tables they are in."""

    @cached_property
    def mean(self) -> float:
        return math.fsum(self) / len(self)

    @cached_property
    def squares(self) -> float:
        """About their mean."""
        return math.dist(self, [self.mean] * len(self)) ** 2

    @property
    def noise(self) -> float:
        """The variance of their mean."""
        return self.squares / (len(self) - 1) / len(self)


@dataclass(frozen=True)
class _TwoAnswers:
    these_tasks: Self | None = field(default=None, kw_only=True)

    def on(self, intervals: Intervals) -> Self:
        return (self.these_tasks or self) if intervals == "these" else self


@dataclass(frozen=True)
class Estimate(_TwoAnswers):
    mean: float
    low: float | None
    high: float | None
    runs: int
    tasks: int


@dataclass(frozen=True)
class Difference(_TwoAnswers):
    """`mean` is `b` less `a`. Without a second task or a repeat there is no interval or test."""

    a: float
    b: float
    mean: float
    low: float | None
    high: float | None
    p: float | None
    tasks: int
    repeats: int | None = field(default=None, kw_only=True)
    """With which a gap of this size would be found four times in five; None if over the most."""


class _Units(NamedTuple):
    """`size` values of the same weight."""

    mean: float
    weight: float
    size: int = 1
    squares: float = 0.0


def estimate(sample: Sample, weighting: Weighting = "tasks", share: bool = True) -> Estimate | None:
    """The mean and its intervals: of values in [0, 1] if `share`, else of any from 0 up."""
    cells = _cells(sample)
    if not cells:
        return None
    weights, runs = _weights(cells, weighting), sum(map(len, cells.values()))
    mean = math.fsum(weights[cell] * values.mean for cell, values in cells.items())
    mean = min(mean, max(values.mean for values in cells.values()))  # rounding may pass 1
    tasks = _task_units(cells, weights)
    by_run = [_Units(v.mean, weights[c] / len(v), len(v), v.squares) for c, v in cells.items()]
    ends = _interval(tasks if len(tasks) > 1 else by_run, mean, share)
    here = _interval_here(cells, weights, mean, share) if len(tasks) > 1 else ends
    these = Estimate(mean, *here, runs, len(tasks))
    return Estimate(mean, *ends, runs, len(tasks), these_tasks=these)


def difference(first: Sample, second: Sample) -> Difference | None:
    """How far `second` lies above `first`, for values in [0, 1], on the cells that both have."""
    a, b = _cells(first), _cells(second)
    shared = sorted(a.keys() & b.keys())
    if not shared:
        return None
    a, b = ({cell: side[cell] for cell in shared} for side in (a, b))
    weights = _weights(a, "tasks")
    means_a, means_b = ([unit.mean for unit in _task_units(side, weights)] for side in (a, b))
    mean, tasks = fmean(means_b) - fmean(means_a), len(means_a)

    def found(reach: float | None, p: float | None) -> Difference:
        low = None if reach is None else max(mean - reach, -1.0)
        high = None if reach is None else min(mean + reach, 1.0)
        return Difference(fmean(means_a), fmean(means_b), mean, low, high, p, tasks)

    reach, p, repeats = _gap_here(a, b, weights, mean)
    if tasks > 1:
        gaps = Repeats(after - before for before, after in zip(means_a, means_b, strict=True))
        one_run = fmean(1 / runs for side in (a, b) for runs in _runs_by_task(side))
        wide, these = found(*_paired(gaps, one_run)), found(reach, p)
    elif min(map(len, (*a.values(), *b.values()))) > 1:
        sides = [*a.values()], [*b.values()]
        wide = these = found(_welch_reach(sides[0] + sides[1]), _shuffle_p(*sides, mean))
    else:
        wide = these = found(None, None)
    return replace(wide, these_tasks=replace(these, repeats=repeats))


def wilson(share: float, count: float) -> tuple[float, float]:
    """Wilson's interval for a share of `count` trials."""
    pull = Z**2 / count
    reach = math.sqrt(pull * max(share * (1 - share), 0.0) + pull**2 / 4)
    centre = share + pull / 2
    return max(0.0, (centre - reach) / (1 + pull)), min(1.0, (centre + reach) / (1 + pull))


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Adjusted so that the chance of any false finding in the family stays under the level."""
    adjusted, highest = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[name]))
        adjusted[name] = highest
    return adjusted


def _cells(sample: Sample) -> dict[Cell, Repeats]:
    return {c: v if isinstance(v, Repeats) else Repeats(v) for c, v in sample.items() if v}


def _weights(cells: Mapping[Cell, Repeats], weighting: Weighting) -> dict[Cell, float]:
    """Each cell's share of the mean."""
    if weighting == "runs":
        runs = sum(map(len, cells.values()))
        return {cell: len(values) / runs for cell, values in cells.items()}
    tiers: dict[str, int] = defaultdict(int)
    for task, _ in cells:
        tiers[task] += 1
    return {cell: 1 / (len(tiers) * tiers[cell[0]]) for cell in cells}


def _task_units(cells: Mapping[Cell, Repeats], weights: Mapping[Cell, float]) -> list[_Units]:
    tasks: dict[str, list[_Units]] = defaultdict(list)
    for cell, values in cells.items():
        tasks[cell[0]].append(_Units(values.mean, weights[cell]))
    return [_Units(_mean(own), sum(unit.weight for unit in own)) for own in tasks.values()]


def _runs_by_task(cells: Mapping[Cell, Repeats]) -> list[int]:
    runs: dict[str, int] = defaultdict(int)
    for (task, _), values in cells.items():
        runs[task] += len(values)
    return list(runs.values())


def _mean(units: Sequence[_Units]) -> float:
    total = math.fsum(unit.weight * unit.size for unit in units)
    return math.fsum(unit.mean * unit.weight * unit.size for unit in units) / total


def _made_up(mean: float, share: bool) -> tuple[float, float]:
    """Two made-up values keep an interval open where the few real ones happen to agree."""
    return (0.0, 1.0) if share else (mean / 2, mean * 2)


def _interval(
    units: Sequence[_Units], mean: float, share: bool
) -> tuple[float | None, float | None]:
    """Student's. Unequal weights count as Kish's effective number."""
    if not share and sum(unit.size for unit in units) < 2:
        return None, None
    typical = sum(u.size * u.weight**2 for u in units) / sum(u.size * u.weight for u in units)
    padded = [*units, *(_Units(value, typical) for value in _made_up(mean, share))]
    centre, total = _mean(padded), sum(u.size * u.weight for u in padded)
    count = total**2 / sum(u.size * u.weight**2 for u in padded)
    spread = sum(u.weight**2 * (u.squares + u.size * (u.mean - centre) ** 2) for u in padded)
    reach = _quantile(count - 1) * math.sqrt(spread / total**2 * count / (count - 1))
    return _ends(mean, centre, reach, share)


def _ends(mean: float, centre: float, reach: float, share: bool) -> tuple[float, float]:
    """Turns, time and cost have a long upper tail, so theirs is made on a log scale."""
    if share:
        return max(0.0, min(centre - reach, mean)), min(1.0, max(centre + reach, mean))
    factor = math.exp(reach / mean) if mean else 1.0
    return mean / factor, mean * factor


def _one_run(cells: Mapping[Cell, Repeats], weights: Mapping[Cell, float]) -> float:
    """What a typical run weighs in the mean."""
    return sum(weights[cell] ** 2 / len(values) for cell, values in cells.items())


def _lone(value: float, mean: float, cells: int) -> float:
    """Without a repeat, all of a cell's distance from the mean is taken for noise."""
    return (value - mean) ** 2 * cells / max(cells - 1, 1)


def _interval_here(
    cells: Mapping[Cell, Repeats], weights: Mapping[Cell, float], mean: float, share: bool
) -> tuple[float, float]:
    """Of a stratified mean, whose strata are the cells."""
    noise = sum(
        weights[cell] ** 2 * (v.noise if len(v) > 1 else _lone(v.mean, mean, len(cells)))
        for cell, v in cells.items()
    )
    run, made_up = _one_run(cells, weights), _made_up(mean, share)
    padding = sum((run * (value - mean)) ** 2 for value in made_up)
    whole = 1 + 2 * run * share  # the made-up values of a share also pull it to the middle
    reach = _quantile(_freedom(cells, weights)) * math.sqrt(noise + padding) / whole
    return _ends(mean, (mean + run * sum(made_up)) / whole, reach, share)


def _freedom(cells: Mapping[Cell, Repeats], weights: Mapping[Cell, float]) -> float:
    """Satterthwaite's, were all cells equally noisy; and one more for the made-up values."""
    parts = [(weights[c] ** 2 / len(v), max(len(v) - 1, 1)) for c, v in cells.items()]
    return 1 + sum(part for part, _ in parts) ** 2 / sum(part**2 / n for part, n in parts)


def _gap_here(
    a: Mapping[Cell, Repeats], b: Mapping[Cell, Repeats], weights: Mapping[Cell, float], gap: float
) -> tuple[float, float, int | None]:
    """The half-width and p of Welch's test within the cells, and the repeats that `gap` needs."""
    from scipy.special import stdtr

    noise = sum(
        weights[cell] ** 2
        * (x.noise + y.noise if min(len(x), len(y)) > 1 else _lone(y.mean - x.mean, gap, len(a)))
        for cell, x, y in zip(a, a.values(), b.values(), strict=True)
    )
    runs = [_one_run(side, weights) for side in (a, b)]
    padding = sum(run**2 for run in runs) / 2
    freedom = min(_freedom(side, weights) for side in (a, b))
    error = math.sqrt(noise + padding)
    # With r times the repeats, the noise falls to 1/r, and the padding to 1/r².
    allowed = (gap / (_quantile(2 * freedom) + _POWER)) ** 2
    times = (noise + math.sqrt(noise**2 + 4 * allowed * padding)) / max(2 * allowed, 1e-18)
    now = sum(weight**2 for weight in weights.values()) / fmean(runs)
    repeats = max(math.ceil(now * times - 1e-9), 2)
    p = float(2 * stdtr(freedom, -abs(gap) / error))
    return _quantile(freedom) * error, p, repeats if repeats <= MAX_REPEATS else None


def _paired(gaps: Repeats, one_run: float) -> tuple[float, float]:
    """The half-width and p of a paired t-test, with added spread since gaps can agree by luck.

    `one_run` is how far a run can move its task. The test allows for one run going the other
    way. The interval allows for more, as it must also cover failures too rare to have been seen.
    """
    from scipy.special import stdtr

    freedom, added = len(gaps) - 1, (one_run, one_run**2)
    wide, narrow = (math.sqrt((gaps.squares + x) / freedom / len(gaps)) for x in added)
    return _quantile(freedom) * wide, float(2 * stdtr(freedom, -abs(gaps.mean) / narrow))


def _welch_reach(groups: Sequence[Repeats]) -> float:
    """`groups` holds the cells of both sides. Each side gains the spread of one 0 and one 1."""
    cells = len(groups) / 2
    parts = [((v.squares + 0.5 / cells) / (len(v) - 1) / len(v), len(v) - 1) for v in groups]
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / count for part, count in parts)
    return _quantile(freedom) * math.sqrt(variance) / cells


def _shuffle_p(a: Sequence[Repeats], b: Sequence[Repeats], gap: float) -> float:
    """The normal form of the test that shuffles runs between the sides, within each cell."""
    variance = 0.0
    for x, y in zip(a, b, strict=True):
        reciprocal = 1 / len(x) + 1 / len(y)
        squares = x.squares + y.squares + (x.mean - y.mean) ** 2 / reciprocal
        variance += squares / (len(x) + len(y) - 1) * reciprocal
    return math.erfc(abs(gap) * len(a) / math.sqrt(2 * variance)) if variance > 1e-18 else 1.0


@lru_cache(maxsize=1024)
def _quantile(freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - ALPHA / 2))
