"""OpenAI's chat completions."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from typing import Any

from harness.agents.relay.protocol import (
    Json,
    Protocol,
    Question,
    Unsupported,
    data_part,
    function,
    picked,
    refuse_others,
    text_part,
    tool_call,
)
from harness.models.reply import Reply

_PARAMETERS = (
    *("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "logit_bias"),
    *("seed", "stop", "max_tokens", "reasoning_effort", "verbosity", "response_format"),
)
_TOOL_PARAMETERS = ("tool_choice", "parallel_tool_calls")
_HARMLESS = (
    *("model", "stream", "stream_options", "store", "service_tier", "user", "metadata"),
    *("safety_identifier", "prompt_cache_key", "prompt_cache_retention"),
)


def _read(body: Json) -> Question:
    known = ("messages", "tools", "max_completion_tokens", *(["n"] if body.get("n") == 1 else []))
    refuse_others(body, *known, *_PARAMETERS, *_TOOL_PARAMETERS, *_HARMLESS)
    tools = [_tool(tool) for tool in body.get("tools") or ()]
    parameters = picked(body, *_PARAMETERS, *(_TOOL_PARAMETERS if tools else ()))
    parameters |= picked(body, max_tokens="max_completion_tokens")
    return Question([_message(message) for message in body["messages"]], tools, parameters)


def _tool(tool: Json) -> Json:
    if "function" not in tool:
        raise Unsupported(f"the tool {str(tool.get('type'))[:80]!r}")
    given = tool["function"]
    return function(given["name"], given.get("description"), given.get("parameters"))


def _message(given: Json) -> Json:
    message: Json = {"role": str(given["role"]), "content": _content(given.get("content"))}
    if calls := given.get("tool_calls"):
        message["tool_calls"] = [
            tool_call(call["id"], call["function"]["name"], call["function"]["arguments"])
            for call in calls
        ]
    return message | picked(given, "tool_call_id")


def _content(content: Any) -> Any:
    if content is None or isinstance(content, str):
        return content
    return [_part(part) for part in content]


def _part(part: Json) -> Json:
    if part["type"] == "text":
        return text_part(part["text"])
    if part["type"] == "image_url":
        return data_part(part["image_url"]["url"])
    if part["type"] == "file":
        return data_part(part["file"].get("file_data", ""))
    raise Unsupported(f"content of the type {str(part['type'])[:80]!r}")


def _write(reply: Reply, question: Question) -> Json:
    event = reply.event
    message: Json = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
    if reply.calls:
        message["tool_calls"] = [
            tool_call(call.call_id, call.tool, json.dumps(call.arguments)) for call in reply.calls
        ]
    finish = "length" if reply.truncated else "tool_calls" if reply.calls else "stop"
    return {
        "id": f"chatcmpl-{question.id}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": event.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": event.input_tokens,
            "completion_tokens": event.output_tokens,
            "total_tokens": event.input_tokens + event.output_tokens,
            "prompt_tokens_details": {"cached_tokens": event.cached_tokens},
        },
    }


def _stream(whole: Json) -> Iterator[Json]:
    head = picked(whole, "id", "created", "model") | {"object": "chat.completion.chunk"}
    choice = whole["choices"][0]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [{"index": i, **call} for i, call in enumerate(delta["tool_calls"])]
    yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    ending = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    yield head | {"choices": [ending], "usage": whole["usage"]}


def _waiting(question: Question) -> Json:
    choices = [{"index": 0, "delta": {}, "finish_reason": None}]
    return {"id": f"chatcmpl-{question.id}", "object": "chat.completion.chunk", "choices": choices}


PROTOCOL = Protocol(_read, _write, _stream, _waiting, lambda error, _: {"error": error})
