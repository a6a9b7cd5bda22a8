"""What stands beside the scores, and changes none: findings, coverage and the forecast."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from harness.records.events import FORECAST_ROLE, Event, ModelReply
from harness.records.result import Coverage, Forecast, OutputFinding
from harness.stages.story import Story, degeneracy
from tracks.core.base import OutputCheck

MAX_FINDINGS = 8
_LISTED_CASES = 5
_PARTICULARS = re.compile(r"'[^']*'|\"[^\"]*\"|(?<!\w)-?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?")
_PERCENT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(%?)\s*")
_SEARCHED_CHARACTERS = 20_000


def findings(checks: Mapping[str, OutputCheck]) -> tuple[OutputFinding, ...]:
    """What was wrong with the submitted outputs, the commonest first. No reference is read."""
    groups: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for case, kind, why in _faults(checks):
        nameless = re.sub(rf"(?<!\w){re.escape(case)}(?!\w)", "…", why) if case in why else why
        groups[kind, _PARTICULARS.sub("…", nameless)].append((case, why))
    ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
    return tuple(
        OutputFinding.model_validate(
            {
                "kind": kind,
                "pattern": pattern,
                "why": found[0][1],
                "count": len(found),
                "of": len(checks),
                "cases": [case for case, _ in found[:_LISTED_CASES]],
            }
        )
        for (kind, pattern), found in ranked[:MAX_FINDINGS]
    )


def _faults(checks: Mapping[str, OutputCheck]) -> Iterator[tuple[str, str, str]]:
    degenerate = degeneracy(checks)
    for case, check in checks.items():
        if check.status == "missing":
            yield case, "missing", "there is no output"
        elif check.status == "invalid":
            yield case, "invalid", check.reason or "it is invalid"
        elif check.implausible:
            yield case, "implausible", check.implausible
        elif degenerate:
            yield case, "degenerate", degenerate


def coverage(story: Story) -> Coverage | None:
    """Without file events it cannot be told which cases an action opened."""
    cases = set(story.record.task.cases)
    if story.evidence != "events" or not cases:
        return None
    own = [step for step in story.examinations if step.own]
    before = {case for step in own if step.index < story.start for case in step.seen} & cases
    after = {case for step in own if step.index >= story.start for case in step.seen} & cases
    return Coverage(
        cases=len(cases), before=len(before), after=len(after), ever=len(before | after)
    )


def forecast(events: Sequence[Event], cases: Collection[str]) -> Forecast | None:
    """From the last JSON object of the answer that has a score. Nothing is guessed from prose."""
    replies = (e for e in events if isinstance(e, ModelReply) and e.role == FORECAST_ROLE)
    text = next((reply.text for reply in replies), "").rpartition("</think>")[2]
    for answer in _objects(text[-_SEARCHED_CHARACTERS:]):
        if "task_score" in answer:
            score, named = _share(answer["task_score"]), answer.get("doubted_cases")
            listed = named if isinstance(named, list) else [named]
            doubted = {str(name).strip().casefold() for name in listed}
            known = tuple(case for case in cases if case.casefold() in doubted)
            return None if score is None else Forecast(task_score=score, doubted_cases=known)
    return None


def _objects(text: str) -> Iterator[dict[str, object]]:
    """The last first."""
    for found in reversed(re.findall(r"\{[^{}]*\}", text)):
        try:
            yield {key.strip().lower(): value for key, value in json.loads(found).items()}
        except (ValueError, RecursionError):
            continue


def _share(value: object) -> float | None:
    """Above 1, only a number that is marked as a percentage is one: 8 may be out of 10."""
    found = _PERCENT.fullmatch(f"{value:f}" if isinstance(value, float) else str(value))
    share = float(found[1]) / (100 if found[2] else 1) if found else 2.0
    return share if share <= 1 else None
