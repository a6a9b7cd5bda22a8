"""From a run folder to its result. The agent's model is never called, so it can be done again."""

from __future__ import annotations

import contextlib
import json
import os
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.base.errors import UserError
from harness.base.hashing import inputs_hash, output_hashes, task_version
from harness.base.settings import Gate, ModelSettings, ungated
from harness.base.stored import save
from harness.machine.disk import entries_under
from harness.records.events import Event, Submission
from harness.records.folders import load_record
from harness.records.record import (
    OUTPUTS,
    PICTURES,
    RESULT_FILE,
    TASK_SCORE_FILE,
    TEXTS_FILE,
    TRACE_FILE,
    WORKSPACE,
    RunRecord,
)
from harness.records.result import Result
from harness.records.trace import Trace
from harness.runs.probes import plant, probe_outcome
from harness.scoring import Scorer, ensure_scorable
from harness.stages.answering import with_costs
from harness.stages.derive import derive_result, ending_of, events_of
from tracks.catalog.finding import find_task
from tracks.core.base import TaskScore
from tracks.core.errors import MissingExtra, TaskError
from tracks.core.task import Task

_PICTURES, _TEXTS = 3, 10


class CannotScore(UserError):
    """The task or the outputs are no longer those of the run, so a score would be wrong."""


@dataclass(frozen=True)
class Scored:
    result: Result
    task_score: TaskScore | None


def finish(
    run_dir: Path,
    scorer: Scorer | None = None,
    judge: ModelSettings | None = None,
    prune: int | None = None,
    gate: Gate = ungated,
    trusted: Collection[str] = (),
) -> Result:
    """Score a run that is no longer live, and write `result.json`.

    A live run passes the `scorer` that it already has; otherwise the task is found again.
    """
    scored = score_run(run_dir, scorer, trusted)
    result = scored.result
    if scored.task_score is not None:
        save(run_dir / TASK_SCORE_FILE, scored.task_score)
    save(run_dir / RESULT_FILE, result)  # before the judge, which may be slow or fail
    if result.scores is None:
        return result
    if judge is not None and not result.direct:
        from harness.judge.judging import judge_run

        result = result.model_copy(update={"judged": judge_run(run_dir, result, judge, gate)})
        save(run_dir / RESULT_FILE, result)
    if prune is not None:
        prune_workspace(run_dir / WORKSPACE, load_record(run_dir), prune)
    return result


def score_run(run_dir: Path, scorer: Scorer | None = None, trusted: Collection[str] = ()) -> Scored:
    """`trusted` never comes from the run's folder, which may be a stranger's too."""
    record, events = load_record(run_dir), events_of(run_dir)
    if ending_of(events).status == "infra_error":
        return Scored(derive_result(run_dir, None), None)
    workspace = run_dir.absolute() / WORKSPACE
    opened = nullcontext((scorer, record.task.version)) if scorer else _scorer_for(record, trusted)
    with opened as (scoring, version):
        _check_submission(run_dir, workspace, events, scoring)
        task_score = scoring.score(workspace, OUTPUTS)
        probe = probe_outcome(record, workspace, scoring, task_score)
        if not record.task.restricted:
            _draw_worst(run_dir.absolute() / PICTURES, workspace, task_score, scoring)
    if record.direct:
        task_score = with_costs(task_score, record, events)
    result = derive_result(run_dir, task_score)
    changed = ("Scored against a later version of the task.",) * (version != record.task.version)
    update = {"probe": probe, "task_version": version, "warnings": (*result.warnings, *changed)}
    return Scored(result.model_copy(update=update), task_score)


@contextmanager
def _scorer_for(record: RunRecord, trusted: Collection[str]) -> Iterator[tuple[Scorer, str]]:
    """A scorer for the task that has the run's very inputs, and that task's version now."""
    for name in filter(None, (record.task.folder, record.task.id)):
        try:
            clean = find_task(name)
            task = plant(clean, record.probe, record.seed) if record.probe else clean
            if _same_inputs(task, record):
                break
        except MissingExtra as error:
            raise CannotScore(str(error)) from None
        except TaskError:
            continue
    else:
        raise CannotScore(
            f"The task {record.task.id} is gone from {record.task.folder or 'this machine'}, or "
            "its inputs have changed. Put it back, or name its parent folder in MEDSTAGE_TASKS."
        )
    ensure_scorable(task, trusted)
    with Scorer(task, trusted) as scorer:
        yield scorer, task_version(clean)


def _same_inputs(task: Task[Any], record: RunRecord) -> bool:
    return task.spec.track == record.task.track and inputs_hash(task) == record.task.inputs_hash


def _check_submission(
    run_dir: Path, workspace: Path, events: Sequence[Event], scorer: Scorer
) -> None:
    """Record the check of every output, unless the trace already ends in the same."""
    if not workspace.is_dir():
        raise CannotScore(f"{workspace} is gone. Copy the whole run folder.")
    checks = scorer.check_all(workspace, OUTPUTS)
    now = Submission(cases=checks, hashes=output_hashes(scorer.task, workspace, OUTPUTS))
    earlier = next((e for e in reversed(events) if isinstance(e, Submission)), None)
    if earlier and (case := _edited_case(earlier, now)):
        raise CannotScore(f"{workspace / OUTPUTS / case} has changed since the run. Restore it.")
    if earlier is None or earlier.cases != checks:
        with closing(Trace(run_dir / TRACE_FILE)) as trace:
            trace.append(now)


def _edited_case(then: Submission, now: Submission) -> str | None:
    for case, check in then.cases.items():
        came_or_went = (check.status == "missing") != (now.cases[case].status == "missing")
        if came_or_went or (then.hashes and then.hashes.get(case) != now.hashes.get(case)):
            return case
    return None


def _draw_worst(pictures: Path, workspace: Path, task_score: TaskScore, scorer: Scorer) -> None:
    pictures.mkdir(exist_ok=True)
    for earlier in pictures.glob("*.png"):
        earlier.unlink()
    scores = {id_: case.score for id_, case in task_score.cases.items() if case.score is not None}
    worst = sorted(scores, key=scores.__getitem__)
    for case in worst[:_PICTURES]:
        scorer.draw(case, workspace, OUTPUTS, pictures / f"{case}.png")
    texts = {case: scorer.texts(case, workspace, OUTPUTS) for case in worst[:_TEXTS]}
    if any(texts.values()):
        (pictures / TEXTS_FILE).write_text(json.dumps(texts))


def prune_workspace(workspace: Path, record: RunRecord, over_bytes: int) -> None:
    """Delete files over `over_bytes`, but not the plan, nor any file that is scored."""
    root = workspace.resolve()
    scored = (root / OUTPUTS / case / record.task.output_file for case in record.task.cases)
    needed = {_target(path) for path in scored}
    for path, found in entries_under(root):
        spared = path in needed or path.startswith(f"{root}/plan/")
        if stat.S_ISREG(found.st_mode) and found.st_size > over_bytes and not spared:
            with contextlib.suppress(OSError):
                Path(path).unlink()


def _target(path: Path) -> str:
    try:
        return os.path.realpath(path)
    except RecursionError:  # a long chain of links, which scoring has refused
        return str(path)
