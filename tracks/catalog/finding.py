"""Find a task by its name or folder, and list the tasks that are known."""

from __future__ import annotations

import difflib
import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

from tracks.catalog.definitions import Definition, definitions, find_definition
from tracks.catalog.draws import Draw
from tracks.catalog.loading import load_task, open_task
from tracks.catalog.registry import get_track, probes_of
from tracks.core.base import GRADES, AnyTrack
from tracks.core.errors import TaskError
from tracks.core.task import Download, Task, subfolders


def tasks_dir() -> Path:
    """Where `prepare` writes by default, and where ids are looked up."""
    return Path(os.environ.get("MEDSTAGE_TASKS") or "tasks")


def cache_dir() -> Path:
    if chosen := os.environ.get("MEDSTAGE_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "medstage"


def find_task(name: str, base: Path = Path()) -> Task[Any]:
    """`name` is a task folder (relative to `base`), or the id of a prepared task, demo or draw."""
    given = base / Path(name).expanduser()
    if given.name == "task.toml":
        given = given.parent
    for folder in (given, base / tasks_dir() / name, tasks_dir() / name):
        if (folder / "task.toml").is_file():
            return load_task(folder)
    definition = find_definition(name)
    if definition is None and (draw := Draw.named(name)):
        return _cached_draw(draw)
    if definition is None:
        return load_task(given) if given.is_dir() else _unknown(name)
    if definition.generated:
        return _demo(definition)
    raise TaskError(
        f"The task {name} is not prepared. Run `medstage prepare {name} --source DIR`; "
        f"`medstage tasks {name}` says how to get the data."
    )


def _unknown(name: str) -> Task[Any]:
    close = difflib.get_close_matches(name, [*definitions(), *subfolders(tasks_dir())], n=1)
    guess = f"Did you mean {close[0]}? " if close else ""
    raise TaskError(f"Unknown task {name!r}. {guess}`medstage tasks` lists them.")


def code_hash(track: AnyTrack, also: str = "") -> str:
    """Part of the name of whatever a track's code makes, so that a cache is never stale."""
    code = hashlib.sha256(also.encode())
    shared = (Path(__file__).parents[1] / layer for layer in ("core", "kit", "catalog"))
    for path in sorted(path for top in (*shared, track.folder) for path in top.rglob("*.py")):
        code.update(path.read_bytes())
    return code.hexdigest()[:10]


def _demo(definition: Definition) -> Task[Any]:
    code = code_hash(get_track(definition.track), definition.model_dump_json())
    folder = cache_dir() / "demos" / f"{definition.id}-{code}"
    if not folder.exists():
        from tracks.catalog.prepare import prepare

        try:
            prepare(definition, Path(), folder)
        except (OSError, TaskError):
            if not (folder / "task.toml").exists():  # else another run generated it first
                raise
    return load_task(folder)


def _cached_draw(draw: Draw) -> Task[Any]:
    demo = _demo(draw.definition)
    folder = cache_dir() / "draws" / demo.root.name / draw.id
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            draft = draw.write(demo, Path(scratch, "task"))
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():  # else another run drew it first
                    raise
    return load_task(folder)


def list_tasks() -> list[dict[str, Any]]:
    known = definitions()
    own = [name for name in subfolders(tasks_dir()) if name not in known]
    rows = [_row(name, known.get(name)) for name in (*known, *own)]
    return sorted(rows, key=lambda row: (row["track"], not row["ready"], row["id"]))


def _row(name: str, definition: Definition | None) -> dict[str, Any]:
    track = definition.track if definition else ""
    state = "ready" if definition and definition.generated else "needs data"
    if (tasks_dir() / name).is_dir():
        try:
            track, state = open_task(tasks_dir() / name).spec.track, "ready"
        except TaskError:
            state = "damaged"
    return {
        "id": name,
        "track": track,
        "ready": state == "ready",
        "state": state,
        "tried": definition.tried if definition else None,
        "paper": bool(definition and definition.paper),
        "synthetic": bool(definition and definition.generated),
    }


def describe(name: str) -> dict[str, Any]:
    definition = definitions().get(name)
    row = _row(name, definition)
    if definition is None or row["state"] != "needs data":
        task = find_task(name)
        row |= {"id": task.spec.id, "track": task.spec.track, "ready": True, "state": "ready"}
        fields, cases = task.spec.model_dump(), len(task.case_ids)
        row |= {"folder": str(task.root), "synthetic": task.spec.synthetic}
    else:
        fields, cases = definition.task, definition.cases or 0
    probes = probes_of(row["track"])
    return {
        **row,
        **{key: fields.get(key) for key in ("title", "credit", "licence", "restricted")},
        "cases": cases or None,
        "stages": list(get_track(row["track"]).stages),
        "tools": list(get_track(row["track"]).tools),
        "lite_model": fields.get("lite_model"),
        "candidates": [model["name"] for model in fields.get("models", ())],
        "downloads": [_downloads(m) for m in fields.get("models", ()) if m.get("downloads")],
        "probes": {probe: found.summary for probe, found in probes.items()},
        "graded_probes": [
            {"name": probe, "grade": found.grade, "summary": found.summary}
            for probe, found in sorted(probes.items(), key=lambda one: GRADES.index(one[1].grade))
        ],
        "layout": definition.layout if definition else None,
        "access": definition.access if definition else None,
        "follows": definition.follows if definition else None,
        "unconfirmed": list(definition.unconfirmed) if definition else [],
    }


def _downloads(model: dict[str, Any]) -> str:
    """The many files of one project's releases are given as that project."""
    addresses = (Download.model_validate(one).address for one in model["downloads"])
    places = dict.fromkeys(address.partition("/releases/download/")[0] for address in addresses)
    return f"{model['name']}: {', '.join(places)}"
