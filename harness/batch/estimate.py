"""What a batch would do: how many runs, at what cost at most, and where the data would go."""

from __future__ import annotations

from collections import Counter

from harness.agents.registry import is_foreign, make_agent
from harness.base.stored import Stored, Versioned
from harness.batch.folder import BatchFolder
from harness.batch.grid import models_of
from harness.batch.manifest import refuse_changes, standing
from harness.batch.outlook import Forecaster, Outlook
from harness.batch.plan import Cell, Plan
from harness.batch.providers import destination
from harness.machine.network import decide_reach
from harness.records.result import total
from tracks.catalog.loading import open_task


class AgentEstimate(Stored):
    name: str
    scripted: bool
    to_run: int
    max_run_cost_usd: float | None


class DataFlow(Stored):
    task: str
    restricted: bool
    model_hosts: dict[str, list[str]]
    """Each host that is shown what agents see of the task, with those agents."""
    network: str
    sandbox_hosts: tuple[str, ...]
    """In `allowlist` mode, beside the package index."""


class Estimate(Versioned):
    runs: int
    finished: int
    to_run: int
    max_cost_usd: float | None
    """Of the runs still to be made. None if nothing bounds it."""
    budget_usd: float | None
    spent_usd: float | None
    agents: tuple[AgentEstimate, ...]
    forecast: Outlook
    data: tuple[DataFlow, ...]
    cells: tuple[Cell, ...]


def estimate(plan: Plan, folder: BatchFolder) -> Estimate:
    """It leaves the folder as it is, and calls no model."""
    refuse_changes(standing(folder), plan, folder, {})
    finished, balance, budget = folder.finished(), folder.ledger.read(), plan.grid.budget
    left = Counter(cell.name for cell in plan.cells if cell.folder not in finished)
    bounds = [(plan.agents[name].bound, count) for name, count in left.items()]
    most = total(None if bound is None else bound * count for bound, count in bounds)
    if budget is not None:
        room = max(0.0, round(budget - balance.spent, 6))
        most = room if most is None else min(most, room)
    agents = (
        AgentEstimate(
            name=name,
            scripted=make_agent(plan.agent(name)).scripted,
            to_run=left[name],
            max_run_cost_usd=agent.bound,
        )
        for name, agent in plan.agents.items()
    )
    hosts = _model_hosts(plan)
    return Estimate(
        runs=len(plan.cells),
        finished=len(plan.cells) - left.total(),
        to_run=left.total(),
        max_cost_usd=most,
        budget_usd=budget,
        spent_usd=balance.total("lost", "ended"),
        agents=tuple(agents),
        forecast=Forecaster(plan, folder).outlook(),
        data=tuple(_flow(plan, task, hosts) for task in plan.tasks),
        cells=plan.cells,
    )


def _model_hosts(plan: Plan) -> dict[str, list[str]]:
    hosts: dict[str, list[str]] = {}
    for settings in plan.grid.agents:
        agent = make_agent(settings)
        own = [] if agent.scripted else [destination(m) for m in models_of(settings, None)]
        own += ["wherever the agent's own code sends it"] * is_foreign(agent)
        for host in dict.fromkeys(own):
            hosts.setdefault(host, []).append(settings.label)
    if plan.grid.shared.judge is not None:
        hosts.setdefault(destination(plan.grid.shared.judge), []).append("the judge")
    return hosts


def _flow(plan: Plan, task: str, hosts: dict[str, list[str]]) -> DataFlow:
    spec = open_task(plan.tasks[task].folder).spec
    reach = decide_reach(spec, plan.grid.shared)
    return DataFlow(
        task=task,
        restricted=spec.restricted,
        model_hosts=hosts,
        network=reach.mode,
        sandbox_hosts=reach.hosts,
    )
