"""Derive a stored run's result again, and keep the earlier one."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from harness.base.errors import UserError
from harness.base.settings import ModelSettings
from harness.base.stored import load, save, write_atomically
from harness.records.events import RunEnded
from harness.records.folders import load_record, load_result
from harness.records.record import EARLIER, RESULT_FILE, TASK_SCORE_FILE
from harness.records.result import Result
from harness.runs.finish import CannotScore, Scored, score_run
from harness.stages.derive import derive_result, events_of
from tracks.core.base import TaskScore


@dataclass(frozen=True)
class Rescored:
    before: Result | None
    after: Result
    note: str = ""

    @property
    def changed(self) -> bool:
        return self.before != self.after


def rescore(
    run_dir: Path, judge: ModelSettings | None = None, trusted: Collection[str] = ()
) -> Rescored:
    """Without `judge`, an earlier judgement stays as it is."""
    before = _readable_result(run_dir)
    if before is None and not any(isinstance(event, RunEnded) for event in events_of(run_dir)):
        raise UserError("The run has not ended: it is still live, or it was cut off.")
    if judge is not None:
        from harness.models.checks import check_model

        task = load_record(run_dir).task
        check_model(judge, task.endpoints if task.restricted else None)
    try:
        scored, note = score_run(run_dir, None, trusted), ""
    except CannotScore as reason:
        if before is None:
            raise
        scored, note = (
            _with_stored_task_score(run_dir, before),
            f"The task score was kept. {reason}",
        )
    judged = before.judged if before else None
    if judge is not None and scored.result.scores is not None and not scored.result.direct:
        from harness.judge.judging import judge_run

        judged = judge_run(run_dir, scored.result, judge)
    after = scored.result.model_copy(update={"judged": judged})
    _keep_earlier(run_dir)
    if scored.task_score is not None:
        save(run_dir / TASK_SCORE_FILE, scored.task_score)
    save(run_dir / RESULT_FILE, after)
    return Rescored(before, load_result(run_dir), note)


def _readable_result(run_dir: Path) -> Result | None:
    try:
        return load_result(run_dir)
    except UserError:  # absent or damaged: the trace can make it again
        return None


def _with_stored_task_score(run_dir: Path, before: Result) -> Scored:
    stored = run_dir / TASK_SCORE_FILE
    task_score = load(stored, TaskScore) if stored.exists() else None
    if task_score is None and before.scores is not None and before.scores.task is not None:
        facts = {"profile": before.profile, "metrics": before.metrics}
        task_score = TaskScore.model_validate({"task_score": before.scores.task, **facts})
    kept = {name: getattr(before, name) for name in ("probe", "task_version", "warnings")}
    return Scored(derive_result(run_dir, task_score).model_copy(update=kept), None)


def _keep_earlier(run_dir: Path) -> None:
    """Copy the result to `earlier/result-N.json`, unless the newest copy is the same."""
    if not (run_dir / RESULT_FILE).exists():
        return
    folder, text = run_dir / EARLIER, (run_dir / RESULT_FILE).read_text("utf-8", "replace")
    folder.mkdir(exist_ok=True)
    number = 0
    while (folder / f"result-{number + 1}.json").exists():
        number += 1
    if not number or (folder / f"result-{number}.json").read_text("utf-8") != text:
        write_atomically(folder / f"result-{number + 1}.json", text)
