"""Watch the HTTP exchange beneath a model call.

litellm follows redirects, which would send a patient's data wherever a server points, and it
reports a refused connection, a missing key and an outage alike. It makes its own clients, one
kind per provider, so the common place to see and limit them is `httpx.Client.send`. Requests
made outside `watching` pass through untouched.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import httpx

from harness.models.addresses import is_listed

MAX_REPLY_BYTES = 64 << 20
_CONVERSATION = re.compile(rb'"(messages|contents|input|prompt)"')


class Withheld(Exception):
    """A request must not leave. The message says why."""


@dataclass
class Exchange:
    timeout: float
    endpoints: Sequence[str] | None
    image: bytes
    """The start of an image that the request must hold, or nothing."""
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


_current: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


@contextmanager
def watching(seconds: float, endpoints: Sequence[str] | None, image: bytes) -> Iterator[Exchange]:
    exchange = Exchange(seconds, endpoints, image)
    token = _current.set(exchange)
    try:
        yield exchange
    finally:
        _current.reset(token)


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


def install() -> None:
    plain = httpx.Client.send

    def send(self: httpx.Client, request: httpx.Request, **options: Any) -> httpx.Response:
        exchange = _current.get()
        if exchange is None:
            return plain(self, request, **options)
        if exchange.response is not None and not _CONVERSATION.search(request.read()):
            exchange = replace(exchange)  # such as asking Ollama about a model, after the reply
        exchange.url, exchange.response, exchange.error = str(request.url), None, None
        try:
            _vet(request, exchange)
            exchange.sent = time.monotonic()
            options.update(stream=True, follow_redirects=False)
            response = plain(self, request, **options)
            response.stream = _Bounded(response.stream, exchange.sent + exchange.timeout)
            _read(response)
        except Exception as error:
            exchange.error = error
            raise
        exchange.response = response
        return response

    httpx.Client.send = send  # type: ignore[method-assign]


def _vet(request: httpx.Request, exchange: Exchange) -> None:
    if exchange.endpoints is not None and not is_listed(exchange.url, exchange.endpoints):
        raise Withheld("it is not among this restricted task's `endpoints`")
    if exchange.image and b'"messages"' in request.read() and exchange.image not in request.read():
        raise Withheld("litellm drops images for it. Set vision=false, or call it as openai/NAME")


def _read(response: httpx.Response) -> None:
    try:
        response.read()
    finally:
        response.close()
