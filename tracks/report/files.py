"""A task's keys and its reports, read by the same rules whether submitted or a reference."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Literal

from tracks.core.errors import InvalidOutput, TaskError
from tracks.core.task import Keyword, TaskSpec, is_hidden
from tracks.kit.text import decode, read_text, without_colour

TARGET = "report"
REPORT = "report.txt"
IMAGES = "images"
MAX_CHARACTERS = 10_000
MAX_BYTES = 1 << 16
_BINARY = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


class ReportSpec(TaskSpec):
    profile: Annotated[Literal["open", "paper"], Keyword] = "open"
    """The set of metrics. `paper` needs the extra of that name, and its models' weights."""


def fault(text: str) -> str | None:
    """Why this text cannot be a report; None if it can."""
    if len(text) > MAX_CHARACTERS:
        return f"{len(text):,} characters, over the limit of {MAX_CHARACTERS:,}"
    if _BINARY.search(text):
        return "binary data, not text"
    return None if any(map(str.isalnum, text)) else "no words"


def read_output(path: Path) -> str:
    try:
        text = without_colour(decode(path.read_bytes())).strip()
    except ValueError as error:
        raise InvalidOutput(str(error)) from None
    if reason := fault(text):
        raise InvalidOutput(reason)
    return text


def read_reference(private: Path) -> str:
    text = without_colour(read_text(private / REPORT, MAX_BYTES)).strip()
    if reason := fault(text):
        raise TaskError(f"{private / REPORT} holds {reason}. Correct it, or remove the case.")
    return text


def image_files(public: Path) -> list[Path]:
    paths = (public / IMAGES).iterdir()
    return sorted(path for path in paths if path.is_file() and not is_hidden(path.name))
