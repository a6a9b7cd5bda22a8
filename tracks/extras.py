"""Libraries that only some data needs, and the command that installs each."""

from __future__ import annotations

import shlex
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from tracks.errors import MissingExtra


def install_command(extra: str) -> str:
    """By the project's path: on PyPI, the name `medstage` is not ours."""
    project = Path(__file__).resolve().parents[1]
    pip = f"{shlex.quote(sys.executable)} -m pip install"
    if (project / "pyproject.toml").is_file():
        return f"`{pip} -e {shlex.quote(f'{project}[{extra}]')}`"
    return f"`{pip} '.[{extra}]'` in your clone of medstage"


def load_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise MissingExtra(f"{purpose} needs {module}. Run {install_command(extra)}.") from None
