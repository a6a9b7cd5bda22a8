"""The only way out of an `allowlist` sandbox: an HTTP proxy on a unix socket.

Everything that it reads comes from the agent, and is bounded in size, time and number.
"""

from __future__ import annotations

import base64
import contextlib
import os
import socket
import threading
import urllib.request
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import SplitResult, unquote, urlsplit

from sandboxes.allowlist import Allowlist, is_address, split_authority
from sandboxes.base import HostRequest
from sandboxes.inside.bridge import relay

MAX_HEAD_BYTES = 1 << 16
MAX_CONNECTIONS = 64
MAX_RECORDS = 200
"""Per command and outcome, so that refusals cannot crowd out what was allowed."""
CONNECT_SECONDS = 30
STALL_SECONDS = 600
REPLACED_HEADERS = ("connection", "host", "keep-alive", "proxy-authorization", "proxy-connection")

Outcome = Literal["allowed", "refused", "unreachable"]


class Declined(Exception):
    def __init__(self, outcome: Outcome, why: str) -> None:
        super().__init__(why)
        self.outcome: Outcome = outcome


@dataclass(frozen=True)
class Request:
    method: str
    host: str
    port: int
    path: str
    headers: list[str]

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass
class Record:
    request: Request
    outcome: Outcome
    received: list[int] = field(default_factory=lambda: [0])
    reported: int | None = None
    open: bool = True


def resolve(host: str, port: int) -> list[str]:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class Proxy:
    def __init__(
        self, path: Path, allowed_hosts: Iterable[str], mirrors: Iterable[str] = ()
    ) -> None:
        self._allowlist = Allowlist(allowed_hosts)
        self._mirrors = Allowlist(mirrors)
        self._listener = _listen(path)
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._sockets: set[socket.socket] = set()
        self._records: list[Record] = []
        self._closed = False
        threading.Thread(target=self._accept, daemon=True).start()

    def take_requests(self) -> tuple[HostRequest, ...]:
        """What is new since the last call. A download that goes on is reported again."""
        found = []
        with self._lock:
            records, self._records = self._records, [r for r in self._records if r.open]
            for record in records:
                total, before = record.received[0], record.reported
                if total != before:
                    asked = record.request
                    new = total - (before or 0)
                    found.append(HostRequest(asked.host, asked.port, record.outcome, new))
                record.reported = total
        return tuple(found)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for connection in (self._listener, *self._sockets):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        while self._slots.acquire() and not self._closed:
            try:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()
            except (OSError, RuntimeError):
                self._slots.release()
                threading.Event().wait(0.1)

    def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(self._slots.release)
            self._hold(client, stack)
            head, rest = _read_head(client)
            request = _parse(head)
            if request is None:
                _answer(client, "400 Bad Request", "The sandbox's proxy takes CONNECT and http://.")
                return
            try:
                far, first = self._open(request)
            except Declined as declined:
                self._record(request, declined.outcome).open = False
                status = "403 Forbidden" if declined.outcome == "refused" else "502 Bad Gateway"
                _answer(client, status, f"{request.authority} {declined}.")
                return
            self._hold(far, stack)
            record = self._record(request, "allowed")
            stack.callback(setattr, record, "open", False)
            if request.method == "CONNECT":
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n" + first)
            far.sendall(rest)
            relay(client, far, record.received)

    def _hold(self, connection: socket.socket, stack: contextlib.ExitStack) -> None:
        """Keep a socket where `close` can reach it, until `stack` unwinds."""
        stack.enter_context(connection)
        connection.settimeout(STALL_SECONDS)
        with self._lock:
            if self._closed:
                raise ConnectionError("the proxy is closed")
            self._sockets.add(connection)
        stack.callback(self._release, connection)

    def _release(self, connection: socket.socket) -> None:
        with self._lock:
            self._sockets.discard(connection)

    def _record(self, request: Request, outcome: Outcome) -> Record:
        record = Record(Request(request.method, request.host, request.port, "", []), outcome)
        with self._lock:
            alike = [r for r in self._records if r.outcome == outcome]
            same = [r for r in alike if r.request.authority == request.authority]
            if len(alike) < MAX_RECORDS or (not same and len(alike) < 2 * MAX_RECORDS):
                self._records.append(record)
            elif same:
                record.received = same[-1].received
        return record

    def _open(self, request: Request) -> tuple[socket.socket, bytes]:
        """A connection that has been sent the request, and any bytes of the tunnel read already."""
        if not self._allowlist.lists(request.host, request.port):
            raise Declined("refused", "is not on this task's list of allowed hosts")
        upstream = _upstream(request)
        try:
            addresses = self._addresses(request, optional=upstream is not None)
            if upstream:
                return _open_through(upstream, request)
            far = _connect(addresses, request.port)
            if request.method != "CONNECT":
                far.sendall(_head(request))
        except OSError as error:
            raise Declined("unreachable", f"could not be reached: {error}") from error
        return far, b""

    def _addresses(self, request: Request, *, optional: bool) -> list[str]:
        """Resolved once, so that the address that is checked is the address that is used."""
        host, port = request.host, request.port
        try:
            addresses = [host] if is_address(host) else resolve(host, port)
        except OSError:
            if optional:  # a node behind a proxy often cannot resolve outside names
                return []
            raise
        mirror = self._mirrors.lists(host, port)
        if not all(self._allowlist.permits(address, port, mirror) for address in addresses):
            raise Declined("refused", "is at a private address, which a sandbox may not reach")
        return addresses


def _listen(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    folder = os.open(path.parent, os.O_RDONLY)
    try:  # a socket's path holds about 100 bytes, and a scheduler's TMPDIR can be longer
        short = Path(f"/proc/self/fd/{folder}")
        listener.bind(str(short / path.name if short.exists() else path))
    finally:
        os.close(folder)
    listener.listen(128)
    return listener


def _read_head(connection: socket.socket) -> tuple[list[str], bytes]:
    data = b""
    while b"\r\n\r\n" not in data:
        chunk = connection.recv(MAX_HEAD_BYTES)
        if not chunk or len(data) > MAX_HEAD_BYTES:
            raise ConnectionError("no complete HTTP header arrived")
        data += chunk
    head, _, rest = data.partition(b"\r\n\r\n")
    return head.decode("latin-1").split("\r\n"), rest


def _parse(head: list[str]) -> Request | None:
    words = head[0].split(" ")
    if len(words) != 3 or not words[0].isalpha() or any("\n" in h or "\r" in h for h in head):
        return None
    method, target, path = words[0], words[1], ""
    if method != "CONNECT":
        if not target.lower().startswith("http://"):
            return None
        target, _, path = target[len("http://") :].partition("/")
    parts = split_authority(target)
    if parts is None:
        return None
    port = parts[1] or (443 if method == "CONNECT" else 80)
    return Request(method, parts[0], port, f"/{path}", head[1:])


def _head(request: Request) -> bytes:
    kept = [h for h in request.headers if h.split(":")[0].strip().lower() not in REPLACED_HEADERS]
    host = request.authority.removesuffix(":80")
    lines = [f"{request.method} {request.path} HTTP/1.1", f"Host: {host}", "Connection: close"]
    return "\r\n".join([*lines, *kept, "", ""]).encode("latin-1")


def _answer(client: socket.socket, status: str, why: str) -> None:
    """Clients show only the status line of a failed CONNECT, so the reason is there too."""
    body = why.encode("ascii", "replace")
    head = b"HTTP/1.1 %s: %s\r\nContent-Length: %d\r\nConnection: close\r\n\r\n"
    client.sendall(head % (status.encode(), body, len(body)) + body)


def _connect(addresses: list[str], port: int) -> socket.socket:
    failure = OSError("it has no address")
    for address in addresses[:4]:
        try:
            return socket.create_connection((address, port), CONNECT_SECONDS)
        except OSError as error:
            failure = error
    raise failure


def _upstream(request: Request) -> SplitResult | None:
    """The host's own proxy for this request, if it has one."""
    proxies = urllib.request.getproxies_environment()
    url = proxies.get("https" if request.method == "CONNECT" else "http")
    if not url or urllib.request.proxy_bypass(request.authority):
        return None
    return urlsplit(url if "://" in url else f"http://{url}")


def _open_through(upstream: SplitResult, request: Request) -> tuple[socket.socket, bytes]:
    try:
        if upstream.scheme != "http":
            raise ValueError
        address = (upstream.hostname or "", upstream.port or 80)
    except ValueError:
        raise OSError("the host's proxy is not of the form http://HOST:PORT") from None
    login = []
    if upstream.username:
        pair = f"{unquote(upstream.username)}:{unquote(upstream.password or '')}"
        login = [f"Proxy-Authorization: Basic {base64.b64encode(pair.encode()).decode()}"]
    with contextlib.ExitStack() as on_failure:
        far = on_failure.enter_context(socket.create_connection(address, CONNECT_SECONDS))
        # Plain HTTP is tunnelled too: the host's proxy would obey a second request that the
        # agent sent down the same connection, whatever host it named.
        lines = [f"CONNECT {request.authority} HTTP/1.1", f"Host: {request.authority}", *login]
        far.sendall("\r\n".join([*lines, "", ""]).encode())
        head, first = _read_head(far)
        if head[0].split()[1:2] != ["200"]:
            raise OSError(f"the host's proxy answered {head[0][:80]!r}")
        if request.method != "CONNECT":
            far.sendall(_head(request))
        on_failure.pop_all()
    return far, first
