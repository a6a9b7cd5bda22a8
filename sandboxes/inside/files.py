"""Reach files in folders that the agent controls, without following a link or blocking."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
PACKAGE = ".dist-info"


class Files:
    """The run's folders, addressed by a root's name and a path below it."""

    def __init__(self, roots: Mapping[str, Path], noise: str = "^$") -> None:
        """`noise` is a pattern of the folders that are never entered."""
        self.roots = dict(roots)
        self.noise = re.compile(noise)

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
        """Every file under `top`, and every package's `.dist-info` folder.

        `entering` gets each folder and its descriptor before the folder is listed.
        """
        pending = [top]
        while pending:
            for path, found in self._list(pending.pop(), entering):
                if not stat.S_ISDIR(found.st_mode) or path.endswith(PACKAGE):
                    yield path, found
                elif not self.noise.search(path):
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
