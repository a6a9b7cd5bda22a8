"""Start a scoring child, send it requests, and tell what its death means."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.base.errors import InfraError, UserError
from harness.base.secrets import is_secret_name
from tracks.core.errors import TaskError

MEMORY_VARIABLE, DEFAULT_MEMORY_GIB = "MEDSTAGE_SCORING_GIB", 16
SECONDS_VARIABLE, DEFAULT_CPU_SECONDS = "MEDSTAGE_SCORING_SECONDS", 300
_MAX_CAP = 100_000
_WALL_PER_CPU_SECOND = 20
_DYING_SECONDS = 5
_CRASHES = {signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL}
_ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Overwhelmed(Exception):
    """The request itself crashed the child, or used up its CPU time."""


class Fault(InfraError):
    """The track's own code raised an exception."""


def _cap(variable: str, default: float) -> float:
    try:
        if 0 < (value := float(os.environ.get(variable) or default)) < _MAX_CAP:
            return value
    except ValueError:
        pass
    raise UserError(f"{variable} must lie between 0 and {_MAX_CAP:,}. Correct or unset it.")


class _Nursery:
    """The one `harness.scoring.nursery` of this process. It is started again if it has died."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def order(self, ends: list[socket.socket], env: dict[str, str]) -> None:
        with self._lock:
            for attempt in range(2):
                self._started = self._started or self._start(env)
                try:
                    socket.send_fds(self._started[1], [b"+"], [end.fileno() for end in ends])
                    return
                except OSError:
                    self.stop()
                    if attempt:
                        raise

    def stop(self) -> None:
        started, self._started = self._started, None
        if started:
            with contextlib.suppress(OSError), started[1] as orders:
                orders.shutdown(socket.SHUT_RDWR)
            with contextlib.suppress(subprocess.TimeoutExpired):
                started[0].wait(_DYING_SECONDS)

    def forget(self) -> None:
        """In a fork of this process, which must not stop its parent's."""
        self._lock, self._started = threading.Lock(), None

    def _start(self, env: dict[str, str]) -> tuple[subprocess.Popen[bytes], socket.socket]:
        orders, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "harness.scoring.nursery", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd="/",
                env=env,
                start_new_session=True,  # Ctrl-C is for the parent to handle
            )
        return process, orders


_nursery = _Nursery()
atexit.register(_nursery.stop)
os.register_at_fork(after_in_child=_nursery.forget)


class _Child:
    """It is asked for at once, and waited for only when it is needed."""

    def __init__(self, task_dir: Path, memory: int, trusted: Collection[str]) -> None:
        path = [str(Path(entry).absolute()) for entry in sys.path if entry]
        env = {name: value for name, value in os.environ.items() if not is_secret_name(name)}
        env |= {**_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(path)}
        (self.talk, its_talk), (self._life, its_life) = socket.socketpair(), socket.socketpair()
        with its_talk, its_life:
            _nursery.order([its_talk, its_life], env)
        self.answers, self._told = self.talk.makefile("rb"), self._life.makefile("rb")
        start = {"env": env, "path": path, "cwd": str(Path.cwd()), "task": str(task_dir)}
        self.unsent = json.dumps(start | {"memory": memory, "trusted": [*trusted]}).encode() + b"\n"

    @cached_property
    def pid(self) -> int:
        return int(self._told.readline() or 0)

    def end(self) -> int | None:
        """Kill it, unless it has died, and give its exit code; None if the nursery is gone."""
        code = None
        with contextlib.suppress(OSError, ValueError), self._life, self._told:
            self._life.shutdown(socket.SHUT_WR)
            code = int(self._told.readline()) if self.pid else None
        self.answers.close()
        self.talk.close()
        return code


class Worker:
    def __init__(self, task_dir: Path, trusted: Collection[str] = ()) -> None:
        self._task_dir, self._trusted = task_dir, trusted
        self._memory = int(_cap(MEMORY_VARIABLE, DEFAULT_MEMORY_GIB) * (1 << 30))
        self._cpu_seconds = _cap(SECONDS_VARIABLE, DEFAULT_CPU_SECONDS)
        self._child = self._start()
        self._owes_answer = False

    def ask(self, kind: str, weight: int = 1, /, **arguments: Any) -> Any:
        """`weight` is how many cases' worth of time the request may take."""
        seconds = self._cpu_seconds * weight
        request = json.dumps([kind, arguments, seconds]).encode() + b"\n"
        # A child that was killed from outside says nothing about the submission: ask again.
        line = self._exchange(request, seconds) or self._exchange(request, seconds)
        if not line:
            raise InfraError("The scoring process was killed twice. Is the machine out of memory?")
        answer = json.loads(line)
        if "task_error" in answer:
            raise TaskError(answer["task_error"])
        if "fault" in answer:
            raise Fault(
                f"Scoring failed on {arguments.get('case', 'the task')}: {answer['fault']}. "
                f"If it lacked memory, raise {MEMORY_VARIABLE}."
            )
        return answer["value"]

    def close(self) -> None:
        self._child.end()

    def _start(self) -> _Child:
        return _Child(self._task_dir, self._memory, self._trusted)

    def _replace(self) -> int | None:
        code = self._child.end()
        self._child, self._owes_answer = self._start(), False
        return code

    def _exchange(self, request: bytes, seconds: float) -> bytes:
        """The answer's line. Where there is none, a fresh child takes this one's place."""
        if self._owes_answer:  # a signal cut a request short: its answer would pass for this one's
            self._replace()
        child, self._owes_answer = self._child, True
        with contextlib.suppress(ConnectionError), selectors.DefaultSelector() as selector:
            request, child.unsent = child.unsent + request, b""
            child.talk.sendall(request)
            selector.register(child.talk, selectors.EVENT_READ)
            ready = selector.select(min(60 + seconds * _WALL_PER_CPU_SECOND, 7 * 86400))
            if ready and (line := child.answers.readline()).endswith(b"\n"):
                self._owes_answer = False
                return line
        ended_by = -(self._replace() or 0)
        if ended_by == signal.SIGPROF:
            raise Overwhelmed(f"takes over {seconds:g} s of CPU to read")
        if ended_by in _CRASHES:
            raise Overwhelmed("crashes its reader")
        return b""
