"""What the observer saw during one action. It is stored raw in the trace."""

from __future__ import annotations

from typing import Literal

from harness.base.stored import Stored
from tracks.core.facts import Facts
from tracks.core.scores import OutputCheck

Evidence = Literal["events", "inferred"]


class Snapshot(Stored):
    """A plan, a figure or a script, as it stood when the action ended. Only changes are stored."""

    path: str
    sha256: str
    text: str | None = None
    file: str | None = None
    """For a figure: its copy, relative to the run folder."""
    picture: Literal["drawn", "blank", "unreadable"] | None = None
    late: bool = False
    """Whether the same action had written half of its cases' files before it."""


class Observation(Stored):
    """Paths start with `data/`, `models/`, `workspace/`, `tmp/`, `home/` or `cache/`."""

    evidence: Evidence = "events"
    """Where it is `inferred`, `read` is empty or partial, and `written` is a difference."""
    read: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    checks: dict[str, OutputCheck] = {}
    """By path, for each case-named result that changed."""
    snapshots: tuple[Snapshot, ...] = ()
    read_back: tuple[str, ...] = ()
    """Read after this same action wrote them. `read` holds only what came before a write."""
    removed: tuple[str, ...] = ()
    """Files, and folders with all that they held."""
    copies: tuple[str, ...] = ()
    """Written files that have the very bytes of one of their case's inputs."""
    installed: tuple[str, ...] = ()
    """Python distributions that appeared."""
    facts: dict[str, Facts] = {}
    """By path, for some of the inputs that were read and of the cases' files that were written."""
