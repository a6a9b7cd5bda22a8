"""The infrastructure faults of one start of a batch, and what is given up because of them."""

from __future__ import annotations

import contextlib
import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.base.hashing import short_hash
from harness.base.secrets import Redactor
from harness.batch.claims import names_in
from harness.batch.plan import Cell

Kind = Literal["provider", "blocked", "task", "cut", "interrupted"]
"""`provider` is a fault that will meet an agent on every task, and `task` one that will meet every
agent. A safety block says nothing of other cells, nor does a worker that died, which is `cut`."""

IN_A_ROW = {"provider": 3, "task": 6}
"""So many faults, one after the other and with no success between, are taken to be for good."""
MAX_INTERRUPTIONS = 10
"""Pre-emption is no fault, but a job that can never finish must not spend for ever."""
_FAULT = re.compile(r"(\w+)@(\w+)@(\w+)@(\d+)@(\d+)")
_SUCCESS = re.compile(r"ok@(\w+)@(\d+)")


@dataclass(frozen=True)
class Fault:
    """All but the reason is in the file's name, which a full disk still takes."""

    file: Path
    cell: str
    kind: str
    scope: str
    began: int
    ended: int

    @property
    def reason(self) -> str:
        with contextlib.suppress(OSError):
            if text := self.file.read_text("utf-8", errors="replace"):
                return text
        return "The disk was too full to note the reason."


@dataclass(frozen=True)
class GivenUp:
    faults: Sequence[Fault]
    cells: dict[str, Fault]
    scopes: dict[str, Fault]

    def why(self, cell: Cell) -> Fault | None:
        """The fault because of which this cell is not tried again."""
        scopes = (self.scopes.get(_scope(cell, kind)) for kind in IN_A_ROW) if self.scopes else ()
        return self.cells.get(cell.id) or next(filter(None, scopes), None)


def _scope(cell: Cell, kind: str) -> str:
    return short_hash(f"{kind} {cell.name if kind == 'provider' else cell.task}")


class Faults:
    def __init__(self, folder: Path, max_attempts: int) -> None:
        self._folder = folder
        self._max_attempts = max_attempts

    def note(self, cell: Cell, kind: Kind, reason: str, began: int | None = None) -> None:
        """`began` is in nanoseconds since the epoch."""
        now = time.time_ns()
        file = self._folder / f"{cell.id}@{kind}@{_scope(cell, kind)}@{began or now}@{now}"
        draft = file.with_name(f".{file.name}")
        draft.touch()
        with contextlib.suppress(OSError):
            draft.write_text(Redactor().text(reason), "utf-8")
        draft.rename(file)

    def note_success(self, cell: Cell) -> None:
        """It ends each row of faults. Without one there is nothing to note."""
        if rows := {fault.scope for fault in self._read(names_in(self._folder))}:
            for scope in rows & {_scope(cell, kind) for kind in IN_A_ROW}:
                (self._folder / f"ok@{scope}@{time.time_ns()}").touch()

    def given_up(self) -> GivenUp:
        names = names_in(self._folder)
        faults = self._read(names)
        counts: Counter[tuple[str, bool]] = Counter()
        cells = {}
        for fault in faults:
            interrupted = fault.kind == "interrupted"
            counts[fault.cell, interrupted] += 1
            limit = MAX_INTERRUPTIONS if interrupted else self._max_attempts
            if counts[fault.cell, interrupted] >= limit:
                cells[fault.cell] = fault
        return GivenUp(faults, cells, _failing_for_good(faults, names))

    def _read(self, names: Sequence[str]) -> list[Fault]:
        found = [
            Fault(self._folder / m[0], m[1], m[2], m[3], int(m[4]), int(m[5]))
            for m in filter(None, map(_FAULT.fullmatch, names))
        ]
        return sorted(found, key=lambda fault: fault.ended)


def _failing_for_good(faults: Sequence[Fault], names: Sequence[str]) -> dict[str, Fault]:
    """Runs that one outage hit together count once, and one cell's faults prove nothing."""
    last_success: dict[str, int] = defaultdict(int)
    for match in filter(None, map(_SUCCESS.fullmatch, names)):
        last_success[match[1]] = max(last_success[match[1]], int(match[2]))
    rows: dict[str, list[Fault]] = defaultdict(list)
    cells: dict[str, set[str]] = defaultdict(set)
    for fault in faults:
        if fault.kind in IN_A_ROW and fault.ended > last_success[fault.scope]:
            cells[fault.scope].add(fault.cell)
            row = rows[fault.scope]
            if not row or fault.began >= row[-1].ended:
                row.append(fault)
    return {
        scope: row[-1]
        for scope, row in rows.items()
        if len(row) >= IN_A_ROW[row[0].kind] and len(cells[scope]) > 1
    }
