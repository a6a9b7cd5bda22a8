"""A run's conversations: as they were sent or, where none was kept, from its trace."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from pydantic import ValidationError

from harness.base.errors import UserError
from harness.base.settings import MAIN_ROLE
from harness.episode.history import History
from harness.episode.tools import BUILT_IN, VIEW, Outcome
from harness.episode.toolset import functions
from harness.models.reply import NOTHING
from harness.records.conversations import CONVERSATIONS_FILE, Call, Json
from harness.records.events import Compaction, Event, Message, ModelReply, ToolCall, ToolResult
from harness.records.record import RunRecord
from harness.report.folder import MAX_TRACE_BYTES, inside
from harness.report.timeline import read_events


@dataclass
class Conversation:
    """It ends with a reply."""

    role: str
    messages: list[Json]
    tools: list[Json]
    turns: dict[int, int] = field(default_factory=dict)
    """By its place, the turn of each sound reply that was written after these very messages."""


def conversations_of(folder: Path, record: RunRecord) -> list[Conversation]:
    if (folder / CONVERSATIONS_FILE).exists():
        return _as_sent(inside(folder, CONVERSATIONS_FILE, MAX_TRACE_BYTES))
    events = read_events(folder)
    if not record.settings or record.agent.design in ("command", "replayed"):
        raise UserError("It kept no conversation, as imported runs do not.")
    if record.direct:
        return _single_calls(record, events)
    replied = any(isinstance(event, ModelReply) for event in events)
    compacted = any(isinstance(event, Compaction) for event in events)
    if replied and (compacted or record.agent.design != "react" or record.start_at):
        raise UserError("It is of the first release, which kept too little of this conversation.")
    return [_Rebuilt(record, events, replied).conversation]


def _single_calls(record: RunRecord, events: Sequence[Event]) -> list[Conversation]:
    """A method's calls about the scored questions. Each is a message and its reply."""
    if record.task.track != "qa":
        raise UserError("A method keeps no copy of the images that it showed.")
    said = [event for event in events if isinstance(event, Message)]
    system = [{"role": "system", "content": one.text} for one in said if one.kind == "system"]
    asked, found = {}, []
    for event in events:
        if isinstance(event, Message):
            asked[event.turn] = {"role": "user", "content": event.text}
        elif isinstance(event, ModelReply) and event.turn and event.finish_reason != "length":
            messages = [*system, asked[event.turn], {"role": "assistant", "content": event.text}]
            sound = {len(messages) - 1: event.turn} if event.text else {}
            found.append(Conversation(event.role, messages, [], sound))
    return found


def _as_sent(path: Path) -> list[Conversation]:
    """A conversation ends where its start was rewritten. Its earlier replies are then context."""
    found: list[Conversation] = []
    lines: list[tuple[Conversation, int]] = []
    """For each line, its conversation and how long that then was."""
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
        try:
            call = Call.model_validate_json(line.removeprefix(b"\xef\xbb\xbf"))
            old, length = (None, 0) if call.follows is None else lines[call.follows]
        except (ValidationError, IndexError):
            raise UserError(f"{path}, line {number}, is damaged. Copy the run again.") from None
        if old is not None and call.keeps == length == len(old.messages):
            current = old
        else:
            kept, tools = (old.messages[: call.keeps], old.tools) if old else ([], call.tools)
            found.append(current := Conversation(call.role, kept, tools or []))
        current.messages += call.messages
        if not call.faulty:
            current.turns[len(current.messages) - 1] = call.turn
        lines.append((current, len(current.messages)))
    return found


class _Rebuilt:
    """From the trace. Without a model, each action stands as a reply that makes one call."""

    def __init__(self, record: RunRecord, events: Sequence[Event], replied: bool) -> None:
        model = record.agent.models.get(MAIN_ROLE, {})
        self._fenced = model.get("tool_calls") is False
        self._results = {event.action: event for event in events if isinstance(event, ToolResult)}
        systems = (e.text for e in events if isinstance(e, Message) and e.kind == "system")
        self._history = History(next(systems, ""))
        parent, turns, end = record.parent, {}, 0
        for turn, group in groupby(events, lambda event: event.turn):
            own = list(group)
            reply = next((event for event in own if isinstance(event, ModelReply)), None)
            calls = [event for event in own if isinstance(event, ToolCall)]
            if parent and parent.hint and turn == parent.turn:
                self._history.say(parent.hint)
            if reply or calls:
                end = len(self._history.messages) + 1
                sound = self._add_turn(reply, calls)
                if sound and not (parent and turn < parent.turn):
                    turns[end - 1] = turn
            for message in own:
                if isinstance(message, Message) and message.kind != "system":
                    self._history.say(message.text)
        names = [name for name in BUILT_IN if name != VIEW or model.get("vision") or not replied]
        tools = [] if self._fenced else functions(names)
        self.conversation = Conversation(MAIN_ROLE, self._history.messages[:end], tools, turns)

    def _add_turn(self, reply: ModelReply | None, calls: list[ToolCall]) -> bool:
        """Returns whether the reply is sound, and the agent's own."""
        history, text = self._history, reply.text if reply and reply.text.strip() else None
        ids = [call.call_id or f"action{call.action:03}" for call in calls]
        entries = [
            {"id": call_id, "function": {"name": c.tool, "arguments": json.dumps(c.arguments)}}
            for call_id, c in zip(ids, calls, strict=True)
            if not self._fenced
        ]
        content = text or (None if entries else NOTHING)
        history.add({"role": "assistant", "content": content, "tool_calls": entries})
        outcomes = [Outcome(call, self._results.get(call.action, ToolResult())) for call in calls]
        for call_id, outcome in zip(ids, outcomes, strict=True):
            if self._fenced:
                history.say(outcome.text)
            else:
                history.add({"role": "tool", "tool_call_id": call_id, "content": outcome.text})
        for outcome in outcomes:
            if outcome.call.tool == VIEW and outcome.result.error is None:
                caption = f"The picture {outcome.call.arguments['path']}:"
                history.show(caption, outcome.result.image or "")
        faulty = any(call.given or call.raw_arguments is not None for call in calls)
        return not (faulty or content == NOTHING or (reply and reply.finish_reason == "length"))
