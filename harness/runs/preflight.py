"""Resolve a run's settings, and refuse whatever would fail, before anything is spent."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cache
from importlib import metadata
from pathlib import Path, PurePath
from typing import Any

from briefs import Terms, render_brief
from harness.agents.base import Agent
from harness.agents.controls import require_controls
from harness.agents.registry import is_foreign, make_agent
from harness.base.errors import UserError
from harness.base.hashing import files_under, inputs_hash, short_hash, task_version
from harness.base.secrets import HIDDEN, public_url
from harness.base.settings import RunSettings
from harness.machine.gpus import visible_gpus, wait_for_gpus
from harness.machine.network import Reach, decide_reach
from harness.machine.supplies import Supplies, offer, stage
from harness.records.record import (
    AgentRecord,
    CandidateRecord,
    RunLimits,
    RunRecord,
    StagedRecord,
    TaskRecord,
)
from harness.runs import forks
from harness.runs.probes import plant
from harness.scoring import ensure_scorable
from sandboxes.base import Image, Progress, Sandbox
from sandboxes.inside.limits import KEPT_BYTES
from sandboxes.recipe import CUDA_12, why_too_old_for_full
from sandboxes.registry import choose
from tracks.catalog.definitions import lite_model, reference_hosts
from tracks.catalog.finding import find_task
from tracks.catalog.registry import get_track
from tracks.core.task import CARD, Candidate, Task

_RECORDED_PACKAGES = ("medstage", "litellm", "numpy", "scipy", "nibabel", "scikit-image")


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
    if settings.start_at not in (None, "plan"):
        require_controls(task.spec.track)
    agent = agent or make_agent(settings.agent)
    agent._check_task(task.root)
    models = _check_models(settings, agent, task)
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
    )
    brief = render_brief(offered, settings.tier, terms)
    record = RunRecord(
        id="",
        started=datetime.now(UTC),
        task=describe_task(Task(task.root, offered.spec), task_version(clean), supplies).model_copy(
            update={"folder": str(clean.root)}
        ),
        tier=settings.tier,
        agent=AgentRecord(
            name=settings.agent.label,
            design=settings.agent.design,
            model=settings.agent.model,
            scripted=agent.scripted,
            outside_sandbox=is_foreign(agent),
            models=models,
        ),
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
        settings=_without_credentials(settings.model_dump(mode="json", exclude_defaults=True)),
        versions=_versions() | agent._versions,
        warnings=(*_warnings(agent, backend, task, reach, gpus), *withheld, *track.cautions(clean)),
    )
    if source and settings.fork:
        record = forks.as_fork(record, settings.fork, source, agent)
    return Ready(settings, task, agent, backend, image, reach, brief, record, supplies)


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


def describe_task(task: Task[Any], version: str, supplies: Supplies | None = None) -> TaskRecord:
    named = lite_model(task)
    return TaskRecord(
        id=task.spec.id,
        track=task.spec.track,
        output_file=get_track(task.spec.track).output_file,
        cases=task.case_ids,
        candidates=tuple(_describe(task, c, supplies or Supplies()) for c in task.candidates),
        lite_model=named.name if named else None,
        synthetic=task.spec.synthetic,
        restricted=task.spec.restricted,
        endpoints=task.spec.endpoints,
        reference_hosts=reference_hosts(task.spec),
        folder=str(task.root),
        inputs_hash=inputs_hash(task),
        version=version,
    )


def _describe(task: Task[Any], candidate: Candidate, supplies: Supplies) -> CandidateRecord:
    parts = [p for p in supplies.parts if p.candidate == candidate.name and not p.shipped]
    names = files_under(task.models / candidate.name)
    names += [str(PurePath(part.download.to, name)) for part in parts for name in part.files]
    if candidate.weights:
        names = [name for name in names if any(_is_under(name, one) for one in candidate.weights)]
    else:
        names = [name for name in names if name.lower() not in (CARD, "readme.md")]
    return CandidateRecord(
        name=candidate.name,
        fits=candidate.fits,
        weights=tuple(f"{candidate.name}/{name}" for name in names),
        source=candidate.source,
        staged=tuple(StagedRecord(address=p.download.address, revision=p.revision) for p in parts),
        packages=supplies.packages.get(candidate.name, ()),
    )


def _is_under(name: str, pattern: str) -> bool:
    """Whether the glob matches the file or a folder above it."""
    parts, wanted = PurePath(name).parts, PurePath(pattern).parts
    if wanted[:1] == ("**",):
        rest = "/".join(wanted[1:])
        return any(_is_under("/".join(parts[skip:]), rest) for skip in range(len(parts)))
    if not wanted or not parts:
        return not wanted
    return fnmatchcase(parts[0], wanted[0]) and _is_under("/".join(parts[1:]), "/".join(wanted[1:]))


def _check_models(settings: RunSettings, agent: Agent, task: Task[Any]) -> dict[str, Any]:
    if agent.scripted and settings.judge is None:
        return {}
    from harness.models.checks import check_models

    return check_models(settings, agent.roles, agent._needs_model, task.spec)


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
        "The agent's own code ran outside the sandbox.": is_foreign(agent),
        "The network could reach a host that serves this task's references.": reach.references,
        f"The task asks for {wanted} GPU, and the run had {len(gpus)}.": len(gpus) < wanted,
    }
    return tuple(warning for warning, applies in candidates.items() if applies)


def _without_credentials(settings: dict[str, Any]) -> dict[str, Any]:
    """Addresses may hold a password, and a program's variables anything."""
    shown = {}
    for key, value in settings.items():
        if key == "api_base" and isinstance(value, str):
            value = public_url(value)
        elif key == "env" and isinstance(value, dict):
            value = dict.fromkeys(value, HIDDEN)
        elif isinstance(value, dict):
            value = _without_credentials(value)
        shown[key] = value
    return shown


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    return versions
