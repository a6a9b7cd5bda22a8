"""Open a task folder, and refuse it at once if it could not be run and scored."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tracks.catalog.registry import ENTRY_POINTS, get_track, track_names
from tracks.core.base import AnyTrack
from tracks.core.errors import MissingExtra, TaskError, explain
from tracks.core.own_metric import metric_of, read_code
from tracks.core.task import Task, TaskSpec, subfolders
from tracks.kit.text import column_key, read_toml

MAX_CASES = 100_000


def parse_spec(data: Mapping[str, Any], origin: object) -> TaskSpec:
    """Validate the keys of a `task.toml` with its track's model. Errors name `origin`."""
    folded = {column_key(key): value for key, value in data.items()}
    name, package = folded.get("track"), folded.get("plug_in")
    if not isinstance(name, str):
        raise TaskError(f"{origin}: `track` is missing. Set one of: {', '.join(track_names())}.")
    if package and not entry_points(group=ENTRY_POINTS, name=name.strip().lower()):
        raise MissingExtra(
            f"{origin}: the track {name!r} comes from the plug-in package {package!r}, which is "
            "not installed. Get it from the task's author, and install it beside medstage."
        )
    try:
        return get_track(name).spec_type.model_validate(dict(data))
    except TaskError as error:
        raise TaskError(f"{origin}: {error}") from None
    except ValidationError as error:
        raise TaskError(f"{origin}: {explain(error)}. Correct it; see docs/formats.md.") from None


def open_task(root: Path) -> Task[Any]:
    """Read `task.toml` alone, for a folder that `load_task` has accepted."""
    root = root.resolve()
    path = root / "task.toml"
    if not path.is_file():
        raise TaskError(f"{root} has no task.toml. Make a task folder with `medstage prepare`.")
    return Task(root, parse_spec(read_toml(path), path))


def load_task(root: Path) -> Task[Any]:
    task = open_task(root)
    _check_cases(get_track(task.spec.track), task)
    _check_models(task)
    _check_metric(task)
    return task


def _check_cases(track: AnyTrack, task: Task[Any]) -> None:
    if not task.case_ids:
        raise TaskError(f"{task.public} has no case folders. Add public/<case>/ for each case.")
    if len(task.case_ids) > MAX_CASES:
        raise TaskError(f"{task.public} has over {MAX_CASES:,} cases. Split the task.")
    for side, patterns in ((task.public, track.public_files), (task.private, track.private_files)):
        for case_id in task.case_ids:
            for pattern in patterns:
                if not any(path.is_file() for path in (side / case_id).glob(pattern)):
                    raise TaskError(
                        f"{side / case_id / pattern} is missing. Add it, or remove the case."
                    )
    if unpaired := sorted(set(subfolders(task.private)) - set(task.case_ids)):
        raise TaskError(
            f"{task.private / unpaired[0]} has no folder under public/. Add it, or remove the case."
        )
    for side in (task.public, task.models):
        _refuse_links_to_references(side, task)
    _refuse_copies_of_references(track, task)


def _refuse_copies_of_references(track: AnyTrack, task: Task[Any]) -> None:
    """As when a folder was copied to both sides, and the public one was not cleared."""
    for case in task.cases():
        for shown in (path for name in track.private_files for path in case.public.glob(name)):
            hidden = case.private / shown.relative_to(case.public)
            if shown.is_file() and hidden.is_file() and filecmp.cmp(shown, hidden, shallow=False):
                raise TaskError(f"{shown} is a copy of the reference. Remove it.")


def _refuse_links_to_references(side: Path, task: Task[Any]) -> None:
    private, metric = task.private.resolve(), metric_of(task)
    hidden = (task.root / metric.file).resolve() if metric and not metric.shown else None
    for folder, subs, files in os.walk(side, followlinks=True):
        for path in (Path(folder, name) for name in (*subs, *files)):
            if not path.is_symlink():
                continue
            target = Path(os.path.realpath(path))
            if not target.exists():
                raise TaskError(f"{path} is a broken link. Repair or remove it.")
            if target.is_relative_to(private) or private.is_relative_to(target):
                raise TaskError(f"{path} links to the references. Remove it.")
            if hidden and hidden.is_relative_to(target):
                raise TaskError(f"{path} links to the metric. Remove it, or set `shown = true`.")
            if Path(folder).resolve().is_relative_to(target):
                raise TaskError(f"{path} links to a folder above itself. Remove it.")


def _check_models(task: Task[Any]) -> None:
    names = [candidate.name for candidate in task.candidates]
    if task.spec.lite_model is not None and task.spec.lite_model not in names:
        raise TaskError(
            f"{task.root / 'task.toml'}: `lite_model` is {task.spec.lite_model!r}, which is not a "
            f"candidate. Choose one of: {', '.join(names) or '(none listed)'}."
        )


def _check_metric(task: Task[Any]) -> None:
    if (metric := metric_of(task)) is None:
        return
    read_code(path := task.root / metric.file)
    mounted = (side.resolve() for side in (task.public, task.models))
    if not metric.shown and any(map(path.resolve().is_relative_to, mounted)):
        raise TaskError(f"The agent would see {path}. Move it, or set `[metric] shown = true`.")
