"""Time that leaves out a suspension, as by Slurm, SIGSTOP or a closed laptop."""

from __future__ import annotations

import time

LONGEST_STEP = 1.0
"""Seconds. Whoever uses the clock reads it more often than this, unless it is suspended."""
_SHORTEST_STEP = 0.01
"""Reading the processor's time is a system call, and a turn reads this clock some twenty times."""


class AwakeClock:
    def __init__(self) -> None:
        self.asleep = 0.0
        """The seconds that were left out."""
        self._wall, self._cpu = time.monotonic(), time.process_time()

    def now(self) -> float:
        wall = time.monotonic()
        if wall - self._wall < _SHORTEST_STEP:
            return wall - self.asleep
        cpu = time.process_time()
        # A thread that holds the interpreter delays the reading too, but it uses the processor.
        self.asleep += max(wall - self._wall - max(LONGEST_STEP, cpu - self._cpu), 0.0)
        self._wall, self._cpu = wall, cpu
        return wall - self.asleep
