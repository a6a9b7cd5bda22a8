"""Find run folders, and read what they hold."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from harness.base.errors import UserError
from harness.base.stored import load
from harness.records.record import RESULT_FILE, RUN_FILE, RunRecord
from harness.records.result import Result


def find_runs(root: Path) -> list[Path]:
    """Every run folder at or below `root`, sorted. Hidden folders are not searched."""
    return list(map(Path, walk_runs(root)))


def walk_runs(root: Path) -> Iterator[str]:
    """The same as text, which is several times as quick for many runs."""
    if not root.is_dir():
        raise UserError(
            f"{root} is not a folder. Give a run folder, or the folder that holds runs."
        )
    waiting = [os.fspath(root)]
    while waiting:
        folder = waiting.pop()
        if os.path.lexists(f"{folder}/{RESULT_FILE}") or os.path.lexists(f"{folder}/{RUN_FILE}"):
            yield folder
            continue
        with suppress(OSError), os.scandir(folder) as entries:
            inner = (e for e in entries if e.name[0] != "." and e.is_dir(follow_symlinks=False))
            waiting += sorted((entry.path for entry in inner), reverse=True)


def load_record(run_dir: Path) -> RunRecord:
    return load(run_dir / RUN_FILE, RunRecord)


def load_result(run_dir: Path) -> Result:
    """`run_dir` is where the folder lies now, which may not be where it was written."""
    result = load(run_dir / RESULT_FILE, Result)
    return result.model_copy(update={"run_dir": str(run_dir.absolute())})


def new_run_name(*parts: str) -> str:
    """Sorts by time, says what was run, and is unique."""
    words = "-".join(re.sub(r"[^A-Za-z0-9._]+", "-", part).strip("-")[:40] for part in parts)
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{words}-{secrets.token_hex(3)}"
