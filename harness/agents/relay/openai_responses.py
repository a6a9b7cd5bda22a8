"""OpenAI's responses, for a client that sends its whole history."""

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
    forced,
    function,
    json_format,
    picked,
    refuse_others,
    say,
    text_part,
    tool_call,
    tool_result,
)
from harness.models.reply import Reply
from harness.records.events import ToolCall

_READ = (
    *("input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "reasoning", "text"),
    *("temperature", "top_p", "max_output_tokens"),
)
_HARMLESS = (
    *("model", "stream", "stream_options", "store", "include", "service_tier", "user", "metadata"),
    *("client_metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_retention"),
)
_DEFAULT_NAMESPACE = "functions"
_SEARCH = "tool_search"
_BEGUN: dict[str, Json] = {"message": {"content": []}, "function_call": {"arguments": ""}}
_RAW_INPUT = "The tool's raw input, exactly as it is to be given."


def _read(body: Json) -> Question:
    refuse_others(body, *_READ, *_HARMLESS)
    given = body["input"]
    items: list[Json] = [{"role": "user", "content": given}] if isinstance(given, str) else given
    messages: list[Json] = []
    say(messages, "system", [text_part(body.get("instructions") or "")])
    tools, reasoning = list(body.get("tools") or ()), dict(body.get("reasoning") or {})
    for item in items:
        _add(messages, item)
        tools += item.get("tools") or ()
        reasoning |= item.get("reasoning") or {}
    offered = {_flat(tool): tool for tool in _unnested(tools, None)}
    functions = [_function(name, tool) for name, tool in offered.items()]
    about = (body.get("client_metadata") or {}).get("x-codex-turn-metadata") or "{}"
    aside = json.loads(about).get("request_kind", "turn") != "turn"
    parameters = _parameters(body, bool(tools)) | picked(reasoning, reasoning_effort="effort")
    return Question(messages, functions, parameters, aside=aside, offered=offered)


def _parameters(body: Json, has_tools: bool) -> Json:
    text = body.get("text") or {}
    parameters = picked(body, "temperature", "top_p", max_tokens="max_output_tokens")
    parameters |= picked(text, "verbosity")
    if (shape := text.get("format") or {}).get("type") == "json_schema":
        parameters["response_format"] = json_format(shape["schema"], shape["name"])
    elif shape.get("type") == "json_object":
        parameters["response_format"] = {"type": "json_object"}
    if has_tools:
        parameters |= picked(body, "parallel_tool_calls", "tool_choice")
    if isinstance(choice := parameters.get("tool_choice"), dict):
        if "name" not in choice:
            raise Unsupported("this kind of `tool_choice`")
        parameters["tool_choice"] = forced(_flat(choice))
    return parameters


def _unnested(tools: list[Json], namespace: str | None) -> Iterator[Json]:
    for tool in tools:
        if tool["type"] == "namespace":
            yield from _unnested(tool["tools"], tool["name"])
        elif tool["type"] in ("function", "custom"):
            yield tool | {"namespace": namespace}
        elif tool["type"] == _SEARCH and tool.get("execution") == "client":
            yield tool | {"name": _SEARCH}
        else:
            raise Unsupported(f"the tool {str(tool['type'])[:80]!r}")


def _flat(named: Json) -> str:
    namespace = named.get("namespace") or _DEFAULT_NAMESPACE
    return str(
        named["name"] if namespace == _DEFAULT_NAMESPACE else f"{namespace}__{named['name']}"
    )


def _function(name: str, tool: Json) -> Json:
    """A custom tool takes raw text, which any model can give as a function's one argument."""
    if tool["type"] != "custom":
        return function(name, tool.get("description"), _in_the_clear(tool.get("parameters")))
    grammar = (tool.get("format") or {}).get("definition")
    told = f"{_RAW_INPUT} It must follow this grammar:\n{grammar}" if grammar else _RAW_INPUT
    fields = {"input": {"type": "string", "description": told}}
    schema = {"type": "object", "properties": fields, "required": ["input"]}
    return function(name, tool.get("description"), schema)


def _in_the_clear(schema: Json | None) -> Json | None:
    """Codex asks OpenAI to encrypt some arguments, which no other provider could read back."""
    if not schema or "properties" not in schema:
        return schema
    fields = {
        name: {k: v for k, v in field.items() if k != "encrypted"}
        if isinstance(field, dict)
        else field
        for name, field in schema["properties"].items()
    }
    return schema | {"properties": fields}


def _add(messages: list[Json], item: Json) -> None:
    match kind := item.get("type", "message"):
        case "message" | "agent_message":
            say(messages, item.get("role", "user"), _parts(item["content"]))
        case "function_call":
            _add_call(messages, item["call_id"], _flat(item), item["arguments"])
        case "custom_tool_call":
            _add_call(messages, item["call_id"], _flat(item), json.dumps(picked(item, "input")))
        case "tool_search_call":
            _add_call(messages, item["call_id"], _SEARCH, json.dumps(item["arguments"]))
        case "function_call_output" | "custom_tool_call_output":
            # A script can report more than once, and a call has only one result.
            if any(message.get("tool_call_id") == item["call_id"] for message in messages):
                say(messages, "user", _parts(item["output"]))
            else:
                messages += tool_result(item["call_id"], _parts(item["output"]))
        case "tool_search_output":
            found = ", ".join(map(_flat, _unnested(item["tools"], None))) or "none"
            messages += tool_result(item["call_id"], [text_part(f"Tools now available: {found}.")])
        # The relay keeps each reply's reasoning, and puts it back itself.
        case "additional_tools" | "configuration_update" | "reasoning":
            pass
        case _:
            raise Unsupported(f"an input item of the type {str(kind)[:80]!r}")


def _add_call(messages: list[Json], call_id: str, name: str, arguments: str) -> None:
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": None})
    messages[-1].setdefault("tool_calls", []).append(tool_call(call_id, name, arguments))


def _parts(content: Any) -> list[Json]:
    return [text_part(content)] if isinstance(content, str) else [_part(p) for p in content]


def _part(part: Json) -> Json:
    if "text" in part:
        return text_part(part["text"])
    if part["type"] == "encrypted_content":  # one agent's message to another, never encrypted here
        return text_part(part["encrypted_content"])
    if part["type"] in ("input_image", "input_file"):
        return data_part(part.get("image_url") or part.get("file_data") or "")
    raise Unsupported(f"content of the type {str(part['type'])[:80]!r}")


def _call_item(call: ToolCall, tool: Json) -> Json:
    named = {"call_id": call.call_id, "name": call.tool} | picked(tool, "name", "namespace")
    if tool.get("type") == "custom":
        return {"type": "custom_tool_call", **named, "input": str(call.arguments.get("input", ""))}
    if tool.get("type") == _SEARCH:
        asked = {"call_id": call.call_id, "execution": "client", "arguments": call.arguments}
        return {"type": "tool_search_call", **asked}
    return {"type": "function_call", **named, "arguments": json.dumps(call.arguments)}


def _write(reply: Reply, question: Question) -> Json:
    event, name = reply.event, question.id
    items: list[Json] = []
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        items.append({"type": "message", "role": "assistant", "content": content})
    items += [_call_item(call, question.offered.get(call.tool, {})) for call in reply.calls]
    return {
        "id": f"resp_{name}",
        "object": "response",
        "created_at": int(time.time()),
        "status": "incomplete" if reply.truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.truncated else None,
        "model": event.model,
        "output": [
            {"id": f"item_{name}_{index}", "status": "completed", **item}
            for index, item in enumerate(items)
        ],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": event.input_tokens,
            "input_tokens_details": {"cached_tokens": event.cached_tokens},
            "output_tokens": event.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": event.input_tokens + event.output_tokens,
        },
    }


def _events(whole: Json) -> Iterator[Json]:
    yield {"type": "response.created", "response": whole | {"status": "in_progress", "output": []}}
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty = _BEGUN.get(item["type"], {})
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        if item["type"] == "message":
            part, place = item["content"][0], place | {"content_index": 0}
            yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
            delta = {"delta": part["text"], "logprobs": []}
            yield {"type": "response.output_text.delta", **place, **delta}
        elif item["type"] == "function_call":
            delta = {"delta": item["arguments"]}
            yield {"type": "response.function_call_arguments.delta", **place, **delta}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{whole['status']}", "response": whole}


def _stream(whole: Json) -> Iterator[Json]:
    return (event | {"sequence_number": number} for number, event in enumerate(_events(whole)))


def _waiting(question: Question) -> Json:
    begun = {"id": f"resp_{question.id}", "object": "response", "status": "in_progress"}
    return {"type": "response.created", "response": {**begun, "output": []}}


def _failure(error: Json, question: Question) -> Json:
    failed = _waiting(question)["response"] | {"status": "failed", "error": error}
    return {"type": "response.failed", "response": failed}


PROTOCOL = Protocol(_read, _write, _stream, _waiting, _failure)
