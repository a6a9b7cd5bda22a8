"""A fork's settings and record: its parent's, with the user's changes. Nothing is spent here."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.agents.base import Agent
from harness.agents.command import InSandbox
from harness.base.errors import UserError
from harness.base.secrets import HIDDEN
from harness.base.settings import AgentSettings, Fork, ModelSettings, RunSettings, parse_settings
from harness.records.events import Event, Message, ModelReply, ToolCall
from harness.records.folders import load_record, load_result
from harness.records.record import SKILLS, Parent, RunRecord
from harness.stages.derive import ending_of, events_of

_OF_THE_PARENT = ("tier", "probe", "start_at", "seed")
# Consent is never taken from a folder, and a judge costs money that nobody asked to spend.
_NOT_INHERITED = ("trust_code", "judge", "fork")
_OF_A_DESIGN = ("agent", "options", "roles", "command", "mounts", "env")
_SHAPE_A_CONVERSATION = ("model", "tool_calls", "vision")
_DRIVEN = ("episode", "play", "mcp", "replayed")
"""Designs that stand for a driver outside the harness, which cannot be made to play again."""


@dataclass(frozen=True)
class Source:
    """The run that is forked."""

    folder: Path
    record: RunRecord
    events: Sequence[Event]

    @classmethod
    def read(cls, folder: Path) -> Source:
        folder = folder.expanduser().resolve()
        source = cls(folder, load_record(folder), events_of(folder))
        if not source.record.settings:
            raise UserError(
                f"{folder} was imported, so there is no workspace to rebuild. Import it with "
                "--replay, and fork that run."
            )
        if not any(isinstance(event, ToolCall | ModelReply) for event in source.events):
            raise UserError(f"{folder} made no tool call, so it has nothing to rebuild. Use `run`.")
        return source

    @property
    def turns(self) -> range:
        """Those at which it can be forked. One that was cut short can also be carried on."""
        given = (e.turn for e in self.events if isinstance(e, ToolCall) and e.given)
        cut_short = ending_of(self.events).status not in ("submitted", "stopped", "agent_error")
        return range(max(given, default=0) + 1, self.last_turn + 1 + cut_short)

    @property
    def last_turn(self) -> int:
        return max(e.turn for e in self.events if isinstance(e, ToolCall | ModelReply))


def inherited(settings: RunSettings, source: Source) -> RunSettings:
    """What `settings` leaves at its default is the parent's."""
    record = source.record
    given = settings.model_dump(exclude_defaults=True)
    theirs = {k: v for k, v in record.settings.items() if k not in _NOT_INHERITED}
    place = {"task": record.task.folder, "sandbox": record.sandbox}
    task = {"task": settings.task or record.task.folder}
    fixed = {name: getattr(record, name) for name in _OF_THE_PARENT}
    return parse_settings(
        theirs | place | given | task | fixed | {"agent": _agent(settings.agent, source)}
    )


def _agent(settings: AgentSettings, source: Source) -> dict[str, Any]:
    """Another model inherits nothing that describes a model, and another design no options."""
    given = settings.model_dump(exclude_defaults=True)
    theirs, parent = dict(source.record.settings.get("agent", {})), source.record.agent
    if parent.skills:  # its own copy, since the user's may have changed
        theirs["skills"] = source.folder / SKILLS
    driven = parent.design in _DRIVEN
    dropped: list[str] = []
    if settings.model not in (None, parent.model):
        dropped += ["name", *ModelSettings.model_fields]
    another = settings.agent not in (None, parent.design)
    if another or driven or (settings.model and parent.scripted):
        dropped += ["name", *_OF_A_DESIGN]
    if driven and not (settings.model or settings.agent):
        raise UserError(f"{source.folder} was driven from outside. Give --model or --agent.")
    chosen = _merged({k: v for k, v in theirs.items() if k not in dropped}, given)
    if hidden := [name for name, value in chosen.get("env", {}).items() if value == HIDDEN]:
        raise UserError(f"A run does not store its variables. Give --env {hidden[0]}=VALUE again.")
    return chosen


def _merged(theirs: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    both = [k for k, v in given.items() if isinstance(v, dict) and isinstance(theirs.get(k), dict)]
    return theirs | given | {key: _merged(theirs[key], given[key]) for key in both}


def as_fork(record: RunRecord, fork: Fork, source: Source, agent: Agent) -> RunRecord:
    """`record` with its `parent`; or UserError, if the parent's state cannot be rebuilt."""
    _check(record, fork, source, agent)
    old, score = source.record, None
    with suppress(UserError):  # a run that was cut off has no result
        score = (scores := load_result(source.folder).scores) and scores.task
    earlier = min(old.parent.handed_over, fork.at) if old.parent else 0
    parent = Parent(
        run_dir=str(source.folder),
        id=old.id,
        turn=fork.at,
        hint=fork.hint,
        repeat=fork.repeat,
        success=fork.success,
        handed_over=earlier if _plays_again(record, fork, source, agent) else fork.at,
        turns=source.last_turn,
        task_score=score,
    )
    changes = {
        "The brief is not the parent's, word for word.": record.brief_hash != old.brief_hash,
        "The sandbox's image is not the parent's.": record.image_hash != old.image_hash,
    }
    warnings = (*record.warnings, *(text for text, applies in changes.items() if applies))
    return record.model_copy(update={"parent": parent, "warnings": warnings})


def _check(record: RunRecord, fork: Fork, source: Source, agent: Agent) -> None:
    old, turns = source.record, source.turns
    if fork.at not in turns:
        raise UserError(
            f"{old.id} can be forked at turns {turns.start} to {turns.stop - 1}, not {fork.at}."
        )
    same = ("track", "inputs_hash", "version")
    if any(getattr(record.task, name) != getattr(old.task, name) for name in same):
        raise UserError(
            f"The task in {record.task.folder} is not the one that {old.id} ran on, so the run "
            "cannot be rebuilt. Give that one with --task."
        )
    if fork.hint and agent.scripted:
        raise UserError(f"{record.agent.design} is scripted, and reads no hint. Give --model.")
    for call in (e for e in source.events if isinstance(e, ToolCall) and e.turn < fork.at):
        # Without isolation, a run's folders have their true paths.
        if old.sandbox == "local" and f"{old.id}/workspace" in str(call.arguments):
            raise UserError(
                f"Turn {call.turn} names the parent's own workspace, and running it again would "
                f"change the parent. Fork at turn {call.turn} or earlier."
            )


def _plays_again(record: RunRecord, fork: Fork, source: Source, agent: Agent) -> bool:
    """Whether the agent, given the recorded replies, would do just what the parent did."""
    earlier = [event for event in source.events if event.turn < fork.at]
    handed_over = source.record.parent.handed_over if source.record.parent else 0
    replies = (e for e in earlier if isinstance(e, ModelReply) and e.turn >= handed_over)
    if any(reply.message is None for reply in replies):
        return False
    hinted = fork.hint or any(isinstance(e, Message) and e.kind == "hint" for e in earlier)
    if hinted and isinstance(agent, InSandbox):  # it keeps its own history
        return False
    return record.agent.design not in _DRIVEN and _shape(record) == _shape(source.record)


def _shape(record: RunRecord) -> object:
    own = record.settings.get("agent", {})
    models = {
        role: [model.get(name) for name in _SHAPE_A_CONVERSATION]
        for role, model in record.agent.models.items()
        if role != "judge"
    }
    return record.agent.design, models, own.get("options"), own.get("command")
