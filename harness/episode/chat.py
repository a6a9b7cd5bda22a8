"""One role's conversation with its model."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Sequence

from harness.base.errors import InfraError
from harness.base.secrets import encodable
from harness.episode import toolset
from harness.episode.history import History
from harness.episode.metered import MeteredModel
from harness.episode.tools import BUILT_IN, EXECUTE, SUBMIT, VIEW, Machinery, Outcome
from harness.episode.toolset import Tool
from harness.models.client import ContextOverflow
from harness.models.reply import Reply
from harness.records.events import Compaction, Message, ToolCall, ToolResult

_FULL_SHARE_OF_CONTEXT = 0.85
_RECAP_CHARACTERS = 80
_CUT_OFF = "Your reply was cut off at its length limit. Write less at a time."
_CUT_OFF_IDLE = "Your reply was cut off at its length limit, and ran nothing. Write less at a time."
_NUDGE = f"Your reply ran nothing. Go on by using a tool; if the work is done, use {SUBMIT}."
_NOT_RUN = "This call was not carried out."


class Chat:
    """`tell` it something, `ask` for the model's reply, and `act` on that reply's calls.

    Every call gets an answer, the context is compacted when it is full, and provider faults are
    retried off the clock.
    """

    def __init__(
        self, machinery: Machinery, role: str, system: str, tools: Sequence[str | Tool]
    ) -> None:
        names = [tool for tool in tools if isinstance(tool, str)]
        self._own = {tool.name: tool for tool in tools if isinstance(tool, Tool)}
        if unknown := set(names) - set(BUILT_IN):
            raise ValueError(f"There is no tool {unknown.pop()!r}.")
        if taken := self._own.keys() & BUILT_IN:
            raise ValueError(f"The name {taken.pop()!r} is taken. Rename your tool.")
        self.role = role
        self._machinery = machinery
        self._model = MeteredModel(machinery, role)
        profile = self._model.profile
        self._tools = [name for name in names if name != VIEW or profile.vision]
        self._fenced = not profile.tool_calls
        if self._fenced and self._own:
            reason = f"{profile.model} has no tool calls, so it cannot use an agent's own tools."
            raise machinery.meter.spoil(InfraError(reason, "provider"))
        offered: list[str | Tool] = [*self._tools, *self._own.values()]
        self._functions = [] if self._fenced else toolset.functions(offered)
        self._functions_bytes = len(json.dumps(self._functions))
        if self._fenced:
            system = f"{system}\n\n{toolset.block_instructions(self._tools)}".strip()
        self._history = History(encodable(system), profile.binds_reasoning)
        self._waiting: Reply | None = None
        """The reply whose calls have no answer yet."""
        if system:
            self._record(Message(role=role, kind="system", text=system))

    def tell(self, text: str) -> None:
        """Add `text` to what the model reads next."""
        self._say(Message(role=self.role, text=text))

    def ask(self, *, new_turn: bool = True) -> Reply:
        """Call the model, as one turn; or within the turn that another role has begun."""
        if not self._history.messages or self._history.messages[-1]["role"] == "system":
            raise ValueError("`tell` a chat something before you `ask` it.")
        if new_turn:
            self._machinery.meter.begin_turn()
        return self._consult()

    def act(self) -> list[Outcome]:
        """Carry out the last reply's calls, and show the model what they gave."""
        reply, self._waiting = self._waiting, None
        if reply is None:
            return []
        outcomes = [self._carry_out(call) for call in reply.calls]
        self._answer(outcomes)
        if reply.truncated:
            self._say(Message(role=self.role, text=_CUT_OFF), lasting=False)
        return outcomes

    def decline(self, reason: str) -> None:
        """Answer the last reply's calls with `reason`. They do not run, and are not actions."""
        reply, self._waiting = self._waiting, None
        if reply is None:
            self.tell(reason)
            return
        held = "\n".join(toolset.as_block(call) for call in reply.calls)
        self._record(Message(role=self.role, text=f"{reason}\n\nHeld back:\n{held}"))
        for call in reply.calls:
            self._add_result(call, encodable(reason))

    def work(self, step: Callable[[Chat, Reply], object] = lambda chat, reply: chat.act()) -> None:
        """Take turns until the run ends, or two replies in a row have no tool call.

        `step` is given each reply that has calls, to `act` on them or `decline` them.
        """
        nudged = False
        while True:
            reply = self.ask()
            if reply.calls:
                nudged = False
                step(self, reply)
            elif nudged:
                return
            else:
                nudged = True
                text = _CUT_OFF_IDLE if reply.truncated else _NUDGE
                self._say(Message(role=self.role, kind="nudge", text=text), lasting=False)

    def report(self, max_turns: int) -> str:
        """Take turns until the model answers in words, and return those."""
        for _ in range(max_turns):
            reply = self.ask()
            if not reply.calls:
                return reply.text
            self.act()
        self.tell("You have no more turns for tools. Answer now, in words.")
        return self.ask().text

    def _consult(self) -> Reply:
        history = self._history
        if self._waiting is not None:
            self.decline(_NOT_RUN)
        replay = self._machinery.tools.replay
        for hint in replay.hints(self._machinery.trace.turn) if replay else ():
            self._say(Message(role=self.role, kind="hint", text=hint))
        if history.messages[-1]["role"] == "assistant":
            self.tell("Go on.")
        window = self._model.profile.context_window
        # Some servers cut a long prompt without a word, so a known window is never filled.
        while window and history.likely_tokens > window * _FULL_SHARE_OF_CONTEXT:
            if not self._compact(gently=history.likely_tokens < window):
                break
        reply = self._complete()
        if self._fenced:
            calls = toolset.calls_in(reply.text, self.role) if self._tools else ()
            reply = dataclasses.replace(reply, calls=calls)
            reply.message.pop("tool_calls", None)
            reply.message["content"] = reply.message["content"] or "(no reply)"
        history.add(reply.message)
        if reply.event.input_tokens:
            history.counted(reply.event.input_tokens + reply.event.output_tokens)
        self._waiting = reply if reply.calls else None
        return reply

    def _complete(self) -> Reply:
        while True:
            most = self._history.max_tokens + self._functions_bytes
            try:
                return self._model.complete(self._history.messages, self._functions, None, most)
            except ContextOverflow as error:
                if not self._compact(gently=False):
                    reason = f"{error} The brief alone must fit: give the server a longer context."
                    raise self._machinery.meter.spoil(InfraError(reason, "provider")) from None

    def _compact(self, gently: bool) -> bool:
        turns = self._history.compact(gently=gently)
        if turns:
            self._record(Compaction(role=self.role, turns=turns))
        return turns > 0

    def _carry_out(self, call: ToolCall) -> Outcome:
        tools = self._machinery.tools
        if own := self._own.get(call.tool):
            if call.raw_arguments is None and call.arguments.keys() == own.parameters.keys():
                return tools.answer(call, ToolResult(stdout=str(own.function(**call.arguments))))
            wanted = ", ".join(own.parameters) or "no arguments"
            return tools.answer(call, ToolResult(error=f"{own.name} takes {wanted}."))
        if call.tool in self._tools or call.tool not in BUILT_IN:
            return tools.call(call)
        return tools.answer(call, ToolResult(error=f"you do not have the tool {call.tool}."))

    def _say(self, message: Message, lasting: bool = True) -> None:
        if self._waiting is not None:
            self.decline(_NOT_RUN)
        if message.kind != "brief":  # the trace begins with it
            self._record(message)
        self._history.say(encodable(message.text), lasting=lasting)

    def _answer(self, outcomes: Sequence[Outcome]) -> None:
        for outcome in outcomes:
            self._add_result(outcome.call, encodable(outcome.text))
            given = outcome.call.arguments
            what = " ".join(str(given.get("code") or given.get("path") or "")[:400].split())
            ending = outcome.text.partition("\n")[0][:_RECAP_CHARACTERS]
            self._history.recap(encodable(f"- {what[:_RECAP_CHARACTERS]} -> {ending}"))
        for outcome in outcomes:
            if outcome.image_url is not None and VIEW in self._tools:
                caption = f"The picture {outcome.call.arguments['path']}:"
                self._history.show(encodable(caption), outcome.image_url)

    def _add_result(self, call: ToolCall, text: str) -> None:
        if self._fenced:
            self._history.say(text)
        else:
            self._history.add({"role": "tool", "tool_call_id": call.call_id, "content": text})

    def _hand_over(self, outcomes: Sequence[Outcome], closing: str) -> None:
        """Show actions that were already taken: as its own turns, to a model that can act."""
        if outcomes and EXECUTE not in self._tools:
            self.tell("\n\n".join(map(toolset.describe, outcomes)))
        replay = self._machinery.tools.replay
        for outcome in outcomes if EXECUTE in self._tools else ():
            # Nine letters and digits, which is the only form that Mistral takes.
            call = outcome.call.model_copy(update={"call_id": f"given{outcome.call.action:04}"})
            function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
            entry = {"id": call.call_id, "type": "function", "function": function}
            native = {"content": replay and replay.said_before(call.action), "tool_calls": [entry]}
            said = {"content": toolset.as_block(call)} if self._fenced else native
            self._history.add({"role": "assistant", **said})
            self._answer([dataclasses.replace(outcome, call=call)])
        if outcomes and outcomes[-1].call.given:
            self.tell(closing)

    def _record(self, event: Message | Compaction) -> None:
        with self._machinery.tools.infrastructure():
            self._machinery.trace.append(event)
