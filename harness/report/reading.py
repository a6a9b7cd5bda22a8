"""What a report takes from one run folder, and a cache of that for the next report."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from harness.base.errors import UserError
from harness.base.hashing import short_hash
from harness.base.settings import AgentSettings
from harness.records.record import RESULT_FILE, TASK_SCORE_FILE, RunRecord
from harness.records.result import Result
from harness.report.folder import code_version, read_record, read_result, read_task_score
from harness.report.rows import Row, by_question, rows_of
from harness.report.setups import setup_of
from harness.report.sharing import wordless
from tracks.catalog.finding import cache_dir

WORTH_CACHING = 200
"""Runs."""

Cause = Literal["infra_error", "unfinished", "missing", "damaged"]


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


class Found(NamedTuple):
    name: str
    about: tuple[str, str, str] | None
    """Its task, track and tier, if they can be read."""
    cell: str | None = None
    rows: tuple[Row, ...] = ()
    unscored: Unscored | None = None
    fork: Result | None = None
    identity: str = ""
    """The same for a run, its copies and what was shared of it."""
    shared: bool = False
    stamp: str = ""
    """It changes when the result does. Empty where there is none to rely on."""


@dataclass(frozen=True)
class Reader:
    root: Path
    share: bool

    def read_all(self, names: Iterable[str]) -> Iterator[Found]:
        """The cache lies in the user's own folder. A report's may come from anyone."""
        key = short_hash(f"{self.root} {self.share}")
        path, known, kept = cache_dir() / "reports" / key, dict[str, Found](), {}
        with suppress(Exception), path.open("rb") as file:  # a torn pickle raises anything
            known = pickle.load(file) if file.readline().strip().decode() == code_version() else {}
        fresh = 0
        for name in names:
            stamp, found = _stamp(f"{self.root}/{name}/{RESULT_FILE}"), known.get(name)
            if not (found and stamp and found.stamp == stamp):
                found, fresh = self.read(name, stamp), fresh + 1
            kept[name] = found
            yield found
        # Reading a few runs again is quicker than writing all anew.
        if fresh >= max(WORTH_CACHING, len(kept) // 50):
            with suppress(OSError):
                _keep(path, kept)

    def read(self, name: str, stamp: str = "", attempt: bool = False) -> Found:
        """An attempt of a batch never counts: once it stands, the batch moves it to its cell."""
        folder, record = self.root / name, None
        try:
            if not os.path.lexists(folder / RESULT_FILE):
                return _unfinished(name, read_record(folder))
            with suppress(UserError):  # the result alone gives the scores
                record = read_record(folder)
            found = self._finished(name, read_result(folder), record, attempt)
        except UserError as error:
            return Found(name, None, record.cell if record else None, (), self.damaged(name, error))
        return _identified(found, record)._replace(stamp=stamp) if record else found

    def damaged(self, name: str, error: Exception) -> Unscored:
        """The reason can quote the file, and so is text to leave out when sharing."""
        folder = self.root / name
        reason = str(error).replace(f"{folder}{os.sep}", "").replace(str(folder), "The folder")
        return Unscored("damaged", name, reason="" if self.share else reason)

    def by_question(self, row: Row) -> Row:
        try:
            return by_question(row, read_task_score(self.root / row.id))
        except ValueError as error:
            raise _bad(TASK_SCORE_FILE, error) from None

    def _finished(
        self, name: str, result: Result, record: RunRecord | None, attempt: bool
    ) -> Found:
        result = wordless(result) if self.share or result.restricted else result
        found = Found(name, (result.task, result.track, result.tier), result.cell)
        lost = result.scores is None or result.status == "infra_error"
        if lost or attempt:
            about = (name, result.name, result.task, result.tier, result.reason)
            cause = (result.cause or "unrecorded") if lost and not result.parent else None
            kind: Cause = "infra_error" if lost else "unfinished"
            return found._replace(unscored=Unscored(kind, *about, cause))
        usual = AgentSettings.default_name(result.agent, result.model)
        setup = setup_of(record) if record else None
        try:
            rows = rows_of(name, result, setup, result.name != usual)
        except ValueError as error:
            raise _bad(RESULT_FILE, error) from None
        if result.parent:
            return found._replace(fork=result)
        return found._replace(rows=(self.by_question(rows[0]),) if result.direct else tuple(rows))


def _bad(file: str, error: ValueError) -> UserError:
    return UserError(f"{file} is damaged: {error}. `rescore` makes it again.")


def _unfinished(name: str, record: RunRecord) -> Found:
    task = record.task
    unscored = Unscored("unfinished", name, record.agent.name, task.id, record.tier)
    return Found(name, (task.id, task.track, record.tier), record.cell, unscored=unscored)


def _identified(found: Found, record: RunRecord) -> Found:
    identity = f"{record.id} {record.started.timestamp()}"
    return found._replace(identity=identity, shared=record.shared)


def _stamp(path: str) -> str:
    try:
        found = os.lstat(path)
    except OSError:
        return ""
    return f"{found.st_ino} {found.st_size} {found.st_ctime_ns}"


def _keep(path: Path, found: dict[str, Found]) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(f"{code_version()}\n".encode())
            pickle.dump(found, file, pickle.HIGHEST_PROTOCOL)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
