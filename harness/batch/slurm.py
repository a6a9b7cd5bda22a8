"""Each attempt is one task of a Slurm job array. Slurm schedules; this only keeps its queue fed."""

from __future__ import annotations

import contextlib
import math
import time
from collections import defaultdict

from harness.base.errors import InfraError
from harness.batch.checks import CHECK_FILE, CHECK_SECONDS
from harness.batch.claims import names_in
from harness.batch.folder import affords
from harness.batch.grid import models_of
from harness.batch.job import Job, receipt
from harness.batch.plan import Cell
from harness.batch.slurm_client import Needs, Outage, QueueFull, SlurmClient
from harness.batch.start import Start
from harness.batch.status import Backlog, read_backlog, settle_dead
from tracks.catalog.loading import open_task

DEFAULT_JOBS = 200
_ARRAY_SIZE = 1000
"""Slurm's default MaxArraySize is 1001."""
_HARNESS_MIB = 2048
_SPARE_SECONDS = 20 * 60
_SPARE_SHARE = 0.25
_MAX_WAIT_SECONDS = 900.0
_MAX_POLL_SECONDS = 30.0
_CANCEL_SECONDS = 90.0


class SlurmQueue:
    def __init__(self, start: Start, jobs: int | None) -> None:
        self._start = start
        self._folder = start.folder
        self._jobs = jobs or DEFAULT_JOBS
        self._slurm = SlurmClient(start.folder, start.plan.grid)
        self._submitted: dict[str, Cell] = {}
        self._check_job = ""
        self._began = time.monotonic()

    @property
    def poll_seconds(self) -> float:
        """Quick at first, and then kind to the controller."""
        return min(_MAX_POLL_SECONDS, 1 + (time.monotonic() - self._began) / 120)

    def start_check(self) -> None:
        plan = self._start.plan
        needs = [self._needs(task) for task in plan.tasks]
        seconds = _SPARE_SECONDS + CHECK_SECONDS * len(plan.tasks) + self._longest_wait()
        most = Needs(
            math.ceil(seconds / 60), max(n.gpus for n in needs), max(n.memory_mib for n in needs)
        )
        (self._check_job,) = self._slurm.submit([Job(str(self._start.path), None)], most)

    def checking(self) -> bool:
        try:
            if self._check_job in self._slurm.queued():
                return True
        except Outage:
            return True
        if CHECK_FILE not in names_in(self._start.path):
            last_words = self._slurm.last_words(self._check_job)
            raise InfraError(f"The check of a node ended without findings. {last_words}")
        return False

    def advance(self) -> bool:
        """Submit what is neither finished nor queued. False once there is nothing left to do."""
        try:
            with self._folder.lock("submit"):
                queued = self._slurm.queued()
                self._note_silent_ends(queued)
                taken = self._cells_of(queued)
                # A job that Slurm has suspended is silent, and yet alive.
                settle_dead(self._start, spare=taken)
                backlog = read_backlog(self._start)
                self._submit_cells(self._next_cells(backlog, taken), bool(queued))
        except Outage as outage:
            self._start.notices.post("slurm", f"Waiting for Slurm. {outage}")
            return True
        return bool(queued or backlog.cells)

    def stop(self) -> None:
        deadline = time.monotonic() + _CANCEL_SECONDS
        with contextlib.suppress(InfraError):
            self._slurm.cancel()
            while self._slurm.queued() and time.monotonic() < deadline:
                time.sleep(0.5)

    def _cells_of(self, queued: set[str]) -> set[str]:
        """The folders' names of the cells that these jobs are for, whoever submitted them."""
        notes = (name.partition("@") for name in names_in(self._slurm.logs / "cells"))
        return {cell for job, _, cell in notes if job in queued}

    def _note_silent_ends(self, queued: set[str]) -> None:
        """A job can fail outside any attempt, as on a bad node or a bad `setup` line."""
        if not (gone := self._submitted.keys() - queued):
            return
        receipts = set(names_in(receipt(self._start.path, "job").parent))
        settled_later = {entry.cell for entry in self._folder.ledger.read().having("open")}
        for job in gone:
            cell = self._submitted.pop(job)
            if job not in receipts and cell.folder not in settled_later:
                reason = (
                    f"The job {job} ended before it began its run. {self._slurm.last_words(job)}"
                )
                self._start.faults.note(cell, "task", reason)

    def _next_cells(self, backlog: Backlog, taken: set[str]) -> list[Cell]:
        """No job is queued only to find that the budget is short."""
        plan = self._start.plan

        def bound(cell: Cell) -> float:
            return 0.0 if cell.folder in backlog.unscored else plan.agents[cell.name].bound or 0.0

        promised = backlog.balance.committed
        promised += sum(bound(cell) for cell in backlog.startable if cell.folder in taken)
        chosen: list[Cell] = []
        for cell in backlog.startable:
            if len(taken) + len(chosen) >= self._jobs:
                break
            if cell.folder not in taken and affords(plan.grid.budget, promised, bound(cell)):
                promised += bound(cell)
                chosen.append(cell)
        return chosen

    def _submit_cells(self, cells: list[Cell], others_queued: bool) -> None:
        needs = {task: self._needs(task) for task in {cell.task for cell in cells}}
        groups: dict[Needs, list[Cell]] = defaultdict(list)
        for cell in cells:
            groups[needs[cell.task]].append(cell)
        for need, group in groups.items():
            array = group[:_ARRAY_SIZE]
            while True:
                try:
                    self._submit_array(array, need)
                    others_queued = True
                    break
                except QueueFull:
                    if len(array) == 1 and not others_queued:
                        raise
                    if others_queued:
                        self._jobs = max(1, self._jobs - max(1, len(array) // 2))
                        return
                    array = array[: len(array) // 2]

    def _submit_array(self, cells: list[Cell], needs: Needs) -> None:
        (self._slurm.logs / "cells").mkdir(parents=True, exist_ok=True)
        jobs = self._slurm.submit([Job(str(self._start.path), cell.id) for cell in cells], needs)
        for job, cell in zip(jobs, cells, strict=True):
            (self._slurm.logs / "cells" / f"{job}@{cell.folder}").touch()
            self._submitted[job] = cell

    def _needs(self, task: str) -> Needs:
        plan = self._start.plan
        spec, shared = open_task(plan.tasks[task].folder).spec, plan.grid.shared
        seconds = (shared.max_time or spec.limits.max_time) * (1 + _SPARE_SHARE)
        seconds += _SPARE_SECONDS + self._longest_wait()
        seconds += spec.limits.max_time if len(plan.stages) > 1 else 0  # for baseline's stages
        memory = ((shared.memory or spec.sandbox.memory) >> 20) + _HARNESS_MIB
        return Needs(math.ceil(seconds / 60), plan.tasks[task].gpus, memory)

    def _longest_wait(self) -> float:
        models = [model for a in self._start.plan.grid.agents for model in models_of(a, None)]
        return max(
            (_MAX_WAIT_SECONDS if m.max_wait is None else m.max_wait for m in models), default=0
        )
