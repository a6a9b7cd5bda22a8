"""`batch.json`: a batch's cells, and what must stay the same for its runs to be compared."""

from __future__ import annotations

from harness.base.errors import UserError
from harness.base.stored import Versioned, load, save
from harness.batch.folder import BATCH_FILE, BatchFolder
from harness.batch.identity import Identity, changed
from harness.batch.plan import Cell, Plan
from harness.records.folders import find_runs


class Manifest(Versioned):
    sandbox: str = ""
    images: dict[str, str] = {}
    """For each task, the digest of its image."""
    versions: dict[str, str] = {}
    """For each task."""
    agents: dict[str, Identity] = {}
    shared: Identity = {}
    budget: float | None = None
    max_attempts: int = 1
    cells: tuple[Cell, ...] = ()


def read_manifest(folder: BatchFolder) -> Manifest:
    if not (folder.root / BATCH_FILE).is_file():
        raise UserError(
            f"{folder.root} has no {BATCH_FILE}. Give the folder that `medstage batch` wrote to."
        )
    return load(folder.root / BATCH_FILE, Manifest)


def probe_folders(folder: BatchFolder) -> dict[str, str]:
    """The first release named these cells' folders otherwise, and its batches must resume."""
    cells = read_manifest(folder).cells if (folder.root / BATCH_FILE).is_file() else ()
    return {cell.id: cell.folder for cell in cells if cell.probe}


def standing(folder: BatchFolder) -> Manifest:
    """The manifest as far as it binds: only the cells that have a run, or may yet have one."""
    if not (folder.root / BATCH_FILE).exists():
        runs = find_runs(folder.root) if folder.root.exists() else []
        if runs and not (folder.root / BATCH_FILE).exists():  # another copy may just have begun
            raise UserError(
                f"{folder.root} holds runs that are not a batch's, such as {runs[0].name}. "
                "Give --runs a new folder."
            )
        return Manifest()
    old, finished, balance = read_manifest(folder), folder.finished(), folder.ledger.read()
    unpublished = {
        entry.cell
        for entry in balance.having("ended")
        if entry.cell not in finished and folder.attempt(entry.cell, entry.attempt).exists()
    }
    begun = finished | unpublished | {entry.cell for entry in balance.having("open")}
    cells = tuple(cell for cell in old.cells if cell.folder in begun)
    if not cells:
        return Manifest()
    tasks, agents = {cell.task for cell in cells}, {cell.name for cell in cells}
    kept = {
        "cells": cells,
        "images": {task: image for task, image in old.images.items() if task in tasks},
        "versions": {task: version for task, version in old.versions.items() if task in tasks},
        "agents": {name: agent for name, agent in old.agents.items() if name in agents},
    }
    return old.model_copy(update=kept)


def refuse_changes(old: Manifest, plan: Plan, folder: BatchFolder, images: dict[str, str]) -> None:
    def refuse(what: str, remedy: str) -> UserError:
        return UserError(f"{folder.root} holds runs {what}. {remedy}, or give --runs a new folder.")

    if not old.cells:
        return
    if plan.grid.shared.sandbox not in ("auto", old.sandbox):
        raise refuse(f"that were made in the {old.sandbox} sandbox", "Use that one")
    if keys := changed(old.shared, plan.shared):
        raise refuse(f"with another value of {', '.join(keys)}", "Change it back")
    for name in old.agents.keys() & plan.agents.keys():
        if keys := changed(old.agents[name], plan.agents[name].identity):
            what = f"of the agent {name!r} with other settings ({', '.join(keys)})"
            raise refuse(what, "Give the changed agent a new name")
    for task in old.versions.keys() & plan.tasks.keys():
        if old.versions[task] != plan.tasks[task].version:
            raise refuse(f"of another version of {task}", "Restore the task")
        if task in images and old.images.get(task) != images[task]:
            raise refuse(f"of {task} that were made in another image", "Use that image")


def record_plan(folder: BatchFolder, plan: Plan, images: dict[str, str]) -> None:
    """Make the folder this plan's. Cells of earlier grids stay if they have a run."""
    with folder.lock():
        old = standing(folder)
        refuse_changes(old, plan, folder, images)
        cells = {cell.id: cell for cell in (*plan.cells, *old.cells)}
        manifest = Manifest(
            sandbox=plan.grid.shared.sandbox,
            images=old.images | images,
            versions=old.versions | {id_: task.version for id_, task in plan.tasks.items()},
            agents=old.agents | {name: agent.identity for name, agent in plan.agents.items()},
            shared=plan.shared,
            budget=plan.grid.budget,
            max_attempts=plan.grid.max_attempts,
            cells=tuple(cells.values()),
        )
        if not (folder.root / BATCH_FILE).exists() or read_manifest(folder) != manifest:
            save(folder.root / BATCH_FILE, manifest)
