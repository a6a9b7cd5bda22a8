"""Drive an episode that lives in a process of its own, `harness.runs.hosting`.

That process outlives its driver. So a shell can take one step per command, and a driver that is
killed still leaves a finished run. This module must import quickly.
"""

from __future__ import annotations

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.base.errors import InfraError, UserError

if TYPE_CHECKING:
    from harness.base.settings import RunSettings

SOCKET, LOG = "socket", "log"


@dataclass(frozen=True)
class Shown:
    """A `Step`. Once `done`, the run has been scored."""

    text: str
    images: list[str]
    done: bool


class Gone(UserError):
    """The episode's process has ended."""


@dataclass(frozen=True)
class Remote:
    folder: Path
    """Private to this user, and removed when the episode ends. It holds the socket."""
    run_dir: Path

    def brief(self) -> Shown:
        return self._ask("brief")

    def step(self, tool: str, arguments: Mapping[str, Any] | None = None) -> Shown:
        return self._ask("step", tool=tool, arguments=dict(arguments or {}))

    def interrupt(self) -> None:
        """Kill the running command and all background jobs. The run goes on."""
        self._ask("interrupt")

    def close(self) -> Shown:
        return self._ask("close")

    def _ask(self, kind: str, **more: Any) -> Shown:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(str(self.folder / SOCKET))
                connection.sendall(json.dumps({"kind": kind, **more}).encode() + b"\n")
                with connection.makefile("rb") as answers:
                    return Shown(**json.loads(answers.readline()))
        except (OSError, ValueError):
            raise Gone("The run is over.") from None


def host(settings: RunSettings, runs: Path, tell: Callable[[str], None], tied: bool) -> Remote:
    """Start the episode's process. If `tied`, the episode is closed when this process ends."""
    folder = Path(tempfile.mkdtemp(prefix="medstage-play-"))
    path = os.pathsep.join(entry for entry in sys.path if entry)
    with (folder / LOG).open("wb") as log:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "harness.runs.hosting"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env={**os.environ, "PYTHONPATH": path},
            start_new_session=True,  # clients kill their server's process group
        )
    assert child.stdin is not None and child.stdout is not None
    # Not as arguments, where a list of processes would show the probe to the player.
    order = {"settings": settings.model_dump(mode="json"), "runs": str(runs.absolute())}
    try:
        child.stdin.write(json.dumps({**order, "folder": str(folder), "tied": tied}).encode())
        child.stdin.write(b"\n")
        child.stdin.flush()
        for news in map(json.loads, child.stdout):
            if "run_dir" in news:
                # The thread reaps the child, and keeps its standard input open until then.
                threading.Thread(target=child.wait, daemon=True).start()
                return Remote(folder, Path(news["run_dir"]))
            if "error" in news:
                raise (UserError if news["users"] else InfraError)(news["error"])
            tell(news["progress"])
        last = (folder / LOG).read_text(errors="replace").strip().rpartition("\n")[2]
        raise InfraError(f"The episode's process died as it started. {last}")
    except BaseException:
        child.terminate()
        child.wait()
        shutil.rmtree(folder, ignore_errors=True)
        raise
    finally:
        child.stdout.close()
