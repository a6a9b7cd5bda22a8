"""Runs as a data frame."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import warn

from harness.base.errors import UserError
from harness.records.result import Result, Scores, spending
from harness.report import timeline
from harness.report.folder import read_record, read_result, read_task_score
from harness.report.loading import load_runs
from harness.report.measures import CODES
from harness.report.setups import flattened

if TYPE_CHECKING:
    from pandas import DataFrame

Columns = dict[str, Any]
_OF_A_RUN = (
    *("model", "track", "status", "cause", "sandbox", "start_at", "evidence", "rubric", "profile"),
    *("task_version", "scripted", "synthetic", "restricted", "outside_sandbox"),
    "references_reachable",
)


def table(roots: Sequence[Path], per: str) -> DataFrame:
    from pandas import DataFrame

    if per not in _ROWS:
        raise UserError(f"A table has a row per run, action or case, and not per {per!r}.")
    runs = load_runs(roots)
    names = {row.id: row.agent for row in reversed(runs.rows)}
    lines = []
    for run in runs.finished:
        folder = runs.root / run
        result = read_result(folder)
        keys = {
            "run": run,
            "name": names.get(run, result.name),
            "task_id": result.task,
            "tier": result.tier,
            "seed": result.seed,
            "probe": result.probe and result.probe.name,
            "parent": result.parent and result.parent.id,
        }
        lines += [keys | line for line in _ROWS[per](folder, result)]
    for one in (one for one in runs.unscored if one.cause == "damaged"):
        warn(f"Skipped {one.run}. {one.reason}", stacklevel=3)
    return DataFrame(lines)


def _run(folder: Path, result: Result) -> Iterator[Columns]:
    line = {"agent": result.agent, **{name: getattr(result, name) for name in _OF_A_RUN}}
    line |= result.scores.model_dump() if result.scores else dict.fromkeys(Scores.model_fields)
    codes = {error.code for error in result.errors}
    line |= {code: code in codes if result.scores else None for code in CODES}
    line["errors"] = " ".join(f"{error.code}:{error.kind}" for error in result.errors)
    line |= result.usage.model_dump(exclude={"roles"})
    for name in ("probe", "coverage", "forecast"):
        if part := getattr(result, name):
            line |= flattened(part.model_dump(exclude={"name", "why"}), f"{name}.")
    if result.judged:
        line |= {f"judged.{name}": getattr(result.judged, name) for name in ("s1", "s2", "s3")}
    line |= flattened(result.metrics, "metrics.")
    with suppress(UserError):
        record = read_record(folder)
        line |= {"started": record.started, **record.limits.model_dump()}
        line |= flattened(record.settings, "settings.")
    yield line


def _actions(folder: Path, result: Result) -> Iterator[Columns]:
    """Without a trace, as of a shared run, only the turn and the stage are known."""
    turns = timeline.turns((), result)
    with suppress(UserError):
        turns = timeline.turns(timeline.read_events(folder), result)
    for turn in turns:
        replies = [part for part in turn.parts if part.type == "model_reply" and not part.replayed]
        for place, action in enumerate(turn.actions):
            done, own = action.result, () if place else replies  # a reply is paid for once
            yield {
                "turn": turn.number,
                "action": action.call.action,
                "stage": action.tag and action.tag.stage,
                "why": action.tag and action.tag.why,
                "tool": action.call.tool or None,
                "code": action.text or None,
                "given": action.call.given,
                "exit_code": done and done.exit_code,
                "failed": done and action.failed,
                "seconds": done and done.seconds,
                **spending(own).model_dump(),
            }


def _cases(folder: Path, result: Result) -> Iterator[Columns]:
    with suppress(UserError):  # a run without a score has no cases
        for name, case in read_task_score(folder).cases.items() if result.scores else ():
            told = {"case": name, **case.model_dump(exclude={"metrics"})}
            yield told | dict(flattened(case.metrics, "metrics."))


_ROWS: dict[str, Callable[[Path, Result], Iterator[Columns]]] = {
    "run": _run,
    "action": _actions,
    "case": _cases,
}
