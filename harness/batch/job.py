"""What a Slurm job does on its node."""

from __future__ import annotations

import contextlib
import signal
import time
from pathlib import Path
from typing import Any

from harness.base.signals import Interrupts
from harness.batch.start import join_start

_CLAIM_POLL_SECONDS = 2.0


def receipt(start_path: Path, job: str) -> Path:
    """Exists once that job's worker has left in good order, and so has noted its own faults."""
    return start_path / "receipts" / job


class Job:
    """submitit pickles it, so it holds a path and an id, and no setting."""

    def __init__(self, start_path: str, cell: str | None) -> None:
        """Without a cell, it is the check of a node."""
        self.start_path = start_path
        self.cell = cell

    def __call__(self) -> None:
        import submitit

        environment = submitit.JobEnvironment()
        warning = getattr(signal, f"SIG{environment.USR_SIG}")
        requeue = signal.getsignal(warning)
        # submitit ignores SIGTERM, and on its warning signal leaves without cleaning up.
        interrupts = Interrupts(signal.SIGINT, signal.SIGTERM, warning)
        with contextlib.suppress(KeyboardInterrupt):
            self._work()
        file = receipt(Path(self.start_path), environment.job_id)
        file.parent.mkdir(exist_ok=True)
        file.touch()
        if interrupts.received[:1] == [warning] and callable(requeue):
            requeue(warning, None)

    def checkpoint(self) -> Any:
        """A requeued job starts afresh: all that it must know is in the batch's folder."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)

    def _work(self) -> None:
        from harness.batch.checks import check_node
        from harness.batch.worker import Worker, sweep

        start = join_start(Path(self.start_path), scheduled=True)
        if self.cell is None:
            check_node(start)
            return
        worker = Worker(start)
        cell = next(cell for cell in start.plan.cells if cell.id == self.cell)
        sweep(start)
        # After a node's crash, the requeued job meets the claim of its own earlier life.
        while worker.try_cell(cell) == "claimed":
            time.sleep(_CLAIM_POLL_SECONDS)
