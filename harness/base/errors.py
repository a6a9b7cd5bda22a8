"""Expected failures. The command line shows each as one line, and exits with its status."""

from __future__ import annotations

from typing import Literal

Cause = Literal[
    "provider",
    "safety_block",
    "relay",
    "launch",
    "network",
    "gpu",
    "disk",
    "suspended",
    "sandbox",
    "task",
    "budget",
    "interrupted",
    "cut_off",
    "medstage",
]
"""What can spoil a run. `endings.describe_cause` puts each in words."""


class UserError(Exception):
    """The user's mistake: exit status 2. The message names the cause and the remedy."""


class InfraError(Exception):
    """A provider, an engine or a disk failed: exit status 3. It never counts against an agent."""

    def __init__(self, message: str = "", cause: Cause = "medstage") -> None:
        super().__init__(message)
        self.cause: Cause = cause
