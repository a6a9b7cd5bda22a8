"""The ways in which data can be wrong, or can lack the library that reads it."""

from __future__ import annotations

import re
import shlex
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError

_LONGEST_WORD, _LONGEST_MESSAGE = 400, 1600


class TaskError(Exception):
    """A task, a download or a name from the user is wrong. The message holds the remedy."""

    def __str__(self) -> str:
        """A message may quote a cell, and a cell may hold a whole image."""
        text = re.sub(
            rf"\S{{{_LONGEST_WORD},}}", lambda word: f"{word[0][:60]}…", super().__str__()
        )
        half = _LONGEST_MESSAGE // 2
        return text if len(text) <= _LONGEST_MESSAGE else f"{text[:half]} … {text[-half:]}"


class MissingExtra(TaskError):
    """A library is not installed. No case is at fault, so none is left out for it."""


class InvalidOutput(Exception):
    """One output of a submission cannot be scored. The message is the reason shown for it."""


def explain(error: ValidationError) -> str:
    """Put pydantic's findings on one line, each with the key that it concerns."""
    findings = []
    for problem in error.errors()[:3]:
        key = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "missing":
            findings.append(f"`{key}` is missing")
        elif problem["type"] == "extra_forbidden":
            findings.append(f"`{key}` is not a known key")
        else:
            cause = problem["msg"].removeprefix("Value error, ")
            findings.append(f"`{key}`: {cause}" if key else cause)
    more = error.error_count() - len(findings)
    return "; ".join(findings) + (f"; and {more} more" if more else "")


def install_command(extra: str) -> str:
    """By the project's path: on PyPI, the name `medstage` is not ours."""
    project = Path(__file__).resolve().parents[2]
    pip = f"{shlex.quote(sys.executable)} -m pip install"
    if (project / "pyproject.toml").is_file():
        return f"`{pip} -e {shlex.quote(f'{project}[{extra}]')}`"
    return f"`{pip} '.[{extra}]'` in your clone of medstage"


def load_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise MissingExtra(f"{purpose} needs {module}. Run {install_command(extra)}.") from None
