"""The result of a run that had no sandbox. It has no S1-S3, and its Overall is its accuracy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from harness.records.events import Answered, Event, ModelReply, Submission
from harness.records.record import RunRecord
from harness.records.result import Criterion, Result, RunError, Scores, spending
from tracks.core.base import TaskScore

_TURNS_CITED = 20


def as_direct(
    result: Result, record: RunRecord, events: Sequence[Event], task_score: TaskScore | None
) -> Result:
    """`result` is what the rules for a sandbox made of the run."""
    cases = record.task.cases
    replies = [event for event in events if isinstance(event, ModelReply)]
    answered = [event for event in events if isinstance(event, Answered)]
    usage = result.usage.model_copy(update={"turns": len(answered)})
    if record.agent.recorded and not replies:
        usage = usage.model_copy(update={"cost_usd": None})
    common = {"direct": True, "recorded": record.agent.recorded, "evidence": "events"}
    result = result.model_copy(update={**common, "usage": usage, "coverage": None})
    submission = next((e for e in reversed(events) if isinstance(e, Submission)), None)
    if result.scores is None or submission is None:
        return result
    checks = {turn: submission.cases[case] for turn, case in enumerate(cases, 1)}
    missing = [turn for turn, check in checks.items() if check.status != "ok"]
    unclear = [turn for turn, check in checks.items() if check.status == "ok" and check.implausible]
    lacks = f"{len(missing):,} of {len(cases):,} questions have no answer."
    hedges = f"{len(unclear):,} of {len(cases):,} replies commit to no single answer."
    accuracy = task_score.task_score if task_score else None
    shares = {"s4": 1 - len(missing) / len(cases), "s5": 1 - len(missing + unclear) / len(cases)}
    unknown = dict.fromkeys(("agentic", "s1", "s2", "s3"))
    faults = (
        ("s4.complete", "partial", missing, lacks),
        ("s5.valid", "malformed", unclear, hedges),
    )
    update = {
        "scores": Scores(overall=accuracy, task=accuracy, **unknown, **shares),
        "criteria": tuple(
            Criterion(id=name, met=not turns, turns=tuple(turns[:_TURNS_CITED]), why=why)
            for name, _, turns, why in faults
        ),
        "errors": tuple(
            RunError(
                code="E5", kind=kind, stage="submit", turns=tuple(turns[:_TURNS_CITED]), why=why
            )
            for _, kind, turns, why in faults
            if turns
        ),
        "metrics": result.metrics | _per_question(result, replies, len(cases)),
        "warnings": (*result.warnings, *_warnings(replies, answered, len(cases))),
    }
    return result.model_copy(update=update)


def _per_question(result: Result, replies: Sequence[ModelReply], count: int) -> dict[str, Any]:
    """With what was spent before the first question, on a search or on examples."""
    cost, seconds = result.usage.cost_usd, sum(reply.seconds for reply in replies)
    return {
        "questions": count,
        "calls": None if result.recorded else len(replies),
        "cost_per_question_usd": None if cost is None else cost / count,
        "seconds_per_question": round(seconds / count, 3) or None,
    }


def _warnings(
    replies: Sequence[ModelReply], answered: Sequence[Answered], count: int
) -> Iterator[str]:
    if refused := [event for event in answered if event.refusal]:
        yield f"The provider refused {len(refused):,} of the questions, which count as wrong."
    if unasked := count - len(answered):
        yield f"The run ended before {unasked:,} of its questions, which count as wrong."
    if cut := sum(reply.finish_reason == "length" for reply in replies):
        yield f"{cut:,} of {len(replies):,} replies were cut off. Raise `max_tokens`."


def with_costs(task_score: TaskScore, record: RunRecord, events: Sequence[Event]) -> TaskScore:
    """Each case's metrics gain what its own calls took."""
    by_turn: dict[int, list[ModelReply]] = defaultdict(list)
    for event in events:
        if isinstance(event, ModelReply):
            by_turn[event.turn].append(event)
    cases = dict(task_score.cases)
    for turn, case in enumerate(record.task.cases, 1):
        calls = None if record.agent.recorded else len(by_turn[turn])
        spent = {"calls": calls, **spending(by_turn[turn]).model_dump(exclude={"cached_tokens"})}
        cases[case] = cases[case].model_copy(update={"metrics": cases[case].metrics | spent})
    return task_score.model_copy(update={"cases": cases})
