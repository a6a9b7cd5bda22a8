"""Run an LLM agent on a medical-imaging task in a sandbox, and learn at which stage it fails.

These names are the public API. The packages behind them are private, and load at first use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.agents.base import Agent
    from harness.episode import Episode, Run, Step
    from harness.errors import InfraError, UserError
    from harness.models.chat import Chat
    from harness.models.reply import Reply
    from harness.models.toolset import Tool
    from harness.result import Result
    from harness.settings import AgentSettings
    from harness.tools import Outcome
    from medstage._api import episode, load_runs, run, score
    from sandboxes.base import CommandResult, Image, Sandbox, SandboxError, SandboxSpec
    from sandboxes.served import ProcessSandbox
    from tracks.base import Briefing, Probe, SelfCheck, Track
    from tracks.cards import write_candidate
    from tracks.dataset import Dataset, Request, Sample
    from tracks.errors import InvalidOutput, TaskError
    from tracks.scores import CaseScore, TaskScore
    from tracks.task import Candidate, Case, PublicCase, Task, TaskSpec

__all__ = [
    "Agent", "AgentSettings", "Briefing", "Candidate", "Case", "CaseScore", "Chat", "CommandResult",
    "Dataset", "Episode", "Image", "InfraError", "InvalidOutput", "Outcome", "Probe",
    "ProcessSandbox", "PublicCase", "Reply", "Request", "Result", "Run", "Sample", "Sandbox",
    "SandboxError", "SandboxSpec", "SelfCheck", "Step", "Task", "TaskError", "TaskScore",
    "TaskSpec", "Tool", "Track", "UserError", "episode", "load_runs", "run", "score",
    "write_candidate",
]  # fmt: skip

_HOMES = {
    "harness.agents.base": ("Agent",),
    "harness.errors": ("InfraError", "UserError"),
    "harness.models.chat": ("Chat",),
    "harness.models.reply": ("Reply",),
    "harness.result": ("Result",),
    "harness.episode": ("Episode", "Run", "Step"),
    "harness.models.toolset": ("Tool",),
    "sandboxes.served": ("ProcessSandbox",),
    "harness.settings": ("AgentSettings",),
    "harness.tools": ("Outcome",),
    "medstage._api": ("episode", "load_runs", "run", "score"),
    "sandboxes.base": ("CommandResult", "Image", "Sandbox", "SandboxError", "SandboxSpec"),
    "tracks.base": ("Briefing", "Probe", "SelfCheck", "Track"),
    "tracks.cards": ("write_candidate",),
    "tracks.dataset": ("Dataset", "Request", "Sample"),
    "tracks.errors": ("InvalidOutput", "TaskError"),
    "tracks.scores": ("CaseScore", "TaskScore"),
    "tracks.task": ("Candidate", "Case", "PublicCase", "Task", "TaskSpec"),
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'medstage' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
