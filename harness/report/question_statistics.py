"""Intervals and tests whose unit is the question."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from harness.report.statistics import Difference, Estimate, Weighting, Z, wilson

Answers = Mapping[str, Sequence[Sequence[float]]]
"""For each task, its repeats; for each of those, the score of each question."""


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
    reach = Z * math.sqrt(max(squares - centre**2, 0.0) / (count + 2))
    low, high = max(-1.0, min(centre - reach, mean)), min(1.0, max(centre + reach, mean))
    return Difference(_mean(before), _mean(after), mean, low, high, p, len(tasks))


def _question_points(answers: Answers, weighting: Weighting) -> list[tuple[float, float]]:
    """Each question's mean over the repeats. The weights sum to 1."""
    sizes = {task: len(runs) if weighting == "runs" else 1 for task, runs in answers.items()}
    total = sum(sizes.values())
    return [
        (fmean(scores), sizes[task] / total / len(runs[0]))
        for task, runs in answers.items()
        for scores in zip(*runs, strict=True)
    ]


def _mean(points: Sequence[tuple[float, float]]) -> float:
    return math.fsum(x * weight for x, weight in points) / math.fsum(w for _, w in points)
