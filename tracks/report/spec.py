"""The keys that a report task adds to `task.toml`."""

from __future__ import annotations

from typing import Annotated, Literal

from tracks.task import Keyword, TaskSpec

TARGET = "report"


class ReportSpec(TaskSpec):
    profile: Annotated[Literal["open", "paper"], Keyword] = "open"
    """The set of metrics. `paper` needs the extra of that name, and its models' weights."""
