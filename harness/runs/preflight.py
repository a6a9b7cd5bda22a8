"""Resolve a run's settings, and refuse whatever would fail, before anything is spent."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from briefs import Terms, render_brief
from harness.agents.base import Agent
from harness.agents.controls import require_controls
from harness.agents.methods.base import Method
from harness.agents.methods.choosing import check_method
from harness.agents.registry import agent_for, is_foreign
from harness.base.errors import UserError
from harness.base.hashing import short_hash, task_version
from harness.base.settings import RunSettings
from harness.machine.gpus import visible_gpus, wait_for_gpus
from harness.machine.network import Reach, decide_reach
from harness.machine.skills import Skills, read_skills
from harness.machine.supplies import Supplies, offer, stage
from harness.records.record import (
    NO_SANDBOX,
    AgentRecord,
    RunLimits,
    RunRecord,
)
from harness.records.result import RAN_OUTSIDE
from harness.runs import forks
from harness.runs.describing import (
    describe_agent,
    describe_task,
    software_versions,
    without_credentials,
)
from harness.runs.probes import plant, restaged
from harness.scoring import ensure_scorable
from sandboxes.base import Image, Progress, Sandbox
from sandboxes.inside.limits import KEPT_BYTES
from sandboxes.recipe import CUDA_12, why_too_old_for_full
from sandboxes.registry import choose, get_backend
from tracks.catalog.finding import find_task
from tracks.catalog.registry import get_track
from tracks.core.task import Task

NO_IMAGE = Image("", "")
_A_YEAR = 365 * 86400.0
"""In seconds. How long questions take depends on their number, so by default nothing limits it."""


@dataclass(frozen=True)
class Ready:
    """A run that can start."""

    settings: RunSettings
    task: Task[Any]
    """With the probe planted, if there is one."""
    agent: Agent
    backend: type[Sandbox]
    image: Image
    reach: Reach
    brief: str
    record: RunRecord
    """Its `id` is set when the run gets a folder."""
    supplies: Supplies
    skills: Skills = field(default_factory=Skills)
    earlier: tuple[Path, ...] = ()
    """For a method: traces of the same run, whose replies need not be paid for again."""


def _quiet(message: str) -> None:
    return None


def get_ready(
    settings: RunSettings,
    progress: Progress = _quiet,
    gpus: tuple[str, ...] | None = None,
    cell: str | None = None,
    agent: Agent | None = None,
) -> Ready:
    """`gpus` are leased device ids; by default, the first that the task needs."""
    source = forks.Source.read(settings.fork.run) if settings.fork else None
    settings = forks.inherited(settings, source) if source else settings
    clean = task = find_task(settings.task)
    track = get_track(task.spec.track)
    ensure_scorable(task, settings.trust_code)
    if agent is not None and not track.tools:
        raise UserError(f"The {track.name} track has no tools to drive. Use `medstage run`.")
    agent = agent or agent_for(settings.agent, track.name)
    if isinstance(agent, Method):
        return _ready_to_ask(settings, task, agent, cell)
    if settings.start_at not in (None, "plan"):
        require_controls(task.spec.track)
    agent._check_task(task.root)
    models = _check_models(settings, agent, task)
    skills = _skills(settings.agent.skills, clean)
    reach = decide_reach(task.spec, settings)
    offered, withheld = offer(clean, settings.tier, reach)
    if settings.model_cache is not None:
        _check_model_cache(settings.model_cache, task)
    backend = choose_backend(settings.sandbox, agent)
    if task.spec.restricted and not backend.isolated and not agent.scripted:
        raise UserError(f"{task.spec.id} is restricted, so it needs an isolating --sandbox.")
    gpus = _first_gpus(task) if gpus is None else gpus
    if settings.probe is not None:
        task = plant(clean, settings.probe, settings.seed)
    # A Slurm job must use the image that its batch built on the login node.
    in_job = cell is not None and "SLURM_JOB_ID" in os.environ
    image_name = choose_image(settings.image, task, backend, bool(gpus), may_switch=not in_job)
    image = backend.ensure_image(image_name, progress)
    agent._install(backend, image, progress)
    supplies = stage(offered, settings.tier, backend, image, settings.model_cache, progress)
    if settings.probe is not None:
        supplies = restaged(task, settings.probe, supplies)
    limits = _limits(settings, task)
    terms = Terms(
        **limits.model_dump(),
        network=reach.mode,
        allowed_hosts=reach.hosts,
        gpus=len(gpus),
        model_cache=settings.model_cache is not None,
        image=image_name,
        output_bytes=KEPT_BYTES,
        submit_tool=agent._submit_tool,
        extra=settings.agent.extra_brief,
        skills=skills.descriptions,
    )
    brief = render_brief(offered, settings.tier, terms)
    record = RunRecord(
        id="",
        started=datetime.now(UTC),
        task=describe_task(Task(task.root, offered.spec), task_version(clean), supplies).model_copy(
            update={"folder": str(clean.root)}
        ),
        tier=settings.tier,
        agent=_skilled(describe_agent(settings.agent, agent, models), settings, skills),
        limits=limits,
        sandbox=backend.name,
        image=image.reference,
        image_hash=image.digest,
        brief_hash=short_hash(brief),
        network=reach.mode,
        references_reachable=reach.references or not (backend.isolated or agent.scripted),
        gpus=gpus,
        probe=settings.probe,
        start_at=None if settings.start_at == "plan" else settings.start_at,
        seed=settings.seed,
        cell=cell,
        settings=without_credentials(settings.model_dump(mode="json", exclude_defaults=True)),
        versions=software_versions() | agent._versions,
        warnings=(*_warnings(agent, backend, task, reach, gpus), *withheld, *track.cautions(clean)),
    )
    if source and settings.fork:
        record = forks.as_fork(record, settings.fork, source, agent)
    return Ready(settings, task, agent, backend, image, reach, brief, record, supplies, skills)


def _ready_to_ask(
    settings: RunSettings, task: Task[Any], method: Method[Any], cell: str | None
) -> Ready:
    """A method needs no engine, image or network of its own."""
    if settings.probe or settings.start_at not in (None, "plan") or settings.fork:
        raise UserError("A run without a sandbox has no probes, stages to start at, or forks.")
    if settings.agent.skills is not None:
        raise UserError("A run without a sandbox cannot read skills. Use `system_prompt`.")
    idle = [name for name in ("judge", "max_turns", "forecast") if getattr(settings, name)]
    settings = settings.model_copy(update={"agent": method.settings, "judge": None})
    models = _check_models(settings, method, task)
    warnings = [
        *check_method(method, task, models),
        *(f"`{name}` does not apply to a run without a sandbox." for name in idle),
        *get_track(task.spec.track).cautions(task),
    ]
    limits = task.spec.limits
    max_time = limits.max_time if "max_time" in limits.model_fields_set else _A_YEAR
    brief = f"{method.settings.design} puts each question of {task.spec.id} to its model."
    record = RunRecord(
        id="",
        started=datetime.now(UTC),
        task=describe_task(task, task_version(task)),
        tier=settings.tier,
        agent=describe_agent(settings.agent, method, models),
        limits=RunLimits(
            max_turns=len(task.case_ids),
            max_time=settings.max_time or max_time,
            max_cost=settings.max_cost,
        ),
        sandbox=NO_SANDBOX,
        seed=settings.seed,
        cell=cell,
        settings=without_credentials(
            settings.model_dump(mode="json", exclude_defaults=True, exclude={"forecast"})
        ),
        versions=software_versions(),
        warnings=tuple(warnings),
    )
    nowhere = (get_backend("local"), NO_IMAGE, Reach("none", (), False))
    return Ready(settings, task, method, *nowhere, brief, record, Supplies())


@contextmanager
def on_free_gpus(ready: Ready, tell: Progress | None = None) -> Iterator[Ready]:
    """For a run outside a batch: `ready`, with a lease on its devices."""
    count = len(ready.record.gpus)
    with wait_for_gpus(visible_gpus() if count else (), count, tell) as gpus:
        yield replace(ready, record=ready.record.model_copy(update={"gpus": gpus}))


def choose_backend(name: str, agent: Agent) -> type[Sandbox]:
    try:
        return choose(name, allow_local=agent.scripted or name == "local")
    except LookupError as error:
        raise UserError(error.args[0]) from None


def choose_image(
    chosen: str | None, task: Task[Any], backend: type[Sandbox], gpus: bool, may_switch: bool = True
) -> str | None:
    """The user's choice, else the task's. `full` gives way where the GPUs here cannot run it."""
    name = chosen or task.spec.sandbox.image
    builds = backend.name not in ("local", "bubblewrap")
    if not (name == "full" and gpus and builds and (why := why_too_old_for_full())):
        return name
    if chosen or not may_switch:
        raise UserError(
            f"The image `full` cannot use this machine's GPU: {why}. Give --image {CUDA_12}, or "
            f'in a grid image = "{CUDA_12}".'
        )
    return CUDA_12


def _check_models(settings: RunSettings, agent: Agent, task: Task[Any]) -> dict[str, Any]:
    if agent.scripted and settings.judge is None:
        return {}
    from harness.models.checks import check_models

    return check_models(settings, agent.roles, agent._needs_model, task.spec)


def _skills(folder: Path | None, task: Task[Any]) -> Skills:
    if folder is not None:
        real, private = folder.expanduser().resolve(), task.private.resolve()
        if private.is_relative_to(real) or real.is_relative_to(private):
            raise UserError(f"{folder} holds the task's references. Keep the skills elsewhere.")
    return read_skills(folder)


def _skilled(agent: AgentRecord, settings: RunSettings, skills: Skills) -> AgentRecord:
    """Reports pool runs by the agent's name, so other skills must give another."""
    name = settings.agent.name or f"{agent.name} + skills {skills.hash[:8]}"
    return agent.model_copy(update={"name": name, "skills": skills.hash}) if skills else agent


def _check_model_cache(folder: Path, task: Task[Any]) -> None:
    real, private = folder.expanduser().resolve(), task.private.resolve()
    if not real.is_dir():
        raise UserError(f"The model cache {folder} is not a folder. Check the path.")
    if private.is_relative_to(real) or real.is_relative_to(private):
        raise UserError(
            f"The model cache {folder} holds the task's references. Name the models' own folder."
        )


def _limits(settings: RunSettings, task: Task[Any]) -> RunLimits:
    default = task.spec.limits
    return RunLimits(
        max_turns=settings.max_turns or default.max_turns,
        max_time=settings.max_time or default.max_time,
        max_cost=settings.max_cost,
        command_timeout=settings.command_timeout or default.command_timeout,
    )


def _first_gpus(task: Task[Any]) -> tuple[str, ...]:
    wanted = task.spec.sandbox.gpus
    return visible_gpus()[:wanted] if wanted else ()


def _warnings(
    agent: Agent, backend: type[Sandbox], task: Task[Any], reach: Reach, gpus: tuple[str, ...]
) -> tuple[str, ...]:
    wanted = task.spec.sandbox.gpus
    candidates = {
        "The local sandbox has no isolation: the agent could read the references and this "
        "machine's files.": not backend.isolated and not agent.scripted,
        RAN_OUTSIDE: is_foreign(agent),
        "The network could reach a host that serves this task's references.": reach.references,
        f"The task asks for {wanted} GPU, and the run had {len(gpus)}.": len(gpus) < wanted,
    }
    return tuple(warning for warning, applies in candidates.items() if applies)
