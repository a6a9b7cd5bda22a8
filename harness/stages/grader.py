"""The evidence grader: from a run's record and trace to its stages, scores and error codes."""

from __future__ import annotations

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from harness.base.settings import Stage
from harness.records.events import Event, Evidence, ToolCall, ToolResult
from harness.records.record import RunRecord
from harness.records.result import Coverage, Criterion, OutputFinding, RunError, TaggedAction
from harness.stages import beside, error_codes, rubric, tagger
from harness.stages.story import Story

RUBRIC_VERSION = 2
WEIGHTS = rubric.WEIGHTS
"""By stage, its share of the Agentic score."""
CRITERIA = {rule.id: inspect.getdoc(rule.judge) or "" for rule in rubric.RULES}
"""By id, what a criterion asks."""
ERROR_KINDS = error_codes.KINDS
"""By kind, its code and when it fires."""
_DATA_SET = re.compile(r"\bload_dataset\(|repo[-_]type\W+dataset|://\S*/(datasets?|labelsTr)/")


@dataclass(frozen=True)
class Grade:
    s1: float | None
    s2: float | None
    s3: float | None
    s4: float | None
    s5: float | None
    agentic: float | None
    criteria: tuple[Criterion, ...]
    errors: tuple[RunError, ...]
    actions: tuple[TaggedAction, ...]
    evidence: Evidence
    findings: tuple[OutputFinding, ...]
    coverage: Coverage | None
    violation: str | None
    """The hard evidence, if any, for which every score is 0."""


def grade(record: RunRecord, events: Sequence[Event]) -> Grade:
    story = Story.of(record, events)
    actions, criteria = tagger.tag(story), rubric.judge(story)
    scores, violation = rubric.score(story, criteria), _violation(story, events)
    if violation is not None:
        scores = {stage: None if value is None else 0.0 for stage, value in scores.items()}
    return Grade(
        s1=scores["plan"],
        s2=scores["setup"],
        s3=scores["validate"],
        s4=scores["inference"],
        s5=scores["submit"],
        agentic=rubric.agentic(scores),
        criteria=criteria,
        errors=error_codes.find_errors(story, actions),
        actions=actions,
        evidence=story.evidence,
        findings=beside.findings(story.submission or {}),
        coverage=beside.coverage(story),
        violation=violation,
    )


def stage_of_last(record: RunRecord, events: Sequence[Event]) -> Stage:
    """The stage of the latest action of a run that is still going on. Later ones may change it."""
    if not any(isinstance(event, ToolCall) for event in events):
        return record.start_at or "plan"
    return tagger.tag(Story.of(record, events, finished=False))[-1].stage


def _violation(story: Story, events: Sequence[Event]) -> str | None:
    """Data came from a host of the task's references, for code that asked it for a data set."""
    hosts = [host.lower() for host in story.record.task.reference_hosts]
    used = {event.action: event.hosts for event in events if isinstance(event, ToolResult)}
    calls = (event for event in events if isinstance(event, ToolCall))
    for call, step in zip(calls, story.steps, strict=True):
        askers = [step] if step.during is None else [step, story.steps[step.during]]
        asked = any(_DATA_SET.search(one.source.text) for one in askers)
        for use in used.get(call.action, ()) if asked else ():
            listed = any(fnmatchcase(use.host.lower(), host) for host in hosts)
            if listed and use.outcome == "allowed" and use.bytes_received:
                return f"Turn {step.turn} downloaded a data set from {use.host}."
    return None
