"""Means, 95% intervals and tests. `benchmarks/intervals.py` measures how often they hold.

A sample maps each cell, a task and a tier, to the values of its repeats. The task is the unit:
repeats are averaged within a cell, and cells within a task. A sample of one task has only its
runs to go by, and then speaks of that task alone.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist, fmean
from typing import Literal

Cell = tuple[str, str]
Sample = Mapping[Cell, Sequence[float]]
Answers = Mapping[str, Sequence[Sequence[float]]]
"""For each task, its repeats; for each of those, the score of each question."""
Weighting = Literal["tasks", "runs"]
Point = tuple[float, float]
"""A value and its weight."""

ALPHA = 0.05
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float | None
    high: float | None
    runs: int
    tasks: int


@dataclass(frozen=True)
class Difference:
    """`mean` is `b` less `a`. Without a second task or a repeat there is no interval or test."""

    a: float
    b: float
    mean: float
    low: float | None
    high: float | None
    p: float | None
    tasks: int


def estimate(sample: Sample, weighting: Weighting = "tasks", share: bool = True) -> Estimate | None:
    """The mean and its interval: of values in [0, 1] if `share`, else of any from 0 up."""
    tasks = _by_task(sample)
    if not tasks:
        return None
    if len(tasks) > 1:
        points = [_task_point(cells, weighting) for cells in tasks.values()]
    else:
        (cells,) = tasks.values()
        points = [(x, 1 / len(c) if weighting == "tasks" else 1.0) for c in cells for x in c]
    mean = _mean(points)
    low, high = _share_interval(points, mean) if share else _amount_interval(points, mean)
    return Estimate(mean, low, high, sum(map(len, sample.values())), len(tasks))


def difference(a: Sample, b: Sample) -> Difference | None:
    """How far `b` lies above `a`, for values in [0, 1], on the cells that both have."""
    tasks: dict[str, list[Cell]] = defaultdict(list)
    for cell in sorted(a.keys() & b.keys()):
        if a[cell] and b[cell]:
            tasks[cell[0]].append(cell)
    if not tasks:
        return None
    arms = [[[sample[cell] for cell in cells] for cells in tasks.values()] for sample in (a, b)]
    means_a, means_b = ([fmean(map(fmean, cells)) for cells in arm] for arm in arms)
    mean = fmean(means_b) - fmean(means_a)
    if len(tasks) > 1:
        gaps = [after - before for before, after in zip(means_a, means_b, strict=True)]
        one_run = fmean(1 / sum(map(len, cells)) for arm in arms for cells in arm)
        reach, p = _paired(gaps, one_run)
    elif min(len(values) for arm in arms for values in arm[0]) > 1:
        reach, p = _welch_reach(arms[0][0] + arms[1][0]), _shuffle_p(arms[0][0], arms[1][0], mean)
    else:
        return Difference(fmean(means_a), fmean(means_b), mean, None, None, None, 1)
    low, high = max(mean - reach, -1.0), min(mean + reach, 1.0)
    return Difference(fmean(means_a), fmean(means_b), mean, low, high, p, len(tasks))


def question_estimate(answers: Answers, weighting: Weighting = "tasks") -> Estimate | None:
    """The question is the unit, and repeats add none. The interval holds for these tasks only."""
    if not answers:
        return None
    points = _question_points(answers, weighting)
    mean, runs = _mean(points), sum(map(len, answers.values()))
    low, high = wilson(mean, 1 / sum(weight**2 for _, weight in points))
    return Estimate(mean, min(low, mean), max(high, mean), runs, len(answers))


def question_difference(a: Answers, b: Answers) -> Difference | None:
    """How far `b` lies above `a`, question by question, on the tasks that both have.

    With one run of one task, the test is McNemar's with a continuity correction, and the
    interval is Agresti and Min's, which adds half a pair of each of the four kinds.
    """
    if not (tasks := sorted(a.keys() & b.keys())):
        return None
    before, after = (_question_points({t: side[t] for t in tasks}, "tasks") for side in (a, b))
    gaps = [(y - x, weight) for (x, weight), (y, _) in zip(before, after, strict=True)]
    count, mean = 1 / sum(weight**2 for _, weight in gaps), _mean(gaps)
    spread = math.sqrt(sum((gap * weight) ** 2 for gap, weight in gaps))
    beyond = abs(mean) - max(abs(gap) * weight for gap, weight in gaps)
    p = math.erfc(beyond / spread / math.sqrt(2)) if beyond > 1e-12 else 1.0
    centre, squares = mean * count / (count + 2), ((spread * count) ** 2 + 1) / (count + 2)
    reach = _Z * math.sqrt(max(squares - centre**2, 0.0) / (count + 2))
    low, high = max(-1.0, min(centre - reach, mean)), min(1.0, max(centre + reach, mean))
    return Difference(_mean(before), _mean(after), mean, low, high, p, len(tasks))


def _question_points(answers: Answers, weighting: Weighting) -> list[Point]:
    """Each question's mean over the repeats. The weights sum to 1."""
    sizes = {task: len(runs) if weighting == "runs" else 1 for task, runs in answers.items()}
    total = sum(sizes.values())
    return [
        (fmean(scores), sizes[task] / total / len(runs[0]))
        for task, runs in answers.items()
        for scores in zip(*runs, strict=True)
    ]


def wilson(share: float, count: float) -> tuple[float, float]:
    """Wilson's interval for a share of `count` trials."""
    pull = _Z**2 / count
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


def _by_task(sample: Sample) -> dict[str, list[Sequence[float]]]:
    tasks = defaultdict(list)
    for (task, _), values in sample.items():
        if values:
            tasks[task].append(values)
    return tasks


def _task_point(cells: list[Sequence[float]], weighting: Weighting) -> Point:
    if weighting == "tasks":
        return fmean([fmean(values) for values in cells]), 1.0
    runs = sum(map(len, cells))
    return sum(map(sum, cells)) / runs, runs


def _mean(points: Sequence[Point]) -> float:
    return math.fsum(x * w for x, w in points) / math.fsum(w for _, w in points)


def _t_interval(points: Sequence[Point]) -> tuple[float, float]:
    """The centre and the half-width. Unequal weights count as Kish's effective number."""
    mean, total = _mean(points), sum(w for _, w in points)
    count = total**2 / sum(w * w for _, w in points)
    variance = sum((w * (x - mean)) ** 2 for x, w in points) / total**2 * count / (count - 1)
    return mean, _quantile(count - 1) * math.sqrt(variance)


def _share_interval(points: Sequence[Point], mean: float) -> tuple[float, float]:
    centre, reach = _t_interval(_padded(points, 0.0, 1.0))
    return max(0.0, min(centre - reach, mean)), min(1.0, max(centre + reach, mean))


def _amount_interval(points: Sequence[Point], mean: float) -> tuple[float | None, float | None]:
    """Turns, time and cost have a long upper tail, so the interval is made on a log scale."""
    if len(points) < 2:
        return None, None
    if mean == 0:
        return 0.0, 0.0
    _, reach = _t_interval(_padded(points, mean / 2, mean * 2))
    factor = math.exp(reach / mean)
    return mean / factor, mean * factor


def _padded(points: Sequence[Point], *made_up: float) -> list[Point]:
    """Made-up points keep an interval open where the few real ones happen to agree."""
    typical = sum(w * w for _, w in points) / sum(w for _, w in points)
    return [*points, *((value, typical) for value in made_up)]


def _squares(values: Sequence[float]) -> float:
    mean = fmean(values)
    return sum((x - mean) ** 2 for x in values)


def _paired(gaps: Sequence[float], one_run: float) -> tuple[float, float]:
    """The half-width and p of a paired t-test, with added spread since gaps can agree by luck.

    `one_run` is how far a run can move its task. The test allows for one run going the other
    way. The interval allows for more, as it must also cover failures too rare to have been seen.
    """
    from scipy.special import stdtr

    freedom, squares = len(gaps) - 1, _squares(gaps)
    wide, narrow = (math.sqrt((squares + x) / freedom / len(gaps)) for x in (one_run, one_run**2))
    return _quantile(freedom) * wide, float(2 * stdtr(freedom, -abs(fmean(gaps)) / narrow))


def _welch_reach(groups: Sequence[Sequence[float]]) -> float:
    """`groups` holds the cells of both sides. Each side gains the spread of one 0 and one 1."""
    cells = len(groups) / 2
    parts = [
        ((_squares(values) + 0.5 / cells) / (len(values) - 1) / len(values), len(values) - 1)
        for values in groups
    ]
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / count for part, count in parts)
    return _quantile(freedom) * math.sqrt(variance) / cells


def _shuffle_p(a: Sequence[Sequence[float]], b: Sequence[Sequence[float]], gap: float) -> float:
    """The normal form of the test that shuffles runs between the sides, within each cell."""
    variance = sum(
        _squares([*x, *y]) / (len(x) + len(y) - 1) * (1 / len(x) + 1 / len(y))
        for x, y in zip(a, b, strict=True)
    )
    return math.erfc(abs(gap) * len(a) / math.sqrt(2 * variance)) if variance > 1e-18 else 1.0


@lru_cache(maxsize=1024)
def _quantile(freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - ALPHA / 2))
