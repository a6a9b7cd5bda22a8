"""Decide which candidates a run is offered, and stage all that they need before it starts."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.base.errors import InfraError, UserError
from harness.base.hashing import files_under
from harness.machine.downloading import ensure_staged
from harness.machine.network import Reach
from sandboxes.allowlist import host_matches
from sandboxes.base import Image, Progress, Sandbox
from sandboxes.wheelhouse import merge_wheelhouses, stage_requirements
from tracks.catalog.definitions import declared, lite_model, requirements_of
from tracks.catalog.finding import cache_dir
from tracks.core.task import CARD, Candidate, Download, Task

_HOST = re.compile(r"https?://([\w.-]+)|(?<![\w./-])([\w-]+(?:\.[\w-]+)+)/")
_SHIPPED_REVISION = "0" * 40
"""The hub's client wants a commit's id, and a folder under `models/` has none."""


@dataclass(frozen=True)
class Part:
    """One download of one candidate, on the host."""

    candidate: str
    download: Download
    folder: Path
    files: tuple[str, ...]
    revision: str
    shipped: bool = False
    """Whether the user put it under the task's `models/`."""

    @property
    def place(self) -> Path:
        """Its folder, relative to `$MODELS_DIR`."""
        return Path(self.candidate, self.download.to)


@dataclass(frozen=True)
class Supplies:
    parts: tuple[Part, ...] = ()
    wheelhouse: Path | None = None
    packages: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each candidate, the names of its wheels."""


def offer(task: Task[Any], tier: str, reach: Reach) -> tuple[Task[Any], list[str]]:
    """`task` with only the candidates that can be had, and a warning for each other.

    Raises UserError if the brief of this tier could then not be followed.
    """
    task = declared(task)
    lacking = [c for c in task.spec.models if not _can_be_had(task, c, reach)]
    models = tuple(c for c in task.spec.models if c not in lacking)
    offered: Task[Any] = Task(task.root, task.spec.model_copy(update={"models": models}))
    named, none_fits = lite_model(task), all(c.fits is False for c in offered.candidates)
    if named in lacking and (none_fits or (tier == "lite" and task.spec.lite_model)):
        assert named is not None
        raise UserError(
            f"{task.spec.id} needs the model {named.name}, which the sandbox could not obtain. "
            f"{_remedy(task, named)}"
        )
    unfilled = lacking if tier == "standard" else []
    return offered, [f"The candidate {c.name} is not offered. {_remedy(task, c)}" for c in unfilled]


def _can_be_had(task: Task[Any], candidate: Candidate, reach: Reach) -> bool:
    if task.ships(candidate) or candidate.is_declared:
        return True
    if candidate.by_hand:
        return False
    if reach.mode == "open":
        return True
    hosts = [first or second for first, second in _HOST.findall(candidate.source)]
    reached = (any(host_matches(host, entry) for entry in reach.hosts) for host in hosts)
    return bool(reach.hosts) and all(reached)


def _remedy(task: Task[Any], candidate: Candidate) -> str:
    source = f" Its source: {candidate.source.rstrip('.')}." if candidate.source else ""
    other = "" if candidate.by_hand else ", or list its `downloads` in task.toml"
    return f"Put its files into {task.models / candidate.name}/{other}.{source}"


def stage(
    task: Task[Any],
    tier: str,
    backend: type[Sandbox],
    image: Image,
    model_cache: Path | None,
    progress: Progress,
) -> Supplies:
    """For the Lite model, or for all of Standard's. What is staged already needs no network."""
    named = lite_model(task)
    wanted = [c for c in task.candidates if tier == "standard" or c == named]
    parts = tuple(part for c in wanted for part in _parts(task, c, model_cache, progress))
    needs = {c.name: requirements_of(task.spec, c) for c in wanted}
    if tier == "standard" or not wanted:
        needs[""] = requirements_of(task.spec, None)
    wheels = {
        name: stage_requirements(backend, image, lines, cache_dir() / "wheels", progress)
        for name, lines in needs.items()
        if lines
    }
    packages = {name: tuple(files_under(folder)) for name, folder in wheels.items()}
    return Supplies(parts, merge_wheelhouses(list(wheels.values())), packages)


def _parts(
    task: Task[Any], candidate: Candidate, model_cache: Path | None, progress: Progress
) -> list[Part]:
    name, parts = candidate.name, []
    for download in candidate.downloads:
        folder = task.models / name / download.to
        if own := _own_files(folder, download, candidate):
            parts.append(Part(name, download, folder, own, _SHIPPED_REVISION, shipped=True))
            continue
        try:
            note = ensure_staged(download, model_cache, progress)
        except (UserError, InfraError) as error:
            error.args = (
                f"The model {name} needs {download.address}, which was not staged: {error}. "
                f"Or put its files into {folder}/ yourself.",
            )
            raise
        parts.append(Part(name, download, note.path, tuple(note.sizes), note.revision))
    places: set[Path] = set()
    for place in (part.place / file for part in parts for file in part.files):
        if place in places:
            raise UserError(f"Two downloads of {name} hold {place}. Give one a folder with `to`.")
        places.add(place)
    return parts


def _own_files(folder: Path, download: Download, candidate: Candidate) -> tuple[str, ...]:
    """What the user has put in this download's place."""
    others = {one.to for one in candidate.downloads} - {download.to}
    inner = [
        to.removeprefix(download.to).lstrip("/") for to in others if to.startswith(download.to)
    ]
    names = (name for name in files_under(folder) if name != CARD)
    return tuple(name for name in names if not any(name.startswith(f"{to}/") for to in inner))
