"""What is known of each task, prepared or not."""

from __future__ import annotations

from typing import Any

from tracks.catalog import find_task, tasks_dir
from tracks.definitions import Definition, definitions
from tracks.errors import TaskError
from tracks.loading import open_task
from tracks.registry import probes_of
from tracks.task import Download, subfolders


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
        "lite_model": fields.get("lite_model"),
        "candidates": [model["name"] for model in fields.get("models", ())],
        "downloads": [_downloads(m) for m in fields.get("models", ()) if m.get("downloads")],
        "probes": {probe: found.summary for probe, found in probes.items()},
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
