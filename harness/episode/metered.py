"""A model's calls within a run: in its trace, in its cost, and held to its limits."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

from harness.base.errors import InfraError
from harness.episode.tools import Conversation, Machinery
from harness.models.client import ContextOverflow, GarbledReply, Model, Rejected
from harness.models.reply import ChatMessage, Reply, empty_reply
from harness.records.events import BaseEvent, ModelRequest

_NAP_SECONDS = 0.25


class MeteredModel:
    """`passes_refusals` is for a caller that writes its own requests, and can mend them."""

    def __init__(self, machinery: Machinery, role: str, passes_refusals: bool = False) -> None:
        self._passed = (ContextOverflow, Rejected) if passes_refusals else (ContextOverflow,)
        record = machinery.record
        self._meter = machinery.meter
        self._trace = machinery.trace
        self._tools = machinery.tools
        self._conversations = machinery.conversations
        self._log = None if record.task.restricted else machinery.log
        with self._meter.paused():
            self._model = Model(
                machinery.settings.for_role(role),
                role,
                seed=record.seed + (record.parent.repeat if record.parent else 0),
                endpoints=record.task.endpoints if record.task.restricted else None,
                # A batch runs unwatched, and often starts beside the server that it calls.
                patient=record.cell is not None or self._meter.turns > 0,
                gate=machinery.gate,
            )
        self._asked = 0.0
        self.role = role
        self.profile = self._model.profile

    def complete(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[Mapping[str, Any]] | None,
        parameters: Mapping[str, Any] | None = None,
        max_input_tokens: int | None = None,
    ) -> Reply:
        """Raises ContextOverflow, or Stop. Only the attempt that succeeds is the agent's time."""
        self._check_budget()
        replay = self._tools.replay
        if replay is not None and replay.has_answered(self.role):
            with self._tools.infrastructure():
                return replay.reply(self.role, self.profile.model)
        with self._meter.paused():
            try:
                reply = self._model.complete(
                    messages,
                    tools,
                    self._record,
                    parameters=parameters,
                    max_input_tokens=max_input_tokens,
                    sleep=self._sleep,
                )
            except GarbledReply:
                return empty_reply(self.role, self.profile.model)
            except self._passed:
                raise
            except InfraError as error:
                raise self._meter.spoil(error) from None
            self._meter.refund(-min(reply.event.seconds, self._meter.now() - self._asked))
        self._meter.charge(reply.event.cost_usd)
        if self._log is not None:
            faulty = reply.truncated or any(call.raw_arguments is not None for call in reply.calls)
            faulty = faulty or not (reply.calls or reply.text.strip())
            with self._meter.paused(), self._tools.infrastructure():
                self._log.add(messages, tools, reply.event, self._trace.turn, faulty)
        said = Conversation(self._model, messages, len(messages), tools, reply)
        self._conversations[self.role] = said
        return reply

    def _check_budget(self) -> None:
        self._meter.check_time()
        budget, cost = self._meter.limits.max_cost, self._meter.cost
        if budget is not None and cost is None:
            reason = "The provider counts no tokens, so the cost limit cannot be enforced."
            raise self._meter.spoil(InfraError(f"{reason} Leave the limit out.", "provider"))
        if budget is not None and cost is not None and cost >= budget:
            raise self._meter.stop("cost_limit", f"spent ${cost:.4g} of its ${budget:g}")

    def _record(self, event: BaseEvent) -> None:
        if isinstance(event, ModelRequest) and self._meter.stopped is not None:
            raise self._meter.stopped
        if isinstance(event, ModelRequest):
            self._asked = self._meter.now()
        with self._tools.infrastructure():
            self._trace.append(event)

    def _sleep(self, seconds: float) -> None:
        """In naps, since another thread may end the run meanwhile."""
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0 and self._meter.stopped is None:
            time.sleep(min(left, _NAP_SECONDS))
