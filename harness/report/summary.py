"""The whole report as data. Every file that `report` writes is a view of it."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from harness.report.failures import Rivals
from harness.report.forks import Search, searches
from harness.report.leaderboard import Board, boards
from harness.report.loading import CAUSES, Filter, Runs, Spoiled, Unscored
from harness.report.pools import Basis, Pool, cautions, grouped, split
from harness.report.profiles import Profile, profile
from harness.report.questions import Crossing, crossing
from harness.report.statistics import Intervals, Weighting

REPORT_FORMAT = 1


@dataclass(frozen=True)
class PoolSummary:
    basis: Basis
    label: str
    runs: int
    """With the runs that had a probe or `--start-at`, which no board counts."""
    cautions: list[str]
    boards: list[Board]
    """The first is of all tasks and tiers."""
    agents: list[Profile]
    """Empty in a pool of questions, whose runs have no stages to fail at."""
    crossings: list[Crossing] = field(default_factory=list)
    """In a pool of questions: one for each task, after one of all if the agents share several."""

    @property
    def shown(self) -> list[Board]:
        """The boards of a summary."""
        tasks = [crossing.task for crossing in self.crossings]
        return [board for board in self.boards if board.task in tasks] or self.boards[:1]


@dataclass(frozen=True)
class Summary:
    format: int
    weighting: Weighting
    intervals: Intervals
    """The kind that the pages open with. An estimate always holds both."""
    filter: Filter
    runs: int
    pools: list[PoolSummary]
    unscored: list[Unscored]
    unscored_counts: dict[str, int]
    unreadable_traces: list[Unscored]
    """Runs whose result counts, but whose page could not show their turns."""
    spoiled: list[Spoiled]
    forks: list[Search]


def summarise(
    runs: Runs, weighting: Weighting = "tasks", intervals: Intervals = "these"
) -> tuple[Summary, list[Pool]]:
    """The summary, and the pools of runs behind its pools, in the same order."""
    pools = split(runs.rows)
    causes = Counter(run.cause for run in runs.unscored)
    summary = Summary(
        format=REPORT_FORMAT,
        weighting=weighting,
        intervals=intervals,
        filter=runs.wanted,
        runs=len({row.id for row in runs.rows}),
        pools=[_pool_summary(pool, weighting) for pool in pools],
        unscored=runs.unscored,
        unscored_counts={cause: causes[cause] for cause in CAUSES},
        unreadable_traces=[],
        spoiled=runs.spoiled(),
        forks=searches(runs.forks, (row.id for row in runs.rows)),
    )
    return summary, pools


def as_json(data: Any) -> str:
    """Dataclasses and records become objects. A number that JSON cannot hold raises."""
    return json.dumps(data, default=vars, allow_nan=False) + "\n"


def _pool_summary(pool: Pool, weighting: Weighting) -> PoolSummary:
    clean = pool.clean
    found = boards(pool.arms, weighting)
    about = (pool.basis, pool.basis.label, len(pool.rows), cautions(pool.rows), found)
    if pool.basis.direct:
        worth_it = [board for board in found if board.task or board.shared_cells > 1]
        return PoolSummary(*about, [], [crossing(board, clean) for board in worth_it])
    rivals = Rivals(clean)
    agents = grouped(pool.rows, lambda row: row.agent)
    order = dict.fromkeys([*(entry.agent for entry in found[0].agents), *sorted(agents)])
    profiles = [profile(agents[name], rivals, weighting, pool.arms.get(name)) for name in order]
    return PoolSummary(*about, profiles)
