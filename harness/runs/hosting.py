"""The process that holds an episode for `harness.runs.remote`. A request is a line of JSON."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import select
import shutil
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import Any, TextIO

from harness.base.errors import InfraError, UserError
from harness.base.secrets import Redactor
from harness.base.settings import parse_settings
from harness.base.signals import Interrupts
from harness.episode.driving import Episode
from harness.runs.direct import folder_for
from harness.runs.driven import open_driven, ready_to_drive
from harness.runs.remote import SOCKET, Shown
from sandboxes.base import SandboxError
from tracks.core.errors import TaskError

_LOOK_SECONDS = 0.1
_LAST_ANSWER_SECONDS = 5.0


class _Host:
    def __init__(self, episode: Episode) -> None:
        self._episode = episode
        self._stepping = threading.Lock()
        self._leaving = threading.Event()
        self._scored = threading.Event()

    def serve(self, listener: socket.socket, tied: bool) -> None:
        """Until the run is over or, if `tied`, until standard input ends. Then score it."""
        answering: list[threading.Thread] = []
        watched: list[Any] = [listener, sys.stdin] if tied else [listener]
        try:
            with self._episode:
                try:
                    while not self._over():
                        ready = select.select(watched, [], [], _LOOK_SECONDS)[0]
                        if sys.stdin in ready:
                            break
                        if ready:
                            answering = [thread for thread in answering if thread.is_alive()]
                            answering.append(self._start(listener.accept()[0]))
                finally:
                    self._end_steps()
        finally:
            self._scored.set()
            for thread in answering:
                thread.join(_LAST_ANSWER_SECONDS)

    def _over(self) -> bool:
        return self._leaving.is_set() or (self._episode.done and not self._stepping.locked())

    def _end_steps(self) -> None:
        """The step under way is recorded whole, and no other begins."""
        self._leaving.set()
        while not self._stepping.acquire(timeout=_LOOK_SECONDS):
            self._episode.interrupt()
        self._stepping.release()

    def _start(self, connection: socket.socket) -> threading.Thread:
        def answer() -> None:
            with contextlib.suppress(OSError, ValueError), connection:
                with connection.makefile("rb") as requests:
                    shown = self._answer(**json.loads(requests.readline()))
                connection.sendall(json.dumps(dataclasses.asdict(shown)).encode() + b"\n")

        thread = threading.Thread(target=answer, daemon=True)
        thread.start()
        return thread

    def _answer(self, kind: str, tool: str = "", arguments: Any = None) -> Shown:
        episode, text, images = self._episode, "The run is over.", []
        if kind == "brief":
            return Shown(episode.brief, [], False)
        if kind == "interrupt":
            if self._stepping.locked():
                episode.interrupt()
            return Shown("", [], False)
        if kind == "step":
            with self._stepping:
                if not self._leaving.is_set():
                    step = episode.step(tool, arguments)
                    text, images = step.text, list(step.images)
                    if not step.done:
                        return Shown(text, images, False)
        self._leaving.set()
        self._scored.wait()
        return Shown(text, images, True)


def _host(order: dict[str, Any], news: TextIO) -> None:
    def tell(**said: object) -> None:
        with contextlib.suppress(OSError):  # the starter is gone, which `serve` will see
            print(json.dumps(said), file=news, flush=True)

    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(Path(order["folder"], SOCKET)))
            listener.listen()
            settings = parse_settings(order["settings"])
            ready = ready_to_drive(settings, lambda message: tell(progress=message))
            run_dir = folder_for(ready, Path(order["runs"]))
            episode = open_driven(ready, run_dir)
            if episode.done:
                raise InfraError(f"{episode.close().reason} The run is not scored; see {run_dir}")
        except (UserError, TaskError, InfraError, SandboxError, OSError) as error:
            users = isinstance(error, UserError | TaskError | PermissionError | NotADirectoryError)
            tell(error=Redactor().text(str(error)), users=users)
            return
        tell(run_dir=str(run_dir))
        _Host(episode).serve(listener, order["tied"])


def main() -> None:
    news = os.fdopen(os.dup(1), "w")  # libraries print
    os.dup2(2, 1)
    Interrupts(signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
    order = json.loads(sys.stdin.readline())
    try:
        _host(order, news)
    finally:
        shutil.rmtree(order["folder"], ignore_errors=True)


if __name__ == "__main__":
    main()
