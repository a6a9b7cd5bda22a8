"""`run.json`: what was run, on what, and with which versions. Written before the first turn."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from harness.base.settings import Stage, Tier
from harness.base.stored import Stored, Versioned
from tracks.core.task import Curated

NO_SANDBOX = "none"
RUN_FILE = "run.json"
TRACE_FILE = "trace.jsonl"
RESULT_FILE = "result.json"
TASK_SCORE_FILE = "task_score.json"
WORKSPACE = "workspace"
PICTURES = "pictures"
"""Holds `<case>.png` for the worst cases."""
TEXTS_FILE = "texts.json"
"""In that folder: their questions, references and answers, by case and title."""
SNAPSHOTS = "snapshots"
SKILLS = "skills"
SHOWN = "shown"
"""Holds the pictures that the agent was shown."""
OUTPUTS = "outputs"
EARLIER = "earlier"
"""Holds the results that `rescore` replaced, and the traces of a run before it was resumed."""


class StagedRecord(Stored):
    address: str
    revision: str
    """The commit of a repository, or the SHA-256 of a file."""


class CandidateRecord(Stored):
    name: str
    fits: bool | None = None
    weights: tuple[str, ...] = ()
    """Its weight files, relative to `models/`. Empty for one that the agent must obtain."""
    source: str = ""
    staged: tuple[StagedRecord, ...] = ()
    packages: tuple[str, ...] = ()
    """The wheels that were staged for it."""


class TaskRecord(Stored):
    """All that stage scores may know of the task. Nothing here comes from a reference."""

    id: str
    track: str
    output_file: str
    cases: tuple[str, ...]
    candidates: tuple[CandidateRecord, ...] = ()
    lite_model: str | None = None
    synthetic: bool = False
    restricted: bool = False
    endpoints: tuple[str, ...] = ()
    reference_hosts: tuple[str, ...] = ()
    folder: str = ""
    """Where the task lay. `rescore` looks here for the references."""
    inputs_hash: str = ""
    """A hash of the public cases as the agent saw them, with any probe planted."""
    version: str = ""
    """A hash of the whole task before any probe: settings, inputs, references and models."""
    curated: Curated | None = None


class AgentRecord(Stored):
    name: str
    design: str
    model: str | None = None
    scripted: bool = False
    outside_sandbox: bool = False
    """A user's Python agent runs in the harness, where it could read anything."""
    recorded: bool = False
    """Its answers were imported, and no model was called here."""
    skills: str | None = None
    """A hash of the skills that it was given."""
    models: dict[str, dict[str, Any]] = {}
    """Per role, the prices, context window and abilities that were in force."""


def retired(models: Mapping[str, Mapping[str, Any]]) -> tuple[str, ...]:
    """A warning for each of an `AgentRecord`'s models that its provider has withdrawn."""
    return tuple(dict.fromkeys(m["retired"] for m in models.values() if "retired" in m))


class RunLimits(Stored):
    max_turns: int
    max_time: float
    max_cost: float | None = None
    command_timeout: float | None = None


class Parent(Stored):
    """The run that a fork branches off, and where."""

    run_dir: str
    id: str
    turn: int
    """The first turn that the fork plays afresh."""
    hint: str = ""
    repeat: int = 0
    success: float | None = None
    """The task score that counts as a success, if the user chose one."""
    handed_over: int = 0
    """The turns before this one were carried out for the agent, and then shown to it."""
    turns: int = 0
    task_score: float | None = None
    """Like `turns`, the parent's own."""


class RunRecord(Versioned):
    id: str
    started: datetime
    task: TaskRecord
    tier: Tier
    agent: AgentRecord
    limits: RunLimits
    sandbox: str
    image: str = ""
    image_hash: str = ""
    brief_hash: str = ""
    network: str = "none"
    references_reachable: bool = False
    gpus: tuple[str, ...] = ()
    probe: str | None = None
    clean_score: float | None = None
    """With a probe: `baseline`'s task score without it."""
    start_at: Stage | None = None
    seed: int = 0
    cell: str | None = None
    """The id of its cell, in a batch."""
    parent: Parent | None = None
    shared: bool = False
    """Written by `report --share`: the folder holds no trace, text or image."""
    settings: dict[str, Any] = {}
    versions: dict[str, str] = {}
    warnings: tuple[str, ...] = ()

    @property
    def direct(self) -> bool:
        """Whether its questions were put to a model directly."""
        return self.sandbox == NO_SANDBOX

    @property
    def chose_cases(self) -> bool:
        """Whether this agent, or its model, is among those whose failures chose the cases."""
        curated, agent = self.task.curated, self.agent
        if curated is None:
            return False
        models = set(map(model_key, curated.models))
        return agent.name in curated.agents or model_key(agent.model or "") in models


def model_key(model: str) -> str:
    """Equal for one model under several routes, as `openai/gpt-4o` and `GPT-4o` are."""
    return model.rpartition("/")[2].strip().casefold()
