"""A fork's way to its turn: the parent's replies are read back, and its commands run again.

The same agent plays its own code against the recorded replies, so a design of several roles
regains all its state. Any other agent is handed the actions, as its own. Either way no model is
called, and the earlier turns take from the limits what they took in the parent.
"""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise, zip_longest

from harness.episode.meter import Meter
from harness.models.reply import Reply, empty_reply, recalled
from harness.records.events import BaseEvent, Message, ModelReply, ToolCall, ToolResult
from harness.records.record import Parent
from harness.records.trace import Trace

MAX_PAUSE = 300.0
"""Seconds for which a background job is given the time that it had while the model thought."""
_THE_CALL = {"tool", "arguments", "raw_arguments"}


class Replay:
    def __init__(
        self, parent: Parent, events: Sequence[BaseEvent], trace: Trace, meter: Meter
    ) -> None:
        self.parent = parent
        self._trace, self._meter = trace, meter
        earlier = [event for event in events if event.turn < parent.turn]
        self._calls = {e.action: e for e in earlier if isinstance(e, ToolCall)}
        self._results = {e.action: e for e in earlier if isinstance(e, ToolResult)}
        self._replies: dict[tuple[int, str], deque[ModelReply]] = defaultdict(deque)
        for event in earlier:
            if isinstance(event, ModelReply):
                self._replies[event.turn, event.role].append(event)
        hints = (e for e in earlier if isinstance(e, Message) and e.kind == "hint")
        self._hints = deque((hint.turn, hint.text) for hint in hints)
        if parent.hint:
            self._hints.append((parent.turn, parent.hint))
        self._said = {
            call.action: reply.text
            for reply, call in pairwise(e for e in earlier if isinstance(e, ModelReply | ToolCall))
            if isinstance(reply, ModelReply) and isinstance(call, ToolCall) and call.call_id
        }
        self._last_ended = time.monotonic()
        self._replaced: set[int | None] = set()

    @property
    def under_way(self) -> bool:
        return self._trace.turn < self.parent.turn

    def has_answered(self, role: str) -> bool:
        """A parent that was cut off in its last turn may lack some of that turn's replies."""
        turn = self._trace.turn
        return self.under_way and (turn < self.parent.turns or bool(self._replies[turn, role]))

    def reply(self, role: str, model: str) -> Reply:
        """What `role` answered next in this turn. An answer that was garbled left no record."""
        waiting = self._replies[self._trace.turn, role]
        if not waiting:
            return empty_reply(role, model)
        event = self._repeat(waiting.popleft())
        return recalled(event, deepcopy(event.message or {}))

    def handed_over(self) -> list[tuple[ToolCall, ToolResult | None]]:
        """This turn's calls, for an agent that does not make them itself."""
        turn = self._trace.turn
        for (of, _), replies in self._replies.items():
            while of == turn and replies:
                self._repeat(replies.popleft())
        calls = (call for call in self._calls.values() if call.turn == turn)
        return [(call, self._results.get(call.action)) for call in calls]

    def said_before(self, action: int | None) -> str | None:
        return self._said.get(action) or None

    def hints(self, until: int) -> list[str]:
        """Those that are due by this turn, and have not been taken yet."""
        due = []
        while self._hints and self._hints[0][0] <= until:
            due.append(self._hints.popleft()[1])
        return due

    def as_recorded(self, call: ToolCall) -> ToolCall:
        """The parent's call stands, even where a control of a later release asks for another."""
        recorded = self._calls.get(call.action)
        if recorded is None:
            return call
        if (recorded.tool, recorded.arguments) != (call.tool, call.arguments):
            self._replaced.add(call.action)
        return call.model_copy(update=recorded.model_dump(include=_THE_CALL))

    def wait_for_jobs(self, action: int) -> None:
        call, before = self._calls.get(action), self._results.get(action - 1)
        if call and before and before.background:
            passed = time.monotonic() - self._last_ended
            with self._meter.paused():
                time.sleep(max(min(call.time - before.time, MAX_PAUSE) - passed, 0))

    def compare(self, result: ToolResult) -> str | None:
        """How `result` differs from the record. It quotes no output, which may be restricted."""
        self._last_ended = time.monotonic()
        recorded = self._results.get(result.action)
        if recorded is None:
            return None
        self._meter.refund(result.seconds - recorded.seconds)
        if (now := _ending(result)) != (then := _ending(recorded)):
            return f"it {now}, and in the parent it {then}"
        for stream in ("stdout", "stderr"):
            lines = (getattr(one, stream).splitlines() for one in (result, recorded))
            for number, (ours, theirs) in enumerate(zip_longest(*lines), 1):
                if ours != theirs:
                    return f"its {stream} differs at line {number}"
        if recorded.image not in (None, result.image):
            return "it showed another picture"
        replaced = result.action in self._replaced
        return "the agent asked for another call, and the parent's was made" if replaced else None

    def _repeat(self, reply: ModelReply) -> ModelReply:
        self._meter.charge(reply.cost_usd or 0.0)
        self._meter.refund(-reply.seconds)
        return self._trace.append(reply.model_copy(update={"replayed": True}))


def _ending(result: ToolResult) -> str:
    if result.error is not None:
        return "was refused"
    if result.ended_by:
        return f"was ended by {result.ended_by.replace('_', ' ')}"
    return f"ended with status {result.exit_code or 0}"
