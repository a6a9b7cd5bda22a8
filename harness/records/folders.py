"""Find run folders, and read what they hold."""

from __future__ import annotations

import os
import re
import secrets
from datetime import UTC, datetime
from pathlib import Path

from harness.base.errors import UserError
from harness.base.stored import load
from harness.records.record import RESULT_FILE, RUN_FILE, RunRecord
from harness.records.result import Result


def find_runs(root: Path) -> list[Path]:
    """Every run folder at or below `root`, sorted. Hidden folders are not searched."""
    if not root.is_dir():
        raise UserError(
            f"{root} is not a folder. Give a run folder, or the folder that holds runs."
        )
    found = []
    for folder, subfolders, files in os.walk(root):
        if RUN_FILE in files or RESULT_FILE in files:
            found.append(Path(folder))
            subfolders.clear()
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
    return sorted(found)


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
