"""The run as the relay sees it: which of a program's requests are turns, and how it ended."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from harness.agents.relay.actions import Actions, Announcement
from harness.agents.relay.asking import Asker
from harness.agents.relay.lookout import Lookout
from harness.agents.relay.protocol import BadRequest, Question, TooLong, Unsupported, text_of
from harness.agents.relay.replies import Replies
from harness.base.errors import InfraError
from harness.base.hashing import short_hash
from harness.base.settings import MAIN_ROLE
from harness.episode.history import shortened
from harness.episode.meter import Stop
from harness.episode.tools import SUBMIT, Machinery
from harness.episode.toolset import calls_in
from harness.models.client import ContextOverflow, Rejected
from harness.models.reply import Reply
from harness.records.events import Message, ToolCall, ToolResult
from harness.records.record import OUTPUTS
from sandboxes.base import CommandResult

LAUNCH_SECONDS = 300.0
_SET_WINDOW = "Set `context_window` lower, so that the program compacts in time."
_CANNOT_START = (126, 127)
_SIBLING_SECONDS = 30.0
"""How long one sub-agent waits for another's action, so that their file events stay apart."""
_PARALLEL_SECONDS = 3.0
"""The same for the calls of one of Codex's scripts. Its shortest wait for a command is 10 s."""


@dataclass(frozen=True)
class Manner:
    """What is known of a program. Of a user's own, nothing is."""

    named: bool = False
    """We set it up. It works through tools, needs a model, and has `inside.py` beside it."""
    announces: bool = False
    """Its hooks tell of its calls."""


class Relay:
    """One request is served at a time, so that the trace has one order."""

    def __init__(self, machinery: Machinery, manner: Manner = Manner()) -> None:
        self._machinery, self._meter, self._manner = machinery, machinery.meter, manner
        has_model = MAIN_ROLE in machinery.record.agent.models
        self._asker = Asker(machinery, adapts=manner.named) if has_model else None
        self.lookout = Lookout()
        blind = self._asker is not None and self._asker.blind
        self._actions = Actions(machinery, self.lookout if manner.named else None, blind)
        self._replies = Replies(singly=manner.named)
        self._lock = threading.Condition()
        self._calling = self._asked = self._turn_unused = False
        self._uses_tools = manner.named
        self._asides = 0
        self._refusal: InfraError | None = None
        self._undelivered: dict[str, Reply] = {}
        self._acting = ""
        """The conversation that was last handed a reply."""
        self._launched = time.monotonic()

    def answer(self, question: Question, gone: Callable[[], bool] = bool) -> Reply | None:
        """Raises BadRequest, or Stop once the run is over. None if the program has hung up.

        A reply that it did not wait for is kept for when it asks again.
        """
        with self._lock:
            if self._manner.named and not self._asked:
                self._meter.restart()  # its start-up is not its work
                self._asked = True
            self._take_results(question)
            self._meter.check_time()
            self._uses_tools |= bool(question.tools)
            aside = question.aside or (self._uses_tools and not question.tools)
            if self._manner.named and not aside and _opening(question) != self._acting:
                self._lock.wait_for(lambda: not self._actions.busy, _SIBLING_SECONDS)
            piece = None if aside else self._replies.next_piece(question.messages)
            piece = piece or self._reply_to(question, aside, gone)
            if piece is not None and not aside:
                self._hand_out(piece, question)
            return piece

    def announce(self, event: Announcement) -> None:
        with self._lock:
            if event.hook_event_name == "PreToolUse":
                self._actions.read_log()
                self._lock.wait_for(lambda: not self._actions.busy, _PARALLEL_SECONDS)
                self._meter.check_time()
            self._actions.announce(event)
            self._lock.notify_all()

    def refused(self, error: BadRequest) -> None:
        """Note a request that did not get to the model."""
        if isinstance(error, Unsupported):
            self._meter.spoil(InfraError(str(error), "relay"))
        elif error.__cause__ is None:
            self._refusal = InfraError(f"The relay refused a request: {error}", "relay")

    def fail(self, error: Exception) -> None:
        """End the run for a fault of the relay's own."""
        self._meter.spoil(error)

    def check_time(self) -> None:
        """End the run if its time is up. For a thread that watches."""
        if not self._manner.named or self._asked:
            with suppress(Stop):
                self._meter.check_time()
        elif time.monotonic() - self._launched > LAUNCH_SECONDS:
            told = f"The program called no model in its first {LAUNCH_SECONDS:g} s."
            self._meter.spoil(InfraError(told, "launch"))

    def finish(self, command: str, done: CommandResult) -> None:
        """Record how the program ended, and raise the Stop that ends the run."""
        if done.exit_code:
            self.lookout.dismiss()
        if self._calling:  # no retry of a call that the program no longer waits for
            self._ending(done)
        with self._lock:
            if self._manner.announces and self._asked:
                self._actions.read_log()
            self._record_rest(command, done)
            stop = self._ending(done)
            if stop.status == "submitted":
                tools = self._machinery.tools
                with tools.infrastructure():
                    tools.end(tools.begin(ToolCall(tool=SUBMIT)), ToolResult(stdout="Submitted."))
            raise stop

    def _take_results(self, question: Question) -> None:
        if self._meter.stopped is not None:
            raise self._meter.stopped
        if self._manner.announces:
            results = [m["content"] for m in question.messages if m["role"] == "tool"]
            if results:
                self._actions.settle(text_of(results[-1]))
        else:
            self._actions.take_results(question)
        self._lock.notify_all()

    def _reply_to(self, question: Question, aside: bool, gone: Callable[[], bool]) -> Reply | None:
        if gone():
            return None
        messages = self._replies.restore(question.messages)
        key = short_hash(json.dumps([messages, question.tools]))
        if key not in self._undelivered:
            self._undelivered[key] = self._ask(question, messages, aside)
        return None if gone() else self._replies.hand_out(self._undelivered.pop(key), messages)

    def _hand_out(self, piece: Reply, question: Question) -> None:
        self._acting = _opening(question)
        offered = {tool["function"]["name"] for tool in question.tools}
        calls = [
            (
                call.call_id,
                call.model_copy(update={"call_id": self._replies.provider_id(call.call_id)}),
            )
            for call in (piece.calls if offered else calls_in(piece.text, MAIN_ROLE))
            if not (self._manner.announces and call.tool in offered and call.raw_arguments is None)
        ]
        self._actions.hand_out(calls, offered)

    def _ask(self, question: Question, messages: list[dict[str, object]], aside: bool) -> Reply:
        if self._asker is None:
            raise BadRequest("The program called a model, and the run has none. Give --model.")
        self._count(aside)
        self._asked = self._calling = True
        try:
            reply = self._asker.ask(question, messages, aside)
        except ContextOverflow as error:
            if self._manner.named:  # it compacts by the window that we told it of
                self._refusal = InfraError(f"{error} {_SET_WINDOW}", "provider")
            told = "prompt is too long: it exceeds this model's maximum context length"
            raise TooLong(f"{told} ({TooLong.code}).") from error
        except Rejected as error:
            self._refusal = InfraError(str(error), "provider")
            raise BadRequest("The provider refused this request.") from error
        finally:
            self._calling = False
        if not aside:
            self._refusal, self._turn_unused = None, False
        return reply

    def _count(self, aside: bool) -> None:
        """Housekeeping is no turn, up to as many calls as the run may take turns.

        Nor is a request that got no reply. A turn that was begun for one serves the next.
        """
        self._asides += aside
        if aside and self._asides > self._meter.limits.max_turns:
            self._meter.begin_turn()
        elif not (self._turn_unused or (aside and self._meter.turns)):
            self._meter.begin_turn()
            self._turn_unused = self._manner.named or aside

    def _record_rest(self, command: str, done: CommandResult) -> None:
        actions, stopped = self._actions, self._meter.stopped
        unseen = bool(done.hosts) or not (actions.any or self._manner.named)
        is_whole = unseen and not actions.is_open
        actions.close(done, timed_out=stopped is not None and stopped.status == "time_limit")
        if is_whole:
            self._machinery.trace.turn += not self._asked  # a program that never called a model
            actions.record_whole(command, done)
            return
        printed = f"The program ended with status {done.exit_code}.\n{done.stdout}\n{done.stderr}"
        with self._machinery.tools.infrastructure():
            self._machinery.trace.append(Message(role="program", text=printed.strip()))

    def _ending(self, done: CommandResult) -> Stop:
        said = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2]
        said = self._machinery.trace.redactor.text(shortened(said, 300).replace("\n", " "))
        spoil, failed, named = self._meter.spoil, done.exit_code != 0, self._manner.named
        # Most likely a setting or our translation was at fault, and not the program.
        if self._refusal is not None and (failed or named or not self._actions.any):
            return spoil(self._refusal)
        if failed and (self._calling or self._undelivered) and done.ended_by is None:
            return spoil(InfraError(f"The program gave up on a slow provider: {said}", "provider"))
        if not self._asked and (named or (failed and self._never_began(done))):
            told = f"The program ended with status {done.exit_code} before any model call: {said}"
            return spoil(InfraError(f"{told.rstrip('.: ')}. Check its settings.", "launch"))
        if failed:
            told = f"the program ended with status {done.exit_code}: {said}"
            return self._meter.stop("agent_error", told)
        return self._meter.stop("submitted")

    def _never_began(self, done: CommandResult) -> bool:
        """A program may do the task without a model, and its outputs are then scored."""
        outputs = self._machinery.tools.sandbox.spec.places.workspace / OUTPUTS
        meant_to_ask = self._asker is not None and not any(outputs.glob("*/*"))
        return meant_to_ask or done.exit_code in _CANNOT_START


def _opening(question: Question) -> str:
    """What tells one sub-agent's conversation from another's."""
    return next((text_of(m["content"]) for m in question.messages if m["role"] == "user"), "")
