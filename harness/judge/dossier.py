"""The run as the judge sees it: one JSON document, with no score, tag or model name in it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.records.events import (
    FORECAST_ROLE,
    Event,
    Message,
    ModelReply,
    Observation,
    Observed,
    ToolCall,
    ToolResult,
)

PLAN, FIGURE = "workspace/plan/plan.md", "workspace/plan/plan.png"
_FIELD_LIMITS = (20_000, 8_000, 4_000, 2_000, 1_000, 500, 250, 120, 60)
_MIN_PLAN_CHARACTERS = 3_000


@dataclass(frozen=True)
class Dossier:
    text: str
    turns: frozenset[int]
    figure: str | None
    """The plan's figure, relative to the run folder."""


def build_dossier(events: Sequence[Event], room: int) -> Dossier | None:
    """Every turn stays; long fields lose their middle until all fits in `room` characters."""
    observed = [event for event in events if isinstance(event, Observed)]
    snapshots = [(event.turn, s) for event in observed for s in event.observation.snapshots]
    brief = next((e.text for e in events if isinstance(e, Message) and e.kind == "brief"), "")
    plans = [(turn, s.text or "") for turn, s in snapshots if s.path == PLAN]
    figure = next((s.file for _, s in reversed(snapshots) if s.path == FIGURE), None)
    for limit in _FIELD_LIMITS:
        whole = max(limit, _MIN_PLAN_CHARACTERS)
        turns = _turns(events, limit)
        document = {
            "brief": _condense(brief, 2 * whole),
            "plan": [{"as_of_turn": turn, "text": _condense(text, whole)} for turn, text in plans],
            "turns": [{"turn": number, **turn} for number, turn in turns.items()],
        }
        if len(text := json.dumps(document, ensure_ascii=False)) <= room:
            return Dossier(text, frozenset(turns), figure)
    return None


def _condense(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}[… {len(text) - 2 * half} characters …]{text[-half:]}"


def _turns(events: Sequence[Event], limit: int) -> dict[int, dict[str, Any]]:
    turns: dict[int, dict[str, Any]] = {}
    actions: dict[int | None, dict[str, Any]] = {}
    for event in events:
        if isinstance(event, ModelReply) and event.role != FORECAST_ROLE:
            turns.setdefault(event.turn, {})["said"] = _condense(event.text, limit)
        elif isinstance(event, ToolCall):
            request = event.arguments.get("code") or event.arguments.get("path") or ""
            actions[event.action] = {"tool": event.tool, "input": _condense(str(request), limit)}
            if event.given:
                actions[event.action]["done_for_the_agent"] = True
            turns.setdefault(event.turn, {}).setdefault("actions", []).append(actions[event.action])
        elif isinstance(event, ToolResult) and event.action in actions:
            output = event.error or event.stdout + event.stderr
            actions[event.action] |= {"exit": event.exit_code, "output": _condense(output, limit)}
        elif isinstance(event, Observed) and event.action in actions:
            actions[event.action]["observed"] = _summary(event.observation, 1 + limit // 500)
    return turns


def _summary(observation: Observation, examples: int) -> dict[str, Any]:
    faults = [
        f"{path}: {check.reason or check.implausible}"
        for path, check in observation.checks.items()
        if check.status == "invalid" or check.implausible
    ]
    read = (*observation.read, *observation.read_back)
    groups = {
        "inputs_read": [path for path in read if path.startswith("data/")],
        "model_files_read": [path for path in read if path.startswith(("models/", "cache/"))],
        "own_files_read": [path for path in read if path.startswith(("workspace/", "tmp/"))],
        "files_written": list(observation.written),
        "bad_outputs": faults,
    }
    return {
        name: {"count": len(items), "such_as": [item[:200] for item in items[:examples]]}
        for name, items in groups.items()
        if items
    }
