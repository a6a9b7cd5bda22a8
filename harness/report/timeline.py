"""What a run's page shows, gathered from its folder."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from harness.base.errors import UserError
from harness.records import events as ev
from harness.records import paths
from harness.records.events import Observation
from harness.records.record import PICTURES, TEXTS_FILE, TRACE_FILE
from harness.records.result import Result, TaggedAction
from harness.records.trace import read_trace
from harness.report.folder import MAX_TRACE_BYTES, inside, read_picture, read_task_score
from tracks.core.base import CaseScore

QUESTIONS_SHOWN = 50
_WORST_CASES = 200
_TEXTS = TypeAdapter(dict[str, dict[str, str]])
_TOOLS = ("execute_code", "view_image", "submit_results")


@dataclass
class Action:
    call: ev.ToolCall
    tag: TaggedAction | None
    result: ev.ToolResult | None = None
    observation: Observation | None = None
    type: Literal["action"] = "action"

    @property
    def known_tool(self) -> bool:
        """The name of any other is the agent's own text."""
        return self.call.tool in _TOOLS

    @property
    def text(self) -> str:
        arguments = self.call.arguments
        if self.call.raw_arguments is not None:
            return self.call.raw_arguments
        if isinstance(code := arguments.get("code"), str):
            return code
        return json.dumps(arguments, indent=1, ensure_ascii=False) if arguments else ""

    @property
    def output(self) -> str:
        done = self.result
        return (done.error or f"{done.stdout}\n{done.stderr}").strip() if done else ""

    @property
    def failed(self) -> bool:
        found = self.result
        return bool(found and (found.exit_code or found.error or found.ended_by))


@dataclass
class Turn:
    number: int
    parts: list[Action | ev.Event] = field(default_factory=list)

    @property
    def actions(self) -> list[Action]:
        return [part for part in self.parts if isinstance(part, Action)]

    @property
    def stage(self) -> str:
        return next((action.tag.stage for action in self.actions if action.tag), "none")


@dataclass(frozen=True)
class WorstCase:
    name: str
    score: CaseScore
    picture: tuple[bytes, str] | None
    texts: dict[str, str]


@dataclass(frozen=True)
class Cases:
    worst: list[WorstCase]
    count: int
    why: str
    """Of the task score."""


@dataclass(frozen=True)
class Asked:
    answered: ev.Answered
    score: CaseScore
    parts: list[ev.Message | ev.ModelReply]
    """Empty for all but the first few."""


def questions(folder: Path, events: Sequence[ev.Event]) -> list[Asked]:
    """Of a run without a sandbox, the wrong ones first."""
    cases = read_task_score(folder).cases
    answers = [e for e in events if isinstance(e, ev.Answered) and e.case in cases]
    answers.sort(key=lambda answer: (cases[answer.case].score or 0.0, answer.turn))
    asked = {answer.turn: Asked(answer, cases[answer.case], []) for answer in answers}
    shown = {answer.turn for answer in answers[:QUESTIONS_SHOWN]}
    for event in events:
        if isinstance(event, ev.Message | ev.ModelReply) and event.turn in shown:
            asked[event.turn].parts.append(event)
    return list(asked.values())


def read_events(folder: Path) -> list[ev.Event]:
    return read_trace(inside(folder, TRACE_FILE, MAX_TRACE_BYTES))


def turns(events: Sequence[ev.Event], result: Result) -> list[Turn]:
    found: dict[int, Turn] = {}
    actions: dict[int | None, Action] = {}
    tags = iter(result.actions)
    for event in events:
        part: Action | ev.Event | None = None
        if isinstance(event, ev.ToolCall):
            part = actions[event.action] = Action(event, next(tags, None))
        elif isinstance(event, ev.ToolResult) and event.action in actions:
            actions[event.action].result = event
        elif isinstance(event, ev.Observed) and event.action and event.action in actions:
            actions[event.action].observation = event.observation
        elif isinstance(event, ev.Message | ev.ModelReply | ev.ModelFailure | ev.Compaction):
            part = event
        if part is not None:
            found.setdefault(event.turn, Turn(event.turn)).parts.append(part)
    for tag in () if events else result.actions:  # a shared run has no trace
        found.setdefault(tag.turn, Turn(tag.turn)).parts.append(Action(ev.ToolCall(tool=""), tag))
    return list(found.values())


def plan(folder: Path, events: Sequence[ev.Event]) -> tuple[str | None, tuple[bytes, str] | None]:
    """The last version of the plan, and of its figure."""
    last = {
        snapshot.path: snapshot
        for event in events
        if isinstance(event, ev.Observed)
        for snapshot in event.observation.snapshots
    }
    text, figure = last.get(paths.PLAN), last.get(paths.FIGURE)
    picture = read_picture(folder, figure.file) if figure and figure.file else None
    return text.text if text else None, picture


def cases(folder: Path, withheld: bool) -> Cases:
    """The lowest scores first, and any other case that has a picture."""
    try:
        scored = read_task_score(folder)
    except UserError:
        return Cases([], 0, "")
    found, texts = scored.cases, {} if withheld else _texts(folder)
    drawn = set() if withheld else {path.stem for path in (folder / PICTURES).glob("*.png")}
    order = sorted(found, key=lambda c: (2.0 if found[c].score is None else found[c].score, c))
    worst = [
        WorstCase(
            name,
            found[name],
            read_picture(folder, f"{PICTURES}/{name}.png") if name in drawn else None,
            texts.get(name, {}),
        )
        for place, name in enumerate(order)
        if place < _WORST_CASES or name in drawn
    ]
    return Cases(worst, len(found), "" if withheld else scored.why)


def _texts(folder: Path) -> dict[str, dict[str, str]]:
    with suppress(UserError, OSError, ValueError):
        return _TEXTS.validate_json(inside(folder, f"{PICTURES}/{TEXTS_FILE}").read_bytes())
    return {}
