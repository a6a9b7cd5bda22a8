"""Read a folder of runs, and keep account of every run that gives no score."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from harness.base.errors import UserError
from harness.base.hashing import short_hash
from harness.base.stored import Stored, Versioned, load
from harness.records.folders import find_runs
from harness.records.record import RESULT_FILE, RUN_FILE, TASK_SCORE_FILE, RunRecord
from harness.records.result import Result
from harness.report.folder import inside
from harness.report.measures import SCORES
from harness.report.rows import EVIDENCE_GRADER, Row, by_question, rows_of
from tracks.core.base import TaskScore

BATCH_FILE = "batch.json"
ATTEMPTS = ".attempts"
_STRAY = "Not in the batch's present grid, so perhaps run with other settings."

Cause = Literal["infra_error", "unfinished", "missing", "damaged"]
CAUSES: dict[Cause, str] = {
    "infra_error": "Infrastructure faults",
    "unfinished": "Unfinished runs",
    "missing": "Missing cells",
    "damaged": "Damaged folders",
}


class _PlannedRun(Stored):
    id: str
    task: str
    track: str = ""
    tier: str
    name: str


class _Batch(Versioned):
    cells: tuple[_PlannedRun, ...]


@dataclass(frozen=True)
class Filter:
    """An empty part lets everything through."""

    tasks: tuple[str, ...] = ()
    tracks: tuple[str, ...] = ()
    tiers: tuple[str, ...] = ()

    def admits(self, task: str, track: str, tier: str) -> bool:
        parts = ((task, self.tasks), (track, self.tracks), (tier, self.tiers))
        return all(
            not wanted or value.casefold() in (name.casefold() for name in wanted)
            for value, wanted in parts
        )


@dataclass(frozen=True)
class Unscored:
    cause: Cause
    run: str
    """The folder, or for a missing cell, its id."""
    agent: str | None = None
    task: str | None = None
    tier: str | None = None
    reason: str = ""
    spoiled_by: str | None = None
    """For an infrastructure fault: the `cause` in its result."""


@dataclass(frozen=True)
class Spoiled:
    """An agent's runs that have no score. Its scores rest on the others, which may be easier."""

    agent: str
    runs: int
    scored: int
    causes: dict[str, int]
    """The commonest first."""


@dataclass
class Runs:
    root: Path
    share: bool
    wanted: Filter
    rows: list[Row] = field(default_factory=list)
    unscored: list[Unscored] = field(default_factory=list)
    forks: dict[str, Result] = field(default_factory=dict)
    """Scored runs that have a parent. They are never among `rows`."""

    def name(self, path: Path) -> str:
        return "/".join(path.parts[len(self.root.parts) :]) or "."

    def spoiled(self) -> list[Spoiled]:
        causes: dict[str, Counter[str]] = defaultdict(Counter)
        for run in self.unscored:
            if run.agent and run.spoiled_by:
                causes[run.agent][run.spoiled_by] += 1
        scored = Counter(agent for agent, _ in {(row.agent, row.id) for row in self.rows})
        return [
            Spoiled(agent, counts.total(), scored[agent], dict(counts.most_common()))
            for agent, counts in sorted(causes.items())
        ]

    def damaged(self, folder: Path, error: Exception) -> Unscored:
        """The reason can quote the file, and so is text to leave out when sharing."""
        reason = str(error).replace(f"{folder}{os.sep}", "").replace(str(folder), "The folder")
        return Unscored("damaged", self.name(folder), reason="" if self.share else reason)


def read_result(folder: Path) -> Result:
    return load(inside(folder, RESULT_FILE), Result)


def read_record(folder: Path) -> RunRecord:
    return load(inside(folder, RUN_FILE), RunRecord)


def load_runs(root: Path, wanted: Filter | None = None, share: bool = False) -> Runs:
    runs = Runs(root.resolve(), share, wanted or Filter())
    folders = find_runs(runs.root)
    below: dict[Path, dict[str, str | None]] = defaultdict(dict)
    for folder in folders:
        cell, name = _add_run(runs, folder), runs.name(folder)
        for parent in folder.parents[: len(folder.parts) - len(runs.root.parts)]:
            below[parent][name] = cell
    _part_recorded(runs)
    _add_writers_of_code(runs)
    unstarted = (file.parent for file in runs.root.glob(f"*/{BATCH_FILE}"))
    for folder in sorted({runs.root, *below, *unstarted}):
        if os.path.lexists(folder / BATCH_FILE) and not folder.is_symlink():
            _add_batch(runs, folder, below[folder])
    if not (runs.rows or runs.unscored or runs.forks):
        if folders:
            raise UserError(f"No run in {root} has that task, track and tier. Widen the filter.")
        raise UserError(f"{root} holds no run. Give the folder that `run` or `batch` wrote to.")
    return runs


def _add_run(runs: Runs, folder: Path, attempt: bool = False) -> str | None:
    """Returns the id of the run's cell, if it has one that can be read."""
    try:
        if os.path.lexists(folder / RESULT_FILE):
            result = read_result(folder)
            if runs.wanted.admits(result.task, result.track, result.tier):
                _add_result(runs, runs.name(folder), result, attempt)
            return result.cell
        record = read_record(folder)
    except UserError as error:
        runs.unscored.append(runs.damaged(folder, error))
        with suppress(UserError):
            return read_record(folder).cell
        return None
    if runs.wanted.admits(record.task.id, record.task.track, record.tier):
        about = (record.agent.name, record.task.id, record.tier)
        runs.unscored.append(Unscored("unfinished", runs.name(folder), *about))
    return record.cell


def _add_result(runs: Runs, name: str, result: Result, attempt: bool) -> None:
    """An attempt of a batch never counts: once it stands, the batch moves it to its cell."""
    lost = result.scores is None or result.status == "infra_error"
    if lost or attempt:
        reason = "" if runs.share or result.restricted else result.reason
        about = (result.name, result.task, result.tier, reason)
        cause = (result.cause or "unrecorded") if lost and not result.parent else None
        runs.unscored.append(Unscored("infra_error" if lost else "unfinished", name, *about, cause))
        return
    result = _without_text(result) if runs.share or result.restricted else result
    try:
        rows = rows_of(name, result)
    except ValueError as error:
        raise UserError(f"{RESULT_FILE} is damaged: {error}. `rescore` makes it again.") from None
    if result.parent:
        runs.forks[name] = result
    elif result.direct:
        runs.rows.append(_by_question(runs, rows[0]))
    else:
        runs.rows += rows


def _by_question(runs: Runs, row: Row) -> Row:
    try:
        return by_question(row, load(inside(runs.root / row.id, TASK_SCORE_FILE), TaskScore))
    except ValueError as error:
        raise UserError(
            f"{TASK_SCORE_FILE} is damaged: {error}. `rescore` makes it again."
        ) from None


def _part_recorded(runs: Runs) -> None:
    """Imported answers are no repeats of an agent that ran here under the same name."""
    ran = {row.agent for row in runs.rows if "recorded" not in row.flags}
    runs.rows = [
        replace(row, agent=f"{row.agent}, recorded")
        if "recorded" in row.flags and row.agent in ran
        else row
        for row in runs.rows
    ]


def _add_writers_of_code(runs: Runs) -> None:
    """Where a task was also asked directly, its runs in a sandbox stand beside those, too."""
    asked = {(row.task, row.task_version, row.profile) for row in runs.rows if row.answers}
    own = [r for r in runs.rows if not r.answers and r.clean and r.grader == EVIDENCE_GRADER]
    own = [row for row in own if (row.task, row.task_version, row.profile) in asked]
    tiers = Counter(agent for agent, _ in {(row.agent, row.tier) for row in own})
    for row in own:
        with suppress(UserError):  # it still counts in its own pool
            beside = _by_question(runs, row)
            # A run that broke the rules, or never acted, has 0 whatever its outputs score.
            answers = beside.answers if row.values["task"] else (0.0,) * len(beside.answers)
            values = {**beside.values, **dict.fromkeys(SCORES)}
            values |= dict.fromkeys(("overall", "task"), row.values["task"])
            name = f"{row.agent}, {row.tier}" if tiers[row.agent] > 1 else row.agent
            flags = (*row.flags, "writes_code")
            runs.rows.append(
                replace(beside, agent=name, flags=flags, values=values, answers=answers)
            )


def _without_text(result: Result) -> Result:
    """A finding may quote an output, and a hint anything."""
    blank = {"why": "", "pattern": "", "cases": ()}
    findings = tuple(finding.model_copy(update=blank) for finding in result.findings)
    parent = result.parent
    if parent and parent.hint:
        parent = parent.model_copy(update={"hint": f"left out, {short_hash(parent.hint)[:6]}"})
    return result.model_copy(update={"findings": findings, "parent": parent})


def _add_batch(runs: Runs, folder: Path, cells: Mapping[str, str | None]) -> None:
    """`cells` has the cell of each run below `folder`."""
    attempts = folder / ATTEMPTS
    for attempt in find_runs(attempts) if attempts.is_dir() and not attempts.is_symlink() else ():
        _add_run(runs, attempt, attempt=True)
    try:
        planned = load(inside(folder, BATCH_FILE), _Batch).cells
    except UserError as error:
        runs.unscored.append(runs.damaged(folder, error))
        return
    present, known = set(cells.values()), {None, *(cell.id for cell in planned)}
    runs.unscored += [
        Unscored("missing", cell.id, cell.name, cell.task, cell.tier)
        for cell in planned
        if cell.id not in present and runs.wanted.admits(cell.task, cell.track, cell.tier)
    ]
    if not present <= known:
        runs.rows = [
            row if cells.get(row.id) in known else replace(row, warnings=(*row.warnings, _STRAY))
            for row in runs.rows
        ]
