"""`result.json`: everything derived from a run. `rescore` can make it again."""

from __future__ import annotations

from typing import Any, Literal

from harness.events import Status
from harness.settings import Stage, Tier
from harness.stages.observation import Evidence
from harness.stored import Stored, Versioned

Code = Literal["E1", "E2", "E3", "E4", "E5"]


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
    synthetic: bool = False
    restricted: bool = False
    references_reachable: bool = False
    task_version: str = ""
    profile: str = "default"
    rubric: int = 0
    """The version of the tagger, rubric and error rules."""
    metrics: dict[str, Any] = {}
    probe: ProbeOutcome | None = None
    start_at: Stage | None = None
    seed: int = 0
    cell: str | None = None
    warnings: tuple[str, ...] = ()
