"""A run without any text or image, as a run folder that can be reported on again.

Each part is copied by name, so that a key which a later release adds is not shared by accident.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from harness.base.errors import UserError
from harness.base.hashing import short_hash
from harness.records.record import RESULT_FILE, RUN_FILE, TASK_SCORE_FILE, RunRecord
from harness.records.result import Result
from harness.report.folder import read_record, read_result, read_task_score
from harness.report.setups import without_text
from tracks.core.base import CaseScore, TaskScore

SHARED = "results"
"""The folder of a report for sharing that holds them."""
_OF_A_RESULT = (
    *("task", "track", "tier", "agent", "model", "name", "sandbox", "status", "cause", "evidence"),
    *("scores", "usage", "coverage", "start_at", "seed", "cell", "skills", "warnings"),
    *("scripted", "outside_sandbox", "direct", "recorded", "chose_cases", "synthetic"),
    *("restricted", "references_reachable", "task_version", "profile", "rubric"),
)
_OF_A_RECORD = ("id", "started", "tier", "limits", "sandbox", "probe", "start_at", "seed", "cell")
_OF_A_TASK = ("id", "track", "output_file", "synthetic", "restricted", "version")


def _some(model: BaseModel, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(model, name) for name in names}


def _blank(model: BaseModel | None, **blanks: Any) -> Any:
    return model and model.model_copy(update=blanks or {"why": ""})


def _numbers(metrics: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in metrics.items() if v is None or isinstance(v, int | float)}


def wordless(result: Result) -> Result:
    def reasonless(graded: Any) -> dict[str, Any]:
        return {name: tuple(map(_blank, getattr(graded, name))) for name in ("criteria", "errors")}

    parent, judged = result.parent, result.judged
    hint = parent and parent.hint and f"left out, {short_hash(parent.hint)[:6]}"
    return Result(
        **_some(result, _OF_A_RESULT),
        **reasonless(result),
        run_dir="",
        actions=tuple(map(_blank, result.actions)),
        metrics=_numbers(result.metrics),
        judged=judged and _blank(judged, **reasonless(judged)),
        probe=_blank(result.probe),
        findings=tuple(_blank(one, why="", pattern="", cases=()) for one in result.findings),
        forecast=_blank(result.forecast, doubted_cases=()),
        parent=_blank(parent, run_dir="", hint=hint),
    )


def _record(record: RunRecord) -> RunRecord:
    task = {**_some(record.task, _OF_A_TASK), "cases": ()}
    parts = {"task": task, "agent": _blank(record.agent, models={}), "shared": True}
    return RunRecord(**_some(record, _OF_A_RECORD), **parts, settings=without_text(record))


def _task_score(score: TaskScore) -> TaskScore:
    """Cases are numbered in the order of their names, which is how questions are paired."""
    cases = {
        f"{number:06}": CaseScore(status=case.status, score=case.score)
        for number, (_, case) in enumerate(sorted(score.cases.items()), 1)
    }
    kept = {"profile": score.profile, "metrics": _numbers(score.metrics), "cases": cases}
    return TaskScore(task_score=score.task_score, **kept)


def shared_files(folder: Path) -> Iterator[tuple[str, str]]:
    """Each file's name and content. What cannot be read is left out, as it is from the tables."""
    parts = (
        (RESULT_FILE, lambda: wordless(read_result(folder))),
        (RUN_FILE, lambda: _record(read_record(folder))),
        (TASK_SCORE_FILE, lambda: _task_score(read_task_score(folder))),
    )
    for name, make in parts:
        with suppress(UserError):
            yield name, make().model_dump_json() + "\n"
