"""Hold a run to its cap on disk space, and notice when the disk itself is full."""

from __future__ import annotations

import contextlib
import math
import os
import secrets
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

_POLL_SECONDS = 0.1
_MEASURE_ANYWAY_SECONDS = 30.0
_TRIAL_MIB = 64
_NO_SPACE = ("No space left on device", "Disk quota exceeded")


class Room(NamedTuple):
    """What is free on a disk."""

    size: int
    files: float

    def is_below(self, least: Room) -> bool:
        return self.size < least.size or self.files < least.files


_FULL, _NEARLY_FULL, _TIGHT = Room(64 << 10, 1), Room(64 << 20, 100), Room(1 << 30, 10_000)


def entries_under(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """All that can be listed below `folder`. Unlike `os.walk`, it survives any depth."""
    pending = [str(folder)]
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    found = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(found.st_mode):
                        pending.append(entry.path)
                    yield entry.path, found


def bytes_used(folders: Sequence[Path]) -> int:
    entries = (found for folder in folders for _, found in entries_under(folder))
    return 512 * sum({(found.st_dev, found.st_ino): found.st_blocks for found in entries}.values())


def remove_tree(folder: Path) -> None:
    """Remove `folder`, also where an agent nested it deeply or took its own permissions away."""
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    pending = [folder] if folder.is_dir() and not folder.is_symlink() else []
    while pending:
        with contextlib.suppress(OSError):
            pending += _flatten(pending.pop(), folder)
    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)


def _flatten(folder: Path, top: Path) -> list[Path]:
    """Move the subfolders up into `top`, so that no path grows long, and name them."""
    folder.chmod(stat.S_IRWXU)
    moved = []
    for path in list(folder.iterdir()):
        if stat.S_ISDIR(path.lstat().st_mode):
            path.chmod(stat.S_IRWXU)
            moved.append(path.rename(top / secrets.token_hex(8)))
    return moved


class DiskGuard:
    """Calls `interrupt` whenever the folders are over the cap and still growing.

    Walking a large workspace is slow, so it waits until enough free space has gone.
    """

    def __init__(self, folders: Sequence[Path], cap: int, interrupt: Callable[[], None]) -> None:
        self.cap = cap
        self.used = 0
        self._folders = folders
        self._disks = list({f.parent.stat().st_dev: str(f.parent) for f in folders}.values())
        self._interrupt = interrupt
        self._tripped = False
        self._lock = threading.Lock()
        self._lowest = self._room()
        self._free_then = [room.size for room in self._lowest]
        self._measured = time.monotonic()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._thread.join()

    def take_trip(self) -> bool:
        """Whether the cap ended processes since this was last asked."""
        self._poll()
        with self._lock:
            tripped, self._tripped = self._tripped, False
        return tripped

    def ran_out(self, printed: str, failed: bool) -> str | None:
        """A folder whose disk has run out since the last call, under a run within its cap.

        A write that fails is often removed again at once, so a disk that was nearly full counts
        if a command failed, and one that was tight if a command complained. A quota shows in no
        figure, so a complaint is also tested with a write of our own.
        """
        complained = any(text in printed for text in _NO_SPACE)
        least = _TIGHT if complained else _NEARLY_FULL if failed else _FULL
        with self._lock:
            lowest, self._lowest = self._lowest, self._room()
        for disk, room in zip(self._disks, lowest, strict=True):
            if room.is_below(least) or (complained and not _writable(disk)):
                return disk if bytes_used(self._folders) <= self.cap else None
        return None

    def _room(self) -> list[Room]:
        found = map(os.statvfs, self._disks)
        # Some file systems have no limit on files, and then report none at all.
        return [Room(d.f_bavail * d.f_frsize, d.f_favail if d.f_files else math.inf) for d in found]

    def _watch(self) -> None:
        while not self._done.wait(self._pause()):
            with contextlib.suppress(OSError):
                self._poll()

    def _pause(self) -> float:
        """A disk that is nearly full fills, and is freed again, between two usual polls."""
        return _POLL_SECONDS / (50 if any(r.is_below(_NEARLY_FULL) for r in self._lowest) else 1)

    def _poll(self) -> None:
        with self._lock:
            rooms = self._room()
            free = [room.size for room in rooms]
            self._lowest = [
                Room(min(now.size, low.size), min(now.files, low.files))
                for now, low in zip(rooms, self._lowest, strict=True)
            ]
            gone = sum(max(0, then - now) for then, now in zip(self._free_then, free, strict=True))
            due = time.monotonic() - self._measured > _MEASURE_ANYWAY_SECONDS
            if not due and self.used + gone <= self.cap:
                return
            before, self.used = self.used, bytes_used(self._folders)
            self._free_then, self._measured = free, time.monotonic()
            # Slack lets a command that only frees space finish.
            if self.used > self.cap and self.used > min(before + (64 << 10), 2 * self.cap):
                self._tripped = True
                self._interrupt()


def _writable(folder: str) -> bool:
    block = bytes(1 << 20)
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            return all(trial.write(block) == len(block) for _ in range(_TRIAL_MIB))
    except OSError:
        return False


def disk_trouble(folders: Sequence[Path]) -> str | None:
    """Why a run could not begin to write in one of the folders, if so."""
    for folder in folders:
        try:
            with tempfile.TemporaryFile(dir=folder) as file:
                file.write(os.urandom(1 << 20))  # zeros would be compressed
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            return f"Cannot write in {folder}: {error.strerror}. Free space."
    return None
