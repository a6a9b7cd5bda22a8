"""Which processes each command started, and how to end them.

The server adopts every orphan, so each process of the sandbox is its descendant, whatever it did
with `setsid` or a double fork. Without /proc (`local` on macOS), process groups stand in.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

MARK = "MEDSTAGE_COMMAND"
"""The variable by which a daemon is traced to its command."""
HAS_PROC = Path("/proc/self/stat").exists()
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
KILL_SECONDS = 3.0


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: int
    threads: int
    resident_bytes: int
    zombie: bool


def read_proc(pid: int, name: str) -> bytes:
    """A file of /proc/PID, or nothing if the process has gone or is closed to us."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def read_process(pid: int) -> Process | None:
    fields = read_proc(pid, "stat").rpartition(b")")[2].split()
    if len(fields) < 22:
        return None
    parent, session, threads, started, pages = (int(fields[i]) for i in (1, 3, 17, 19, 21))
    # A process whose first thread has ended shows as a zombie while its other threads run.
    zombie = fields[0] == b"Z" and threads <= 1
    return Process(pid, parent, session, started, threads, pages * PAGE_BYTES, zombie)


def all_pids() -> list[int]:
    return [int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit()]


def kill(pid: int) -> None:
    """SIGKILL a process, or a group if `pid` is negative, that may have ended already."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)


class Family:
    """The server's descendants, by the number of the command that started them."""

    def __init__(self) -> None:
        self.exit_code: int | None = None
        """Of the latest command's own process."""
        self._latest = 0
        self._leader = 0
        self._sessions: dict[int, int] = {}
        self._known: dict[tuple[int, int], int] = {}
        self._traffic: dict[int, dict[int, bytes]] = {}

    def add(self, command: int, leader: int) -> None:
        self._latest, self._leader, self.exit_code = command, leader, None
        self._sessions[leader] = command

    def reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._leader and self.exit_code is None:
                killed = os.WIFSIGNALED(status)
                self.exit_code = 128 + os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)

    def survey(self) -> dict[int, list[Process]]:
        """The live processes of each command that has any."""
        has_children = self.reap()
        if not HAS_PROC:
            return self._survey_groups()
        found = self._survey_tree() if has_children else {}
        self._known = {(p.pid, p.started): n for n, members in found.items() for p in members}
        self._sessions = {p.session: n for n, members in found.items() for p in members}
        return found

    def busy(self, alive: dict[int, list[Process]]) -> list[int]:
        """The commands alive at the last call that have read, written, forked or ended since."""
        before = self._traffic
        self._traffic = {
            number: {process.pid: read_proc(process.pid, "io") for process in members}
            for number, members in alive.items()
        }
        # A process whose counters cannot be read may have done anything.
        return [n for n, io in before.items() if io != self._traffic.get(n) or b"" in io.values()]

    def end(self, command: int | None) -> None:
        """Kill every process of one command, or of all."""
        deadline = time.monotonic() + KILL_SECONDS
        while time.monotonic() < deadline:
            found = self.survey()
            doomed = [p for n in found if command in (None, n) for p in found[n]]
            if not doomed:
                self.reap()
                return
            # A group dies at once, which a loop of forks cannot outrun.
            for target in [*{-p.session for p in doomed}, *(p.pid for p in doomed)]:
                if target not in (0, -1, -os.getsid(0)):
                    kill(target)
            time.sleep(0.002)
        if os.getpid() == 1:  # only the first process of a pid namespace may say "everything"
            kill(-1)

    def _survey_tree(self) -> dict[int, list[Process]]:
        children = defaultdict(list)
        for process in filter(None, map(read_process, all_pids())):
            children[process.parent].append(process)
        found = defaultdict(list)
        pending = [(p, self._command_of(p)) for p in children.pop(os.getpid(), [])]
        while pending:
            process, command = pending.pop()
            pending.extend((child, command) for child in children.pop(process.pid, []))
            if not process.zombie:
                found[command].append(process)
        return dict(found)

    def _command_of(self, child: Process) -> int:
        known = self._known.get((child.pid, child.started)) or self._sessions.get(child.session)
        if known:
            return known
        for entry in read_proc(child.pid, "environ").split(b"\0"):
            name, _, value = entry.partition(b"=")
            if name == MARK.encode() and value.isdigit() and len(value) < 10:
                return min(int(value), self._latest) or self._latest
        return self._latest

    def _survey_groups(self) -> dict[int, list[Process]]:
        for leader in list(self._sessions):
            try:
                os.killpg(leader, 0)
            except OSError:
                del self._sessions[leader]
        return {n: [Process(pid, 0, pid, 0, 1, 0, False)] for pid, n in self._sessions.items()}
