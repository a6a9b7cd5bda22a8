"""File events from inotify, drained on a thread so that the kernel's queue does not overflow.

The harness watches with this on the host, and the command server where the host cannot.
"""

from __future__ import annotations

import base64
import ctypes
import fcntl
import json
import os
import select
import struct
import termios
import threading
import zlib
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from .files import PACKAGE, Files

MAX_PATHS = 500_000
"""In one action. Past this, the action's evidence is inferred."""
_MAX_PACKED_BYTES = 900_000

# From <sys/inotify.h>. Plain numbers, since enum arithmetic would cost more than all else here.
_CLOSE_WRITE, _CLOSE_NOWRITE, _OPEN = 0x8, 0x10, 0x20
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _IGNORED, _ONLYDIR, _ISDIR = 0x4000, 0x8000, 0x1000000, 0x40000000
_READ = _OPEN | _CLOSE_NOWRITE
_WRITE = _CLOSE_WRITE | _MOVED_TO | _CREATE
_GONE = _MOVED_FROM | _DELETE


@dataclass
class Changes:
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    read_back: set[str] = field(default_factory=set)
    removed: set[str] = field(default_factory=set)
    complete: bool = True

    def packed(self) -> str | None:
        """For the channel. None where it is incomplete, or too long for one line."""
        lists = {kind: sorted(paths) for kind, paths in vars(self).items() if kind != "complete"}
        text = base64.b64encode(zlib.compress(json.dumps(lists).encode())).decode()
        return text if self.complete and len(text) < _MAX_PACKED_BYTES else None


class _Inotify:
    """By ctypes, since a sandbox's image need have no library for it."""

    _HEAD = struct.Struct("iIII")

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        if not hasattr(self._libc, "inotify_init1"):
            raise OSError("this system has no inotify")
        self.descriptor = self._checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def add_watch(self, path: str, mask: int) -> int:
        return self._checked(self._libc.inotify_add_watch(self.descriptor, os.fsencode(path), mask))

    def read(self) -> list[tuple[int, int, str]]:
        """Each waiting event's watch, mask and name."""
        size = ctypes.c_int()
        fcntl.ioctl(self.descriptor, termios.FIONREAD, size)
        data, events, at = os.read(self.descriptor, size.value) if size.value else b"", [], 0
        while at < len(data):
            watch, mask, _cookie, length = self._HEAD.unpack_from(data, at)
            at += self._HEAD.size + length
            events.append((watch, mask, os.fsdecode(data[at - length : at].rstrip(b"\0"))))
        return events

    @staticmethod
    def _checked(value: int) -> int:
        if value < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return value


class Watcher:
    """Watches folders only, so that a hard link in another run's tree raises nothing here."""

    def __init__(self, files: Files, fixed: Collection[str]) -> None:
        """`fixed` are the read-only roots. Raises OSError where there is no inotify to be had."""
        self._inotify = _Inotify()
        self._files = files
        self._fixed = set(fixed)
        self._folders: dict[int, str] = {}
        self._queue: deque[tuple[int, int, str]] = deque()
        self._changes = Changes()
        self._lock = threading.Lock()
        self._blind = False
        self._wake = os.pipe()
        for root in files.roots.keys() & self._fixed:
            self._watch_fixed(root, files.roots[root])
        self._rewatch()
        self._thread = threading.Thread(target=self._follow, name="observer", daemon=True)
        self._thread.start()

    def close(self) -> None:
        os.write(self._wake[1], b".")
        self._thread.join()
        for descriptor in (*self._wake, self._inotify.descriptor):
            os.close(descriptor)

    def take(self) -> Changes:
        """Everything since the last call."""
        with self._lock:
            self._drain()
            changes, self._changes = self._changes, Changes()
            changes.complete &= not self._blind
            if not changes.complete:
                self._rewatch()
        return changes

    def _rewatch(self) -> None:
        """Watch every writable folder, including any whose creation was missed."""
        for root in self._files.roots.keys() - self._fixed:
            deque(self._files.walk(root, self._watch), maxlen=0)

    def _watch_fixed(self, root: str, place: Path) -> None:
        # Listed first, since listing a watched folder fills the queue. An open counts as a read
        # here, because a background job may keep its weights open until it ends.
        for folder in [folder for folder, _, _ in os.walk(place)]:
            self._add(root + folder[len(str(place)) :], folder, _OPEN)

    def _watch(self, path: str, descriptor: int) -> None:
        if not self._blind:
            self._add(path, f"/proc/self/fd/{descriptor}", _CLOSE_NOWRITE | _WRITE | _GONE)
        self._queue.extend(self._inotify.read())

    def _add(self, path: str, target: str, mask: int) -> None:
        try:
            self._folders[self._inotify.add_watch(target, mask | _ONLYDIR)] = path
        except OSError:  # no watches left
            self._blind = True

    def _follow(self) -> None:
        poller = select.poll()
        poller.register(self._inotify.descriptor, select.POLLIN)
        poller.register(self._wake[0], select.POLLIN)
        while all(descriptor != self._wake[0] for descriptor, _ in poller.poll()):
            with self._lock:
                self._drain()

    def _drain(self) -> None:
        self._queue.extend(self._inotify.read())
        # Bounded, so that a job that never pauses cannot hold the lock for ever.
        for _ in range(len(self._queue) + MAX_PATHS):
            if not self._queue:
                return
            self._handle(*self._queue.popleft())

    def _handle(self, watch: int, mask: int, name: str) -> None:
        changes = self._changes
        if mask & _IGNORED:
            self._folders.pop(watch, None)
        elif mask & _OVERFLOW or len(changes.read) + len(changes.written) > MAX_PATHS:
            changes.complete = False
        elif name and watch in self._folders:
            path = f"{self._folders[watch]}/{name}"
            if mask & _ISDIR:
                self._folder_event(path, mask)
            else:
                self._file_event(path, mask)

    def _folder_event(self, path: str, mask: int) -> None:
        if mask & _MOVED_FROM:
            self._changes.removed.add(path)
        elif mask & _WRITE and path.endswith(PACKAGE):
            self._changes.written.add(path)
        elif mask & _WRITE and not self._files.noise.search(path):
            self._changes.removed.discard(path)
            # What happened in a folder before it was watched shows only in its files' times.
            for inner, found in self._files.walk(path, self._watch):
                self._file_event(inner, _CREATE)
                if mask & _CREATE and found.st_atime_ns > found.st_ctime_ns:
                    self._file_event(inner, _CLOSE_NOWRITE)

    def _file_event(self, path: str, mask: int) -> None:
        changes = self._changes
        if mask & _WRITE:
            changes.written.add(path)
            changes.removed.discard(path)
        elif mask & _GONE:
            changes.removed.add(path)
        elif mask & _READ:
            (changes.read_back if path in changes.written else changes.read).add(path)
