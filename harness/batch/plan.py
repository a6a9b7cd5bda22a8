"""From a grid to its cells, refusing whatever would fail before anything is built or spent."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from harness.agents.base import Agent
from harness.agents.controls import require_controls
from harness.agents.methods.base import Method
from harness.agents.methods.choosing import check_method
from harness.agents.registry import agent_for
from harness.base.errors import UserError
from harness.base.hashing import task_version
from harness.base.settings import AgentSettings, ModelSettings, RunSettings, Stage, Tier
from harness.base.stored import Stored
from harness.batch.grid import MAX_CELLS, Grid, models_of
from harness.batch.identity import Identity, agent_identity, digest, shared_identity
from harness.batch.providers import names_of
from harness.judge.questions import CRITERIA, ERRORS
from harness.machine.network import decide_reach
from harness.models.profile import find_profile
from harness.records.record import retired
from harness.records.result import total
from harness.runs.probes import plant
from harness.scoring import ensure_scorable
from sandboxes.registry import names as backend_names
from tracks.catalog.finding import find_task
from tracks.catalog.registry import get_track, probes_of
from tracks.core.errors import TaskError
from tracks.core.task import Task

EVERY_PROBE = "all"
ASSUMED_WINDOW = 200_000
"""In tokens, for a model whose context window is neither set nor known."""


class Cell(Stored):
    id: str
    task: str
    track: str
    tier: Tier
    name: str
    """The agent's."""
    probe: str | None = None
    start_at: Stage | None = None
    repeat: int
    """From 1."""
    folder: str
    """The name of its run folder."""


class PlannedTask(Stored):
    track: str
    folder: Path
    version: str
    probes: tuple[str, ...]
    gpus: int


class PlannedAgent(Stored):
    identity: Identity
    spends: bool
    bound: float | None
    """The most that one run costs, if no answer is lost. None where nothing bounds it."""
    warnings: tuple[str, ...] = ()
    direct: tuple[str, ...] = ()
    """The tasks that it plays without a sandbox."""


class Plan(Stored):
    grid: Grid
    tasks: dict[str, PlannedTask]
    agents: dict[str, PlannedAgent]
    shared: Identity
    notes: tuple[str, ...] = ()
    carries_on: bool = False
    """Whether an attempt that was cut off is forked at its end, and not begun again."""
    folders: dict[str, str] = {}
    """By id, the folders that cells with a probe have in the batch already."""

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        """Repeat by repeat, so that a batch that stops early has treated all agents alike."""
        repeats = range(1, self.grid.repeats + 1)
        return tuple(cell for repeat in repeats for cell in self._cells_of(repeat))

    @property
    def stages(self) -> tuple[Stage | None, ...]:
        return (None, *(stage for stage in self.grid.start_at if stage != "plan"))

    def is_direct(self, cell: Cell) -> bool:
        return cell.task in self.agents[cell.name].direct

    def gpus(self, cell: Cell) -> int:
        return 0 if self.is_direct(cell) else self.tasks[cell.task].gpus

    @cached_property
    def sandboxed(self) -> list[Cell]:
        return [cell for cell in self.cells if not self.is_direct(cell)]

    def agent(self, name: str) -> AgentSettings:
        return next(agent for agent in self.grid.agents if agent.name == name)

    def settings(self, cell: Cell) -> RunSettings:
        own = {
            "task": str(self.tasks[cell.task].folder),
            "tier": cell.tier,
            "agent": self.agent(cell.name),
            "probe": cell.probe,
            "start_at": cell.start_at,
            "seed": self.grid.shared.seed + cell.repeat - 1,
        }
        return self.grid.shared.model_copy(update=own)

    def _cells_of(self, repeat: int) -> Iterator[Cell]:
        for id_, task in self.tasks.items():
            axes = product((None, *task.probes), self.stages, self.grid.tiers, self.agents)
            for probe, stage, tier, name in axes:
                varied = probe or stage or tier != self.grid.tiers[0]
                if varied and id_ in self.agents[name].direct:
                    continue  # a method has no brief, so it would be the same run again
                identities = (self.agents[name].identity, self.shared)
                cell = digest([id_, task.version, tier, *identities, probe, stage, repeat])
                # Not the probe: a sandbox's list of mounts shows the folder's name.
                words = (id_, tier, name, stage, f"r{repeat}", cell)
                folder = "-".join(_slug(word) for word in words if word)
                yield Cell(
                    id=cell,
                    task=id_,
                    track=task.track,
                    tier=tier,
                    name=name,
                    probe=probe,
                    start_at=stage,
                    repeat=repeat,
                    folder=self.folders.get(cell, folder),
                )


def _slug(word: str) -> str:
    return re.sub(r"[^A-Za-z0-9._]+", "-", word).strip("-")[:32] or "x"


def make_plan(grid: Grid, grid_file: Path, folders: Mapping[str, str] | None = None) -> Plan:
    tasks = [find_task(name, grid_file.absolute().parent) for name in grid.tasks]
    try:
        _check_sandbox(grid)
        probes = _probes_by_task(grid, tasks)
        _check_size(grid, probes)
        agents = _plan_agents(grid, tasks)
        _check_caps(grid)
        probes, notes = _plantable(grid, tasks, probes)
    except UserError as error:
        raise UserError(f"{grid_file}: {error}") from None
    planned = {
        task.spec.id: PlannedTask(
            track=task.spec.track,
            folder=task.root.absolute(),
            version=task_version(task),
            probes=probes[task.spec.id],
            gpus=_gpus(grid, task, agents),
        )
        for task in tasks
    }
    shared = shared_identity(grid.shared, grid.gpus)
    return Plan(
        grid=grid,
        tasks=planned,
        agents=agents,
        shared=shared,
        notes=notes,
        folders=dict(folders or {}),
    )


def _gpus(grid: Grid, task: Task[Any], agents: dict[str, PlannedAgent]) -> int:
    if all(task.spec.id in agent.direct for agent in agents.values()):
        return 0
    return task.spec.sandbox.gpus if grid.gpus is None else grid.gpus


def _check_sandbox(grid: Grid) -> None:
    known = ("auto", *backend_names())
    if grid.shared.sandbox not in known:
        raise UserError(f"Unknown sandbox {grid.shared.sandbox!r}. Choose: {', '.join(known)}.")


def _probes_by_task(grid: Grid, tasks: list[Task[Any]]) -> dict[str, tuple[str, ...]]:
    known: dict[str, tuple[str, ...]] = {}
    for task in tasks:
        if task.spec.id in known:
            raise UserError(f"Two tasks have the id {task.spec.id}. Remove or rename one.")
        ensure_scorable(task, grid.shared.trust_code)
        if set(grid.start_at) - {"plan"} and get_track(task.spec.track).tools:
            require_controls(task.spec.track)
        known[task.spec.id] = tuple(probes_of(task.spec.track)) if grid.probes else ()
    offered = sorted({probe for probes in known.values() for probe in probes})
    if EVERY_PROBE in grid.probes:
        if len(grid.probes) > 1:
            raise UserError(f"`probes` has {EVERY_PROBE!r} beside other names. Keep either.")
        return known
    for probe in grid.probes:
        if probe not in offered:
            raise UserError(f"No task has the probe {probe!r}. They have: {', '.join(offered)}.")
    return {id_: tuple(p for p in grid.probes if p in own) for id_, own in known.items()}


def _plantable(
    grid: Grid, tasks: list[Task[Any]], probes: dict[str, tuple[str, ...]]
) -> tuple[dict[str, tuple[str, ...]], tuple[str, ...]]:
    """Plant each for the first repeat. Only `all` passes over one that a task cannot have."""
    kept, notes = dict(probes), []
    for task in tasks:
        for probe in probes[task.spec.id]:
            try:
                plant(task, probe, grid.shared.seed)
            except TaskError as error:
                if EVERY_PROBE not in grid.probes:
                    raise UserError(str(error)) from None
                kept[task.spec.id] = tuple(one for one in kept[task.spec.id] if one != probe)
                notes.append(f"Left out: {error}")
    return kept, tuple(notes)


def _check_size(grid: Grid, probes: dict[str, tuple[str, ...]]) -> None:
    variants = sum(1 + len(own) for own in probes.values()) * len({"plan", *grid.start_at})
    count = variants * len(grid.tiers) * len(grid.agents) * grid.repeats
    if count > MAX_CELLS:
        raise UserError(f"It has {count:,} cells, and the limit is {MAX_CELLS:,}. Split the grid.")


def _check_caps(grid: Grid) -> None:
    if not grid.max_calls:
        return
    models = (model for agent in grid.agents for model in models_of(agent, grid.shared.judge))
    called = sorted({name for model in models for name in names_of(model)})
    for name in grid.max_calls:
        if name not in called:
            raise UserError(
                f"`max_calls` names {name!r}, which no agent calls. "
                f"The agents call: {', '.join(called) or 'nothing'}."
            )


def _plan_agents(grid: Grid, tasks: list[Task[Any]]) -> dict[str, PlannedAgent]:
    planned = {}
    for agent in grid.agents:
        try:
            planned[agent.label] = _plan_agent(grid, agent, tasks)
        except UserError as error:
            raise UserError(f"agent {agent.label!r}: {error}") from None
    return planned


def _plan_agent(grid: Grid, settings: AgentSettings, tasks: list[Task[Any]]) -> PlannedAgent:
    identity, run = agent_identity(settings), grid.shared.model_copy(update={"agent": settings})
    agents = {task.spec.id: agent_for(settings, task.spec.track) for task in tasks}
    direct = tuple(id_ for id_, agent in agents.items() if isinstance(agent, Method))
    for task, agent in zip(tasks, agents.values(), strict=True):
        if isinstance(agent, Method):
            continue
        decide_reach(task.spec, run)
        agent._check_task(task.root)
        if task.spec.restricted and run.sandbox == "local" and not agent.scripted:
            raise UserError(f"{task.spec.id} is restricted, so it needs an isolating sandbox.")
    if agent.scripted and run.judge is None:
        return PlannedAgent(identity=identity, spends=False, bound=0.0, direct=direct)
    from harness.models.checks import check_models

    warnings: list[str] = []
    for task, agent in zip(tasks, agents.values(), strict=True):
        models = check_models(run, agent.roles, agent._needs_model, task.spec)
        warnings += check_method(agent, task, models) if isinstance(agent, Method) else ()
    bound = run_bound(run, agent)
    if grid.budget is not None and bound is None:
        raise UserError(
            "A `budget` needs `max_cost`, the limit for one run, and the prices of every model. "
            "Add what is missing."
        )
    said = (*retired(models), *warnings)
    return PlannedAgent(identity=identity, spends=True, bound=bound, warnings=said, direct=direct)


def run_bound(run: RunSettings, agent: Agent) -> float | None:
    """None where nothing bounds it. Answers that are lost come on top."""
    parts = [] if agent.scripted else [_agent_bound(run)]
    if run.judge is not None:
        call = dearest_call(run.judge)
        parts.append(None if call is None else call * (len(CRITERIA) + len(ERRORS)))
    bound = total(parts)
    return None if bound is None else round(bound, 6)


def _agent_bound(run: RunSettings) -> float | None:
    """A call is made while less than `max_cost` is spent, so the last one comes on top."""
    calls = [dearest_call(model) for model in models_of(run.agent, None)]
    if calls and all(call == 0 for call in calls):
        return 0.0
    if None in calls:  # as when only the reply will tell the price
        return None
    return run.max_cost and run.max_cost + max((call or 0.0 for call in calls), default=0.0)


def dearest_call(model: ModelSettings) -> float | None:
    profile = find_profile(model)
    window = profile.context_window or ASSUMED_WINDOW
    return profile.prices.bound(window, profile.max_reply or window) if profile.prices else None
