"""Read a folder of runs, and keep account of every run that gives no score."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness.base.errors import UserError
from harness.base.stored import Stored, Versioned, load
from harness.records.folders import walk_runs
from harness.records.result import Result
from harness.report.folder import inside
from harness.report.measures import SCORES
from harness.report.reading import Cause as Cause
from harness.report.reading import Found, Reader
from harness.report.reading import Unscored as Unscored
from harness.report.rows import EVIDENCE_GRADER, Row
from harness.report.setups import told_apart

BATCH_FILE = "batch.json"
ATTEMPTS = ".attempts"
_STRAY = "Not in the batch's present grid, so perhaps run with other settings."

CAUSES: dict[Cause, str] = {
    "infra_error": "Infrastructure faults",
    "unfinished": "Unfinished runs",
    "missing": "Runs not started",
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
        if not (self.tasks or self.tracks or self.tiers):
            return True
        parts = ((task, self.tasks), (track, self.tracks), (tier, self.tiers))
        return all(
            not wanted or value.casefold() in (name.casefold() for name in wanted)
            for value, wanted in parts
        )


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
    reader: Reader
    wanted: Filter
    rows: list[Row] = field(default_factory=list)
    unscored: list[Unscored] = field(default_factory=list)
    forks: dict[str, Result] = field(default_factory=dict)
    """Scored runs that have a parent. They are never among `rows`."""
    finished: dict[str, str] = field(default_factory=dict)
    """Each run that has a result, scored or not, with its stamp."""

    @property
    def root(self) -> Path:
        return self.reader.root

    def names(self, folder: Path) -> Iterator[str]:
        """Of the runs at or below `folder`."""
        start = len(os.path.join(self.root, ""))  # noqa: PTH118
        return (path[start:] or "." for path in walk_runs(folder))

    def add(self, found: Found) -> None:
        if found.about is None or self.wanted.admits(*found.about):
            self.rows += found.rows
            if found.unscored:
                self.unscored.append(found.unscored)
            if found.fork:
                self.forks[found.name] = found.fork
            if not found.unscored or found.unscored.cause == "infra_error":
                self.finished[found.name] = found.stamp

    def spoiled(self) -> list[Spoiled]:
        causes: dict[str, Counter[str]] = defaultdict(Counter)
        for run in self.unscored:
            if run.agent and run.spoiled_by:
                causes[run.agent][run.spoiled_by] += 1
        own = {(row.given_name, row.id) for row in self.rows} if causes else ()
        scored = Counter(agent for agent, _ in own)
        return [
            Spoiled(agent, counts.total(), scored[agent], dict(counts.most_common()))
            for agent, counts in sorted(causes.items())
        ]


def load_runs(
    root: Path | Sequence[Path],
    wanted: Filter | None = None,
    share: bool = False,
    but: Path | None = None,
) -> Runs:
    """`but` is where a report will be written, so the runs that were shared there do not count."""
    given = [root] if isinstance(root, Path) else root
    roots = list(dict.fromkeys(path.resolve() for path in given))
    runs = Runs(Reader(Path(os.path.commonpath(roots)), share), wanted or Filter())
    names = dict.fromkeys(name for path in roots for name in runs.names(path))
    if but is not None and (out := but.resolve()).is_dir():
        if any(path.is_relative_to(out) for path in roots):
            raise UserError(
                f"The report would replace its own runs in {but}. Choose another --out."
            )
        for name in runs.names(out) if out.is_relative_to(runs.root) else ():
            names.pop(name, None)
    found = _once(list(runs.reader.read_all(names)))
    for one in found:
        runs.add(one)
    runs.rows = told_apart(runs.rows)
    _part_recorded(runs)
    _add_writers_of_code(runs)
    for folder, cells in _batches(runs, roots, found).items():
        _add_batch(runs, folder, cells)
    if not (runs.rows or runs.unscored or runs.forks):
        place = ", ".join(map(str, given))
        if names:
            raise UserError(f"No run in {place} has that task, track and tier. Widen the filter.")
        raise UserError(f"{place} holds no run. Give the folder that `run` or `batch` wrote to.")
    return runs


def _once(found: Sequence[Found]) -> list[Found]:
    """A shared run counts once, and not at all beside the run that it was made from."""
    seen = {one.identity for one in found if not one.shared}
    firsts = {one.identity: one for one in reversed(found) if one.shared}
    return [
        f for f in found if not f.shared or (f.identity not in seen and firsts[f.identity] is f)
    ]


def _batches(
    runs: Runs, roots: Sequence[Path], found: Sequence[Found]
) -> dict[Path, dict[str, str | None]]:
    """Each batch's folder, with the cell of each run below it. It may have started none."""
    parents = {runs.root / parent for parent in {one.name.rpartition("/")[0] for one in found}}
    above = {folder for parent in parents for folder in (parent, *parent.parents)}
    unstarted = {file.parent for root in roots for file in root.glob(f"*/{BATCH_FILE}")}
    batches = {}
    for folder in sorted({*roots, *above, *unstarted}):
        asked_for = any(folder.is_relative_to(root) for root in roots)
        if asked_for and os.path.lexists(folder / BATCH_FILE) and not folder.is_symlink():
            prefix = "".join(f"{part}/" for part in folder.relative_to(runs.root).parts)
            batches[folder] = {one.name: one.cell for one in found if one.name.startswith(prefix)}
    return batches


def _part_recorded(runs: Runs) -> None:
    """Imported answers are no repeats of an agent that ran here under the same name."""
    if not any("recorded" in row.flags for row in runs.rows):
        return
    ran = {row.agent for row in runs.rows if "recorded" not in row.flags}
    runs.rows = [
        row._replace(agent=f"{row.agent}, recorded")
        if "recorded" in row.flags and row.agent in ran
        else row
        for row in runs.rows
    ]


def _add_writers_of_code(runs: Runs) -> None:
    """Where a task was also asked directly, its runs in a sandbox stand beside those, too."""
    asked = {(row.task, row.task_version, row.profile) for row in runs.rows if row.answers}
    own = [row for row in runs.rows if asked and (row.task, row.task_version, row.profile) in asked]
    own = [row for row in own if not row.answers and row.clean and row.grader == EVIDENCE_GRADER]
    tiers = Counter(agent for agent, _ in {(row.agent, row.tier) for row in own})
    for row in own:
        with suppress(UserError):  # it still counts in its own pool
            beside = runs.reader.by_question(row)
            # A run that broke the rules, or never acted, has 0 whatever its outputs score.
            answers = beside.answers if row.values["task"] else (0.0,) * len(beside.answers)
            values = {**beside.values, **dict.fromkeys(SCORES)}
            values |= dict.fromkeys(("overall", "task"), row.values["task"])
            name = f"{row.agent}, {row.tier}" if tiers[row.agent] > 1 else row.agent
            flags = (*row.flags, "writes_code")
            runs.rows.append(
                beside._replace(agent=name, flags=flags, values=values, answers=answers)
            )


def _add_batch(runs: Runs, folder: Path, cells: Mapping[str, str | None]) -> None:
    """`cells` has the cell of each run below `folder`."""
    attempts = folder / ATTEMPTS
    for attempt in runs.names(attempts) if attempts.is_dir() and not attempts.is_symlink() else ():
        runs.add(runs.reader.read(attempt, attempt=True))
    try:
        planned = load(inside(folder, BATCH_FILE), _Batch).cells
    except UserError as error:
        runs.unscored.append(runs.reader.damaged(str(folder.relative_to(runs.root)), error))
        return
    present, known = set(cells.values()), {None, *(cell.id for cell in planned)}
    runs.unscored += [
        Unscored("missing", cell.id, cell.name, cell.task, cell.tier)
        for cell in planned
        if cell.id not in present and runs.wanted.admits(cell.task, cell.track, cell.tier)
    ]
    if not present <= known:
        runs.rows = [
            row if cells.get(row.id) in known else row._replace(warnings=(*row.warnings, _STRAY))
            for row in runs.rows
        ]
