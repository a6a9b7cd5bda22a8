"""Where file events come from: inotify on the host, or else inside the sandbox."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from harness.records import paths
from sandboxes.base import Sandbox
from sandboxes.inside.files import PACKAGE, Files
from sandboxes.inside.watcher import Changes, Watcher

EVIDENCE_VARIABLE = "MEDSTAGE_EVIDENCE"
"""`sandbox` turns the host's watcher off, and `inferred` the sandbox's too."""
MAX_DEPTH = 32
NOISE = "|".join(
    [
        r"/(__pycache__|\.git|node_modules|fontconfig|\.matplotlib)$",
        r"/\.(cache/(pip|uv|matplotlib)|config/matplotlib)$|\.(dist|egg)-info$",
        rf"^{re.escape(paths.PROGRAM_STATE)}$|^tmp/(pip|matplotlib|gemini-shell)-",
        r"/((site|dist)-packages|\.?venv)/(.*/)?(include|tests)$",
        rf"^([^/]*/){{{MAX_DEPTH + 1}}}",
    ]
)
"""The folders in which nothing can bear on a stage."""
# What Claude Code and Gemini CLI write a file as, before they rename it.
_DRAFT = re.compile(r"\.tmp\.\d+\.[0-9a-f]{12}$|\.[0-9a-f-]{36}\.tmp$")


def is_evidence(path: str) -> bool:
    """Of the thousands of files in installed packages, only weights count."""
    counts = not paths.in_library(path) or paths.looks_like_weights(path) or path.endswith(PACKAGE)
    return counts and not _DRAFT.search(path)


class Events:
    """The changes since the last `take`. Where nobody watches, they are incomplete."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._host: Watcher | None = None
        self._sandbox: Sandbox | None = None
        self._source: Callable[[], Changes] = lambda: Changes(complete=False)
        self._pending = Changes()
        self._ours: Callable[[str], bool] = lambda path: False

    def watch_on_host(self) -> None:
        if os.environ.get(EVIDENCE_VARIABLE) not in ("inferred", "sandbox"):
            with suppress(OSError):  # macOS, or no inotify instance is left
                self._host = Watcher(self._files, paths.READ_ONLY)
                self._source = self._host.take

    def watch_inside(self, sandbox: Sandbox) -> None:
        """Only where the host does not."""
        if self._host is None and os.environ.get(EVIDENCE_VARIABLE) != "inferred":
            self._sandbox, self._source = sandbox, lambda: self._ask(sandbox)
            self._source()

    def before_sandbox_stops(self) -> None:
        """A watcher inside ends with it, and so must its jobs."""
        if self._sandbox is not None:
            self._sandbox.interrupt()
            self._gather()
            self._source = Changes

    def close(self) -> None:
        host, self._host = self._host, None
        if host is not None:
            host.close()

    def take(self) -> Changes:
        self._gather()
        changes, self._pending = self._pending, Changes()
        return changes

    @contextmanager
    def ignoring(self, ours: Callable[[str], bool]) -> Iterator[None]:
        """Meanwhile, reads of the paths that `ours` accepts are the harness's own."""
        self._gather()
        before, self._ours = self._ours, ours
        try:
            yield
        finally:
            self._gather()
            self._ours = before

    def _ask(self, sandbox: Sandbox) -> Changes:
        seen = sandbox.file_events(NOISE)
        if seen is None:
            return Changes(complete=False)
        return Changes(**{kind: set(found) for kind, found in seen.items()}, complete=True)

    def _gather(self) -> None:
        later, pending = self._source(), self._pending
        for path in filter(is_evidence, later.read):
            if not self._ours(path):
                (pending.read_back if path in pending.written else pending.read).add(path)
        pending.read_back |= {p for p in later.read_back if is_evidence(p) and not self._ours(p)}
        pending.written |= set(filter(is_evidence, later.written))
        pending.removed -= later.written
        pending.removed |= set(filter(is_evidence, later.removed))
        pending.complete &= later.complete
