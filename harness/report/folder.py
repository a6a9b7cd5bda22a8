"""The folders that a report reads and writes. A run's may come from anyone."""

from __future__ import annotations

import hashlib
import re
import stat
from pathlib import Path, PurePosixPath

from harness.base.errors import UserError

MAX_RECORD_BYTES = 64 << 20
MAX_TRACE_BYTES = 512 << 20
MAX_PICTURE_BYTES = 16 << 20
_SIGNATURES = {b"\x89PNG\r\n\x1a\n": ".png", b"\xff\xd8\xff": ".jpg"}
MANIFEST = ".medstage-report"


def inside(folder: Path, relative: str, limit: int = MAX_RECORD_BYTES) -> Path:
    """The path of a plain file of at most `limit` bytes that is reached through no link."""
    parts = PurePosixPath(relative).parts
    if not parts or parts[0].startswith("/") or ".." in parts or "\0" in relative:
        raise UserError(f"{folder} names a file outside itself. Copy the run again.")
    path = folder
    for part in parts:
        path = path / part
        try:
            found = path.lstat()
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}. Copy the run again.") from None
        if stat.S_ISLNK(found.st_mode):
            raise UserError(f"{path} is a link, which is not followed. Put the file itself there.")
    if not stat.S_ISREG(found.st_mode):
        raise UserError(f"{path} is not a plain file. Copy the run again.")
    if found.st_size > limit:
        raise UserError(f"{path} has {found.st_size:,} bytes, and the limit is {limit:,}.")
    return path


def read_picture(folder: Path, relative: str) -> tuple[bytes, str] | None:
    """A PNG's or a JPEG's content and suffix. Anything else, such as SVG, could hold a script."""
    try:
        content = inside(folder, relative, MAX_PICTURE_BYTES).read_bytes()
    except (UserError, OSError):
        return None
    return next(
        ((content, end) for mark, end in _SIGNATURES.items() if content.startswith(mark)), None
    )


class ReportFolder:
    """Lists each file that it writes, so that the next report removes those and no others.

    Otherwise a report for sharing would lie among the pictures of an earlier one.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._manifest = path / MANIFEST
        if (
            path.exists()
            and not self._manifest.is_file()
            and (path.is_file() or any(path.iterdir()))
        ):
            raise UserError(f"{path} exists and is not a report. Choose another with --out.")

    def clear(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        if self._manifest.exists():
            for name in self._manifest.read_text("utf-8", "replace").splitlines():
                try:
                    inside(self.path, name, limit=1 << 62).unlink()
                except UserError:
                    continue
            self._manifest.unlink()
        self._manifest.touch()

    def write(self, name: str, content: str | bytes) -> None:
        with self._manifest.open("a", encoding="utf-8") as manifest:
            manifest.write(f"{name}\n")
        path = self.path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


def file_name(text: str) -> str:
    """Safe in a path and a link, and different for texts that differ, if only in letter case."""
    words = re.sub(r"[^a-z0-9]+", "-", text.lower())[-60:].strip("-")
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:10]
    return f"{words}-{digest}".lstrip("-")


def of_pool(stem: str, pool: int, suffix: str) -> str:
    """`index.html` for the first pool, `index-2.html` for the second."""
    return f"{stem}-{pool + 1}{suffix}" if pool else f"{stem}{suffix}"
