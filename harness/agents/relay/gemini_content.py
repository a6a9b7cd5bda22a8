"""Gemini's generateContent."""

from __future__ import annotations

import base64
import json
import re
from contextlib import suppress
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

_RENAMED = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "max_tokens": "maxOutputTokens",
    "stop": "stopSequences",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
}
_SHAPING = ("thinkingConfig", "responseMimeType", "responseJsonSchema", "responseSchema")
_USERS_OWN = (
    *("args", "response", "parameters", "parametersJsonSchema"),
    *("responseSchema", "responseJsonSchema"),
)
_CHOICES = {"AUTO": "auto", "VALIDATED": "auto", "ANY": "required", "NONE": "none"}


def _camel(value: Any) -> Any:
    """The API takes `inline_data` as well as `inlineData`."""
    if isinstance(value, list):
        return [_camel(item) for item in value]
    if not isinstance(value, dict):
        return value
    named = {re.sub(r"_(.)", lambda m: m[1].upper(), key): item for key, item in value.items()}
    return {key: item if key in _USERS_OWN else _camel(item) for key, item in named.items()}


def _read(given: Json) -> Question:
    body = _camel(given)
    refuse_others(body, "contents", "systemInstruction", "tools", "toolConfig", "generationConfig")
    messages: list[Json] = []
    waiting: list[str] = []
    failed: dict[str, bool] = {}
    say(messages, "system", _parts((body.get("systemInstruction") or {}).get("parts", [])))
    for content in body["contents"]:
        parts = content["parts"]
        for result in (part["functionResponse"] for part in parts if "functionResponse" in part):
            call_id = _id(result) or waiting.pop(0)
            told = [text_part(_told(result["response"])), *_parts(result.get("parts", []))]
            messages += tool_result(call_id, told)
            failed |= {call_id: True} if "error" in result["response"] else {}
        if content.get("role") == "model":
            messages.append(_assistant(parts, len(messages)))
            waiting = [call["id"] for call in messages[-1].get("tool_calls", ())]
        else:
            say(messages, "user", _parts(parts))
    tools = [tool for group in body.get("tools") or () for tool in _functions(group)]
    return Question(messages, tools, _parameters(body), failed)


def _id(call: Json) -> str:
    """Gemini CLI sometimes puts the function's name before the id."""
    return str(call.get("id") or "").removeprefix(f"{call['name']}__")


def _told(response: Json) -> str:
    text = next(iter(response.values()), "") if len(response) < 2 else None
    return text if isinstance(text, str) else json.dumps(response)


def _functions(group: Json) -> list[Json]:
    for kind in group.keys() - {"functionDeclarations"}:
        raise Unsupported(f"the tool {kind[:80]!r}")
    return [
        function(
            tool["name"],
            tool.get("description"),
            tool.get("parametersJsonSchema") or _json_schema(tool.get("parameters")),
        )
        for tool in group.get("functionDeclarations", ())
    ]


def _json_schema(schema: Any) -> Any:
    """Gemini's own kind of schema spells its types in capitals."""
    if isinstance(schema, list):
        return [_json_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value.lower() if key == "type" and isinstance(value, str) else _json_schema(value)
        for key, value in schema.items()
    }


def _parameters(body: Json) -> Json:
    config = body.get("generationConfig") or {}
    single = ["candidateCount"] if config.get("candidateCount") == 1 else []
    refuse_others(config, *_RENAMED.values(), *_SHAPING, *single, "seed")
    parameters = picked(config, "seed", **_RENAMED)
    thinking = config.get("thinkingConfig") or {}
    if level := thinking.get("thinkingLevel"):
        parameters["reasoning_effort"] = level.lower()
    elif thinking.get("thinkingBudget", -1) > 0:
        parameters["thinking"] = {"type": "enabled", "budget_tokens": thinking["thinkingBudget"]}
    elif thinking.get("thinkingBudget") == 0:
        parameters["reasoning_effort"] = "none"
    if schema := config.get("responseJsonSchema") or _json_schema(config.get("responseSchema")):
        parameters["response_format"] = json_format(schema)
    elif config.get("responseMimeType") == "application/json":
        parameters["response_format"] = {"type": "json_object"}
    choice = (body.get("toolConfig") or {}).get("functionCallingConfig") or {}
    if len(allowed := choice.get("allowedFunctionNames", ())) > 1:
        raise Unsupported("a choice among some of the tools")
    if allowed or "mode" in choice:
        parameters["tool_choice"] = forced(allowed[0]) if allowed else _CHOICES[choice["mode"]]
    return parameters


def _parts(given: list[Json]) -> list[Json]:
    parts = []
    for part in (part for part in given if not part.get("thought")):
        if "text" in part:
            parts.append(text_part(part["text"]))
        elif data := part.get("inlineData"):
            parts.append(data_part(f"data:{data['mimeType']};base64,{data['data']}"))
        elif other := part.keys() - {"functionCall", "functionResponse", "thoughtSignature"}:
            raise Unsupported(f"content of the type {min(other)[:80]!r}")
    return parts


def _assistant(parts: list[Json], place: int) -> Json:
    """A client that drops a call's id keeps its signature, so that is the id too."""
    calls = []
    for index, part in enumerate(parts):
        if call := part.get("functionCall"):
            call_id = _id(call) or _signed(part) or f"call_{place}_{index}"
            calls.append(tool_call(call_id, call["name"], json.dumps(call.get("args") or {})))
    message = {"role": "assistant", "content": text_of(_parts(parts)) or None}
    return {**message, "tool_calls": calls} if calls else message


def _signed(part: Json) -> str | None:
    with suppress(LookupError, ValueError):
        text = base64.b64decode(part["thoughtSignature"]).decode()
        return text if text.startswith("call_") else None
    return None


def _write(reply: Reply, question: Question) -> Json:
    event = reply.event
    parts: list[Json] = [{"text": reply.text}] if reply.text else []
    parts += [
        {
            "functionCall": {"id": call.call_id, "name": call.tool, "args": call.arguments},
            "thoughtSignature": base64.b64encode(call.call_id.encode()).decode(),
        }
        for call in reply.calls
    ]
    finish = "MAX_TOKENS" if reply.truncated else "STOP"
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}],
        "usageMetadata": {
            "promptTokenCount": event.input_tokens,
            "cachedContentTokenCount": event.cached_tokens,
            "candidatesTokenCount": event.output_tokens,
            "totalTokenCount": event.input_tokens + event.output_tokens,
        },
    }


PROTOCOL = Protocol(
    _read, _write, lambda whole: iter([whole]), lambda _: {}, lambda error, _: {"error": error}
)
