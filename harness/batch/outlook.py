"""What the rest of a batch will probably cost and take, going by the runs that it has."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import fmean

from harness.base.errors import UserError
from harness.base.stored import Stored
from harness.batch.folder import BatchFolder, affords
from harness.batch.plan import Cell, Plan
from harness.records.result import total
from harness.stages.derive import ending_of, events_of

_TIMED_RUNS = 3
"""For each agent and task. Reading every trace would slow a large batch."""


class AgentOutlook(Stored):
    name: str
    finished: int
    to_run: int
    cost_usd: float | None
    seconds: float | None
    """Both are for all its runs that are left, one after the other; None before its first run."""


class Outlook(Stored):
    agents: tuple[AgentOutlook, ...]
    cost_usd: float | None
    seconds: float | None
    """None unless it is known for every agent."""
    budget_needed_usd: float | None
    """Set where the budget will not finish the batch, even going by the known agents alone."""


class Forecaster:
    """Keeps the times that it has read, so that it can be asked again and again."""

    def __init__(self, plan: Plan, folder: BatchFolder) -> None:
        self._plan, self._folder = plan, folder
        self._times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._read: set[str] = set()

    def outlook(self) -> Outlook:
        finished, balance = self._folder.finished(), self._folder.ledger.read()
        paid: dict[str, list[float | None]] = defaultdict(list)
        for entry in balance.having("lost", "ended"):
            paid[entry.cell].append(entry.usd)
        cells: dict[str, list[Cell]] = defaultdict(list)
        for cell in self._plan.cells:
            cells[cell.name].append(cell)
        agents = [self._of_agent(name, own, finished, paid) for name, own in cells.items()]
        return Outlook(
            agents=tuple(agents),
            cost_usd=total(agent.cost_usd for agent in agents),
            seconds=total(agent.seconds for agent in agents),
            budget_needed_usd=self._needed(agents, balance.spent),
        )

    def _of_agent(
        self,
        name: str,
        cells: Sequence[Cell],
        finished: set[str],
        paid: Mapping[str, list[float | None]],
    ) -> AgentOutlook:
        left = Counter(cell.task for cell in cells if cell.folder not in finished)
        costs: dict[str, list[float]] = defaultdict(list)
        for cell in (cell for cell in cells if cell.folder in finished):
            self._time(cell)
            if (cost := total(paid.get(cell.folder, [None]))) is not None:
                costs[cell.task].append(cost)
        return AgentOutlook(
            name=name,
            finished=len(cells) - left.total(),
            to_run=left.total(),
            cost_usd=_extended(costs, left) if self._plan.agents[name].spends else 0.0,
            seconds=_extended(self._times[name], left),
        )

    def _time(self, cell: Cell) -> None:
        times = self._times[cell.name][cell.task]
        if len(times) < _TIMED_RUNS and cell.folder not in self._read:
            self._read.add(cell.folder)
            with suppress(UserError):
                if events := events_of(self._folder.root / cell.folder):
                    times.append(max(ending_of(events).time - events[0].time, 0.0))

    def _needed(self, agents: Sequence[AgentOutlook], spent: float) -> float | None:
        """A run starts only if the most that it can cost is left, so the last needs more."""
        known = [agent for agent in agents if agent.to_run and agent.cost_usd]
        if not known:
            return None
        margins = (
            (self._plan.agents[agent.name].bound or 0.0) - (agent.cost_usd or 0.0) / agent.to_run
            for agent in known
        )
        more = sum(agent.cost_usd or 0.0 for agent in known) + max(0.0, *margins)
        return None if affords(self._plan.grid.budget, spent, more) else round(spent + more, 6)


def _extended(seen: Mapping[str, Sequence[float]], left: Mapping[str, int]) -> float | None:
    """Each task goes by its own runs; one that has none goes by the mean of the other tasks."""
    means = {task: fmean(values) for task, values in seen.items() if values}
    if left and not means:
        return None
    usual = fmean(means.values()) if means else 0.0
    return round(sum(means.get(task, usual) * count for task, count in left.items()), 6)
