"""Keep many calls at once within a provider's rate limits, and within a run's own limits."""

from __future__ import annotations

import math
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from harness.records.endings import Stop, ending_for
from harness.records.events import ModelFailure

ItemT = TypeVar("ItemT")
ValueT = TypeVar("ValueT")
_TOO_FAST = re.compile(r"\bHTTP (?:429|503|529)\b")
_GRACE_SECONDS = 10.0
"""After an interrupt, for the replies that are already paid for."""


class Pace:
    """A call starts only if all those in flight, at their dearest, leave the cost under its limit.

    So a run passes `max_cost` by one call at most, as it would if it made them in turn.
    """

    def __init__(
        self,
        concurrency: int,
        per_minute: float | None = None,
        max_cost: float | None = None,
        max_time: float = math.inf,
    ) -> None:
        self.lock = threading.Condition()
        self.stopped: Stop | None = None
        self.answered = False
        self._most, self._max_cost, self._max_time = concurrency, max_cost, max_time
        self._gap = 60 / per_minute if per_minute else 0.0
        # The first call goes alone: a wrong key fails once, and litellm loads what it needs.
        self._width = 1.0
        self._flying: dict[int, float] = {}
        """By thread, the most that its call can cost."""
        self._spent = 0.0
        self._next_start = self._paused_until = 0.0
        self._busy, self._counted = 0.0, time.monotonic()

    def stop(self, ending: Stop) -> Stop:
        """The first ending stands, but a fault stands over one that would be scored."""
        with self.lock:
            if self.stopped is None or (ending.status == "infra_error" != self.stopped.status):
                self.stopped = ending
            self.lock.notify_all()
            return self.stopped

    def check(self) -> None:
        if (ending := self.stopped) is not None:  # a copy: a traceback grows with each raise
            raise Stop(ending.status, ending.reason, ending.cause)

    def enter(self) -> None:
        """Wait until this thread may start a call. Until `bound`, it might cost anything."""
        with self.lock:
            while (wait := self._wait()) is not None:
                self.lock.wait(wait)
            self._flying[threading.get_ident()] = math.inf
            self._next_start = time.monotonic() + self._gap

    def bound(self, usd: float | None) -> None:
        with self.lock:
            self._flying[threading.get_ident()] = math.inf if usd is None else usd
            self.lock.notify()

    def leave(self) -> None:
        with self.lock:
            self._count_time()
            self._flying.pop(threading.get_ident(), None)
            self.lock.notify(2)

    def charge(self, usd: float | None) -> None:
        with self.lock:
            self._spent += usd or 0.0
            if usd is None and self._max_cost is not None:
                reason = "The provider counts no tokens, so the cost limit cannot be enforced."
                self.stop(Stop("infra_error", f"{reason} Leave the limit out.", "provider"))

    def succeeded(self) -> None:
        with self.lock:
            wider = self._width + 1 / self._width if self.answered else self._most
            self._width, self.answered = min(wider, self._most), True
            if wider == self._most:
                self.lock.notify_all()

    def failed(self, failure: ModelFailure) -> None:
        """When the provider asks one call to wait, all wait, and half as many go on."""
        with self.lock:
            if failure.wait_seconds and _TOO_FAST.search(failure.cause):
                now = time.monotonic()
                if now >= self._paused_until:
                    self._width = max(1.0, self._width / 2)
                self._paused_until = max(self._paused_until, now + failure.wait_seconds)

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while self.stopped is None and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, 0.25))

    def each(
        self, items: Sequence[ItemT], work: Callable[[ItemT], ValueT], agents_code: bool = False
    ) -> list[ValueT]:
        """Do `work` for all items, several at once. Raises Stop, once no call is in flight."""
        waiting = deque(enumerate(items))
        done: dict[int, ValueT] = {}

        def drain() -> None:
            # Past a limit it goes on, since an earlier sitting may have paid for the item.
            while self.stopped is None or self.stopped.status.endswith("_limit"):
                try:
                    place, item = waiting.popleft()
                except IndexError:
                    return
                try:
                    done[place] = work(item)
                except BaseException as error:
                    self.stop(ending_for(error, agents_code))

        # Daemons, which a pool's threads are not: a call that hangs must not outlive Ctrl-C.
        count = min(self._most, len(items))
        threads = [threading.Thread(target=drain, daemon=True) for _ in range(count)]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        except KeyboardInterrupt as interrupt:
            self.stop(ending_for(interrupt))
            until = time.monotonic() + _GRACE_SECONDS
            while self._flying and time.monotonic() < until:
                time.sleep(0.02)
            raise
        self.check()
        return [done[place] for place in range(len(items))]

    def _wait(self) -> float | None:
        """For how many seconds to wait before looking again; None to start now."""
        self._count_time()
        if self._busy >= self._max_time:
            self.stop(Stop("time_limit", f"used all of its {self._max_time:g} s"))
        if self._max_cost is not None and self._spent >= self._max_cost:
            self.stop(Stop("cost_limit", f"spent ${self._spent:.4g} of its ${self._max_cost:g}"))
        self.check()
        if (early := max(self._next_start, self._paused_until) - time.monotonic()) > 0:
            return early
        at_most = self._spent + sum(self._flying.values())
        too_dear = self._max_cost is not None and at_most >= self._max_cost
        return 1.0 if too_dear or len(self._flying) >= int(self._width) else None

    def _count_time(self) -> None:
        """The clock runs while a request is out, and so not while all wait for a rate limit."""
        now = time.monotonic()
        self._busy += (now - self._counted) * bool(self._flying)
        self._counted = now
