"""A pool of worker processes on this machine."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from harness.base.errors import InfraError
from harness.base.signals import Interrupts
from harness.batch.start import Start, join_start
from harness.batch.status import read_backlog, settle_dead
from harness.machine.gpus import visible_gpus

_DEFAULT_JOBS = 4
_STOP_SECONDS = 60.0
_EARLY_DEATHS = 10
"""For each place in the pool: so many workers in a row may die without taking a cell."""
LOG_FILE = "workers.log"


class LocalPool:
    poll_seconds = 0.3

    def __init__(self, start: Start, jobs: int | None) -> None:
        self._start = start
        self._jobs = jobs or _default_jobs(start)
        self._workers: list[subprocess.Popen[bytes]] = []
        self._deaths = 0
        self._attempts = 0

    def start_check(self) -> None:
        self._workers.append(self._spawn("check"))

    def checking(self) -> bool:
        self._workers = [worker for worker in self._workers if worker.poll() is None]
        return bool(self._workers)

    def advance(self) -> bool:
        """Replace the workers that died. False once there is nothing left to do."""
        ended = [worker for worker in self._workers if worker.poll() is not None]
        self._workers = [worker for worker in self._workers if worker not in ended]
        if len(self._workers) == self._jobs:
            return True
        with contextlib.suppress(OSError):
            settle_dead(self._start)
        backlog = read_backlog(self._start)
        progressed = len(backlog.balance.entries) > self._attempts
        self._attempts = len(backlog.balance.entries)
        self._deaths = 0 if progressed else self._deaths + len(ended)
        if self._deaths > _EARLY_DEATHS * self._jobs:
            if self._workers:
                return True
            raise InfraError(f"The workers keep failing. See {self._start.path / LOG_FILE}")
        for _ in range(min(self._jobs - len(self._workers), len(backlog.startable))):
            if len(self._workers) < len(backlog.cells):
                self._workers.append(self._spawn("work"))
        return bool(self._workers or backlog.cells)

    def stop(self) -> None:
        for worker in self._workers:
            worker.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        for worker in self._workers:
            try:
                worker.wait(max(0.0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                worker.kill()
                worker.wait()

    def _spawn(self, mode: str) -> subprocess.Popen[bytes]:
        module = [sys.executable, "-P", "-m", "harness.batch.local"]
        with (self._start.path / LOG_FILE).open("ab") as log:
            return subprocess.Popen(
                [*module, mode, str(self._start.path), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )


def _default_jobs(start: Start) -> int:
    needs = [task.gpus for task in start.plan.tasks.values() if task.gpus]
    if needs:
        return max(1, len(visible_gpus()) // min(needs))
    return min(_DEFAULT_JOBS, os.cpu_count() or 1)


def main(mode: str, start_path: str, parent: str) -> None:
    from harness.batch.checks import check_node
    from harness.batch.worker import Worker

    with contextlib.suppress(KeyboardInterrupt):
        interrupts = Interrupts(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        start = join_start(Path(start_path))
        if mode == "check":
            check_node(start)
        else:
            # If the batch itself is killed, the run that is being paid for is still finished.
            Worker(start).work(lambda: os.getppid() == int(parent) and not interrupts.received)


if __name__ == "__main__":
    main(*sys.argv[1:])
