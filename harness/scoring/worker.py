"""Start a scoring child, send it requests, and tell what its death means."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from harness.base.errors import InfraError, UserError
from harness.base.secrets import is_secret_name
from tracks.core.errors import TaskError

MEMORY_VARIABLE, DEFAULT_MEMORY_GIB = "MEDSTAGE_SCORING_GIB", 16
SECONDS_VARIABLE, DEFAULT_CPU_SECONDS = "MEDSTAGE_SCORING_SECONDS", 300
_MAX_CAP = 100_000
_WALL_PER_CPU_SECOND = 20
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
        self._child.kill()
        with contextlib.suppress(OSError), self._child:
            pass  # leaving the block closes the pipes and reaps the child

    def _start(self) -> subprocess.Popen[bytes]:
        env = {name: value for name, value in os.environ.items() if not is_secret_name(name)}
        path = os.pathsep.join(entry for entry in sys.path if entry)
        module = [sys.executable, "-P", "-m", "harness.scoring.child"]
        return subprocess.Popen(
            [*module, str(self._task_dir), str(self._memory), *self._trusted],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**env, **_ENVIRONMENT, "PYTHONPATH": path},
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )

    def _replace(self) -> None:
        self.close()
        self._child, self._owes_answer = self._start(), False

    def _exchange(self, request: bytes, seconds: float) -> bytes:
        """The answer's line. Where there is none, a fresh child takes this one's place."""
        if self._owes_answer:  # a signal cut a request short: its answer would pass for this one's
            self._replace()
        child, self._owes_answer = self._child, True
        assert child.stdin is not None and child.stdout is not None
        with contextlib.suppress(BrokenPipeError), selectors.DefaultSelector() as selector:
            child.stdin.write(request)
            child.stdin.flush()
            selector.register(child.stdout, selectors.EVENT_READ)
            ready = selector.select(min(60 + seconds * _WALL_PER_CPU_SECOND, 7 * 86400))
            if ready and (line := child.stdout.readline()).endswith(b"\n"):
                self._owes_answer = False
                return line
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(5)
        self._replace()
        if -child.returncode == signal.SIGPROF:
            raise Overwhelmed(f"takes over {seconds:g} s of CPU to read")
        if -child.returncode in _CRASHES:
            raise Overwhelmed("crashes its reader")
        return b""
