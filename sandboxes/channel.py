"""The harness's end of the connection to the command server."""

from __future__ import annotations

import contextlib
import json
import secrets
import socket
import threading
from collections.abc import Mapping
from typing import Any

from sandboxes.inside.clock import LONGEST_STEP, AwakeClock

MAX_LINE_BYTES = 1 << 20
SEND_SECONDS = 30.0
"""Docker neither takes nor refuses a long request once the server has died."""


class ChannelClosed(Exception):
    """The server ended, or did not answer in time."""


class Channel:
    """Lines of JSON over a socket. A reply counts only if it repeats its request's secret id."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._buffer = b""
        self._clock = AwakeClock()
        self._sending = threading.Lock()
        self.noise = b""
        """The last of whatever else arrived: it explains a server that did not start."""

    def ask(self, request: Mapping[str, object], timeout: float) -> dict[str, Any]:
        secret = secrets.token_hex(16)
        opening = f'{{"id": "{secret}"'.encode()
        deadline = self._clock.now() + timeout
        try:
            self._connection.settimeout(min(timeout, SEND_SECONDS))
            with contextlib.suppress(ConnectionError):  # the read below gets any last words
                self._send({"id": secret, **request})
            while not (line := self._read_line(deadline)).startswith(opening):
                self.noise = (self.noise + line + b"\n")[-2000:]
            reply: dict[str, Any] = json.loads(line)
        except (OSError, ValueError) as error:
            raise ChannelClosed(str(error)) from error
        return reply

    def tell(self, request: Mapping[str, object]) -> None:
        """Send without waiting. A broken channel shows in the next read."""
        with contextlib.suppress(OSError):
            self._send(request)

    def _send(self, request: Mapping[str, object]) -> None:
        with self._sending:
            self._connection.sendall(json.dumps(request).encode() + b"\n")

    def hang_up(self) -> None:
        """Tell the server to end, and wake a thread that waits in `ask`."""
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        self._connection.close()

    def _read_line(self, deadline: float) -> bytes:
        while b"\n" not in self._buffer:
            self._buffer = self._buffer[-MAX_LINE_BYTES:] + self._receive(deadline)
        line, _, self._buffer = self._buffer.partition(b"\n")
        return line

    def _receive(self, deadline: float) -> bytes:
        self._connection.settimeout(LONGEST_STEP / 2)
        while self._clock.now() < deadline:
            with contextlib.suppress(TimeoutError):
                if chunk := self._connection.recv(1 << 16):
                    return chunk
                raise ConnectionError("the connection closed")
        raise TimeoutError("timed out")
