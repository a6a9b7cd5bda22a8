"""Where a batch stands, and which cells are to be run next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from harness.base.stored import Stored, Versioned
from harness.batch import attempts
from harness.batch.claims import names_in, seems_held, try_claim
from harness.batch.faults import Faults
from harness.batch.folder import Balance, BatchFolder, affords
from harness.batch.manifest import Manifest
from harness.batch.plan import Cell
from harness.batch.start import Start

State = Literal["finished", "running", "unscored", "failed", "waiting"]
STATES: tuple[State, ...] = ("finished", "running", "unscored", "failed", "waiting")


@dataclass(frozen=True)
class Backlog:
    balance: Balance
    cells: list[Cell]
    """Not finished, not given up, and not beyond what is left of the budget."""
    startable: list[Cell]
    """Those of them that are not live, and that can be paid for beside the live ones."""
    unscored: set[str]
    """The folders of those that need only their score."""


def read_backlog(start: Start) -> Backlog:
    folder, plan, budget = start.folder, start.plan, start.plan.grid.budget
    balance, finished = folder.ledger.read(), folder.finished()
    given_up = start.faults.given_up()
    live = {entry.cell for entry in balance.having("open")}
    unscored = {
        entry.cell
        for entry in balance.having("ended")
        if entry.cell not in finished and folder.attempt(entry.cell, entry.attempt).exists()
    }
    finished = folder.finished()  # one of those may just have been published

    def fits(cell: Cell, taken: float) -> bool:
        return cell.folder in unscored or affords(budget, taken, plan.agents[cell.name].bound)

    spent, committed = balance.spent, balance.committed
    cells = [
        cell
        for cell in plan.cells
        if cell.folder not in finished
        and (cell.folder in live or (not given_up.why(cell) and fits(cell, spent)))
    ]
    # A cell that failed waits for the others: its fault may have passed by then.
    failures = Counter(fault.cell for fault in given_up.faults if fault.kind != "interrupted")
    cells.sort(key=lambda cell: (cell.folder not in unscored, failures[cell.id]))
    startable = [cell for cell in cells if cell.folder not in live and fits(cell, committed)]
    return Backlog(balance, cells, startable, unscored)


def settle_dead(start: Start, spare: Collection[str] = ()) -> list[str]:
    """Close the attempts of workers that died, so that their cells and money are free again."""
    folder, settled = start.folder, []
    for name in {entry.cell for entry in folder.ledger.read().having("open")}:
        if name in spare or (claim := try_claim(folder.claims / name)) is None:
            continue
        with claim:
            closed = attempts.settle(folder, name)
        settled += [name] * bool(closed)
        cell = next((cell for cell in start.plan.cells if cell.folder == name), None)
        if cell and any(entry.state == "lost" for entry in closed):
            start.faults.note(cell, "cut", "Its worker was killed.")
    return settled


class CellStatus(Cell):
    state: State
    lost_attempts: int
    reason: str | None
    """Of its last fault in the latest start of the batch, unless it has finished since."""


class Money(Stored):
    budget_usd: float | None
    spent_usd: float | None
    """With the checks and the lost attempts. None if a price, or the ledger, is missing."""
    lost_usd: float | None
    reserved_usd: float | None
    """For attempts that are live, or that were killed and are not yet counted."""


class Status(Versioned):
    runs: str
    sandbox: str
    counts: dict[State, int]
    lost_attempts: int
    cost: Money
    cells: tuple[CellStatus, ...]


def read_status(folder: BatchFolder, manifest: Manifest, faults: Faults | None = None) -> Status:
    claimed, finished = set(names_in(folder.claims)), folder.finished()
    balance = folder.ledger.read()
    entered = {entry.cell for entry in balance.having("ended")}
    counted = all(cell.folder in entered for cell in manifest.cells if cell.folder in finished)
    lost = Counter(entry.cell for entry in balance.having("lost"))
    ended = {entry.cell: entry for entry in balance.having("ended") if entry.cell not in finished}
    given_up = (faults or _latest_faults(folder, manifest)).given_up()
    last = {fault.cell: fault for fault in given_up.faults if fault.kind != "interrupted"}

    def describe(cell: Cell) -> CellStatus:
        final = given_up.why(cell)
        fault = None if cell.folder in finished else last.get(cell.id, final)
        state: State = "failed" if final else "waiting"
        if cell.folder in finished:
            state = "finished"
        elif cell.folder in claimed and seems_held(folder.claims / cell.folder):
            state = "running"
        elif (entry := ended.get(cell.folder)) and folder.attempt(
            entry.cell, entry.attempt
        ).exists():
            state = "unscored"
        reason = fault.reason if fault else None
        return CellStatus(**vars(cell), state=state, lost_attempts=lost[cell.folder], reason=reason)

    cells = tuple(map(describe, manifest.cells))
    counts = Counter(cell.state for cell in cells)
    return Status(
        runs=str(folder.root),
        sandbox=manifest.sandbox,
        counts={state: counts[state] for state in STATES},
        lost_attempts=lost.total(),
        cost=_money(balance, manifest.budget, counted),
        cells=cells,
    )


def _latest_faults(folder: BatchFolder, manifest: Manifest) -> Faults:
    latest = max(names_in(folder.state / "starts"), default="none")
    return Faults(folder.state / "starts" / latest / "faults", manifest.max_attempts)


def _money(balance: Balance, budget: float | None, counted: bool) -> Money:
    return Money(
        budget_usd=budget,
        spent_usd=balance.total("lost", "ended") if counted else None,
        lost_usd=balance.total("lost"),
        reserved_usd=balance.total("open"),
    )
