"""From the forks of a run: its chance of success from each turn, and where it was lost.

A fork at turn N plays that turn afresh. So the turn that lost the run is the last from which
forks still succeed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from harness.records.result import Forked, Result
from harness.report.statistics import ALPHA, wilson

MIN_GAIN = 0.05
"""By how much a fork must beat its parent's task score for the parent to count as lost."""


@dataclass(frozen=True)
class Point:
    turn: int
    runs: list[str]
    successes: int
    chance: float
    low: float
    high: float
    """The ends of a 95% Wilson interval."""
    task: float
    differing: int
    """The forks in which an earlier command did not give what it gave in the parent."""


@dataclass(frozen=True)
class Search:
    """The forks of one run by one agent, with one hint."""

    parent: str
    parent_run: str | None
    """Its name in the report, if it is there."""
    parent_task: float | None
    task: str
    agent: str
    hint: str
    success: float
    """The task score from which a fork counts as a success."""
    points: list[Point]
    lost: tuple[int, int] | None
    """The first and the last turn at which it may have been lost."""
    p: float | None
    """Fisher's test of the fall in successes there, times the number of places that were tried."""
    verdict: str


def searches(forks: Mapping[str, Result], others: Iterable[str] = ()) -> list[Search]:
    """`forks` are scored runs that have a parent, by name. `others` names all other runs."""
    names = {run.rpartition("/")[2]: run for run in (*others, *forks)} if forks else {}
    groups: dict[object, list[tuple[str, Result, Forked]]] = defaultdict(list)
    for run, result in forks.items():
        assert result.parent is not None
        parent = result.parent
        groups[parent.id, result.name, parent.hint, parent.success].append((run, result, parent))
    return [_search(group, names) for group in groups.values()]


def _search(group: Sequence[tuple[str, Result, Forked]], names: Mapping[str, str]) -> Search:
    _, first, parent = group[0]
    scores = {run: (result.scores and result.scores.task) or 0.0 for run, result, _ in group}
    success = _bar(parent, max(scores.values()))
    points = []
    for turn in sorted({forked.turn for _, _, forked in group}):
        own = {run: forked for run, _, forked in group if forked.turn == turn}
        wins = sum(scores[run] >= success for run in own)
        mean, differing = fmean(map(scores.__getitem__, own)), [f.differences for f in own.values()]
        chance = (wins / len(own), *wilson(wins / len(own), len(own)))
        points.append(Point(turn, list(own), wins, *chance, mean, sum(map(bool, differing))))
    failed = parent.task_score is not None and parent.task_score < success
    lost, p = _fall(points, parent.turns) if failed else (None, None)
    about = (
        parent.id,
        names.get(parent.id),
        parent.task_score,
        first.task,
        first.name,
        parent.hint,
    )
    return Search(*about, success, points, lost, p, _verdict(parent, points, lost, p))


def _verdict(
    parent: Forked, points: Sequence[Point], lost: tuple[int, int] | None, p: float | None
) -> str:
    if lost is not None:
        first, last = lost
        where = f"at turn {first}" if first == last else f"between turns {first} and {last}"
        sure = p is None or p < ALPHA
        return f"Lost {where}." if sure else f"Perhaps lost {where}: more repeats would tell."
    if parent.task_score is None:
        return "The parent has no score to set the forks against."
    if parent.success is not None and parent.task_score >= parent.success:
        return "The parent succeeded."
    if any(point.successes for point in points):
        return "The chance of success does not fall at any turn that was tried."
    did = "did clearly better than the parent" if parent.success is None else "succeeded"
    return f"No fork {did}, even from turn {points[0].turn}."


def _bar(parent: Forked, best: float) -> float:
    """The user's; else halfway from the parent to the best fork, if that is clearly better."""
    if parent.success is not None:
        return parent.success
    own = parent.task_score or 0.0
    return own + max((best - own) / 2, MIN_GAIN)


def _fall(points: Sequence[Point], last_turn: int) -> tuple[tuple[int, int] | None, float | None]:
    """Where the points divide best into those that succeed and those that do not."""
    from scipy.stats import fisher_exact

    def tally(part: Sequence[Point]) -> list[int]:
        wins = sum(point.successes for point in part)
        return [wins, sum(len(point.runs) for point in part) - wins]

    if not any(point.successes for point in points):
        return None, None
    if all(point.successes == len(point.runs) for point in points) or len(points) == 1:
        final = points[-1]
        turns = (final.turn, last_turn)
        return turns if final.chance > 0.5 and final.turn <= last_turn else None, None
    tests = {
        at: float(fisher_exact([tally(points[:at]), tally(points[at:])], "greater").pvalue)
        for at in range(1, len(points))
    }
    at = min(tests, key=tests.__getitem__)
    (wins, losses), (later_wins, later_losses) = tally(points[:at]), tally(points[at:])
    if wins * later_losses <= later_wins * losses:
        return None, None
    return (points[at - 1].turn, points[at].turn - 1), min(1.0, tests[at] * len(tests))
