"""The parts of an ATIF file that `import` reads. It passes over the rest."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from harness.base.errors import UserError
from harness.base.secrets import Redactor
from harness.base.settings import Stage, Tier
from harness.base.stored import Stored
from harness.records.events import Status
from harness.records.record import TaskRecord
from tracks.core.errors import explain
from tracks.kit.text import read_text

MAX_BYTES = 256 << 20


def _joined(content: Any) -> Any:
    """Content is text, or a list of parts of which only the text is kept."""
    if not isinstance(content, list):
        return "" if content is None else content
    parts = [part if isinstance(part, dict) else {"text": part} for part in content]
    return "\n".join(str(part.get("text") or f"[{part.get('type')}]") for part in parts)


def _version(name: str) -> str:
    if not name.upper().startswith("ATIF-V1."):
        raise ValueError(f"{name[:40]!r} is not a version 1 of ATIF")
    return name


def _zoned(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Text = Annotated[str, BeforeValidator(_joined)]
Extra = Annotated[dict[str, Any], BeforeValidator(lambda value: value or {})]
Tokens = Annotated[int | None, Field(ge=0)]
Cost = Annotated[float | None, Field(ge=0, lt=1e9)]


class Call(Stored):
    tool_call_id: str
    function_name: str
    arguments: Extra = {}
    extra: Extra = {}


class CallResult(Stored):
    source_call_id: str | None = None
    content: Text = ""
    extra: Extra = {}


class Results(Stored):
    results: tuple[CallResult, ...] = ()


class Metrics(Stored):
    prompt_tokens: Tokens = None
    completion_tokens: Tokens = None
    cached_tokens: Tokens = None
    cost_usd: Cost = None


class Step(Stored):
    source: Literal["system", "user", "agent"]
    message: Text = ""
    timestamp: Annotated[datetime, AfterValidator(_zoned)] | None = None
    model_name: str | None = None
    reasoning_content: Text = ""
    tool_calls: tuple[Call, ...] | None = None
    observation: Results | None = None
    metrics: Metrics | None = None
    llm_call_count: int | None = None
    is_copied_context: bool | None = None


class Agent(Stored):
    name: str
    model_name: str | None = None


class FinalMetrics(Stored):
    total_cost_usd: Cost = None


class Exported(Stored):
    """What `export` adds."""

    task: TaskRecord
    tier: Tier
    status: Status
    scripted: bool = False
    withheld: bool = False
    probe: str | None = None
    seed: int | None = None
    start_at: Stage | None = None
    references_reachable: bool = False
    outside_sandbox: bool = False


class Additions(Stored):
    medstage: Exported | None = None


class Trajectory(Stored):
    schema_version: Annotated[str, AfterValidator(_version)] = "ATIF-v1.8"
    agent: Agent
    steps: tuple[Step, ...] = Field(min_length=1)
    final_metrics: FinalMetrics | None = None
    continued_trajectory_ref: str | None = None
    subagent_trajectories: tuple[Any, ...] | None = None
    extra: Additions | None = None

    @property
    def exported(self) -> Exported | None:
        return self.extra.medstage if self.extra else None


def read_trajectory(path: Path) -> Trajectory:
    """Any key of this machine that the file quotes is hidden."""
    try:
        return Trajectory.model_validate(Redactor().data(json.loads(read_text(path, MAX_BYTES))))
    except ValidationError as error:
        raise UserError(f"{path} is not ATIF: {explain(error)}. Export it again.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}. Export it again.") from None
