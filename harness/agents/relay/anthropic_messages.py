"""Anthropic's messages."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from harness.agents.relay.protocol import (
    Json,
    Protocol,
    Question,
    Unsupported,
    data_part,
    forced,
    function,
    json_format,
    picked,
    refuse_others,
    say,
    text_of,
    text_part,
    tool_call,
    tool_result,
)
from harness.models.reply import Reply

_SAMPLING = ("temperature", "top_p", "top_k", "max_tokens")
_READ = ("messages", "system", "tools", "tool_choice", "stop_sequences", "thinking")
_HARMLESS = ("model", "stream", "metadata", "service_tier", "cache_control")
_CHOICES = {"any": "required", "none": "none", "auto": "auto"}
# The relay keeps each reply's reasoning, and puts it back itself.
_READ_ELSEWHERE = ("tool_use", "tool_result", "thinking", "redacted_thinking")
_COMPACTING = "Your task is to create a detailed summary of "  # Claude Code's prompt


def _read(body: Json) -> Question:
    refuse_others(body, *_SAMPLING, *_READ, *_HARMLESS, "output_config", "context_management")
    messages: list[Json] = []
    say(messages, "system", _parts(_blocks(body.get("system"))))
    failed, output = {}, dict(body.get("output_config") or {})
    for given in body["messages"]:
        blocks = _blocks(given["content"])
        output |= given.get("output_config") or {}
        for block in (block for block in blocks if block["type"] == "tool_result"):
            messages += tool_result(block["tool_use_id"], _parts(_blocks(block.get("content"))))
            if "is_error" in block:
                failed[block["tool_use_id"]] = bool(block["is_error"])
        if given["role"] == "assistant":
            messages.append(_assistant(blocks))
        else:
            say(messages, given["role"], _parts(blocks))
    tools = [_tool(tool) for tool in body.get("tools") or ()]
    last = messages[-1] if messages else {}
    compacting = last.get("role") == "user" and _COMPACTING in text_of(last["content"])
    return Question(messages, tools, _parameters(body, output), failed, compacting)


def _tool(tool: Json) -> Json:
    if "input_schema" not in tool:  # it runs at the provider, or only Claude knows its schema
        raise Unsupported(f"the tool {str(tool.get('type'))[:80]!r}")
    return function(tool["name"], tool.get("description"), tool["input_schema"])


def _parameters(body: Json, output: Json) -> Json:
    refuse_others(output, "effort", "format")
    for edit in (body.get("context_management") or {}).get("edits", ()):
        if edit.get("keep") != "all":
            raise Unsupported("a request that the provider edit the context")
    parameters = picked(body, *_SAMPLING, stop="stop_sequences")
    thinking = body.get("thinking") or {}
    if thinking.get("type") == "enabled":
        parameters["thinking"] = picked(thinking, "type", "budget_tokens")
    elif thinking.get("type") == "adaptive":
        parameters["reasoning_effort"] = "high"  # Anthropic's default
    parameters |= picked(output, reasoning_effort="effort")
    if output.get("format"):
        parameters["response_format"] = json_format(output["format"]["schema"])
    if body.get("tools") and (choice := body.get("tool_choice")):
        parameters["tool_choice"] = _CHOICES.get(choice["type"]) or forced(choice["name"])
        if choice.get("disable_parallel_tool_use"):
            parameters["parallel_tool_calls"] = False
    return parameters


def _blocks(content: Any) -> list[Json]:
    return [text_part(content)] if isinstance(content, str) else list(content or ())


def _parts(blocks: list[Json]) -> list[Json]:
    parts = []
    for block in blocks:
        if block["type"] == "text":
            parts.append(text_part(block["text"]))
        elif block["type"] == "tool_reference":  # deferred tools are all offered from the start
            parts.append(text_part(f"The tool {block['tool_name']} is available."))
        elif block["type"] in ("image", "document"):
            source = block["source"]
            parts.append(data_part(f"data:{source.get('media_type')};base64,{source.get('data')}"))
        elif block["type"] not in _READ_ELSEWHERE:
            raise Unsupported(f"content of the type {str(block['type'])[:80]!r}")
    return parts


def _assistant(blocks: list[Json]) -> Json:
    uses = [block for block in blocks if block["type"] == "tool_use"]
    calls = [tool_call(use["id"], use["name"], json.dumps(use["input"])) for use in uses]
    message = {"role": "assistant", "content": text_of(_parts(blocks)) or None}
    return {**message, "tool_calls": calls} if calls else message


def _write(reply: Reply, question: Question) -> Json:
    event = reply.event
    uses = [
        {"type": "tool_use", "id": call.call_id, "name": call.tool, "input": call.arguments}
        for call in reply.calls
    ]
    return {
        "id": f"msg_{question.id}",
        "type": "message",
        "role": "assistant",
        "model": event.model,
        "content": [text_part(reply.text), *uses] if reply.text else uses,
        "stop_reason": "max_tokens" if reply.truncated else "tool_use" if uses else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": event.input_tokens - event.cached_tokens,
            "cache_read_input_tokens": event.cached_tokens,
            "output_tokens": event.output_tokens,
        },
    }


def _stream(whole: Json) -> Iterator[Json]:
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            start, delta = text_part(""), {"type": "text_delta", "text": block["text"]}
        else:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": whole["usage"]}
    yield {"type": "message_stop"}


PROTOCOL = Protocol(
    _read, _write, _stream, lambda _: {"type": "ping"}, lambda e, _: {"type": "error", "error": e}
)
