"""Settle attempts that are no longer live: count their cost, and publish the one that ended.

Every step can be done again, so a process may be killed between any two.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.base.errors import UserError
from harness.base.settings import Fork, Gate, RunSettings
from harness.base.stored import save
from harness.batch.claims import names_in, try_claim
from harness.batch.folder import ATTEMPTS, CHECK, BatchFolder, Entry
from harness.judge.asking import JUDGE_TRACE
from harness.records.events import Event, ModelReply, ModelRequest
from harness.records.folders import load_record, load_result
from harness.records.record import RESULT_FILE, RUN_FILE, TRACE_FILE
from harness.records.result import total, unanswered_cost
from harness.records.trace import read_trace
from harness.runs.finish import finish
from harness.stages.derive import ending_of


def whole_trace(run_dir: Path, name: str = TRACE_FILE) -> list[Event] | None:
    """None for a damaged trace. One that cannot be read just now may be whole, so that raises."""
    try:
        return read_trace(run_dir / name)
    except UserError as error:
        if isinstance(error.__context__, FileNotFoundError):
            return []
        if isinstance(error.__context__, OSError):
            raise error.__context__ from None
        return None


def cost_of(events: Sequence[Event]) -> tuple[float, bool]:
    """What is known to be spent, with the most that lost answers add; and whether that is all."""
    replies = (event for event in events if isinstance(event, ModelReply))
    parts = [reply.cost_usd for reply in replies if not (reply.reused or reply.replayed)]
    parts.append(unanswered_cost(events))
    return total(part or 0.0 for part in parts) or 0.0, None not in parts


def _sent(events: Sequence[Event]) -> list[Event]:
    """A request that would pass the budget is in the trace, but was never made."""
    requests = [event for event in events if isinstance(event, ModelRequest)]
    refused = requests[-1] if requests and ending_of(events).cause == "budget" else None
    return [event for event in events if event is not refused]


def close(folder: BatchFolder, entry: Entry, run_dir: Path | None = None) -> Entry:
    """Enter an attempt's cost in the ledger. Where it is unknown, what was reserved stands."""
    run_dir = run_dir or folder.attempt(entry.cell, entry.attempt)
    events, judged = whole_trace(run_dir), whole_trace(run_dir, JUDGE_TRACE)
    known, complete = cost_of([*_sent(events or ()), *(judged or ())])
    complete = complete and events is not None and judged is not None
    if events and not any(isinstance(event, ModelReply) for event in events):
        # A user's agent may have called a model by itself.
        complete = complete and not load_record(run_dir).agent.outside_sandbox
    usd = known if complete else max(known, entry.usd) if entry.usd else None
    ended = ending_of(events or ()).status != "infra_error" or entry.cell.startswith(CHECK)
    closed = Entry(entry.cell, entry.attempt, "ended" if ended else "lost", usd)
    folder.ledger.add(closed)
    return closed


def settle(folder: BatchFolder, cell: str) -> list[Entry]:
    """Close the attempts that the ledger has as open, or lacks. Hold the cell's claim for it."""
    entries = {entry.attempt: entry for entry in folder.ledger.read().attempts_of(cell)}
    for number in folder.attempt_numbers(cell) - entries.keys():
        entries[number] = Entry(cell, number, "open", None)
    closed = [close(folder, entry) for entry in entries.values() if entry.state == "open"]
    for entry in closed:
        run_dir = folder.attempt(cell, entry.attempt)
        if entry.state == "lost" and not (run_dir / RESULT_FILE).exists():
            with contextlib.suppress(OSError, UserError):  # only for those who read the folder
                finish(run_dir)
    return closed


def furthest(run_dirs: Iterable[Path]) -> Fork | None:
    """The end of the attempt with the most replies, unless those led to a provider's block."""
    ends: list[tuple[int, Fork]] = []
    for run_dir in run_dirs:
        events = whole_trace(run_dir) or []
        turns = [event.turn for event in events if isinstance(event, ModelReply)]
        if ending_of(events).cause == "safety_block":
            ends.clear()
        elif turns:
            ends.append((len(turns), Fork(run=run_dir, at=max(turns) + 1)))
    return max(ends, key=lambda end: end[0])[1] if ends else None


def awaiting_score(folder: BatchFolder, cell: str) -> Entry | None:
    """The first attempt that ended, if it is not yet published."""
    numbers = folder.attempt_numbers(cell)
    entries = folder.ledger.read().attempts_of(cell) if numbers else []
    ended = [entry for entry in entries if entry.state == "ended" and entry.attempt in numbers]
    return min(ended, key=lambda entry: entry.attempt, default=None)


def publish(
    folder: BatchFolder, entry: Entry, settings: RunSettings, gate: Gate, scored: bool
) -> None:
    """Score the attempt if need be, and move it into sight, which finishes its cell."""
    run_dir, target = folder.attempt(entry.cell, entry.attempt), folder.root / entry.cell
    if not scored:  # even a result does not show that judging and pruning were done
        finish(run_dir, None, settings.judge, settings.prune, gate, settings.trust_code)
    close(folder, entry)  # the judge may have added to the cost
    save(run_dir / RUN_FILE, load_record(run_dir).model_copy(update={"id": target.name}))
    save(run_dir / RESULT_FILE, load_result(run_dir).model_copy(update={"run_dir": str(target)}))
    run_dir.rename(target)
    with contextlib.suppress(OSError):
        run_dir.parent.rmdir()


def recount(folder: BatchFolder, cells: Iterable[str]) -> None:
    """Enter the run folders that the ledger lacks, as after a copy that left it behind."""
    finished, tried = folder.finished().intersection(cells), names_in(folder.root / ATTEMPTS)
    entered = {entry.cell for entry in folder.ledger.read().entries.values()}
    for cell in finished.union(name for name in tried if not name.startswith(".")) - entered:
        if claim := try_claim(folder.claims / cell):
            with claim:
                settle(folder, cell)
                if cell in finished:
                    number = max(folder.attempt_numbers(cell), default=0) + 1
                    close(folder, Entry(cell, number, "open", None), folder.root / cell)


def withdraw_unscored(folder: BatchFolder, cells: Iterable[str]) -> None:
    """A run folder in sight that has lost its result becomes an attempt again, to be scored."""
    for cell in folder.finished().intersection(cells):
        if (folder.root / cell / RESULT_FILE).exists():
            continue
        if claim := try_claim(folder.claims / cell):
            with claim, contextlib.suppress(FileNotFoundError):
                _withdraw(folder, cell)


def _withdraw(folder: BatchFolder, cell: str) -> None:
    if RESULT_FILE in names_in(folder.root / cell):
        return
    entries = folder.ledger.read().attempts_of(cell)
    used = {entry.attempt for entry in entries} | folder.attempt_numbers(cell)
    ended = (entry.attempt for entry in entries if entry.state == "ended")
    if ending_of(whole_trace(folder.root / cell) or ()).status == "infra_error":
        raise UserError(f"{folder.root / cell} has no whole run. Delete it to run its cell again.")
    number = max(ended, default=max(used, default=0) + 1)
    folder.attempts_folder(cell).mkdir(parents=True, exist_ok=True)
    (folder.root / cell).rename(folder.attempt(cell, number))
    close(folder, Entry(cell, number, "open", None))
