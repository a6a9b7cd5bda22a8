"""The relay's end of its line to `inside.py`."""

from __future__ import annotations

import json
import socket
import threading

from harness.errors import InfraError
from harness.stored import Stored

_PATIENCE_SECONDS = 60.0
_MAX_ANSWER_BYTES = 32 << 20


class Ended(Stored):
    id: str
    exit_code: int
    output: str


class _Answer(Stored):
    live: tuple[int, ...] = ()
    ended: tuple[Ended, ...] = ()


class Lookout:
    """An agent may kill it with its other processes. It is started again, and calls back."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._line: socket.socket | None = None

    def attach(self, connection: socket.socket) -> None:
        with self._changed:
            self.close()
            self._line = connection
            self._line.settimeout(_PATIENCE_SECONDS)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            if self._line is not None:
                self._line.close()
            self._line = None

    def live(self, action: int, finished: bool) -> tuple[int, ...]:
        """The actions that still have a process. New processes are `action`'s."""
        return self._ask([action, finished]).live

    def ended(self) -> tuple[Ended, ...]:
        """The commands whose end Codex has logged since the last call."""
        return self._ask([]).ended

    def _ask(self, question: list[int]) -> _Answer:
        with self._changed:
            for _ in range(3):
                if not self._changed.wait_for(lambda: self._line, _PATIENCE_SECONDS):
                    break
                assert self._line is not None
                try:
                    self._line.sendall(json.dumps(question).encode() + b"\n")
                    with self._line.makefile("rb") as answers:
                        return _Answer.model_validate_json(answers.readline(_MAX_ANSWER_BYTES))
                except (OSError, ValueError):
                    self.close()
        raise InfraError("The relay lost sight of the program's processes. Run it again.", "relay")
