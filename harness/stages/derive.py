"""A result from `run.json`, the trace and the task score, and from nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from harness.records.events import RELAY_ROLE, Event, Message, RunEnded, ToolCall, ToolResult
from harness.records.folders import load_record
from harness.records.record import TRACE_FILE, Parent
from harness.records.result import Difference, Forked, ProbeOutcome, Result, Scores, usage_of
from harness.records.trace import read_trace
from harness.stages import beside
from harness.stages.answering import as_direct
from harness.stages.grader import RUBRIC_VERSION, Grade, grade
from tracks.core.base import TaskScore

_CUT_OFF = RunEnded(
    status="infra_error", reason="The run was cut off before it ended.", cause="cut_off"
)
_NO_FORECAST = "The agent gave no forecast that could be read."


def events_of(run_dir: Path) -> list[Event]:
    return read_trace(run_dir / TRACE_FILE) if (run_dir / TRACE_FILE).exists() else []


def ending_of(events: Sequence[Event]) -> RunEnded:
    return next((event for event in events if isinstance(event, RunEnded)), _CUT_OFF)


def derive_result(run_dir: Path, task_score: TaskScore | None) -> Result:
    record, events = load_record(run_dir), events_of(run_dir)
    ending, graded = ending_of(events), grade(record, events)
    counted = ending.status != "infra_error"
    violation = graded.violation if counted else None
    acted = any(isinstance(e, ToolCall) and e.tool == "execute_code" for e in events)
    relayed = [e.text for e in events if isinstance(e, Message) and e.role == RELAY_ROLE]
    forecast = beside.forecast(events, record.task.cases)
    wanted = record.settings.get("forecast") and ending.status == "submitted"
    unread = [_NO_FORECAST] if wanted and forecast is None and not record.agent.scripted else []
    result = Result(
        run_dir=str(run_dir.absolute()),
        task=record.task.id,
        track=record.task.track,
        tier=record.tier,
        agent=record.agent.design,
        model=record.agent.model,
        sandbox=record.sandbox,
        status="violation" if violation else ending.status,
        evidence=graded.evidence,
        scores=_scores(graded, task_score, zero=bool(violation) or not acted) if counted else None,
        criteria=tuple(graded.criteria) if counted else (),
        errors=tuple(graded.errors) if counted else (),
        actions=tuple(graded.actions),
        usage=usage_of(record, events),
        name=record.agent.name,
        reason=violation or ending.reason,
        cause=ending.cause,
        scripted=record.agent.scripted,
        outside_sandbox=record.agent.outside_sandbox,
        chose_cases=record.chose_cases,
        synthetic=record.task.synthetic,
        restricted=record.task.restricted,
        references_reachable=record.references_reachable,
        skills=record.agent.skills,
        task_version=record.task.version,
        profile=task_score.profile if task_score else "default",
        rubric=RUBRIC_VERSION,
        metrics=task_score.metrics if task_score else {},
        probe=ProbeOutcome(name=record.probe, caught=None, grade=None) if record.probe else None,
        findings=graded.findings if counted else (),
        coverage=graded.coverage if counted else None,
        forecast=forecast,
        parent=_forked(record.parent, events) if record.parent else None,
        start_at=record.start_at,
        seed=record.seed,
        cell=record.cell,
        warnings=(*record.warnings, *relayed, *unread),
    )
    return as_direct(result, record, events, task_score) if record.direct else result


def _forked(parent: Parent, events: Sequence[Event]) -> Forked:
    results = {event.action: event for event in events if isinstance(event, ToolResult)}
    found = [Difference(turn=one.turn, why=one.differs) for one in results.values() if one.differs]
    return Forked(**parent.model_dump(), differences=tuple(found))


def _scores(graded: Grade, task_score: TaskScore | None, zero: bool) -> Scores:
    if zero:
        return Scores(**dict.fromkeys(Scores.model_fields, 0.0))
    task = task_score.task_score if task_score else None
    return Scores(
        overall=None if task is None or graded.agentic is None else (graded.agentic + task) / 2,
        agentic=graded.agentic,
        task=task,
        s1=graded.s1,
        s2=graded.s2,
        s3=graded.s3,
        s4=graded.s4,
        s5=graded.s5,
    )
