"""Make a run folder from an ATIF trajectory. Nothing was observed, so evidence is `inferred`."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness.atif import foreign
from harness.atif.exporting import SUFFIX
from harness.atif.schema import Call, CallResult, Metrics, Step, Trajectory, read_trajectory
from harness.base.errors import UserError
from harness.base.hashing import short_hash, task_version
from harness.base.settings import Tier
from harness.base.stored import save, write_atomically
from harness.episode.tools import EXECUTE, SUBMIT, VIEW
from harness.records.events import BaseEvent, Message, ModelReply, RunEnded, ToolCall
from harness.records.folders import load_result
from harness.records.record import (
    OUTPUTS,
    RESULT_FILE,
    RUN_FILE,
    TRACE_FILE,
    WORKSPACE,
    AgentRecord,
    RunLimits,
    RunRecord,
    TaskRecord,
)
from harness.records.result import ProbeOutcome, Result
from harness.runs.describing import describe_task
from harness.runs.finish import finish
from harness.stages.derive import derive_result
from tracks.core.task import Task

IMPORTED = "imported"
_UNKNOWN_TASK = TaskRecord(id="unknown", track="unknown", output_file="", cases=())


@dataclass(frozen=True)
class Known:
    """What the user knows of a trajectory, and ATIF does not say."""

    task: Task[Any] | None = None
    outputs: Path | None = None
    tier: Tier | None = None
    name: str | None = None
    trusted: Sequence[str] = ()


def find_trajectories(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if found := sorted([*path.rglob("trajectory.json"), *path.rglob(f"*{SUFFIX}")]):
        return found
    raise UserError(f"{path} holds no trajectory.json or *{SUFFIX}. Name the file itself.")


def import_run(path: Path, runs: Path, known: Known) -> Result:
    """The folder is named after the content, so importing a file again adds no second run."""
    if known.outputs and not known.task:
        raise UserError("--outputs can be scored only against a task. Add --task.")
    if known.outputs and not known.outputs.is_dir():
        raise UserError(f"{known.outputs} is not a folder. Give the one with a folder per case.")
    _, record, events = read_run(path, known)
    folder = runs / record.id
    if known.outputs is None and (folder / WORKSPACE).exists():
        raise UserError(
            f"{path} is in {folder} already, with outputs. Give --outputs to replace it."
        )
    draft = runs / f".{record.id}"
    shutil.rmtree(draft, ignore_errors=True)
    try:
        _write(draft, record, events, known)
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    save(folder / RESULT_FILE, result := load_result(folder))
    return result


def read_run(path: Path, known: Known) -> tuple[Trajectory, RunRecord, list[BaseEvent]]:
    trajectory = read_trajectory(path)
    if trajectory.exported and trajectory.exported.withheld:
        raise UserError(f"{path} was exported without its text, so it cannot be tagged again.")
    events = list(_events(trajectory))
    tools = {event.tool for event in events if isinstance(event, ToolCall)}
    unknown = [] if trajectory.exported else sorted(tools - {EXECUTE, SUBMIT, VIEW})
    if unknown and EXECUTE not in tools:
        raise UserError(
            f"{path} runs no command that medstage can read: its tools are {unknown[:10]}. "
            "Rename the one that runs commands to `bash`, with the argument `command`."
        )
    return trajectory, _record(trajectory, known, unknown), events


def _write(folder: Path, record: RunRecord, events: Sequence[BaseEvent], known: Known) -> None:
    folder.mkdir(parents=True)
    save(folder / RUN_FILE, record)
    lines = (e.model_copy(update={"seq": seq}).model_dump_json() for seq, e in enumerate(events, 1))
    write_atomically(folder / TRACE_FILE, "\n".join(lines) + "\n")
    if known.outputs is None:
        probe = ProbeOutcome(name=record.probe, caught=None, grade=None) if record.probe else None
        save(folder / RESULT_FILE, derive_result(folder, None).model_copy(update={"probe": probe}))
        return
    _copy_outputs(known.outputs, folder / WORKSPACE / OUTPUTS, record.task)
    finish(folder, trusted=known.trusted)


def _copy_outputs(source: Path, target: Path, task: TaskRecord) -> None:
    """A link is copied as a link, which the scorer refuses: it could lead to the reference."""
    target.mkdir(parents=True)
    for case in task.cases:
        output = source / case / task.output_file
        if output.parent.is_symlink():
            (target / case).symlink_to(output.parent.readlink())
        elif output.is_symlink() or output.is_file():
            (target / case).mkdir()
            shutil.copyfile(output, target / case / task.output_file, follow_symlinks=False)
    if not any(target.iterdir()):
        raise UserError(
            f"{source} holds no <case>/{task.output_file} of {task.id}. Check the folder, "
            "or leave out --outputs if the agent wrote none."
        )


def _record(trajectory: Trajectory, known: Known, unknown_tools: Sequence[str]) -> RunRecord:
    agent, ours = trajectory.agent, trajectory.exported
    task = ours.task if ours else _UNKNOWN_TASK
    if known.task:
        task = describe_task(known.task, task_version(known.task))
    # Without outputs there is nothing to score, and `rescore` must not take that for a zero.
    task = task if known.outputs else task.model_copy(update={"folder": ""})
    name = f"{agent.name} ({agent.model_name})" if agent.model_name and not ours else agent.name
    warnings = {
        "Some calls are of tools that medstage cannot read.": unknown_tools,
        "The file that continues the trajectory was not read.": trajectory.continued_trajectory_ref,
        "The steps of subagents were not read.": trajectory.subagent_trajectories,
    }
    return RunRecord(
        id=f"{IMPORTED}-{short_hash(trajectory.model_dump_json())}",
        started=next((s.timestamp for s in trajectory.steps if s.timestamp), datetime.now(UTC)),
        task=task,
        tier=known.tier or (ours.tier if ours else "lite"),
        agent=AgentRecord(
            name=known.name or name,
            design=IMPORTED,
            model=agent.model_name,
            scripted=bool(ours and ours.scripted),
            outside_sandbox=bool(ours and ours.outside_sandbox),
        ),
        limits=RunLimits(max_turns=0, max_time=0),
        sandbox=IMPORTED,
        network="unknown",
        references_reachable=bool(ours and ours.references_reachable),
        probe=ours.probe if ours else None,
        start_at=ours.start_at if ours else None,
        warnings=tuple(text for text, applies in warnings.items() if applies),
    )


def _events(trajectory: Trajectory) -> Iterator[BaseEvent]:
    steps = [step for step in trajectory.steps if not step.is_copied_context]
    times = [step.timestamp.timestamp() for step in steps if step.timestamp]
    costs = iter(_costs(trajectory, [step for step in steps if _is_reply(step)]))
    uses_tools = any(step.tool_calls for step in steps)
    turn, actions = 0, foreign.Actions()
    for step in steps:
        turn += step.source == "agent"
        stamp = {"turn": turn, "time": step.timestamp.timestamp() if step.timestamp else 0.0}
        if step.source != "agent":
            kind = "system" if step.source == "system" else "note" if turn else "brief"
            yield Message.model_validate({**stamp, "kind": kind, "text": step.message})
            yield from (ended.model_copy(update=stamp) for ended in actions.ended_in(step.message))
        elif _is_reply(step):
            yield _reply(step, trajectory, next(costs)).model_copy(update=stamp)
        for call, result in _calls(step, fenced=not uses_tools and not trajectory.exported):
            yield from (event.model_copy(update=stamp) for event in actions.of(call, result))
    # ATIF does not say why a run ended, and most harnesses have no tool to submit with.
    status = trajectory.exported.status if trajectory.exported else "submitted"
    last = max(times, default=0.0)
    yield RunEnded(turn=turn, time=last, status=status, seconds=last - min(times, default=0.0))


def _is_reply(step: Step) -> bool:
    return step.source == "agent" and step.llm_call_count != 0


def _costs(trajectory: Trajectory, replies: Sequence[Step]) -> list[float | None]:
    """Where only the total is given, the last reply carries what the others do not."""
    costs = [step.metrics.cost_usd if step.metrics else None for step in replies]
    total = trajectory.final_metrics.total_cost_usd if trajectory.final_metrics else None
    if total is None or None not in costs:
        return costs
    earlier = [cost or 0.0 for cost in costs[:-1]]
    return [*earlier, max(total - sum(earlier), 0.0)]


def _reply(step: Step, trajectory: Trajectory, cost: float | None) -> ModelReply:
    metrics = step.metrics or Metrics()
    return ModelReply(
        model=step.model_name or trajectory.agent.model_name or "unknown",
        text=step.message,
        reasoning=step.reasoning_content,
        input_tokens=metrics.prompt_tokens or 0,
        cached_tokens=metrics.cached_tokens or 0,
        output_tokens=metrics.completion_tokens or 0,
        cost_usd=cost,
    )


def _calls(step: Step, fenced: bool) -> Iterator[tuple[Call, CallResult | None]]:
    """Results that name no call, such as a terminal's screen, go to the step's last calls."""
    if step.source != "agent":
        return
    calls = foreign.fenced_calls(step.message) if fenced else list(step.tool_calls or ())
    results = step.observation.results if step.observation else ()
    named = {result.source_call_id: result for result in results if result.source_call_id}
    unnamed = [result for result in results if not result.source_call_id]
    found = [
        named.get(call.tool_call_id)
        or (unnamed.pop() if unnamed else CallResult() if results else None)
        for call in reversed(calls)
    ]
    yield from zip(calls, reversed(found), strict=True)
