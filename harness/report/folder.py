"""The folders that a report reads and writes. A run's may come from anyone."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from harness.base.errors import UserError
from harness.base.stored import load, write_atomically
from harness.records.record import RESULT_FILE, RUN_FILE, TASK_SCORE_FILE, RunRecord
from harness.records.result import Result
from tracks.core.base import TaskScore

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


def read_result(folder: Path) -> Result:
    return load(inside(folder, RESULT_FILE), Result)


def read_record(folder: Path) -> RunRecord:
    return load(inside(folder, RUN_FILE), RunRecord)


def read_task_score(folder: Path) -> TaskScore:
    return load(inside(folder, TASK_SCORE_FILE), TaskScore)


@cache
def code_version() -> str:
    """Of all that decides what is read of a run, and what its page says."""
    package = Path(__file__).parents[1]
    folders = (package / name for name in ("report", "report/templates", "records", "stages"))
    files = sorted(path for folder in folders for path in folder.glob("*.*") if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


class ReportFolder:
    """Lists each file that it writes, so that the next report removes those and no others.

    Otherwise a report for sharing would lie among the pictures of an earlier one. The files of one
    run carry a stamp of what they were made from, and a report with the same stamp keeps them.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.written: list[list[str]] = []
        """Each file's name and stamp."""
        self._manifest = path / MANIFEST
        if (
            path.exists()
            and not self._manifest.is_file()
            and (path.is_file() or any(path.iterdir()))
        ):
            raise UserError(f"{path} exists and is not a report. Choose another with --out.")

    def begin(self, stamps: Iterable[str]) -> set[str]:
        """Removes the earlier report, but for the files with these stamps. Returns those found."""
        self.path.mkdir(parents=True, exist_ok=True)
        listed = self._manifest.read_text("utf-8", "replace") if self._manifest.exists() else ""
        earlier = [line.partition("\t")[::2] for line in listed.splitlines()]
        kept = set(stamps) & {stamp for _, stamp in earlier}
        kept -= {stamp for name, stamp in earlier if not os.path.lexists(f"{self.path}/{name}")}
        self.written = [[name, stamp] for name, stamp in earlier if stamp in kept]
        for name in (name for name, stamp in earlier if stamp not in kept):
            with suppress(UserError):
                (path := inside(self.path, name, limit=1 << 62)).unlink()
                if name.count("/") > 1 and not any(path.parent.iterdir()):
                    path.parent.rmdir()
        self.close()
        return kept

    def write(self, name: str, content: str | bytes) -> None:
        with self._manifest.open("a", encoding="utf-8") as manifest:
            manifest.write(f"{name}\n")
        self.written.append([name, ""])
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)

    def stamp(self, first: int, stamp: str) -> None:
        """The files from `written[first]` on. It holds once the report is closed."""
        for entry in self.written[first:]:
            entry[1] = stamp

    def close(self) -> None:
        lines = sorted(f"{name}\t{stamp}\n" for name, stamp in self.written)
        write_atomically(self._manifest, "".join(lines))


def file_name(text: str) -> str:
    """Safe in a path and a link, and different for texts that differ, if only in letter case."""
    words = re.sub(r"[^a-z0-9]+", "-", text.lower())[-60:].strip("-")
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:10]
    return f"{words}-{digest}".lstrip("-")


def of_pool(stem: str, pool: int, suffix: str) -> str:
    """`index.html` for the first pool, `index-2.html` for the second."""
    return f"{stem}-{pool + 1}{suffix}" if pool else f"{stem}{suffix}"
