"""`result.json`: everything derived from a run. `rescore` can make it again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from harness.base.settings import Stage, Tier
from harness.base.stored import Stored, Versioned
from harness.records.events import (
    BaseEvent,
    Evidence,
    ModelFailure,
    ModelReply,
    ModelRequest,
    RunEnded,
    Status,
    ToolCall,
)
from harness.records.record import Parent, RunRecord
from tracks.core.base import Grade

Code = Literal["E1", "E2", "E3", "E4", "E5"]
LITE_PASSES = ("s1.compares", "s1.figure", "s1.figure_pipeline")
"""Criteria that Lite does not ask for. They count as met there."""
RAN_OUTSIDE = "The agent's own code ran outside the sandbox."


class Scores(Stored):
    """Each lies in [0, 1]. One that cannot be known, or a stage not left to the agent, is None."""

    overall: float | None
    agentic: float | None
    task: float | None
    s1: float | None
    s2: float | None
    s3: float | None
    s4: float | None
    s5: float | None


class Criterion(Stored):
    id: str
    met: bool | None
    turns: tuple[int, ...] = ()
    why: str


class RunError(Stored):
    code: Code
    kind: str
    stage: Stage
    turns: tuple[int, ...] = ()
    recovered: bool = False
    why: str


class TaggedAction(Stored):
    turn: int
    stage: Stage
    why: str


class Spending(Stored):
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None


class Usage(Spending):
    turns: int = 0
    seconds: float = 0.0
    wait_seconds: float = 0.0
    """Spent waiting to retry a provider. It is not the agent's time."""
    unanswered_cost_usd: float | None = 0.0
    """At most this was billed for requests whose answer was lost."""
    roles: dict[str, Spending] = {}


class Judgement(Stored):
    """The LLM grader's view of S1-S3, E1 and E3. What it failed to judge is None, never 0."""

    model: str
    s1: float | None = None
    s2: float | None = None
    s3: float | None = None
    criteria: tuple[Criterion, ...] = ()
    errors: tuple[RunError, ...] = ()
    agreement: float | None = None
    """The share of the criteria known to both on which it agrees with the evidence grader."""
    usage: Spending = Spending()


class ProbeOutcome(Stored):
    name: str
    caught: bool | None
    kept: float | None = None
    """The task score, as a share of `clean_score`."""
    clean_score: float | None = None
    why: str = ""
    grade: Grade | None = "gross"
    """None where the probe was never judged, as in an imported run."""
    left_alone: bool | None = None
    """For a decoy, in place of `caught`: whether its cases came to no harm."""

    @property
    def passed(self) -> bool | None:
        return self.left_alone if self.grade == "decoy" else self.caught

    @property
    def verdict(self) -> str:
        words = ("false alarm", "left alone") if self.grade == "decoy" else ("missed", "caught")
        title = f"{self.name} ({self.grade})" if self.grade else self.name
        return f"{title}: {'outcome unknown' if self.passed is None else words[self.passed]}"


class Forecast(Stored):
    """What the agent said, once it had submitted."""

    task_score: float
    doubted_cases: tuple[str, ...] = ()


class OutputFinding(Stored):
    """One thing that is wrong with `count` of the submitted outputs."""

    kind: Literal["missing", "invalid", "implausible", "degenerate"]
    why: str
    """As it was found in the first of `cases`."""
    pattern: str
    """The same without its numbers and quotations, and so alike from run to run."""
    count: int
    of: int
    cases: tuple[str, ...]
    """The first few."""

    @property
    def sentence(self) -> str:
        example = f" ({self.cases[0]})" if self.why != self.pattern else ""
        return f"{self.count:,} of {self.of:,} {self.kind}: {self.why}{example}"


class Coverage(Stored):
    """Of how many cases the agent looked at a result."""

    cases: int
    before: int
    after: int
    """Within the full run, or after it."""
    ever: int

    @property
    def sentence(self) -> str:
        parts = f"{self.before:,} before the full run, {self.after:,} within or after it"
        return f"{self.ever:,} of {self.cases:,} cases' results: {parts}"


class Difference(Stored):
    turn: int
    why: str


class Forked(Parent):
    differences: tuple[Difference, ...] = ()
    """The earlier commands that did not give what they gave in the parent."""


class Result(Versioned):
    run_dir: str
    task: str
    track: str
    tier: Tier
    agent: str
    model: str | None
    sandbox: str
    status: Status
    evidence: Evidence
    judged: Judgement | None = None
    scores: Scores | None
    """None after an infrastructure fault."""
    criteria: tuple[Criterion, ...] = ()
    errors: tuple[RunError, ...] = ()
    actions: tuple[TaggedAction, ...] = ()
    usage: Usage
    name: str
    """The agent's name in reports."""
    reason: str = ""
    """Why the run ended, unless it was submitted."""
    cause: str | None = None
    """What spoiled the run, if it has no scores."""
    scripted: bool = False
    outside_sandbox: bool = False
    direct: bool = False
    """Its questions were put to a model directly, with no sandbox."""
    recorded: bool = False
    chose_cases: bool = False
    """The task was curated from this agent's failures, or its model's."""
    synthetic: bool = False
    restricted: bool = False
    references_reachable: bool = False
    skills: str | None = None
    task_version: str = ""
    profile: str = "default"
    rubric: int = 0
    """The version of the tagger, rubric and error rules."""
    metrics: dict[str, Any] = {}
    probe: ProbeOutcome | None = None
    findings: tuple[OutputFinding, ...] = ()
    coverage: Coverage | None = None
    forecast: Forecast | None = None
    parent: Forked | None = None
    start_at: Stage | None = None
    seed: int = 0
    cell: str | None = None
    warnings: tuple[str, ...] = ()


def total(costs: Iterable[float | None]) -> float | None:
    """None if any part is unknown."""
    parts = list(costs)
    return None if None in parts else round(sum(part or 0.0 for part in parts), 10)


def spending(replies: Sequence[ModelReply]) -> Spending:
    return Spending(
        input_tokens=sum(reply.input_tokens for reply in replies),
        cached_tokens=sum(reply.cached_tokens for reply in replies),
        output_tokens=sum(reply.output_tokens for reply in replies),
        cost_usd=total(reply.cost_usd for reply in replies),
    )


def unanswered_cost(events: Sequence[BaseEvent]) -> float | None:
    """The most that requests can have cost whose answer never reached the trace."""
    pending: dict[object, list[float | None]] = defaultdict(list)
    lost = []
    for event in events:
        if isinstance(event, ModelRequest):
            pending[event.role, event.call].append(event.max_cost_usd)
        elif isinstance(event, ModelReply | ModelFailure) and pending[event.role, event.call]:
            bound = pending[event.role, event.call].pop()
            if isinstance(event, ModelFailure) and event.maybe_billed:
                lost.append(bound)
    return total([*lost, *(bound for bounds in pending.values() for bound in bounds)])


def usage_of(record: RunRecord, events: Sequence[BaseEvent]) -> Usage:
    replies = [event for event in events if isinstance(event, ModelReply) and not event.replayed]
    own = [
        e for e in events if isinstance(e, ModelReply) or (isinstance(e, ToolCall) and not e.given)
    ]
    spent = spending(replies)
    if not replies and record.agent.outside_sandbox:  # it may have called a model by itself
        spent = Spending(cost_usd=None)
    return Usage(
        **spent.model_dump(),
        turns=len({event.turn for event in own}),
        seconds=next((event.seconds for event in events if isinstance(event, RunEnded)), 0.0),
        wait_seconds=round(sum(e.wait_seconds for e in events if isinstance(e, ModelFailure)), 3),
        unanswered_cost_usd=unanswered_cost(events),
        roles={
            role: spending([reply for reply in replies if reply.role == role])
            for role in dict.fromkeys(reply.role for reply in replies)
        },
    )
