"""Run an LLM agent on a medical-imaging task in a sandbox, and learn at which stage it fails.

These names are the public API. The packages behind them are private, and load at first use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.agents.base import Agent
    from harness.agents.methods.base import Asking, Method
    from harness.base.errors import InfraError, UserError
    from harness.base.settings import AgentSettings
    from harness.episode.chat import Chat
    from harness.episode.driving import Episode, Run, Step
    from harness.episode.tools import Outcome
    from harness.episode.toolset import Tool
    from harness.learning.environment import Environment, Transition
    from harness.learning.trl import TrlEnvironment
    from harness.models.reply import Reply
    from harness.records.result import Result
    from medstage._api import episode, load_runs, load_table, run, score
    from sandboxes.base import CommandResult, Image, Sandbox, SandboxError, SandboxSpec
    from sandboxes.served import ProcessSandbox
    from tracks.core.base import Briefing, CaseScore, Probe, SelfCheck, TaskScore, Track
    from tracks.core.cards import write_candidate
    from tracks.core.dataset import Dataset, Request, Sample
    from tracks.core.errors import InvalidOutput, TaskError
    from tracks.core.task import Candidate, Case, PublicCase, Task, TaskSpec

__all__ = [
    "Agent", "AgentSettings", "Asking", "Briefing", "Candidate", "Case", "CaseScore", "Chat",
    "CommandResult", "Dataset", "Environment", "Episode", "Image", "InfraError", "InvalidOutput",
    "Method", "Outcome", "Probe", "ProcessSandbox", "PublicCase", "Reply", "Request", "Result",
    "Run", "Sample", "Sandbox", "SandboxError", "SandboxSpec", "SelfCheck", "Step", "Task",
    "TaskError", "TaskScore", "TaskSpec", "Tool", "Track", "Transition", "TrlEnvironment",
    "UserError", "episode", "load_runs", "load_table", "run", "score", "write_candidate",
]  # fmt: skip

_HOMES = {
    "harness.agents.base": ("Agent",),
    "harness.agents.methods.base": ("Asking", "Method"),
    "harness.base.errors": ("InfraError", "UserError"),
    "harness.episode.chat": ("Chat",),
    "harness.learning.environment": ("Environment", "Transition"),
    "harness.learning.trl": ("TrlEnvironment",),
    "harness.models.reply": ("Reply",),
    "harness.records.result": ("Result",),
    "harness.episode.driving": ("Episode", "Run", "Step"),
    "harness.episode.toolset": ("Tool",),
    "sandboxes.served": ("ProcessSandbox",),
    "harness.base.settings": ("AgentSettings",),
    "harness.episode.tools": ("Outcome",),
    "medstage._api": ("episode", "load_runs", "load_table", "run", "score"),
    "sandboxes.base": ("CommandResult", "Image", "Sandbox", "SandboxError", "SandboxSpec"),
    "tracks.core.base": ("Briefing", "CaseScore", "Probe", "SelfCheck", "TaskScore", "Track"),
    "tracks.core.cards": ("write_candidate",),
    "tracks.core.dataset": ("Dataset", "Request", "Sample"),
    "tracks.core.errors": ("InvalidOutput", "TaskError"),
    "tracks.core.task": ("Candidate", "Case", "PublicCase", "Task", "TaskSpec"),
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'medstage' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
