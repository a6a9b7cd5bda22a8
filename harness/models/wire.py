"""Watch the HTTP exchange beneath a model call.

litellm follows redirects, which would send a patient's data wherever a server points, and it
reports a refused connection, a missing key and an outage alike. So it is handed a client of ours,
which vets each request and keeps each response. Nothing of litellm or httpx is patched.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, cast

import httpx

from harness.models import library
from harness.models.addresses import is_listed
from harness.models.profile import Profile

MAX_REPLY_BYTES = 64 << 20
_TAKE_OUR_CLIENT = (
    "anthropic azure azure_ai bedrock databricks gemini mistral ollama ollama_chat openai "
    "openrouter sagemaker_chat vertex_ai"
)


class Withheld(Exception):
    """A request must not leave. The message says why."""


@dataclass
class Exchange:
    timeout: float
    endpoints: Sequence[str] | None
    image: bytes
    """The start of an image that the request must hold, or nothing."""
    keys: Sequence[str] = ()
    """Of the user's settings. litellm drops some without a word."""
    watched: bool = True
    url: str = ""
    sent: float | None = None
    """When the request left. litellm may spend seconds on imports before that."""
    response: httpx.Response | None = None
    error: Exception | None = None

    def body(self) -> dict[str, Any]:
        """The provider's own reply, if that is a JSON object."""
        try:
            parsed = self.response.json() if self.response is not None else None
        except (ValueError, RecursionError):
            return {}
        return parsed if isinstance(parsed, dict) else {}


def can_be_watched(provider: str) -> bool:
    """For a few providers, litellm makes its own client whatever it is given."""
    known = (*_TAKE_OUR_CLIENT.split(), *library.litellm().openai_compatible_providers)
    return provider in known


class Wire:
    """One model's way out."""

    def __init__(self, profile: Profile) -> None:
        from litellm.llms.custom_httpx.http_handler import HTTPHandler

        self._profile = profile
        self._watched = can_be_watched(profile.provider)
        self._client = _Client()
        self._handler = HTTPHandler(client=self._client)
        self._by_sdk: set[str] = set()
        """The kinds of call for which litellm wanted OpenAI's client."""

    def complete(self, arguments: Mapping[str, Any], exchange: Exchange) -> dict[str, Any]:
        """One attempt, whose request and response are left in `exchange`.

        litellm wants its own client or OpenAI's, depending on the call. Its own is tried first,
        since nothing is sent where that is the wrong one. The other way round, it would make a
        client that we do not see.
        """
        self._client.calling.exchange, exchange.watched = exchange, self._watched
        if exchange.endpoints is not None and not self._watched:
            exchange.error = Withheld("its address cannot be locked. Call it as openai/NAME")
            raise exchange.error
        kind = f"{'tools' in arguments} {arguments.get('reasoning_effort')}"
        if kind not in self._by_sdk:
            try:
                return library.completion(**arguments, client=self._handler)
            except Exception as error:
                wrong = "HTTPHandler" in str(error) or "AzureOpenAI" in str(error)
                if exchange.url or not (wrong and self._profile.address):
                    raise
            self._by_sdk.add(kind)
        return library.completion(**arguments, client=self._sdk)

    @cached_property
    def _sdk(self) -> Any:
        from litellm.llms.azure.common_utils import BaseAzureLLM
        from openai import OpenAI

        litellm, profile, client = library.litellm(), self._profile, cast(Any, self._client)
        name, provider, _, address = litellm.get_llm_provider(
            profile.model, api_base=profile.address
        )
        if provider != "azure":
            return OpenAI(
                api_key=profile.key, base_url=address or profile.address, http_client=client
            )
        dated = os.environ.get("AZURE_API_VERSION") or litellm.AZURE_DEFAULT_API_VERSION
        version = "v1" if address.rstrip("/").endswith("/openai/v1") else dated
        own = BaseAzureLLM().get_azure_openai_client(
            profile.key, address, version, litellm_params={}, model=name
        )
        return own.copy(http_client=client, max_retries=0)


@cache
def _connections(settings: tuple[tuple[str, str], ...]) -> httpx.Client:
    """Kept open between calls. `settings` are the variables that litellm makes it from."""
    from litellm.llms.custom_httpx.http_handler import HTTPHandler

    client: httpx.Client = HTTPHandler().client
    return client


class _Client(httpx.Client):
    def __init__(self) -> None:
        names = sorted(n for n in os.environ if n.upper().endswith("_PROXY") or "SSL_" in n)
        self._shared = _connections(tuple((name, os.environ[name]) for name in names))
        self.calling = threading.local()
        # Its own transport is never used, and so needs no certificates.
        super().__init__(
            transport=httpx.BaseTransport(), headers=self._shared.headers, trust_env=False
        )

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        exchange: Exchange = self.calling.exchange
        request.extensions["timeout"] = httpx.Timeout(exchange.timeout).as_dict()
        exchange.url, exchange.response, exchange.error = str(request.url), None, None
        try:
            _vet(request, exchange)
            exchange.sent = time.monotonic()
            options.update(stream=True, follow_redirects=False)
            response = self._shared.send(request, **options)
            response.stream = _Bounded(response.stream, exchange.sent + exchange.timeout)
            try:
                response.read()
            finally:
                response.close()
        except Exception as error:
            exchange.error = error
            raise
        exchange.response = response
        return response


class _Bounded(httpx.SyncByteStream):
    """httpx times each read, so a server that sends keep-alive blanks would never time out."""

    def __init__(self, stream: Any, deadline: float) -> None:
        self._stream = stream
        self._deadline = deadline

    def __iter__(self) -> Iterator[bytes]:
        size = 0
        for chunk in self._stream:
            size += len(chunk)
            if time.monotonic() > self._deadline:
                raise httpx.ReadTimeout("the reply never ended")
            if size > MAX_REPLY_BYTES:
                raise httpx.ReadError(f"the reply is over {MAX_REPLY_BYTES >> 20} MiB")
            yield chunk

    def close(self) -> None:
        self._stream.close()


def _vet(request: httpx.Request, exchange: Exchange) -> None:
    if exchange.endpoints is not None and not is_listed(exchange.url, exchange.endpoints):
        raise Withheld("it is not among this restricted task's `endpoints`")
    if exchange.image and b'"messages"' in request.read() and exchange.image not in request.read():
        raise Withheld("litellm drops images for it. Set vision=false, or call it as openai/NAME")
    for key in exchange.keys:
        # Gemini has `responseLogprobs`. A quotation mark within a message would be escaped.
        if f'{key.lower()}":'.encode() not in request.read().lower():
            raise Withheld(f"litellm drops `{key}` for it. Leave it out, or call it as openai/NAME")
