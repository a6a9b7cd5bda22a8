"""Keep the plan, its figure and the agent's scripts as they stood after an action."""

from __future__ import annotations

import hashlib
import io
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from harness.records import paths
from harness.records.events import Snapshot
from harness.records.record import SNAPSHOTS
from sandboxes.inside.files import Files

MAX_TEXT_BYTES = 200_000
MAX_FIGURE_BYTES = 10 << 20
MAX_FIGURE_PIXELS = 50_000_000
MAX_SCRIPTS = 24
"""In one action, such as the cloning of a repository. The others are kept when they are run."""


class Snapshots:
    def __init__(self, files: Files, run_dir: Path) -> None:
        self._files = files
        self._run_dir = run_dir
        self._current: set[str] = set()

    def due(self, used: Iterable[str], written: set[str]) -> list[str]:
        """The paths whose present content the trace lacks."""
        self._current -= written
        scripts = [
            path
            for path in dict.fromkeys([*used, *sorted(written, key=lambda p: (p.count("/"), p))])
            if paths.is_script(path) and path.startswith(paths.WRITABLE)
            if path not in self._current
        ]
        return [path for path in (paths.PLAN, paths.FIGURE) if path in written] + scripts[
            :MAX_SCRIPTS
        ]

    def take(self, due: Iterable[str], late: set[str]) -> tuple[Snapshot, ...]:
        taken = (self._figure() if path == paths.FIGURE else self._text(path) for path in due)
        return tuple(one.model_copy(update={"late": one.path in late}) for one in taken if one)

    def _text(self, path: str) -> Snapshot | None:
        content = self._files.read(path, MAX_TEXT_BYTES)
        if content is None:
            return None
        self._current.add(path)
        encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        text = content.decode(encoding, errors="replace").replace("\r\n", "\n")
        return Snapshot(path=storable(path), sha256=hashlib.sha256(content).hexdigest(), text=text)

    def _figure(self) -> Snapshot | None:
        content = self._files.read(paths.FIGURE, MAX_FIGURE_BYTES)
        if content is None:
            return None
        sha256, picture, file = hashlib.sha256(content).hexdigest(), _look_at(content), None
        if picture != "unreadable":
            file = f"{SNAPSHOTS}/{sha256[:16]}.png"
            (self._run_dir / SNAPSHOTS).mkdir(exist_ok=True)
            (self._run_dir / file).write_bytes(content)
        return Snapshot(path=paths.FIGURE, sha256=sha256, file=file, picture=picture)


def storable(path: str) -> str:
    """A file's name need not be UTF-8, but a trace must be."""
    return path if path.isascii() else path.encode(errors="replace").decode()


def _look_at(content: bytes) -> Literal["drawn", "blank", "unreadable"]:
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content), formats=["PNG"])
            if image.width * image.height > MAX_FIGURE_PIXELS:
                return "unreadable"
            colours = image.convert("RGBA").getcolors(1)
    except Exception:  # decoders raise anything at all on hostile bytes
        return "unreadable"
    return "blank" if colours or min(image.size) < 32 else "drawn"
