"""Where things lie in a batch's folder, and the ledger of what each attempt has cost.

The run folders hold the same figures, but reading thousands of them before each run would be
slow. Here each entry is the name of an empty file, so one listing gives all, and a full disk
seldom refuses one. Entries are only ever added: a listing could miss one that is being replaced.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from harness.batch.claims import Claim, names_in, wait_for_claim

State = Literal["open", "lost", "ended"]
_ENTRY = re.compile(r"(.+)@(\d+)@(open|lost|ended)@(\d+|unknown)")
_RANK = {"open": 0, "lost": 1, "ended": 2}
_MICRO = 1_000_000
BATCH_FILE = "batch.json"
ATTEMPTS = ".attempts"
CHECK = ".check-"
"""Starts the name of a check's run. No cell's name starts with a dot."""


@dataclass(frozen=True)
class Entry:
    cell: str
    """The name of the cell's folder."""
    attempt: int
    state: State
    usd: float | None
    """While open, what is reserved; then the cost, with the most that lost answers can add."""


@dataclass(frozen=True)
class Balance:
    """The latest word on every attempt."""

    entries: dict[tuple[str, int], Entry]

    def having(self, *states: State) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.state in states]

    def known(self, *states: State) -> float:
        return round(sum(entry.usd or 0.0 for entry in self.having(*states)), 6)

    def total(self, *states: State) -> float | None:
        """None if any part is unknown."""
        return None if any(e.usd is None for e in self.having(*states)) else self.known(*states)

    @property
    def spent(self) -> float:
        return self.known("lost", "ended")

    @property
    def committed(self) -> float:
        return self.known("open", "lost", "ended")

    def attempts_of(self, cell: str) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.cell == cell]


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, entry: Entry) -> None:
        amount = "unknown" if entry.usd is None else math.ceil(round(entry.usd * _MICRO, 3))
        self._folder.mkdir(exist_ok=True)
        (self._folder / f"{entry.cell}@{entry.attempt}@{entry.state}@{amount}").touch()

    def read(self) -> Balance:
        entries = []
        for match in filter(None, map(_ENTRY.fullmatch, names_in(self._folder))):
            usd = None if match[4] == "unknown" else int(match[4]) / _MICRO
            entries.append(Entry(match[1], int(match[2]), cast(State, match[3]), usd))
        entries.sort(key=lambda e: (_RANK[e.state], math.inf if e.usd is None else e.usd))
        return Balance({(entry.cell, entry.attempt): entry for entry in entries})


def affords(budget: float | None, taken: float, more: float | None) -> bool:
    return budget is None or not more or round(taken + more, 6) <= budget


@dataclass(frozen=True)
class BatchFolder:
    root: Path

    @property
    def state(self) -> Path:
        return self.root / ".batch"

    @property
    def claims(self) -> Path:
        return self.state / "claims"

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.state / "ledger")

    def lock(self, name: str = "budget") -> Claim:
        return wait_for_claim(self.claims / name)

    def finished(self) -> set[str]:
        """Holds the folder's name of every finished cell."""
        return set(names_in(self.root))

    def attempts_folder(self, cell: str) -> Path:
        return (self.state / "checks" if cell.startswith(CHECK) else self.root / ATTEMPTS) / cell

    def attempt(self, cell: str, number: int) -> Path:
        return self.attempts_folder(cell) / f"{cell}-a{number}"

    def attempt_numbers(self, cell: str) -> set[int]:
        numbers = (name.removeprefix(f"{cell}-a") for name in names_in(self.attempts_folder(cell)))
        return {int(number) for number in numbers if number.isdecimal()}
