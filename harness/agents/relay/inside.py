"""Runs in the sandbox beside a named program, and tells the relay what no request shows.

`watch` answers each of the relay's questions with the actions that still have a process, and
with the calls whose end Codex has logged. `announce` is Codex's hook before and after each call.
It needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
from pathlib import Path
from typing import Any, NamedTuple

_OUTPUT_CHARACTERS = 20_000


class Process(NamedTuple):
    parent: int
    started: bytes


def post(path: str, body: bytes) -> socket.socket:
    port = int(os.environ["MEDSTAGE_RELAY"].rpartition(":")[2])
    connection = socket.socket()
    connection.connect(("127.0.0.1", port))
    head = f"POST {path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def announce() -> None:
    event = json.load(sys.stdin)
    event["tool_response"] = _cut(str(event.get("tool_response", "")))
    with post("/medstage/announce", json.dumps(event).encode()) as connection:
        connection.recv(1)


class Jobs:
    """Which action each process comes from. The program's own have the number 0."""

    def __init__(self, script: int) -> None:
        """`script` is the shell that started the program. Orphans go to its parent."""
        self._script = script
        self._server = _processes()[script].parent
        self._owners: dict[tuple[int, bytes], int] = {}
        self._traffic: dict[int, dict[int, bytes]] = {}
        self._own = (__file__, os.path.realpath(os.environ["MEDSTAGE_PROGRAM"]))

    def live(self, action: int, finished: bool) -> list[int]:
        """What is new since the last call is `action`'s. Once that has finished, only orphans are:
        a new child of the program is then the program's own.
        """
        processes = _processes()
        owners: dict[tuple[int, bytes], int] = {}
        pending = [(self._server, action)]
        while pending:
            parent, inherited = pending.pop()
            for pid in (pid for pid in processes if processes[pid].parent == parent):
                key = pid, processes[pid].started
                new = inherited or (0 if finished else action)
                own = self._script in (pid, parent) or self._is_own(pid)
                owners[key] = self._owners.get(key, 0 if own else new)
                pending.append((pid, owners[key]))
        self._owners = owners
        return sorted(set(owners.values()) - {0})

    def busy(self) -> list[int]:
        """The actions alive at the last call that have read, written, forked or ended since."""
        before, self._traffic = self._traffic, {}
        for (pid, _), action in self._owners.items():
            if action:
                self._traffic.setdefault(action, {})[pid] = _counters(pid)
        # A process whose counters cannot be read may have done anything.
        return [n for n, io in before.items() if io != self._traffic.get(n) or b"" in io.values()]

    def _is_own(self, pid: int) -> bool:
        with contextlib.suppress(OSError):
            command = Path(f"/proc/{pid}/cmdline").read_bytes().decode(errors="replace")
            program = os.path.realpath(f"/proc/{pid}/exe")
            return self._own[0] in command or program.startswith(self._own[1])
        return True


class Log:
    """Codex's record of each thread, which has a command's exit code even if nobody asked."""

    def __init__(self) -> None:
        self._offsets: dict[Path, int] = {}

    def ended(self) -> list[dict[str, Any]]:
        home, items = os.environ.get("CODEX_HOME"), []
        for path in Path(home).glob("sessions/**/*.jsonl") if home else ():
            with path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                lines = [line for line in file if line.endswith(b"\n")]
            self._offsets[path] = self._offsets.get(path, 0) + sum(map(len, lines))
            events = (json.loads(line)["payload"] for line in lines if b'"item_completed"' in line)
            items += [event["item"] for event in events if event.get("type") == "item_completed"]
        return [
            {"id": i["id"], "exit_code": i["exit_code"], "output": _cut(i["aggregated_output"])}
            for i in items
            if i["type"] == "CommandExecution" and i.get("exit_code") is not None
        ]


def watch(script: int) -> None:
    jobs, log = Jobs(script), Log()
    with post("/medstage/watch", b"{}") as connection, connection.makefile("rb") as questions:
        for line in questions:
            asked = json.loads(line)
            answer: dict[str, Any]
            if asked:
                answer = {"background": jobs.live(*asked), "busy": jobs.busy()}
            else:
                answer = {"ended": log.ended()}
            connection.sendall(json.dumps(answer).encode() + b"\n")


def _processes() -> dict[int, Process]:
    found = {}
    for entry in os.scandir("/proc"):
        with contextlib.suppress(OSError, ValueError, IndexError):
            pid = int(entry.name)
            fields = Path(entry.path, "stat").read_bytes().rpartition(b")")[2].split()
            if fields[0] != b"Z":
                found[pid] = Process(int(fields[1]), fields[19])
    return found


def _counters(pid: int) -> bytes:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/io").read_bytes()
    return b""


def _cut(text: str) -> str:
    half = _OUTPUT_CHARACTERS // 2
    return text if len(text) <= _OUTPUT_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"


if __name__ == "__main__":
    if sys.argv[1] == "watch":
        watch(int(sys.argv[2]))
    else:
        announce()
