"""Open an episode for a driver outside the harness: a user's code, a person or an MCP client."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from harness.agents.base import Agent
from harness.base.settings import RunSettings
from harness.episode.driving import Episode, Run
from harness.runs.preflight import Ready, get_ready, on_free_gpus
from harness.runs.runner import open_episode
from sandboxes.base import Progress


class _Caller(Agent):
    """Stands in the record for whoever steps an episode."""

    roles = ()

    def solve(self, run: Run) -> None:
        raise NotImplementedError


def ready_to_drive(settings: RunSettings, progress: Progress) -> Ready:
    return get_ready(settings, progress, agent=_Caller(settings.agent))


def open_driven(ready: Ready, run_dir: Path) -> Episode:
    """It holds its GPUs until it is closed."""
    lease = ExitStack()
    return open_episode(lease.enter_context(on_free_gpus(ready)), run_dir, held=lease)
