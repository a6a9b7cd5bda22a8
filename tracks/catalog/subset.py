"""A new task of some of another's cases. It appears whole or not at all."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tracks.catalog.checking import write_contact_sheet
from tracks.catalog.definitions import declared, reference_hosts
from tracks.catalog.loading import load_task, open_task, parse_spec
from tracks.catalog.prepare import (
    CONTACT_SHEET,
    SOURCES,
    examples_spec,
    require_empty,
    source_names,
    write_spec,
)
from tracks.catalog.registry import get_track
from tracks.core.errors import TaskError
from tracks.core.task import Curated, Task, TaskSpec, subfolders

ENOUGH_EXAMPLES = 200
"""For a search, and for its gate."""


def write_subset(
    task: Task[Any], kept: Collection[str], spare: Sequence[str], out: Path, curated: Curated
) -> Task[Any]:
    """The first of the `spare` cases become examples, if the track has use for any."""
    require_empty(out)
    if out.resolve().is_relative_to(task.root):
        raise TaskError(f"{out} lies inside the task. Choose another --out.")
    spec, track = _spec(task, out.resolve().name, curated), get_track(task.spec.track)
    dropped = set(task.case_ids) - set(kept)

    left_out = {side / case for side in (task.public, task.private) for case in dropped}
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
        new = Task(Path(scratch, "task"), spec)
        _copy(task.root, new.root, left_out)
        write_spec(new.root, spec)
        names = {case: name for case, name in source_names(task).items() if case not in dropped}
        (new.root / SOURCES).write_text(json.dumps({"cases": names}, indent=1))
        if track.keeps_examples:
            _add_examples(task, spare, new)
        (new.root / CONTACT_SHEET).unlink(missing_ok=True)
        write_contact_sheet(track, load_task(new.root), new.root / CONTACT_SHEET)
        new.root.rename(out)
    return open_task(out)


def _spec(task: Task[Any], name: str, curated: Curated) -> TaskSpec:
    """What medstage knows of a task by its id is written out, since the id changes."""
    keys = task.spec.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    if (models := declared(task).spec.models) != task.spec.models:
        keys["models"] = [model.model_dump(mode="json", exclude_defaults=True) for model in models]
    if hosts := reference_hosts(task.spec):
        keys["sandbox"] = keys.get("sandbox", {}) | {"reference_hosts": hosts}
    keys |= {"id": name, "curated": curated.model_dump()}
    return parse_spec(keys, f"The task's id, which is the name of --out, {name!r}")


def _add_examples(task: Task[Any], spare: Sequence[str], new: Task[Any]) -> None:
    examples = Task(new.examples, examples_spec(new.spec))
    taken = set(subfolders(examples.public))
    for case in spare[: max(0, ENOUGH_EXAMPLES - len(taken))]:
        name = f"{task.spec.id}-{case}"
        if name not in taken:
            _copy(task.public / case, examples.public / name)
            _copy(task.private / case, examples.private / name)
    if examples.root.exists():
        write_spec(examples.root, examples.spec)


def _copy(source: Path, to: Path, left_out: Collection[Path] = ()) -> None:
    """Links are followed. The copy can be written to, even where the task cannot."""
    to.mkdir(parents=True)
    for path in (path for path in source.iterdir() if path not in left_out):
        if path.is_dir():
            _copy(path, to / path.name, left_out)
        else:
            shutil.copyfile(path, to / path.name).chmod(path.stat().st_mode | 0o200)
