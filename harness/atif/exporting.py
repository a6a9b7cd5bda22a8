"""A run as an ATIF trajectory. ATIF rejects unknown keys, so all of ours lie under `extra`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness.base.stored import write_atomically
from harness.episode.tools import Outcome
from harness.records.events import BaseEvent, Event, Message, ModelReply
from harness.records.record import RunRecord
from harness.records.result import Result
from harness.report import timeline
from harness.report.folder import read_record, read_result
from harness.report.timeline import Action, Turn

VERSION = "ATIF-v1.8"
SUFFIX = ".atif.json"
Json = dict[str, Any]
_RESULT_KEYS = {"tier", "status", "evidence", "scores", "rubric", "scripted", "start_at", "profile"}


def export_run(folder: Path, path: Path, share: bool = False) -> None:
    text = json.dumps(trajectory(folder, share), indent=1) + "\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text)


def trajectory(folder: Path, share: bool = False) -> Json:
    """With `share`, and for a restricted task, it has the steps and their stages but no text."""
    record, result = read_record(folder), read_result(folder)
    withheld = share or record.task.restricted or result.restricted
    turns = timeline.turns(_system_first(timeline.read_events(folder)), result)
    steps = [step for turn in turns for step in _steps(turn, withheld)]
    steps = steps or [{"source": "system", "message": "The run ended before its first turn."}]
    notes = {
        "The agent is a scripted control, not a model.": result.scripted,
        "The task is synthetic.": result.synthetic,
        "All text of the run is left out.": withheld,
    }
    usage = result.usage
    return {
        "schema_version": VERSION,
        "session_id": record.id,
        "agent": {
            "name": result.name,
            "version": record.versions.get("medstage", "unknown"),
            "model_name": result.model,
        },
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "notes": " ".join(note for note, applies in notes.items() if applies) or None,
        "final_metrics": {
            "total_prompt_tokens": usage.input_tokens,
            "total_completion_tokens": usage.output_tokens,
            "total_cached_tokens": usage.cached_tokens,
            "total_cost_usd": usage.cost_usd,
            "total_steps": len(steps),
        },
        "extra": {"medstage": _about(record, result, withheld)},
    }


def _system_first(events: list[Event]) -> list[Event]:
    """The trace begins with the brief, but a model is sent its system prompt before that."""
    acts = (at for at, event in enumerate(events) if isinstance(event, ModelReply))
    opening = events[: next(acts, 0)]
    moved = [event for event in opening if isinstance(event, Message) and event.kind == "system"]
    first = {"turn": 0, "time": events[0].time} if moved else {}
    rest = (event for event in events if all(event is not one for one in moved))
    return [*(event.model_copy(update=first) for event in moved), *rest]


def _about(record: RunRecord, result: Result, withheld: bool) -> Json:
    task = record.task.model_dump(mode="json", exclude={"folder", "endpoints"})
    return {
        **result.model_dump(mode="json", include=_RESULT_KEYS),
        "task": {**task, "cases": []} if withheld else task,
        "probe": record.probe,
        "seed": record.seed,
        "references_reachable": result.references_reachable,
        "outside_sandbox": result.outside_sandbox,
        "errors": [error.model_dump(mode="json", exclude={"why"}) for error in result.errors],
        "withheld": withheld,
    }


def _steps(turn: Turn, withheld: bool) -> Iterator[Json]:
    """A step is a message, or a reply with the calls that follow it."""
    step: Json | None = None
    for part in turn.parts:
        if isinstance(part, Message | ModelReply):
            if step:
                yield step
            step = _text_step(part, turn.number, withheld)
        elif isinstance(part, Action):
            if step is None or step["source"] != "agent":
                if step:
                    yield step
                step = {**_step(part.call, "agent", "", turn.number), "llm_call_count": 0}
            _add_call(step, part, withheld)
    if step:
        yield step


def _step(event: BaseEvent, source: str, message: str, turn: int) -> Json:
    moment = datetime.fromtimestamp(min(max(event.time, 0), 2**35), UTC).isoformat()
    return {"timestamp": moment, "source": source, "message": message, "extra": {"turn": turn}}


def _text_step(event: Message | ModelReply, turn: int, withheld: bool) -> Json:
    text = "" if withheld else event.text
    if isinstance(event, Message):
        return _step(event, "system" if event.kind == "system" else "user", text, turn)
    return {
        **_step(event, "agent", text, turn),
        "model_name": event.model,
        "reasoning_content": None if withheld else event.reasoning or None,
        "metrics": {
            "prompt_tokens": event.input_tokens,
            "completion_tokens": event.output_tokens,
            "cached_tokens": event.cached_tokens,
            "cost_usd": event.cost_usd,
        },
        "extra": {"turn": turn, "role": event.role},
    }


def _add_call(step: Json, action: Action, withheld: bool) -> None:
    call, result = action.call, action.result
    call_id = f"action-{call.action}"  # a provider's own ids can be empty, or repeat
    extra: Json = {"stage": action.tag.stage if action.tag else None, "given": call.given}
    if call.raw_arguments is not None and not withheld:
        extra["raw_arguments"] = call.raw_arguments
    step.setdefault("tool_calls", []).append(
        {
            "tool_call_id": call_id,
            "function_name": call.tool if action.known_tool or not withheld else "unknown",
            "arguments": {} if withheld else call.arguments,
            "extra": extra,
        }
    )
    if result is not None:
        step.setdefault("observation", {"results": []})["results"].append(
            {
                "source_call_id": call_id,
                "content": "" if withheld else Outcome(call, result).text,
                "extra": result.model_dump(include={"exit_code", "ended_by", "seconds"}),
            }
        )
