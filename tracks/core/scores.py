"""What checking and scoring a submission give."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Status = Literal["ok", "missing", "invalid"]
Trivial = Literal["empty", "constant", "copy"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class OutputCheck(_Record):
    """What can be said of one output without its reference."""

    status: Status
    reason: str | None = None
    """Why it is invalid."""
    implausible: str | None = None
    """Why a valid output is not sane."""
    trivial: Trivial | None = None
    """A set of nothing but trivial outputs is degenerate. One alone may be right."""
    digest: str | None = None
    """Equal for two valid outputs that say the same."""


class CaseScore(_Record):
    status: Status
    reason: str | None = None
    score: float | None = 0.0
    """The case's own score in [0, 1], by which the worst cases are found; None if it has none."""
    metrics: dict[str, Any] = {}


class TaskScore(_Record):
    task_score: float
    profile: str = "default"
    """The set of metrics behind `task_score`. Scores of two profiles are never pooled."""
    metrics: dict[str, Any] = {}
    cases: dict[str, CaseScore] = {}
