"""What `run.json` says of a run's task, agent, settings and software."""

from __future__ import annotations

import platform
from fnmatch import fnmatchcase
from functools import cache
from importlib import metadata
from pathlib import PurePath
from typing import Any

from harness.agents.base import Agent
from harness.agents.registry import is_foreign
from harness.base.hashing import files_under, inputs_hash
from harness.base.secrets import HIDDEN, public_url
from harness.base.settings import AgentSettings
from harness.machine.supplies import Supplies
from harness.records.record import (
    AgentRecord,
    CandidateRecord,
    StagedRecord,
    TaskRecord,
)
from tracks.catalog.definitions import lite_model, reference_hosts
from tracks.catalog.registry import get_track
from tracks.core.task import CARD, Candidate, Task

_RECORDED_PACKAGES = ("medstage", "litellm", "numpy", "scipy", "nibabel", "scikit-image")


def describe_agent(settings: AgentSettings, agent: Agent, models: dict[str, Any]) -> AgentRecord:
    return AgentRecord(
        name=settings.label,
        design=settings.design,
        model=settings.model,
        scripted=agent.scripted,
        outside_sandbox=is_foreign(agent),
        models=models,
    )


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
        curated=task.spec.curated,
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


def without_credentials(settings: dict[str, Any]) -> dict[str, Any]:
    """Addresses may hold a password, and a program's variables anything."""
    shown = {}
    for key, value in settings.items():
        if key == "api_base" and isinstance(value, str):
            value = public_url(value)
        elif key == "env" and isinstance(value, dict):
            value = dict.fromkeys(value, HIDDEN)
        elif isinstance(value, dict):
            value = without_credentials(value)
        shown[key] = value
    return shown


@cache
def software_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    return versions
