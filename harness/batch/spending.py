"""Start an attempt within the budget, and keep it there while it is live."""

from __future__ import annotations

import dataclasses
from collections import defaultdict

from harness.base.errors import InfraError
from harness.batch.attempts import cost_of
from harness.batch.claims import Claim
from harness.batch.folder import BatchFolder, Entry, affords
from harness.batch.start import Start
from harness.records.events import (
    BaseEvent,
    Event,
    ModelFailure,
    ModelReply,
    ModelRequest,
    ToolCall,
)


def reserve(
    folder: BatchFolder, cell: str, usd: float | None, budget: float | None
) -> Entry | None:
    """Open the cell's next attempt, or None if the budget is short. Hold the folder's lock."""
    balance = folder.ledger.read()
    if not affords(budget, balance.committed, usd):
        return None
    earlier = {entry.attempt for entry in balance.attempts_of(cell)} | folder.attempt_numbers(cell)
    entry = Entry(cell, max(earlier, default=0) + 1, "open", usd)
    folder.ledger.add(entry)
    return entry


class Guard:
    """Listens to a live run's trace, and ends the run before a step that it may not take."""

    def __init__(self, start: Start, entry: Entry, claim: Claim, name: str) -> None:
        """`name` is what a notice calls the run."""
        self._folder = start.folder
        self._notices = start.notices
        self._budget = start.plan.grid.budget
        self._entry = entry
        self._claim = claim
        self._name = name
        self._settled = 0.0
        self._calls: dict[str | None, list[Event]] = defaultdict(list)
        """By `call`. A method makes thousands, so each is summed up once it has its reply."""

    def __call__(self, event: BaseEvent) -> None:
        if isinstance(event, ModelRequest | ToolCall) and not self._claim.held():
            reason = "This worker was silent for so long that another took its cell."
            raise InfraError(reason, "suspended")
        if isinstance(event, ModelRequest | ModelReply | ModelFailure):
            self._calls[event.call].append(event)
        if isinstance(event, ModelReply) and event.call:
            self._settled += cost_of(self._calls.pop(event.call))[0]
        if isinstance(event, ModelFailure) and event.wait_seconds:
            text = f"{self._name} is retrying a call: {event.cause[:200]}"
            self._notices.post(f"{self._name} {event.cause[:8]}", text)
        if isinstance(event, ModelRequest) and self._budget is not None:
            self._cover(self._settled + sum(cost_of(own)[0] for own in self._calls.values()))

    def _cover(self, needed: float) -> None:
        """Lost answers can take a run past what it reserved."""
        more = needed - (self._entry.usd or 0.0)
        if more <= 0:
            return
        with self._folder.lock():
            if not affords(self._budget, self._folder.ledger.read().committed, more):
                raise InfraError("The next call could pass the budget.", "budget")
            self._entry = dataclasses.replace(self._entry, usd=needed)
            self._folder.ledger.add(self._entry)
