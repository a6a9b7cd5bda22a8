"""The relay's HTTP server, on a unix socket that is mounted into the sandbox."""

from __future__ import annotations

import json
import re
import select
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from harness.agents.relay import anthropic_messages, gemini_content, openai_chat, openai_responses
from harness.agents.relay.actions import Announcement
from harness.agents.relay.protocol import BadRequest, Json, Protocol, Question
from harness.agents.relay.turns import Relay
from harness.episode.meter import Stop

MAX_REQUEST_BYTES = 32 << 20
MAX_CONNECTIONS = 64
KEEP_ALIVE_SECONDS = 10.0
_READ_SECONDS = 60.0
_PROTOCOLS = {
    "/chat/completions": openai_chat.PROTOCOL,
    "/messages": anthropic_messages.PROTOCOL,
    "/responses": openai_responses.PROTOCOL,
    ":generateContent": gemini_content.PROTOCOL,
    ":streamGenerateContent": gemini_content.PROTOCOL,
}
_COUNTERS = {"/messages/count_tokens": "input_tokens", ":countTokens": "totalTokens"}
_ROUTES = f"The relay serves POST at {', '.join(_PROTOCOLS)}."
_IMAGE_CHARACTERS = 6000
"""A picture costs about as many tokens as this much text, however many bytes it has."""


class RelayServer(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128
    relay: Relay

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), _Handler)
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._closing = False
        self.kept: set[socket.socket] = set()
        """Connections that outlive their request."""

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closing = True
        self.shutdown()
        self.server_close()
        for connection in self.kept:
            connection.close()

    def process_request(self, request: Any, client_address: Any) -> None:
        """Further connections wait, so that a program cannot use up the host's memory."""
        while not self._slots.acquire(timeout=0.1):
            if self._closing:
                self.shutdown_request(request)
                return
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        if request not in self.kept:
            super().shutdown_request(request)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._slots.release()


class _Handler(BaseHTTPRequestHandler):
    server: RelayServer
    connection: socket.socket
    timeout = _READ_SECONDS
    _streaming: Protocol | None = None
    """Set once a stream has begun, after which an error has to be one of its events."""
    _question: Question

    def log_message(self, format: str, *args: Any) -> None:
        return None

    def handle(self) -> None:
        with suppress(OSError):  # the program may have gone
            super().handle()

    def do_GET(self) -> None:
        self._refuse(404, _ROUTES)

    def do_POST(self) -> None:
        relay = self.server.relay
        try:
            self._route(self.path.partition("?")[0].rstrip("/"), self._body())
        except BadRequest as error:
            relay.refused(error)
            self._refuse(400, str(error), error.code)
        except Stop as stop:
            self._refuse(403, f"The run is over ({stop.status}).")
        except (ConnectionError, TimeoutError):
            raise
        except Exception as error:
            relay.fail(error)

    def _route(self, path: str, body: Json) -> None:
        relay = self.server.relay
        route = next((end for end in (*_PROTOCOLS, *_COUNTERS) if path.endswith(end)), None)
        if route in _PROTOCOLS:
            self._answer(_PROTOCOLS[route], body, bool(body.get("stream")) or "stream" in route)
        elif route in _COUNTERS:
            text = re.sub(r"[A-Za-z0-9+/]{2000,}", "x" * _IMAGE_CHARACTERS, json.dumps(body))
            self._send(200, {_COUNTERS[route]: len(text) // 4})
        elif path == "/medstage/watch":
            self.server.kept.add(self.connection)
            relay.lookout.attach(self.connection)
        elif path == "/medstage/announce":
            with suppress(ValidationError):  # a tool that takes no object is no action
                relay.announce(Announcement.model_validate(body))
            self._send(200, {})
        else:
            relay.refused(BadRequest(f"it has no route {path[:80]!r}. {_ROUTES}"))
            self.do_GET()

    def _body(self) -> Json:
        length = self.headers.get("Content-Length", "")
        if not (length.isdecimal() and len(length) < 12 and int(length) <= MAX_REQUEST_BYTES):
            raise BadRequest(f"Give a Content-Length of {MAX_REQUEST_BYTES >> 20} MiB at most.")
        try:
            body = json.loads(self.rfile.read(int(length)))
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            raise BadRequest("The body must be a JSON object, not compressed.")
        return body

    def _answer(self, protocol: Protocol, body: Json, streams: bool) -> None:
        question = self._question = _read(protocol, body)
        with self._kept_alive(protocol) if streams else nullcontext():
            reply = self.server.relay.answer(question, self._has_hung_up)
        if reply is None:
            return
        whole = protocol.write(reply, question)
        if not streams:
            self._send(200, whole)
            return
        for event in protocol.stream(whole):
            self._send_event(protocol, event)
        if protocol is openai_chat.PROTOCOL:
            self.wfile.write(b"data: [DONE]\n\n")

    @contextmanager
    def _kept_alive(self, protocol: Protocol) -> Iterator[None]:
        answered = threading.Event()

        def beat() -> None:
            with suppress(OSError):
                while not answered.wait(KEEP_ALIVE_SECONDS):
                    self._send_event(protocol, protocol.keep_alive(self._question))

        beating = threading.Thread(target=beat, daemon=True)
        beating.start()
        try:
            yield
        finally:
            answered.set()
            beating.join()

    def _has_hung_up(self) -> bool:
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        try:
            return bool(poller.poll(0)) and not self.connection.recv(1, socket.MSG_PEEK)
        except OSError:
            return True

    def _refuse(self, status: int, message: str, code: str = BadRequest.code) -> None:
        error = {"type": "invalid_request_error", "code": code, "message": message}
        if self._streaming is None:
            self._send(status, {"type": "error", "error": error})
        else:
            self._send_event(self._streaming, self._streaming.failure(error, self._question))

    def _send_event(self, protocol: Protocol, event: Json) -> None:
        if self._streaming is None:
            self._streaming = protocol
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
        name = f"event: {event['type']}\n" if "type" in event else ""
        self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def _send(self, status: int, answer: Json) -> None:
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _read(protocol: Protocol, body: Json) -> Question:
    try:
        question = protocol.read(body)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise BadRequest(f"The request is malformed: {error!r}.") from None
    most = question.parameters.get("max_tokens", 1)
    if not question.messages or not isinstance(most, int) or not 0 < most < 1 << 31:
        raise BadRequest("The request needs messages, and any token limit must be a count.")
    return question
