"""Call a model, with bounded and visible retries. It needs no run, so the judge uses it too."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from harness.base.errors import InfraError
from harness.base.secrets import HIDDEN, Redactor
from harness.base.settings import MAIN_ROLE, Gate, ModelSettings, ungated
from harness.models import wire
from harness.models.composer import Composer
from harness.models.failures import Backoff, Failure, diagnose, unfinished
from harness.models.profile import NO_KEY, find_profile
from harness.models.reply import ChatMessage, Reply, read_reply
from harness.records.events import BaseEvent, ModelFailure, ModelRequest

_PROMPT_OVERHEAD_TOKENS = 1000  # what a provider wraps around messages and tools
_MAX_CAUSE_CHARACTERS = 600


class ContextOverflow(InfraError):
    """The messages do not fit the model. Whoever can shorten them catches this."""


class Rejected(InfraError):
    """This request was refused for what it holds. Another might not be."""


class GarbledReply(InfraError):
    """The provider could not parse what the model wrote. In a run, that is the model's fault."""


def _ignore(event: BaseEvent) -> None:
    return None


class Model:
    """Raises UserError for settings that cannot work.

    `endpoints`, unless None, are the only addresses that a request may go to. A `patient` model
    waits long for a server that has not answered yet; any model does once it has had an answer.
    """

    def __init__(
        self,
        settings: ModelSettings,
        role: str = MAIN_ROLE,
        *,
        seed: int | None = None,
        endpoints: Sequence[str] | None = None,
        patient: bool = False,
        gate: Gate = ungated,
    ) -> None:
        self.settings = settings
        self.role = role
        self.profile = find_profile(settings)
        self._composer = Composer(settings, self.profile, seed)
        self._endpoints = endpoints
        self._patient = patient
        self._gate = gate
        self._wire = wire.Wire(self.profile)

    def complete(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[Mapping[str, Any]] | None = None,
        on_event: Callable[[BaseEvent], object] = _ignore,
        *,
        parameters: Mapping[str, Any] | None = None,
        max_input_tokens: int | None = None,
        sleep: Callable[[float], object] = time.sleep,
    ) -> Reply:
        """One answer, or InfraError. `on_event` gets each ModelRequest, ModelFailure, ModelReply.

        `parameters` are further OpenAI parameters, dropped where the model has none such. A
        caller that knows `max_input_tokens` saves a pass over the messages.
        """
        backoff = Backoff(self.settings.max_wait, self._patient)
        while True:
            arguments = self._composer.arguments(messages, tools, parameters or {})
            bound = self._bound(arguments, max_input_tokens)
            with self._gate(self.settings):
                on_event(ModelRequest(role=self.role, max_cost_usd=bound))
                answer = self._attempt(arguments)
            if isinstance(answer, Reply):
                self._patient = True
                on_event(answer.event)
                return answer
            mended = self._composer.learns_from(answer, arguments, messages)
            pause = 0.0 if mended else backoff.pause_after(answer)
            cause = self._without_keys(answer.cause)[:_MAX_CAUSE_CHARACTERS]
            waiting = {"wait_seconds": pause or 0.0, "maybe_billed": answer.maybe_billed}
            on_event(ModelFailure.model_validate({"role": self.role, "cause": cause, **waiting}))
            if pause is None:
                raise self._error(answer, cause, backoff.failures)
            sleep(pause)

    def _attempt(self, arguments: dict[str, Any]) -> Reply | Failure:
        started = time.monotonic()
        image = _image_start(arguments["messages"][-1]) if self.settings.vision else b""
        asked = [*(self.settings.extra_body or ()), *["logprobs"] * bool(arguments.get("logprobs"))]
        exchange = wire.Exchange(self.settings.request_timeout, self._endpoints, image, asked)
        try:
            response = self._wire.complete(arguments, exchange)
            seconds = time.monotonic() - (exchange.sent or started)
            body = exchange.body()
            reply = read_reply(response, body, self.role, self.profile, seconds, bool(asked))
            in_block = "tools" not in arguments and reply.text.count("```") > 1
            return unfinished(body or response, acts=bool(reply.calls) or in_block) or reply
        except Exception as error:  # litellm lets through whatever a provider's parser raises
            return diagnose(error, exchange)

    def _bound(self, arguments: Mapping[str, Any], input_tokens: int | None) -> float | None:
        profile = self.profile
        output_tokens = arguments.get("max_tokens") or profile.max_reply
        if profile.prices is None or (output_tokens is None and profile.prices.tiers[0].output):
            return None
        if input_tokens is None:  # no token is shorter than a byte
            input_tokens = len(json.dumps([arguments["messages"], arguments.get("tools")]))
        input_tokens += _PROMPT_OVERHEAD_TOKENS
        return round(profile.prices.bound(input_tokens, output_tokens or 0), 10)

    def _without_keys(self, text: str) -> str:
        address = urlsplit(self.profile.api_base or "")
        in_query = [pair.partition("=")[2] for pair in address.query.split("&")]
        known = [self.profile.key, unquote(address.password or ""), *in_query]
        for secret in known:
            if secret and secret != NO_KEY and len(secret) >= 6:
                text = text.replace(secret, HIDDEN)
        return Redactor().text(text)

    def _error(self, failure: Failure, cause: str, attempts: int) -> InfraError:
        message = f"{self.profile.model}: {cause.rstrip('.')}"
        message += "" if message.endswith("?") else "."
        if failure.kind == "overflow":
            return ContextOverflow(message, "provider")
        if failure.kind == "garbled":
            return GarbledReply(message, "provider")
        if failure.kind == "blocked":
            return InfraError(message, "safety_block")
        if failure.kind == "rejected":
            return Rejected(message, "provider")
        if failure.retry_after:
            message += f" It asks for a wait of {failure.retry_after:.0f} s."
        if failure.kind != "fatal":
            message += f" Gave up at attempt {attempts}; the setting `max_wait` allows longer."
        return InfraError(message, "provider")


def _image_start(message: ChatMessage) -> bytes:
    parts = message["content"] if isinstance(message.get("content"), list) else []
    urls = [part["image_url"]["url"] for part in parts if "image_url" in part]
    return urls[0][:100].partition(",")[2][:8].encode() if urls else b""
