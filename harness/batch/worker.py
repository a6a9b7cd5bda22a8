"""A process that claims cells and carries them out, one at a time."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from harness.base.errors import InfraError, UserError
from harness.base.secrets import Redactor
from harness.batch import attempts
from harness.batch.claims import Claim, try_claim
from harness.batch.faults import Kind
from harness.batch.folder import BATCH_FILE, Entry
from harness.batch.identity import agent_identity
from harness.batch.plan import Cell
from harness.batch.spending import Guard, reserve
from harness.batch.start import Start
from harness.batch.status import read_backlog, settle_dead
from harness.machine.disk import disk_trouble
from harness.machine.gpus import lease_gpus, visible_gpus, wait_for_gpus
from harness.machine.staging import scratch_dir, sweep_scratch
from harness.records.endings import INTERRUPTED
from harness.records.record import TRACE_FILE
from harness.runs.preflight import Ready, get_ready
from harness.runs.runner import carry_out
from harness.stages.derive import ending_of
from sandboxes.base import SandboxError
from sandboxes.registry import get_backend
from tracks.core.errors import TaskError

Outcome = Literal["finished", "fault", "claimed", "no gpus", "no money"]
EXPECTED = (InfraError, UserError, SandboxError, TaskError, OSError)
WORKER_FILE = "worker.json"
PATIENCE_VARIABLE, DEFAULT_PATIENCE_SECONDS = "MEDSTAGE_OUTAGE_SECONDS", 600.0
_POLL_SECONDS = 0.5
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("provider", "relay", "launch"), "provider"),
    "safety_block": "blocked",
    "suspended": "interrupted",
}


class Worker:
    def __init__(self, start: Start) -> None:
        self._start = start
        self._plan = start.plan
        self._folder = start.folder
        self._backend = get_backend(self._plan.grid.shared.sandbox)

    def work(self, go_on: Callable[[], bool]) -> None:
        """Until no cell is left that could still be run."""
        while go_on():
            try:
                if not self._next():
                    return
            except OSError:
                if not self.wait_until_healthy():
                    raise

    def _next(self) -> bool:
        """Carry out one cell, or wait a little. False once there is nothing to wait for."""
        if settle_dead(self._start):
            sweep(self._start)
        backlog = read_backlog(self._start)
        too_many = float("inf")
        for cell in backlog.startable:
            if (gpus := self._plan.gpus(cell)) >= too_many:
                continue
            outcome = self.try_cell(cell)
            if outcome in ("finished", "fault"):
                return True
            too_many = gpus if outcome == "no gpus" else too_many
        if backlog.cells:
            time.sleep(_POLL_SECONDS)
        return bool(backlog.cells)

    def try_cell(self, cell: Cell) -> Outcome:
        claim = try_claim(self._folder.claims / cell.folder)
        if claim is None:
            return "claimed"
        with claim:
            began = time.time_ns()
            try:
                return self._advance(cell, claim)
            except Exception as error:
                if not isinstance(error, EXPECTED):
                    print(Redactor().text(traceback.format_exc()), flush=True)
                self._start.faults.note(cell, "task", describe(error), began)
                return "fault"

    def wait_until_healthy(self) -> bool:
        """An outage of the engine or the disk uses up no attempts, as long as it passes."""
        deadline = time.monotonic() + patience_seconds()
        time.sleep(_POLL_SECONDS)
        while self._trouble() is not None:
            if time.monotonic() > deadline:
                return False
            time.sleep(2 * _POLL_SECONDS)
        return True

    def _trouble(self) -> str | None:
        folders = (self._folder.state, scratch_dir(self._plan.grid.shared.scratch))
        needs_engine = bool(self._plan.sandboxed)
        return disk_trouble(folders) or (self._backend.unavailable() if needs_engine else None)

    def _advance(self, cell: Cell, claim: Claim) -> Outcome:
        for entry in attempts.settle(self._folder, cell.folder):
            if entry.state == "lost":
                self._start.faults.note(cell, "cut", "Its worker was killed.")
                sweep(self._start)
        if cell.folder in self._folder.finished():
            return "finished"
        if self._start.faults.given_up().why(cell):
            return "fault"
        cut_off = attempts.awaiting_score(self._folder, cell.folder) is not None
        if cut_off:
            self._require_health()
        else:
            with gpus_for(self._start, cell) as gpus:
                if gpus is None:
                    return "no gpus"
                self._require_health()
                if outcome := self._attempt(cell, claim, gpus):
                    return outcome
        if ended := attempts.awaiting_score(self._folder, cell.folder):
            settings = self._plan.settings(cell)
            attempts.publish(self._folder, ended, settings, self._start.gate, scored=not cut_off)
            self._start.faults.note_success(cell)
        return "finished"

    def _require_health(self) -> None:
        if trouble := self._trouble():
            self._start.notices.post(trouble, f"Runs are waiting. {trouble}")
            if not self.wait_until_healthy():
                raise InfraError(trouble)

    def _attempt(self, cell: Cell, claim: Claim, gpus: tuple[str, ...]) -> Outcome | None:
        """None if the run ended, and can be published."""
        began, budget = time.time_ns(), self._plan.grid.budget
        ready = self._get_ready(cell, gpus)
        with self._folder.lock():
            if cell.id not in (self._folder.root / BATCH_FILE).read_text("utf-8"):
                raise UserError("Another grid, without this cell, was started in the same folder.")
            entry = reserve(self._folder, cell.folder, self._plan.agents[cell.name].bound, budget)
        if entry is None:
            return "no money"
        run_dir = self._folder.attempt(cell.folder, entry.attempt)
        try:
            run_dir.mkdir(parents=True)
            (run_dir / WORKER_FILE).write_text(json.dumps(_whereabouts()))
            carry_out(ready, run_dir, Guard(self._start, entry, claim, cell.name), self._start.gate)
        except KeyboardInterrupt:
            with contextlib.suppress(OSError):
                if attempts.close(self._folder, entry).state == "lost":
                    self._start.faults.note(cell, "interrupted", INTERRUPTED, began)
            raise
        finally:
            entry = attempts.close(self._folder, entry)
        if not claim.held():
            return "claimed"
        return None if entry.state == "ended" else self._lost(cell, entry, began)

    def _get_ready(self, cell: Cell, gpus: tuple[str, ...]) -> Ready:
        settings = self._plan.settings(cell)
        ready = get_ready(settings, gpus=gpus, cell=cell.id)
        as_planned = {
            "task": ready.record.task.version == self._plan.tasks[cell.task].version,
            "image": ready.record.direct or ready.image.digest == self._start.images[cell.task],
            "agent": agent_identity(settings.agent) == self._plan.agents[cell.name].identity,
        }
        for what, same in as_planned.items():
            if not same:
                raise UserError(f"The {what} has changed since the batch began. Restore it.")
        numbers = sorted(self._folder.attempt_numbers(cell.folder))
        earlier = [self._folder.attempt(cell.folder, number) for number in numbers]
        if self._plan.carries_on and (fork := attempts.furthest(earlier)):
            forked = settings.model_copy(update={"fork": fork})
            with contextlib.suppress(UserError):  # as when it names its own workspace
                return get_ready(forked, gpus=gpus, cell=cell.id)
        return replace(ready, earlier=tuple(run_dir / TRACE_FILE for run_dir in earlier))

    def _lost(self, cell: Cell, entry: Entry, began: int) -> Outcome:
        kind, reason = diagnose(self._folder.attempt(entry.cell, entry.attempt))
        self._start.faults.note(cell, kind, reason, began)
        time.sleep(_POLL_SECONDS)
        return "fault"


@contextlib.contextmanager
def gpus_for(start: Start, cell: Cell, wait: bool = False) -> Iterator[tuple[str, ...] | None]:
    """The devices of one run; None while other runs hold too many."""
    wanted = start.plan.gpus(cell)
    devices = visible_gpus() if wanted else ()
    if len(devices) < wanted:
        raise UserError(too_few_gpus(cell.task, wanted, len(devices)))
    if start.scheduled:
        yield devices[:wanted]
        return
    with (wait_for_gpus if wait else lease_gpus)(devices, wanted) as leased:
        yield leased


def sweep(start: Start) -> None:
    """Remove what dead workers left on this node."""
    with contextlib.suppress(*EXPECTED):
        get_backend(start.plan.grid.shared.sandbox).sweep()
    with contextlib.suppress(*EXPECTED):
        sweep_scratch(start.plan.grid.shared.scratch)


def diagnose(run_dir: Path) -> tuple[Kind, str]:
    ending = ending_of(attempts.whole_trace(run_dir) or [])
    return _KINDS.get(ending.cause or "", "task"), ending.reason


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, EXPECTED) else f"A fault in medstage: {error!r}"


def too_few_gpus(task: str, wanted: int, found: int) -> str:
    return (
        f"{task} needs {wanted} GPU, and {socket.gethostname()} shows {found}. "
        f"Run it where there are enough, or put `gpus = {found}` in the grid."
    )


def patience_seconds() -> float:
    try:
        return float(os.environ.get(PATIENCE_VARIABLE) or DEFAULT_PATIENCE_SECONDS)
    except ValueError:
        raise UserError(f"{PATIENCE_VARIABLE} must be a number. Correct or unset it.") from None


def _whereabouts() -> dict[str, object]:
    """With `run.json`'s `gpus`, this says which devices a run held."""
    node = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    in_array = [os.environ.get(f"SLURM_ARRAY_{part}_ID", "") for part in ("JOB", "TASK")]
    job = "_".join(in_array) if all(in_array) else os.environ.get("SLURM_JOB_ID")
    return {"node": node, "pid": os.getpid(), "job": job}
