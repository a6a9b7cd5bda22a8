"""A run's turns, working time and cost, held against its limits."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness.records.endings import Stop, ending_for
from harness.records.events import Status
from harness.records.record import RunLimits
from harness.records.trace import Trace
from sandboxes.inside.clock import LONGEST_STEP, AwakeClock

__all__ = ["Meter", "Stop"]


class Meter:
    def __init__(self, limits: RunLimits, trace: Trace) -> None:
        self.limits = limits
        self.turns = 0
        self.cost: float | None = 0.0
        """None once any call's price is unknown."""
        self.stopped: Stop | None = None
        """The first reason to end. It stands even if the agent catches it."""
        self._trace = trace
        self._lock = threading.RLock()
        self._clock = AwakeClock()
        self._worked = 0.0
        self._since = self.now()
        self._pauses = 0

    def now(self) -> float:
        """Seconds on a clock that stands still while this process is suspended."""
        with self._lock:
            return self._clock.now()

    @property
    def asleep(self) -> float:
        self.now()
        return self._clock.asleep

    @contextmanager
    def running(self, each_tick: Callable[[], None]) -> Iterator[None]:
        """Keep reading the clock, which is how it tells a long command from a suspension."""
        ended = threading.Event()

        def tick() -> None:
            while not ended.wait(LONGEST_STEP / 5):
                self.now()
                each_tick()

        thread = threading.Thread(target=tick, name="clock", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    @property
    def seconds(self) -> float:
        with self._lock:
            return self._worked + (0.0 if self._pauses else self.now() - self._since)

    @property
    def time_left(self) -> float:
        return self.limits.max_time - self.seconds

    def stop(self, status: Status, reason: str = "") -> Stop:
        """Note why the run ends, and return the exception to raise."""
        self.stopped = self.stopped or Stop(status, reason)
        return self.stopped

    def spoil(self, error: BaseException) -> Stop:
        """Like `stop`, for an error that is not the agent's."""
        self.stopped = self.stopped or ending_for(error)
        return self.stopped

    def check_time(self) -> None:
        if self.time_left <= 0:
            self.at_limit()
        if self.stopped is not None:
            raise self.stopped

    def at_limit(self) -> bool:
        """Whether no further turn may begin. That ends the run."""
        limits = self.limits
        if self.time_left <= 0:
            self.stop("time_limit", f"used all of its {limits.max_time:g} s")
        elif self.turns >= limits.max_turns:
            self.stop("turn_limit", f"used all of its {limits.max_turns} turns")
        elif limits.max_cost is not None and self.cost is not None and self.cost >= limits.max_cost:
            self.stop("cost_limit", f"spent ${self.cost:.4g} of its ${limits.max_cost:g}")
        return self.stopped is not None

    def begin_turn(self) -> None:
        with self._lock:
            self.at_limit()
            if self.stopped is not None:
                raise self.stopped
            self.turns += 1
            self._trace.turn += 1

    def charge(self, cost: float | None) -> None:
        with self._lock:
            self.cost = None if cost is None or self.cost is None else self.cost + cost

    def refund(self, seconds: float) -> None:
        """Give back time that proves not to have been the agent's, such as a request that hung."""
        with self._lock:
            self._worked -= seconds

    def restart(self) -> None:
        """Count from here: the stages that `baseline` played are not the agent's."""
        self.turns, self._worked, self._since = 0, 0.0, self.now()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Time spent here is not the agent's."""
        with self._lock:
            self._worked = self.seconds
            self._pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._since = self.now()
                self._pauses -= 1
