"""Carry a trajectory's actions out again on its task, so that they are observed and scored."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from harness.agents.base import Agent
from harness.atif.importing import Known, read_run
from harness.base.errors import UserError
from harness.base.settings import AgentSettings, parse_settings
from harness.base.stored import save
from harness.episode.driving import Run
from harness.episode.tools import EXECUTE, SUBMIT, VIEW
from harness.records.events import BaseEvent, ToolCall, ToolResult
from harness.records.folders import new_run_name
from harness.records.record import RESULT_FILE, RUN_FILE
from harness.records.result import Result
from harness.runs.preflight import get_ready, on_free_gpus
from harness.runs.runner import carry_out
from harness.stages.derive import events_of
from sandboxes.registry import choose

REPLAYED = "replayed"
MIN_PAUSE, MAX_PAUSE = 10.0, 300.0
"""Seconds. A background job got on while the model thought, so it is given that time again."""


class _Player(Agent):
    roles = ()

    def __init__(self, calls: Sequence[ToolCall], submits: bool) -> None:
        super().__init__(AgentSettings())
        self._calls, self._submits = calls, submits

    def solve(self, run: Run) -> None:
        for call, following in pairwise([*self._calls, None]):
            assert call is not None
            began = time.monotonic()
            if run._turn(call.tool, **call.arguments).result.background:
                gap = following.time - call.time if following else 0
                time.sleep(max(min(gap, MAX_PAUSE) - (time.monotonic() - began), MIN_PAUSE))
        if self._submits:
            run.submit_results()


def replay_run(
    path: Path, runs: Path, known: Known, sandbox: str = "auto", model_cache: Path | None = None
) -> Result:
    """No model is called. The commands are a stranger's, so `auto` always isolates them."""
    if known.task is None or known.outputs:
        raise UserError("--replay makes the outputs on a task. Give --task, and no --outputs.")
    backend = choose(sandbox.strip().lower(), allow_local=False)
    if known.task.spec.restricted and not backend.isolated:
        raise UserError(f"{known.task.spec.id} is restricted, so it needs an isolating --sandbox.")
    trajectory, told, events = read_run(path, known)
    ours = trajectory.exported
    if ours and ours.probe and ours.seed is None:
        raise UserError(f"{path} lacks the seed of its probe. Export the run again.")
    own = [e for e in events if isinstance(e, ToolCall) and not e.given]
    calls = [call for call in own if call.tool in (EXECUTE, VIEW) and call.raw_arguments is None]
    settings = {
        "task": str(known.task.root),
        "tier": told.tier,
        "agent": {"agent": "noop"},
        "sandbox": backend.name,
        "model_cache": model_cache,
        "max_turns": len(calls) + 1,
        "probe": told.probe,
        "start_at": told.start_at,
        "seed": (ours and ours.seed) or 0,
    }
    ready = get_ready(parse_settings(settings))
    agent = told.agent.model_copy(
        update={"name": f"{told.agent.name}, {REPLAYED}", "design": REPLAYED}
    )
    warnings = (*ready.record.warnings, *told.warnings)
    record = ready.record.model_copy(update={"agent": agent, "warnings": warnings})
    submits = any(call.tool == SUBMIT for call in own) or not ours or ours.status == "submitted"
    folder = runs / new_run_name(record.task.id, record.tier, agent.name)
    with on_free_gpus(replace(ready, record=record, agent=_Player(calls, submits))) as ready:
        result = carry_out(ready, folder)
    if not (changed := _changed_endings(calls, events, events_of(folder))):
        return result
    note = f"In the replay, {changed} of {len(calls)} calls ended otherwise than they first did."
    noted = {"warnings": (*result.warnings, note)}
    save(folder / RUN_FILE, ready.record.model_copy(update=noted | {"id": folder.name}))
    save(folder / RESULT_FILE, result := result.model_copy(update=noted))
    return result


def _changed_endings(
    calls: Sequence[ToolCall], then: Sequence[BaseEvent], now: Sequence[BaseEvent]
) -> int:
    """How many calls failed only then, or only now."""
    failed, fails = (
        {e.action: bool(e.exit_code or e.error) for e in events if isinstance(e, ToolResult)}
        for events in (then, now)
    )
    again = (event for event in now if isinstance(event, ToolCall) and not event.given)
    return sum(
        failed.get(first.action, False) != fails.get(second.action, False)
        for first, second in zip(calls, again, strict=False)
    )
