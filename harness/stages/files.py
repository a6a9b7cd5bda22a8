"""Reach files in folders that the agent controls, without following a link or blocking."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.stages import paths

MAX_DEPTH = 32
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NOISE = frozenset({"__pycache__", ".git", "node_modules", "fontconfig", ".matplotlib"})
_NOISY_ENDS = ("/.cache/pip", "/.cache/uv", "/.cache/matplotlib", "/.config/matplotlib")
# What Claude Code and Gemini CLI write a file as, before they rename it.
_DRAFT = re.compile(r"\.tmp\.\d+\.[0-9a-f]{12}$|\.[0-9a-f-]{36}\.tmp$")

Signature = tuple[int, int, int]


def signature(found: os.stat_result) -> Signature:
    return found.st_ino, found.st_size, found.st_mtime_ns


def is_noise(folder: str) -> bool:
    """Whether nothing in this folder can bear on a stage."""
    name = paths.name_of(folder)
    return (
        name in _NOISE
        or folder == paths.PROGRAM_STATE
        or folder.endswith((*_NOISY_ENDS, ".dist-info", ".egg-info"))
        or folder.startswith(("tmp/pip-", "tmp/matplotlib-", "tmp/gemini-shell-"))
        or (name in ("include", "tests") and paths.in_library(folder))
        or folder.count("/") > MAX_DEPTH
    )


def is_evidence(path: str) -> bool:
    """Of the thousands of files in installed packages, only weights count."""
    if _DRAFT.search(path):
        return False
    return not paths.in_library(path) or paths.looks_like_weights(path)


class Files:
    """The run's folders, addressed by observation path."""

    def __init__(self, roots: Mapping[str, Path]) -> None:
        self.roots = dict(roots)

    @contextmanager
    def folder(self, path: str) -> Iterator[int]:
        """A descriptor of the folder, reached one step at a time so that no link is followed."""
        root, *parts = path.split("/")
        descriptor = os.open(self.roots[root], os.O_RDONLY | os.O_DIRECTORY)
        try:
            for part in parts:
                inner = os.open(part, _FOLDER, dir_fd=descriptor)
                os.close(descriptor)
                descriptor = inner
            yield descriptor
        finally:
            os.close(descriptor)

    def stat(self, path: str) -> os.stat_result | None:
        parent, _, name = path.rpartition("/")
        with suppress(OSError), self.folder(parent) as folder:
            return os.stat(name, dir_fd=folder, follow_symlinks=False)
        return None

    def read(self, path: str, limit: int) -> bytes | None:
        """The first `limit` bytes of a regular file; None for anything else."""
        parent, _, name = path.rpartition("/")
        with suppress(OSError), self.folder(parent) as folder:
            if not stat.S_ISREG(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
                return None
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            with os.fdopen(descriptor, "rb") as file:
                return file.read(limit) if stat.S_ISREG(os.fstat(descriptor).st_mode) else None
        return None

    def walk(
        self, top: str, entering: Callable[[str, int], None] | None = None
    ) -> Iterator[tuple[str, os.stat_result]]:
        """Every file that is evidence under `top`, and every package's `.dist-info` folder.

        `entering` gets each folder and its descriptor before the folder is listed.
        """
        pending = [top]
        while pending:
            for path, found in self._list(pending.pop(), entering):
                if not stat.S_ISDIR(found.st_mode):
                    if is_evidence(path):
                        yield path, found
                elif path.endswith(".dist-info"):
                    yield path, found
                elif not is_noise(path):
                    pending.append(path)

    def _list(
        self, path: str, entering: Callable[[str, int], None] | None
    ) -> list[tuple[str, os.stat_result]]:
        listed = []
        with suppress(OSError), self.folder(path) as folder:
            if entering is not None:
                entering(path, folder)
            with os.scandir(folder) as entries:
                for entry in entries:
                    with suppress(OSError):
                        listed.append((f"{path}/{entry.name}", entry.stat(follow_symlinks=False)))
        return listed
