"""The limits on a command: its memory, its processes, and how much of its output is kept."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from .processes import Family, Process, read_proc

SPARE_PIDS = 4
"""A command is ended this far below the engine's limit, so that the next one can always start."""
OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
KEPT_BYTES = 4000
"""From each end of a stream."""


class Breach(NamedTuple):
    command: int
    limit: str
    message: str


class Limits:
    def __init__(self, memory_bytes: int, pids: int, has_cgroup: bool) -> None:
        self._memory_bytes = memory_bytes
        self._pids = pids
        self._has_cgroup = has_cgroup
        self._counter = next((Path(p) for p in OOM_COUNTERS if Path(p).exists()), None)
        self._oom_kills = self._count_oom_kills()
        self.memory_message = f"used more than the memory limit of {memory_bytes >> 20:,} MiB"

    def enforce(self, family: Family) -> Breach | None:
        """If the sandbox is past a limit, end the command that takes the most."""
        found = family.survey()
        breach = self._too_many(found) or self._too_large(found)
        if breach:
            family.end(breach.command)
        return breach

    def kernel_killed(self) -> bool:
        """Whether the kernel has killed a process for memory since the last call."""
        before, self._oom_kills = self._oom_kills, self._count_oom_kills()
        return self._oom_kills > before

    def _too_many(self, found: dict[int, list[Process]]) -> Breach | None:
        threads = {n: sum(p.threads for p in members) for n, members in found.items()}
        if not threads or sum(threads.values()) < self._pids - SPARE_PIDS:
            return None
        message = f"reached the limit of {self._pids:,} processes and threads"
        return Breach(max(threads, key=threads.__getitem__), "pids", message)

    def _too_large(self, found: dict[int, list[Process]]) -> Breach | None:
        resident = sum(p.resident_bytes for members in found.values() for p in members)
        if self._has_cgroup or resident <= self._memory_bytes:
            return None
        used = {n: sum(map(_own_bytes, members)) for n, members in found.items()}
        if sum(used.values()) <= self._memory_bytes:
            return None
        return Breach(max(used, key=used.__getitem__), "memory", self.memory_message)

    def _count_oom_kills(self) -> int:
        if not (self._has_cgroup and self._counter):
            return 0
        words = self._counter.read_text().split()
        return int(words[words.index("oom_kill") + 1]) if "oom_kill" in words else 0


def _own_bytes(process: Process) -> int:
    """Memory without mapped files, and with pages that forked workers share counted once."""
    rows = (line.split() for line in read_proc(process.pid, "smaps_rollup").splitlines()[1:])
    kib = {row[0]: int(row[1]) for row in rows if len(row) > 1}
    if b"Pss:" in kib:
        return (kib[b"Pss:"] - kib.get(b"Pss_File:", 0)) << 10
    # An old kernel, or a process that hides its maps. One that has just ended counts as nothing.
    pages = read_proc(process.pid, "statm").split()
    return process.resident_bytes if len(pages) > 1 and int(pages[1]) else 0


class Output:
    """Holds constant memory, however much is added."""

    def __init__(self) -> None:
        self._head = b""
        self._tail = b""
        self._size = 0

    def add(self, chunk: bytes) -> None:
        room = KEPT_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail = (self._tail + chunk[room:][-KEPT_BYTES:])[-KEPT_BYTES:]
        self._size += len(chunk)

    def text(self) -> str:
        dropped = self._size - len(self._head) - len(self._tail)
        gap = f"\n[... {dropped:,} bytes of output dropped ...]\n" if dropped else ""
        return (self._head + gap.encode() + self._tail).decode("utf-8", "replace")
