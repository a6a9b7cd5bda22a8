"""The append-only event log from which everything about a run is derived."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from harness.base.errors import InfraError, UserError
from harness.base.secrets import HIDDEN, Redactor
from harness.records.events import BaseEvent, Event, ModelReply, RunEnded
from tracks.core.errors import explain

EventT = TypeVar("EventT", bound=BaseEvent)
Listener = Callable[[BaseEvent], None]
# A reply costs money to lose, so it is forced to the disk, unless another was this recently.
_SYNC_SECONDS = 1.0


@cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def read_trace(path: Path) -> list[Event]:
    """Every event. A last line that a crash tore is ignored; any other bad line is an error."""
    try:
        *lines, _torn = path.read_bytes().split(b"\n")
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Is it a run folder?") from None
    events = []
    for number, line in enumerate([*lines, _torn], 1):
        try:
            if line.strip():
                events.append(_adapter().validate_json(line.removeprefix(b"\xef\xbb\xbf")))
        except ValidationError as error:
            if number <= len(lines):
                raise UserError(f"{path}, line {number}, is damaged: {explain(error)}.") from None
    return events


class Trace:
    """Writes a new trace, or goes on with one that was cut off. Safe to share between threads."""

    def __init__(
        self, path: Path, redactor: Redactor | None = None, listener: Listener | None = None
    ) -> None:
        self.path = path
        self.redactor = redactor or Redactor()
        self._listener = listener
        self._lock = threading.RLock()
        earlier = read_trace(path) if path.exists() else []
        self._seq = len(earlier)
        self._synced = 0.0
        self.turn = earlier[-1].turn if earlier else 0
        self._file = path.open("ab", buffering=0)
        self._end_last_line()

    def append(self, event: EventT, turn: int | None = None) -> EventT:
        """Stamp `event`, write it, and return it as stamped."""
        with self._lock:
            turn = self.turn if turn is None else turn
            stamp = {"seq": self._seq + 1, "time": round(time.time(), 3), "turn": turn}
            event = event.model_copy(update=stamp)
            line = self.redactor.json(event)
            self._write(line.encode() + b"\n", event)
            self._seq += 1
            if self._listener is not None:
                self._listener(_adapter().validate_json(line) if HIDDEN in line else event)
        return event

    def close(self) -> None:
        self._file.close()

    def _write(self, line: bytes, event: BaseEvent) -> None:
        try:
            if self._file.write(line) < len(line):
                raise OSError(0, "the disk is full")
            paid = isinstance(event, ModelReply) and event.time - self._synced >= _SYNC_SECONDS
            if paid or isinstance(event, RunEnded):
                os.fsync(self._file.fileno())
                self._synced = event.time
        except OSError as error:
            self._end_last_line()
            reason = f"Cannot write {self.path}: {error.strerror}. Free space."
            raise InfraError(reason, "disk") from None

    def _end_last_line(self) -> None:
        """Make the file end at a line's end, so that a torn line never precedes a whole one."""
        content = self.path.read_bytes()
        tail = content[content.rfind(b"\n") + 1 :]
        if not tail:
            return
        try:
            _adapter().validate_json(tail)
            self._file.write(b"\n")
        except (ValidationError, OSError):
            self._file.truncate(len(content) - len(tail))
