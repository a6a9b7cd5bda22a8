"""Send a conversation back as each provider demands it.

A conversation is kept in OpenAI's chat format, and litellm translates it. What that translation
would lose is read here from the provider's own reply, kept on the message, and put back.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from harness.models.profile import Profile

ChatMessage = dict[str, Any]
"""A message in OpenAI's chat format."""

_BLOCKS = "blocks"
"""Our key for Claude's blocks in their order, where that is not thinking, text, calls."""
_USUAL_ORDER = re.compile(r"(thinking )*(text )?(call )*")
_LITELLMS_OWN = "provider_specific_fields"
_AS_RECEIVED = ("reasoning_details", "extra_content", _LITELLMS_OWN)
_REASONING = ("thinking_blocks", "reasoning_details", "reasoning_content", _LITELLMS_OWN)
_CACHE_MARK = {"type": "ephemeral"}


def as_received(message: ChatMessage, body: Mapping[str, Any], profile: Profile) -> ChatMessage:
    """`message`, which litellm made of the provider's reply `body`, with what it left out."""
    if body.get("choices"):
        given = body["choices"][0].get("message") or {}
        kept = {key: value for key, value in message.items() if key not in _AS_RECEIVED}
        return kept | {key: given[key] for key in _AS_RECEIVED if given.get(key)}
    if not _writes_blocks(profile):
        return message
    output = body.get("output")
    holder = output.get("message", {}) if isinstance(output, dict) else body  # Bedrock nests it
    content = holder.get("content")
    blocks = list(_blocks(content)) if isinstance(content, list) else []
    usual = _USUAL_ORDER.fullmatch("".join(f"{kind} " for kind, _ in blocks))
    return message if usual else message | {_BLOCKS: blocks}


def _writes_blocks(profile: Profile) -> bool:
    return profile.is_claude or profile.provider in ("anthropic", "bedrock")


def _blocks(content: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    """Each is a kind, with its text if it is text. Anthropic and Bedrock name them differently."""
    for block in content:
        kind = block.get("type") or next(iter(block), "")
        if kind in ("thinking", "redacted_thinking", "reasoningContent"):
            yield "thinking", ""
        elif kind in ("tool_use", "toolUse"):
            yield "call", ""
        elif kind == "text" and block["text"].strip():
            yield "text", block["text"]


def without_reasoning(message: ChatMessage) -> ChatMessage:
    return {key: value for key, value in message.items() if key not in _REASONING}


def sendable(messages: Sequence[ChatMessage], profile: Profile) -> list[ChatMessage]:
    sent = list(messages)
    if profile.provider == "bedrock" and not profile.name.startswith("invoke/"):
        # For Converse, litellm sorts even joined messages. A moved thought would be refused.
        sent = [without_reasoning(m) if _BLOCKS in m else m for m in sent]
    if _writes_blocks(profile):
        sent = [part for message in sent for part in _in_order(message)]
    if profile.needs_reasoning_field:
        sent = list(map(_with_reasoning_field, sent))
    if profile.provider == "mistral":
        sent = list(_alternating(sent))
    return _marked(sent) if profile.needs_cache_marks else sent


def _in_order(message: ChatMessage) -> Iterator[ChatMessage]:
    """A message for each block: litellm sorts the blocks of one, but joins several in order."""
    if _BLOCKS not in message:
        yield message
        return
    thoughts, calls = iter(message.get("thinking_blocks", ())), iter(message.get("tool_calls", ()))
    for kind, text in message[_BLOCKS]:
        if kind == "text":
            yield {"role": "assistant", "content": text}
        elif kind == "thinking" and (thought := next(thoughts, None)):
            yield {"role": "assistant", "content": None, "thinking_blocks": [thought]}
        elif kind == "call" and (call := next(calls, None)):
            yield {"role": "assistant", "content": None, "tool_calls": [call]}


def _with_reasoning_field(message: ChatMessage) -> ChatMessage:
    """A blank, since some of DeepSeek's models take an empty text for a missing one."""
    if message["role"] != "assistant" or message.get("reasoning_content"):
        return message
    return {**message, "reasoning_content": " "}


def _alternating(messages: Sequence[ChatMessage]) -> Iterator[ChatMessage]:
    """Mistral refuses a user's message straight after a tool's, as a picture is."""
    for before, message in zip([{}, *messages], messages, strict=False):
        if before.get("role") == "tool" and message["role"] == "user":
            yield {"role": "assistant", "content": "Noted."}
        yield message


def _marked(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Ask for the prefix up to the last message to be cached. The next call then reads it."""
    last = messages[-1]
    content = last.get("content")
    if last["role"] == "tool" or not content:
        return [*messages[:-1], {**last, "cache_control": _CACHE_MARK}]
    *parts, end = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*messages[:-1], {**last, "content": [*parts, {**end, "cache_control": _CACHE_MARK}]}]
