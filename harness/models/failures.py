"""Name what went wrong with an attempt, and say how long to wait before the next."""

from __future__ import annotations

import json
import math
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal

import httpx

from harness.base.secrets import public_url
from harness.models.wire import Exchange, Withheld

Kind = Literal[
    "unreachable", "busy", "fault", "overflow", "garbled", "blocked", "rejected", "fatal"
]
LONG_WAIT, SHORT_WAIT = 900.0, 30.0
MAX_BILLED_ATTEMPTS = 6
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_POLL = 0.5, 60.0, 10.0
_BEHIND_GATEWAY = (408, 502, 504, 520, 524)  # the model may have answered a gateway that gave up
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|maximum (prompt|model) len"
    r"|too many (input )?(tokens|images)|exceeds the maximum number of tokens|request_too_large"
    r"|reduce the length of the messages|too much media",
    re.IGNORECASE,
)
_GARBLED = re.compile(
    r"tool_use_failed|(failed to parse|error parsing) (tool call|input at pos)"
    r"|output that does not match the expected",
    re.IGNORECASE,
)
_BLOCKED = re.compile(
    r"content[ _](filter|policy|management policy)|ResponsibleAIPolicyViolation|(bio|cyber)_policy"
    r"|flagged (as|for) |for safety reasons|data_?inspection_?failed|Content Exists Risk"
    r"|considered high risk|PROHIBITED_CONTENT",
    re.IGNORECASE,
)
# Why a reply ended, in every provider's words. litellm turns most of these into `stop`.
_ENDINGS: dict[Kind, str] = {
    "blocked": "refusal content_filter content_filtered guardrail_intervened sensitive error_toxic "
    "safety recitation language blocklist prohibited_content spii escalation model_armor "
    "image_safety image_prohibited_content image_recitation",
    "garbled": "malformed_function_call malformed_tool_use unexpected_tool_call "
    "too_many_tool_calls",
    "overflow": "model_context_window_exceeded",
    "fault": "error abort insufficient_system_resource network_error timeout failed cancelled "
    "other finish_reason_unspecified malformed_response malformed_model_output "
    "missing_thought_signature in_progress queued load unload",
}
_KIND_OF = {word: kind for kind, words in _ENDINGS.items() for word in words.split()}
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance", re.IGNORECASE)
_REMEDIES = {
    401: "Check the key",
    402: "Add credit",
    403: "Check the key and its access to this model",
    404: "Check the model's name, and the address, which often ends in /v1",
}


@dataclass(frozen=True)
class Failure:
    kind: Kind
    cause: str
    maybe_billed: bool = False
    retry_after: float | None = None


def diagnose(error: Exception, exchange: Exchange) -> Failure:
    where = public_url(exchange.url)
    if exchange.error is not None:
        return _without_answer(exchange.error, where)
    status = getattr(error, "status_code", 0)
    if exchange.response is None and not exchange.watched and status >= 400:
        return _refusal(httpx.Response(status, text=str(error)), "the provider")
    if exchange.response is None:
        return Failure("rejected", f"The request could not be made: {_one_line(str(error))}")
    if not exchange.response.is_success:
        return _refusal(exchange.response, where)
    with suppress(AttributeError, TypeError):  # the body may have any shape
        if failure := unfinished(exchange.body(), acts=False):
            return failure
    body = _one_line(exchange.response.text)
    return Failure("fault", f"{where} sent a reply that cannot be read: {body}", True)


def unfinished(body: Mapping[str, Any], acts: bool) -> Failure | None:
    """What is wrong with a reply that came with status 200. `acts` is whether it has a call."""
    if reason := (body.get("promptFeedback") or {}).get("blockReason"):
        return Failure("blocked", f"A safety filter blocked the prompt ({reason})", True)
    wrapped = body.get("error") or _first(body, "choices").get("error")  # as gateways do
    error = _one_line(json.dumps(wrapped)) if wrapped else ""
    if _OVERFLOW.search(error):
        return Failure("overflow", f"The context is full: {error}")
    if _BLOCKED.search(error):
        return Failure("blocked", f"A safety filter blocked the call: {error}", True)
    reasons = _reasons(body)
    for kind in _ENDINGS:
        reason = next((r for r in reasons or () if _KIND_OF.get(r.lower()) == kind), None)
        if reason and kind == "blocked":
            return Failure(kind, f"A safety filter blocked the reply ({reason})", True)
        if reason and not (acts and kind == "garbled"):
            return Failure(kind, f"The reply ended with {reason} {error}".strip(), True)
    if error or (reasons == [] and not acts):
        return Failure("fault", f"The reply ended with {error or 'no reason, and no call'}", True)
    return None


def _reasons(body: Mapping[str, Any]) -> list[str] | None:
    """Each reason that the reply gives for its end. None for a protocol that is not known here."""
    if "choices" in body:  # OpenAI's chat, and all who copy it
        choice = _first(body, "choices")
        refused = (choice.get("message") or {}).get("refusal") and "refusal"
        found = [choice.get("native_finish_reason"), choice.get("finish_reason"), refused]
    elif "candidates" in body:  # Gemini
        found = [_first(body, "candidates").get("finishReason")]
    elif isinstance(body.get("output"), list):  # OpenAI's Responses
        found = [(body.get("incomplete_details") or {}).get("reason"), body.get("status")]
        found += [_first(item, "content").get("type") for item in body["output"]]
    elif "done" in body:  # Ollama
        found = [body.get("done_reason") or (body["done"] and "stop")]
    elif keys := body.keys() & {"stop_reason", "stopReason", "finish_reason"}:
        found = [body[key] for key in keys]  # Anthropic, Bedrock, Cohere
    else:
        return [] if body.get("type") == "message" else None
    return [reason for reason in found if reason and isinstance(reason, str)]


def _first(holder: object, key: str) -> Mapping[str, Any]:
    items = holder.get(key) if isinstance(holder, Mapping) else None
    return items[0] if isinstance(items, list) and items and isinstance(items[0], dict) else {}


def _without_answer(error: Exception, where: str) -> Failure:
    if isinstance(error, Withheld):
        return Failure("fatal", f"Nothing was sent to {where}: {error}")
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return Failure("fatal", f"The certificate of {where} is not trusted. Set SSL_CERT_FILE")
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        why = re.sub(r"\[Errno -?\d+\] ", "", str(error))
        cause = f"Nothing answers at {where} ({why}). Is the address right, and the server up?"
        return Failure("unreachable", cause)
    if isinstance(error, httpx.TimeoutException):
        return Failure("fault", f"{where} gave no reply within `request_timeout`", True)
    return Failure("fault", f"The connection to {where} broke: {_one_line(str(error))}", True)


def _refusal(response: httpx.Response, where: str) -> Failure:
    status, body = response.status_code, response.text[:4000]
    cause = f"HTTP {status} from {where}: {_message(response)}"
    if 300 <= status < 400:
        target = public_url(response.headers.get("location", "another address"))
        return Failure("fatal", f"{where} redirects to {target}. Give the final one as api_base")
    if status in (400, 403, 422, 451) and _BLOCKED.search(body):
        return Failure("blocked", f"A safety filter blocked the call. {cause}")
    if status != 429 and _GARBLED.search(body):
        return Failure("garbled", cause, True)
    too_long = status == 413 or (status in (400, 422, 500) and _OVERFLOW.search(body))
    if too_long and "per minute" not in body:  # an account's quota is not the model's context
        return Failure("overflow", cause)
    if status in (429, 503, 529) and not _NO_CREDIT.search(body):
        return Failure("busy", cause, retry_after=_retry_after(response.headers))
    if status >= 500 or status in (408, 409):
        return Failure("fault", cause, status in _BEHIND_GATEWAY, _retry_after(response.headers))
    if status in (400, 422) and not _NO_CREDIT.search(body):
        return Failure("rejected", cause)
    remedy = _REMEDIES.get(status)
    return Failure("fatal", f"{cause.rstrip('.')}. {remedy}" if remedy else cause)


def _message(response: httpx.Response) -> str:
    try:
        error = response.json()["error"]
        # OpenRouter's own message is only "Provider returned error".
        return _one_line(f"{error['message']} {(error.get('metadata') or {}).get('raw') or ''}")
    except (ValueError, LookupError, TypeError, AttributeError):
        return _one_line(response.text)


def _one_line(text: str) -> str:
    """Long enough that a key in it is whole, and so is found and hidden, before it is cut."""
    return " ".join(text[:8000].split())


def _retry_after(headers: httpx.Headers) -> float | None:
    given = headers.get("retry-after", "")
    for read in (
        lambda: float(headers.get("retry-after-ms", "")) / 1000,
        lambda: float(given),
        lambda: parsedate_to_datetime(given).timestamp() - time.time(),
    ):
        try:
            seconds: float = read()  # type: ignore[no-untyped-call]
        except (ValueError, OverflowError):
            continue
        return max(seconds, 0.0) if math.isfinite(seconds) else None
    return None


class Backoff:
    """The waits of one call. `patient` is whether there is reason to trust the address."""

    def __init__(self, max_wait: float | None, patient: bool) -> None:
        self._max_wait = max_wait
        self._patient = patient
        self._since: float | None = None
        self._billed = 0
        self.failures = 0

    def pause_after(self, failure: Failure) -> float | None:
        """Seconds to wait before the next attempt; None to give up."""
        self._since = self._since or time.monotonic()
        self.failures += 1
        self._billed += failure.maybe_billed
        self._patient = self._patient or failure.kind == "busy"
        allowed = self._max_wait
        if allowed is None:
            allowed = LONG_WAIT if self._patient else SHORT_WAIT
        left = allowed - (time.monotonic() - self._since)
        asked = failure.retry_after or 0.0
        if failure.kind not in ("unreachable", "busy", "fault") or asked >= left:
            return None
        if self._billed >= MAX_BILLED_ATTEMPTS:
            return None
        longest = _LONGEST_POLL if failure.kind == "unreachable" else _LONGEST_PAUSE
        # Jitter keeps the runs of a batch from coming back all at once.
        pause = min(_FIRST_PAUSE * 2 ** min(self.failures, 10), longest) * random.uniform(0.6, 1)
        return max(round(min(pause, left), 3), asked, 0.001)
