"""The relay's end of its line to `inside.py`."""

from __future__ import annotations

import json
import socket
import threading

from harness.base.errors import InfraError
from harness.base.stored import Stored

_PATIENCE_SECONDS = 60.0
_MAX_ANSWER_BYTES = 32 << 20


class Ended(Stored):
    id: str
    exit_code: int
    output: str


class _Answer(Stored):
    background: tuple[int, ...] = ()
    busy: tuple[int, ...] | None = None
    ended: tuple[Ended, ...] = ()


class Lookout:
    """An agent may kill it with its other processes. It is started again, and calls back."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._line: socket.socket | None = None
        self._dismissed = False

    def attach(self, connection: socket.socket) -> None:
        with self._changed:
            self._hang_up()
            self._line = connection
            self._line.settimeout(_PATIENCE_SECONDS)
            self._changed.notify_all()

    def dismiss(self) -> None:
        """Wait for it no more: it may have been killed with the program."""
        with self._changed:
            self._dismissed = True
            self._changed.notify_all()

    def jobs(self, action: int, finished: bool) -> dict[str, object]:
        """A result's `background` and `busy`. New processes are `action`'s."""
        return self._ask([action, finished]).model_dump(exclude={"ended"})

    def ended(self) -> tuple[Ended, ...]:
        """The commands whose end Codex has logged since the last call."""
        return self._ask([]).ended

    def _hang_up(self) -> None:
        if self._line is not None:
            self._line.close()
        self._line = None

    def _ask(self, question: list[int]) -> _Answer:
        with self._changed:
            for _ in range(3):
                self._changed.wait_for(lambda: self._line or self._dismissed, _PATIENCE_SECONDS)
                if self._dismissed:
                    return _Answer()
                if self._line is None:
                    break
                try:
                    self._line.sendall(json.dumps(question).encode() + b"\n")
                    with self._line.makefile("rb") as answers:
                        return _Answer.model_validate_json(answers.readline(_MAX_ANSWER_BYTES))
                except (OSError, ValueError):
                    self._hang_up()
        raise InfraError("The relay lost sight of the program's processes. Run it again.", "relay")
