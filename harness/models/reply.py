"""Read a provider's answer, and make it safe to send back."""

from __future__ import annotations

import json
import re
import secrets
from dataclasses import dataclass, field
from typing import Any, NoReturn

from harness.base.secrets import encodable
from harness.models.dialects import ChatMessage, as_received
from harness.models.pricing import Tokens
from harness.models.profile import Profile
from harness.records.events import ModelReply, ToolCall

__all__ = [
    "NOTHING",
    "ChatMessage",
    "Reply",
    "empty_reply",
    "read_arguments",
    "read_reply",
    "recalled",
]

NOTHING = "(no reply)"
_NOT_SENT_BACK = ("function_call", "annotations", "audio", "images", "refusal", "index")
_USUAL = {"id", "object", "created", "model", "usage", "choices", "message", "finish_reason"}
_MAX_DEPTH = 30


@dataclass(frozen=True)
class Reply:
    """One answer of a model."""

    text: str
    calls: tuple[ToolCall, ...]
    """What it asks to be done. Nothing has run yet."""
    event: ModelReply
    """Tokens, cost and time, as the trace records them."""
    message: ChatMessage = field(repr=False)
    """What goes back to the provider, with its reasoning blocks unchanged."""

    @property
    def truncated(self) -> bool:
        return self.event.finish_reason == "length"


def read_reply(
    response: dict[str, Any],
    body: dict[str, Any],
    role: str,
    profile: Profile,
    seconds: float,
    asked_for_more: bool = False,
) -> Reply:
    """`response` is what litellm made of the provider's `body`.

    Raises LookupError, TypeError or ValueError if it holds no answer.
    """
    choice = response["choices"][0]
    given, finish = choice["message"], choice.get("finish_reason")
    text = encodable(given.get("content") or "")
    calls, entries = _calls(given.get("tool_calls") or [], role, cut=finish == "length")
    message = _kept(given) | {"role": "assistant", "content": text if text.strip() else None}
    message.pop("tool_calls", None)
    message |= {"tool_calls": entries} if entries else {"content": message["content"] or NOTHING}
    tokens = _tokens(response.get("usage") or {})
    cost = _cost(profile, tokens, response.get("cost"), body.get("usage") or {})
    message = as_received(message, body, profile)
    event = ModelReply(
        role=role,
        model=profile.model,
        text=text,
        reasoning=encodable(given.get("reasoning_content") or ""),
        finish_reason=finish,
        input_tokens=tokens.input,
        cached_tokens=tokens.cached,
        output_tokens=tokens.output,
        cost_usd=None if cost is None else round(cost, 12),
        seconds=round(seconds, 3),
        message=message,
        returned=_returned(choice, body) if asked_for_more else {},
    )
    return Reply(text, calls, event, message)


def _returned(choice: dict[str, Any], body: dict[str, Any]) -> dict[str, Any]:
    """What lies beside the usual keys of the reply and of its choice."""
    beside = body | (body.get("choices") or [{}])[0]
    found = {"logprobs": choice.get("logprobs")} | {k: v for k, v in beside.items() if v}
    return {key: value for key, value in found.items() if value and key not in _USUAL}


def _cost(
    profile: Profile, tokens: Tokens, litellms: float | None, usage: dict[str, Any]
) -> float | None:
    """By the user's prices; else what the provider says that it billed; else litellm's sum."""
    prices, stated = profile.prices, usage.get("cost")
    users = prices is not None and prices.users
    if not users and profile.states_cost and isinstance(stated, int | float) and stated >= 0:
        # With the user's own key to the model's maker, `cost` is only OpenRouter's fee.
        makers = (usage.get("cost_details") or {}).get("upstream_inference_cost")
        return stated + float(makers or 0) * bool(usage.get("is_byok"))
    if prices is None or not tokens.input:  # no prompt is empty, so the provider gave no count
        return None
    return prices.cost(tokens) if users or not litellms else litellms


def empty_reply(role: str, model: str) -> Reply:
    """Stands for an answer that the provider could not parse, and so never sent."""
    message = {"role": "assistant", "content": NOTHING}
    return Reply("", (), ModelReply(role=role, model=model), message)


def recalled(event: ModelReply, message: ChatMessage) -> Reply:
    """The reply that a trace holds as `event`, with its `message`."""
    cut = event.finish_reason == "length"
    return Reply(
        event.text, _calls(message.get("tool_calls", []), event.role, cut)[0], event, message
    )


def _kept(fields: dict[str, Any]) -> dict[str, Any]:
    """Strict providers refuse the empty fields that litellm adds."""
    return {
        key: encodable(value) if isinstance(value, str) else value
        for key, value in fields.items()
        if key not in _NOT_SENT_BACK and (any(value.values()) if isinstance(value, dict) else value)
    }


def _calls(
    given: list[dict[str, Any]], role: str, cut: bool
) -> tuple[tuple[ToolCall, ...], list[dict[str, Any]]]:
    calls: dict[str, ToolCall] = {}
    entries = []
    for entry in given:
        function = entry.get("function") or {}
        name, raw = encodable(function.get("name") or ""), function.get("arguments") or "{}"
        raw = encodable(raw) if isinstance(raw, str) else json.dumps(raw)
        # A server may close the JSON of a call that was cut off, and half a script must not run.
        arguments = None if cut and entry is given[-1] else _object(raw)
        call_id = entry.get("id")
        if not call_id or call_id in calls:
            call_id = f"call_{secrets.token_hex(8)}"
        calls[call_id] = ToolCall(
            role=role,
            call_id=call_id,
            tool=name,
            arguments=arguments or {},
            raw_arguments=raw if arguments is None else None,
        )
        sendable = {
            "name": re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed",
            "arguments": "{}" if arguments is None else raw,
        }
        fixed = {"id": call_id, "type": "function", "function": _kept(function) | sendable}
        entries.append(_kept(entry) | fixed)
    return tuple(calls.values()), entries


def read_arguments(given: object) -> tuple[dict[str, Any], str | None]:
    """A driver's arguments as an object; or else nothing, and the text that they were."""
    try:
        raw = given if isinstance(given, str) else json.dumps(given, default=dict)
    except (TypeError, ValueError, RecursionError):
        raw = repr(given)
    arguments = _object(encodable(raw) or "{}")
    return arguments or {}, encodable(raw) if arguments is None else None


def _object(raw: str) -> dict[str, Any] | None:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(constant)

    try:
        parsed = json.loads(raw, parse_constant=refuse)
        json.dumps(parsed, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) and _shallow(parsed, _MAX_DEPTH) else None


def _shallow(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_shallow(item, depth - 1) for item in items)


def _tokens(usage: dict[str, Any]) -> Tokens:
    def count(value: Any) -> int:
        return max(int(value or 0), 0)

    details = usage.get("prompt_tokens_details") or {}
    prompt = count(usage.get("prompt_tokens"))
    return Tokens(
        input=prompt,
        cached=min(count(details.get("cached_tokens")), prompt),
        cache_written=count(
            usage.get("cache_creation_input_tokens") or details.get("cache_write_tokens")
        ),
        # Some providers count reasoning in the total alone, and bill it as output.
        output=max(
            count(usage.get("completion_tokens")),
            count(usage.get("total_tokens")) - prompt if prompt else 0,
        ),
    )
