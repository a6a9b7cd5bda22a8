"""The plain loop: one model reasons, acts and reads the result."""

from __future__ import annotations

from harness.agents.designs import WORKER, Design
from harness.episode import Run
from tracks.task import Frozen


class React(Design[Frozen]):
    def solve(self, run: Run) -> None:
        run.chat(system=WORKER).work()
