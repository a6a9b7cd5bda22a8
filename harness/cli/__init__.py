"""The `medstage` command. Each command imports what it needs only when it is run."""

from __future__ import annotations

import errno
import io
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from harness.base.signals import Interrupts
from harness.cli.common import Grouped, say

USER_MISTAKE, INFRASTRUCTURE_FAULT = 2, 3
_COMMANDS = {
    "run": "run",
    "play": "driven",
    "fork": "fork",
    "mcp": "driven",
    "show": "show",
    "score": "score",
    "tasks": "tasks",
    "prepare": "prepare",
    "curate": "curating",
    "screen": "curating",
    "doctor": "tasks",
    "batch": "batch",
    "status": "batch",
    "fetch": "batch",
    "clean": "batch",
    "learn": "learn",
    "report": "report",
    "compare": "report",
    "rescore": "score",
    "audit": "audit",
    "export": "atif",
    "import": "atif",
}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"medstage {version('medstage')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Run an LLM agent on a medical-imaging task in a sandbox, and learn where it fails."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # it would print local variables, which may hold keys
    )
    for name, module in _COMMANDS.items():
        function = "import_" if name == "import" else name
        app.command(name, cls=Grouped)(getattr(import_module(f"harness.cli.{module}"), function))
    return app


def _exit_status(error: Exception) -> int | None:
    """None for what is not an expected failure."""
    from harness.base.errors import InfraError, UserError
    from sandboxes.base import SandboxError
    from tracks.core.errors import TaskError

    paths = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
    if isinstance(error, (UserError, TaskError, PermissionError, *paths)):
        return USER_MISTAKE
    if isinstance(error, OSError) and error.errno in (errno.EROFS, errno.ENAMETOOLONG):
        return USER_MISTAKE
    return INFRASTRUCTURE_FAULT if isinstance(error, InfraError | SandboxError | OSError) else None


def _message(error: Exception) -> str:
    from tracks.catalog.finding import cache_dir

    if not isinstance(error, OSError) or not error.filename:
        return str(error)
    path, cache = Path(str(error.filename)), cache_dir()
    if path.is_relative_to(cache) or cache.is_relative_to(path):
        return f"{path}: {error.strerror}. Set MEDSTAGE_CACHE to a folder that you can write."
    return f"{path}: {error.strerror}. Check the path and its disk."


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every locale has a scorecard's characters
    Interrupts(signal.SIGTERM, signal.SIGHUP)
    try:
        build_app()(prog_name="medstage")
    except Exception as error:
        if (status := _exit_status(error)) is None:
            raise
        from harness.base.secrets import Redactor

        notes = getattr(error, "__notes__", ())
        say(f"medstage: {Redactor().text(' '.join([_message(error), *notes]))}", "red")
        sys.exit(status)
