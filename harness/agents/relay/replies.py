"""Each reply as the provider sent it, and as the program was handed it.

A program cannot hand back reasoning blocks, signatures or a provider's own kind of call id. So it
gets ids of ours, and its conversation is restored from them before the provider sees it again.
"""

from __future__ import annotations

import dataclasses
import json
import secrets
from contextlib import suppress

from harness.agents.relay.protocol import Json, text_of
from harness.models.reply import ChatMessage, Reply


class Replies:
    """With `singly`, a reply's calls are handed out one at a time, each after the last one's
    result. They then run in order, as under our own designs, and each has its own file events.
    """

    def __init__(self, singly: bool) -> None:
        self._singly = singly
        self._calls: dict[str, tuple[Reply, int]] = {}
        """By our id, the reply that made the call, and the call's place in it."""
        self._texts: dict[tuple[int, str], ChatMessage] = {}
        """Replies without calls, by how many replies came before them and by their text."""

    def hand_out(self, reply: Reply, asked: list[ChatMessage]) -> Reply:
        if not reply.calls:
            self._texts[_count_replies(asked), reply.text.strip()] = reply.message
        return self._piece(reply, range(len(reply.calls[:1] if self._singly else reply.calls)))

    def next_piece(self, messages: list[ChatMessage]) -> Reply | None:
        """The next call of the reply that this conversation is in the middle of."""
        last: Json = next((m for m in reversed(messages) if m["role"] == "assistant"), {})
        ids = [call["id"] for call in last.get("tool_calls", ())]
        if not (self._singly and ids and ids[-1] in self._calls):
            return None
        reply, index = self._calls[ids[-1]]
        return self._piece(reply, range(index + 1, index + 2)) if reply.calls[index + 1 :] else None

    def provider_id(self, call_id: str) -> str:
        if call_id not in self._calls:
            return call_id
        reply, index = self._calls[call_id]
        return reply.calls[index].call_id

    def restore(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        """Pieces are joined again, and results come right after their calls."""
        restored: list[ChatMessage] = []
        later: list[ChatMessage] = []
        source, head, count = None, {}, 0
        for message in messages:
            if message["role"] == "tool":
                call_id = self.provider_id(message.get("tool_call_id", ""))
                restored.append(message | {"tool_call_id": call_id})
            elif message["role"] != "assistant":
                later.append(message)
            else:
                calls = message.get("tool_calls", ())
                reply = self._calls.get(calls[0]["id"], (None,))[0] if calls else None
                if reply is None or reply is not source:
                    head, source = self._opening(message, reply, count), reply
                    restored += [*later, head]
                    later, count = [], count + 1
                if calls:
                    head["tool_calls"] += map(self._as_sent, calls)
        return restored + later

    def _opening(self, message: ChatMessage, reply: Reply | None, count: int) -> ChatMessage:
        if reply is not None:
            same = text_of(message["content"]).strip() == reply.text.strip()
            return reply.message | ({} if same else message) | {"tool_calls": []}
        if message.get("tool_calls"):
            return message | {"tool_calls": []}
        return self._texts.get((count, text_of(message["content"]).strip()), message)

    def _as_sent(self, call: Json) -> Json:
        """A program that shortens an old call's arguments, to save context, has its way."""
        if call["id"] not in self._calls:
            return call
        reply, index = self._calls[call["id"]]
        sent: Json = reply.message["tool_calls"][index]
        with suppress(ValueError, TypeError):
            if json.loads(call["function"]["arguments"]) == reply.calls[index].arguments:
                return sent
        return sent | {"function": sent["function"] | {"arguments": call["function"]["arguments"]}}

    def _piece(self, reply: Reply, places: range) -> Reply:
        calls = []
        for index in places:
            call_id = f"call_{secrets.token_hex(12)}"
            self._calls[call_id] = reply, index
            name = reply.message["tool_calls"][index]["function"]["name"]
            calls.append(reply.calls[index].model_copy(update={"call_id": call_id, "tool": name}))
        event = reply.event
        if places.stop < len(reply.calls):  # only the last call can have been cut off
            event = event.model_copy(update={"finish_reason": "tool_calls"})
        text = "" if places.start else reply.text
        return dataclasses.replace(reply, text=text, calls=tuple(calls), event=event)


def _count_replies(messages: list[ChatMessage]) -> int:
    return sum(message["role"] == "assistant" for message in messages)
