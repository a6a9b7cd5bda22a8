"""Stage, start or resume a batch, and see it through."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from harness.agents.registry import make_agent
from harness.base.errors import InfraError, UserError
from harness.base.settings import AgentSettings
from harness.base.stored import load
from harness.batch.attempts import recount, withdraw_unscored
from harness.batch.checks import CHECK_FILE, Findings, cells_to_check
from harness.batch.claims import silence_seconds
from harness.batch.folder import BatchFolder, affords
from harness.batch.local import LOG_FILE, LocalPool
from harness.batch.manifest import read_manifest, record_plan, refuse_changes, standing
from harness.batch.outlook import Forecaster, Outlook
from harness.batch.plan import Plan
from harness.batch.slurm import SlurmQueue
from harness.batch.slurm_client import require_slurm
from harness.batch.start import Start, new_start
from harness.batch.status import Status, read_backlog, read_status, settle_dead
from harness.batch.worker import patience_seconds, sweep, too_few_gpus
from harness.machine.disk import disk_trouble
from harness.machine.gpus import visible_gpus
from harness.machine.network import decide_reach
from harness.machine.skills import read_skills
from harness.machine.supplies import offer, stage
from harness.runs.preflight import NO_IMAGE, choose_backend, choose_image
from sandboxes.base import Image, Progress, Sandbox
from sandboxes.registry import get_backend
from tracks.catalog.definitions import requirements_of
from tracks.catalog.loading import open_task

EXECUTORS = ("local", "slurm")
_WATCHING_SHARE = 0.03
"""Of one CPU, however large the batch."""


class Executor(Protocol):
    @property
    def poll_seconds(self) -> float: ...

    def start_check(self) -> None:
        """Run `check_node` where the runs will be."""

    def checking(self) -> bool: ...

    def advance(self) -> bool:
        """Keep the work going. False once there is nothing left to do."""

    def stop(self) -> None:
        """End whatever is still live."""


@dataclass(frozen=True)
class Watcher:
    """How a batch tells of itself."""

    note: Callable[[str], None]
    warn: Callable[[str], None]
    show: Callable[[Status, Outlook], None]


def choose_sandbox(plan: Plan, earlier: str = "") -> type[Sandbox]:
    """`auto` takes the backend of the folder's earlier runs, if there are any."""
    name = plan.grid.shared.sandbox
    if not plan.sandboxed:  # it is only a name in the manifest, and need not work here
        return get_backend(earlier or "local" if name == "auto" else name)
    names = {cell.name for cell in plan.sandboxed}
    agents = sorted((make_agent(plan.agent(n)) for n in names), key=lambda agent: agent.scripted)
    if name == "auto" and earlier == "local" and not agents[0].scripted:
        raise UserError(
            "The earlier runs had no isolation, which a model gets only if the grid says "
            'sandbox = "local". Say so, or give --runs a new folder.'
        )
    return choose_backend(earlier if name == "auto" and earlier else name, agents[0])


def ensure_images(
    plan: Plan, backend: type[Sandbox], progress: Progress, here: bool = False
) -> dict[str, Image]:
    """For each task. `here` says that the runs will use this machine's GPUs."""
    chosen = plan.grid.shared.image
    wanted = {
        id_: choose_image(chosen, open_task(task.folder), backend, here and task.gpus > 0)
        for id_, task in plan.tasks.items()
        if any(cell.task == id_ for cell in plan.sandboxed)
    }
    images = {name: backend.ensure_image(name, progress) for name in set(wanted.values())}
    return {id_: images[wanted[id_]] if id_ in wanted else NO_IMAGE for id_ in plan.tasks}


def wait_for_room(plan: Plan, folder: BatchFolder, warn: Callable[[str], None]) -> None:
    """As a worker does before each run. A folder that cannot be written at all is refused later."""
    wanted = (folder.root, Path(plan.grid.shared.scratch or tempfile.gettempdir()))
    present = [next(filter(Path.exists, (path, *path.parents))) for path in wanted]
    folders = [path for path in present if os.access(path, os.W_OK)]
    deadline, told = time.monotonic() + patience_seconds(), False
    while trouble := disk_trouble(folders):
        if time.monotonic() > deadline:
            raise InfraError(f"No run was started. {trouble}", "disk")
        if not told:
            warn(f"The batch is waiting. {trouble}")
        told = True
        time.sleep(1)


def prepare(plan: Plan, folder: BatchFolder, executor: str, progress: Progress) -> Start:
    """Fix the backend and the images, and make the folder this plan's."""
    silence_seconds(), patience_seconds()  # a bad value is refused here, and not by each worker
    old = standing(folder)
    refuse_changes(old, plan, folder, {})
    if executor == "slurm":
        require_slurm(folder)
    else:
        _require_gpus(plan, folder)
    backend = choose_sandbox(plan, old.sandbox)
    shared = plan.grid.shared.model_copy(update={"sandbox": backend.name})
    agents = tuple(_with_frozen_skills(agent, folder) for agent in plan.grid.agents)
    grid = plan.grid.model_copy(update={"shared": shared, "agents": agents})
    plan = plan.model_copy(update={"grid": grid})
    if shared.model_cache is not None and not shared.model_cache.is_dir():
        raise UserError(f"The model cache {shared.model_cache} is missing. Run `medstage fetch`.")
    built = ensure_images(plan, backend, progress, here=executor == "local")
    fetch(plan, backend, built, progress)
    images = {id_: image.digest for id_, image in built.items()}
    record_plan(folder, plan, images)
    withdraw_unscored(folder, (cell.folder for cell in plan.cells))
    recount(folder, (cell.folder for cell in read_manifest(folder).cells))
    return new_start(folder, plan, images)


def _with_frozen_skills(agent: AgentSettings, folder: BatchFolder) -> AgentSettings:
    """The runs read the batch's own copy, so that an edit meanwhile changes none of them."""
    if not (skills := read_skills(agent.skills)):
        return agent
    return agent.model_copy(update={"skills": skills.write(folder.state / "skills" / skills.hash)})


def _require_gpus(plan: Plan, folder: BatchFolder) -> None:
    finished = folder.finished()
    for task in {cell.task for cell in plan.sandboxed if cell.folder not in finished}:
        if (wanted := plan.tasks[task].gpus) and wanted > (found := len(visible_gpus())):
            raise UserError(too_few_gpus(task, wanted, found))


def see_through(start: Start, kind: str, jobs: int | None, check: bool, to: Watcher) -> Status:
    executor: Executor = SlurmQueue(start, jobs) if kind == "slurm" else LocalPool(start, jobs)
    folder, manifest = start.folder, read_manifest(start.folder)
    forecaster = Forecaster(start.plan, folder)
    try:
        if kind == "local":
            settle_dead(start)
        if check and _worth_checking(start, kind):
            to.note("Checking each task and model once, where the runs will be")
            executor.start_check()
            while executor.checking():
                _pass_on_notices(start, to)
                time.sleep(executor.poll_seconds)
            _read_findings(start, to)
        while _advance(executor):
            began = time.process_time()
            _pass_on_notices(start, to)
            to.show(read_status(folder, manifest, start.faults), forecaster.outlook())
            time.sleep(max(executor.poll_seconds, (time.process_time() - began) / _WATCHING_SHARE))
    except KeyboardInterrupt:  # a fault of this process leaves the runs that are paid for alive
        executor.stop()
        raise
    finally:
        if kind == "local":
            with contextlib.suppress(OSError):
                settle_dead(start)
        sweep(start)
    return read_status(folder, manifest, start.faults)


def _pass_on_notices(start: Start, to: Watcher) -> None:
    for notice in start.notices.take_new():
        to.warn(notice)


def _advance(executor: Executor) -> bool:
    """Live runs may well outlast a full disk, so that does not end the batch at once."""
    deadline = time.monotonic() + patience_seconds()
    while True:
        try:
            return executor.advance()
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def _worth_checking(start: Start, kind: str) -> bool:
    cells = cells_to_check(start)
    return any(kind == "slurm" or start.plan.agents[cell.name].spends for cell in cells)


def _read_findings(start: Start, to: Watcher) -> None:
    if not (start.path / CHECK_FILE).exists():
        raise InfraError(f"The check ended without findings. See {start.path / LOG_FILE}")
    findings = load(start.path / CHECK_FILE, Findings)
    for warning in findings.warnings:
        to.warn(warning)
    if findings.failure is not None:
        kind = UserError if findings.users_mistake else InfraError
        raise kind(f"No run was started, since a check failed. {findings.failure}")
    to.note(f"Passed: {', '.join(findings.passed)}")


def raise_if_incomplete(start: Start) -> None:
    finished, plan = start.folder.finished(), start.plan
    left = [cell for cell in plan.cells if cell.folder not in finished]
    given_up, balance = start.faults.given_up(), read_backlog(start).balance
    count = f"{len(left)} of {len(plan.cells)} cells have no result"
    if faults := [fault for fault in map(given_up.why, left) if fault]:
        fault = max(faults, key=lambda fault: fault.ended)
        early = "The same fault kept coming, so they were not all tried. " * bool(given_up.scopes)
        raise InfraError(
            f"{count}. {early}The last fault: {fault.reason.rstrip('.')}. The same command resumes."
        )
    if left:
        bound = min(plan.agents[cell.name].bound or 0.0 for cell in left)
        if affords(plan.grid.budget, balance.committed, bound):
            raise InfraError(f"{count}. The same command resumes.")
        raise UserError(
            f"{count}: ${balance.committed:.2f} of the ${plan.grid.budget:g} budget is spent, and "
            f"a run reserves ${bound:.2f} (`max_cost` and its dearest possible call). "
            "Raise `budget`, and run the same command."
        )


@dataclass(frozen=True)
class Staged:
    task: str
    kind: str
    name: str
    place: str | None
    """None for what the user must download."""


def fetch(
    plan: Plan, backend: type[Sandbox], images: dict[str, Image], progress: Progress
) -> list[Staged]:
    """What is already there is kept, so a fetch that failed can be run again."""
    shared, found = plan.grid.shared, []
    if shared.model_cache is not None:
        shared.model_cache.mkdir(parents=True, exist_ok=True)
    for id_, tier in dict.fromkeys((cell.task, cell.tier) for cell in plan.sandboxed):
        task, image = open_task(plan.tasks[id_].folder), images[id_]
        offered, _ = offer(task, tier, decide_reach(task.spec, shared))
        supplies = stage(offered, tier, backend, image, shared.model_cache, progress)
        found.append(Staged(id_, "image", backend.name, image.reference))
        for agent in plan.grid.agents:
            folders = make_agent(agent)._install(backend, image, progress)
            found += [Staged(id_, "program", agent.design, str(folder)) for folder in folders]
        if supplies.wheelhouse is not None:
            users = [None, *(c for c in offered.candidates if c.name in supplies.packages)]
            names = dict.fromkeys(line for c in users for line in requirements_of(task.spec, c))
            found.append(Staged(id_, "packages", ", ".join(names), str(supplies.wheelhouse)))
        for part in supplies.parts:
            name = part.download.hub or part.download.address
            found.append(Staged(id_, "weights", name, str(part.folder)))
        kept = {candidate.name for candidate in offered.candidates}
        lacking = [candidate for candidate in task.candidates if candidate.name not in kept]
        found += [Staged(id_, "weights", f"{c.name} ({c.source})", None) for c in lacking]
    return list(dict.fromkeys(found))
