"""The interface that every agent implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from harness.base.settings import MAIN_ROLE, AgentSettings

if TYPE_CHECKING:
    from harness.episode.driving import Run
    from sandboxes.base import Image, Progress, Sandbox, SandboxSpec


class Agent(ABC):
    """One instance solves one run."""

    roles: ClassVar[tuple[str, ...]] = (MAIN_ROLE,)
    """The roles under which it calls models."""
    scripted: ClassVar[bool] = False
    """True for a control, which calls no model."""
    _submit_tool: ClassVar[bool] = True
    _needs_model: ClassVar[bool] = False

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings

    @abstractmethod
    def solve(self, run: Run) -> None:
        """Do the task. Returning without `run.submit_results()` ends the run as `stopped`."""

    def _check_task(self, folder: Path) -> None:  # noqa: B027
        """Raise UserError if this agent, as it is set up, may not run on the task in `folder`."""

    @property
    def _versions(self) -> dict[str, str]:
        """Of the programs that `_install` brings."""
        return {}

    def _install(self, backend: type[Sandbox], image: Image, progress: Progress) -> list[Path]:
        """Put what this agent needs into the cache, unless it is there, and say where it is."""
        return []

    @contextmanager
    def _equip(self, spec: SandboxSpec) -> Iterator[SandboxSpec]:
        """Add what this agent needs in the sandbox, for as long as the sandbox lives."""
        yield spec
