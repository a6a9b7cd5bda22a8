"""How often the report's 95% intervals cover the truth, and `compare` finds what is not there.

Each world draws tasks, and then runs of each task, from distributions whose mean is known.
With one task, or with `these`, the truth is the mean of the tasks that were drawn.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.report.compare import decide
from harness.report.measures import COMPARED
from harness.report.statistics import (
    ALPHA,
    INTERVALS,
    Difference,
    Estimate,
    Intervals,
    Sample,
    difference,
    estimate,
)

Values = NDArray[np.float64]
Random = np.random.Generator
TASKS = (1, 2, 5, 24)
REPEATS = (1, 3, 10)


@dataclass(frozen=True)
class World:
    mean: float
    tasks: Callable[[Random, int], Values]
    """Draws the true means of that many tasks."""
    all_or_nothing: bool = False

    def runs(self, random: Random, means: Values, repeats: int) -> Values:
        centre = np.clip(means, 1e-6, 1 - 1e-6)[:, None].repeat(repeats, axis=1)
        if self.all_or_nothing:
            return (random.random(centre.shape) < centre).astype(float)
        return random.beta(8 * centre, 8 * (1 - centre))


def _beta(a: float, b: float, all_or_nothing: bool = False) -> World:
    return World(a / (a + b), lambda random, count: random.beta(a, b, count), all_or_nothing)


WORLDS = {
    "middle": _beta(3, 3),
    "ceiling": _beta(19, 1),
    "ceiling, all or nothing": _beta(9, 0.5, all_or_nothing=True),
    "ceiling, one task in ten fails": World(
        0.9 * 0.98 + 0.1 * 0.05, lambda random, n: np.where(random.random(n) < 0.1, 0.05, 0.98)
    ),
    "middle, all or nothing": _beta(2, 2, all_or_nothing=True),
    "floor, all or nothing": _beta(0.5, 4.5, all_or_nothing=True),
}


def _sample(runs: Values) -> Sample:
    return {(str(task), "lite"): values for task, values in enumerate(runs.tolist())}


def _truth(of_all: float, means: Values, on: Intervals, weights: Any = None) -> float:
    return of_all if on == "any" and len(means) > 1 else float(np.average(means, weights=weights))


def _covers(found: Estimate | Difference, truth: float) -> bool:
    assert found.low is not None and found.high is not None
    return found.low <= truth <= found.high


def coverage(
    world: World,
    tasks: int,
    repeats: int,
    trials: int,
    by_runs: bool = False,
    on: Intervals = "any",
) -> float:
    """With `by_runs`, a fifth of the tasks have twice the runs, as in the paper."""
    random, hits = np.random.default_rng(1), 0
    for _ in range(trials):
        means = world.tasks(random, tasks)
        sample = {
            cell: values if by_runs and number % 5 == 0 else values[:repeats]
            for number, (cell, values) in enumerate(
                _sample(world.runs(random, means, 2 * repeats)).items()
            )
        }
        found = estimate(sample, "runs" if by_runs else "tasks")
        assert found
        weights = [len(values) if by_runs else 1 for values in sample.values()]
        hits += _covers(found.on(on), _truth(world.mean, means, on, weights))
    return hits / trials


def amount_coverage(tasks: int, repeats: int, trials: int, on: Intervals = "any") -> float:
    """For turns, time and cost: log-normal tasks and runs, each with a σ of 0.5."""
    random, hits = np.random.default_rng(2), 0
    for _ in range(trials):
        means = random.lognormal(-0.125, 0.5, tasks)
        runs = means[:, None] * random.lognormal(-0.125, 0.5, (tasks, repeats))
        found = estimate(_sample(runs), share=False)
        assert found
        hits += _covers(found.on(on), _truth(1.0, means, on))
    return hits / trials


def false_findings(
    world: World, tasks: int, repeats: int, trials: int, own: bool = False, on: Intervals = "any"
) -> float:
    """The share of comparisons of equal agents that find a difference in any measure.

    The measures are independent, which is the hardest case for Holm's correction. With `own`,
    the agents are equal over all tasks, but each has its own mean on each.
    """
    random, found = np.random.default_rng(3), 0
    for _ in range(trials):
        gaps = {}
        for name in COMPARED:
            means = world.tasks(random, tasks)
            other = world.tasks(random, tasks) if own else means
            a, b = (_sample(world.runs(random, m, repeats)) for m in (means, other))
            gaps[name] = difference(a, b)
        found += any(finding.on(on).decided for finding in decide(gaps).values())
    return found / trials


def true_gap(
    world: World, tasks: int, repeats: int, trials: int, on: Intervals = "any"
) -> tuple[float, float]:
    """Where B has 70% of A's mean on every task: the interval's coverage, and the power."""
    random, hits, found = np.random.default_rng(4), 0, 0
    for _ in range(trials):
        means = world.tasks(random, tasks)
        gap = difference(*(_sample(world.runs(random, m, repeats)) for m in (means, 0.7 * means)))
        assert gap
        gap = gap.on(on)
        assert gap.high is not None and gap.p is not None
        hits += _covers(gap, -0.3 * _truth(world.mean, means, on))
        found += gap.p * len(COMPARED) < ALPHA and gap.high < 0
    return hits / trials, found / trials


def measure(trials: int = 2000) -> dict[str, Any]:
    """Per number of tasks, the worst over all worlds and numbers of repeats."""
    figures: dict[str, Any] = {"trials": trials}
    for on, tasks in product(INTERVALS, TASKS):
        # One run of one task gives no interval for an amount or a difference.
        several = [repeats for repeats in REPEATS if tasks * repeats > 1]
        every = [(world, tasks, repeats) for world in WORLDS.values() for repeats in REPEATS]
        paired = [(world, tasks, repeats) for world in WORLDS.values() for repeats in several]
        kinds = {False, tasks > 1 and on == "any"}
        equal = [(*setting, trials // 4, own, on) for setting in paired for own in kinds]
        figures[f"{on}, {tasks} tasks"] = {
            "coverage": min(coverage(*setting, trials, False, on) for setting in every),
            "coverage_by_runs": min(coverage(*setting, trials, True, on) for setting in every),
            "amount_coverage": min(amount_coverage(tasks, n, trials, on) for n in several),
            "difference_coverage": min(true_gap(*setting, trials, on)[0] for setting in paired),
            "false_findings": max(false_findings(*setting) for setting in equal),
            "power_ceiling_10_repeats": true_gap(WORLDS["ceiling"], tasks, 10, trials, on)[1],
        }
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
