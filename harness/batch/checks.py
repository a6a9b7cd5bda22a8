"""Before anything else is spent, try each task and each model once, where the runs will be."""

from __future__ import annotations

import dataclasses
import secrets
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.agents.base import Agent
from harness.agents.methods.base import Asking, Method, Session
from harness.agents.methods.calls import Call
from harness.agents.registry import make_agent
from harness.base.errors import InfraError, UserError
from harness.base.secrets import Redactor
from harness.base.settings import AgentSettings, ModelSettings
from harness.base.stored import Stored, save
from harness.batch import attempts, node_probe
from harness.batch.folder import CHECK
from harness.batch.grid import models_of
from harness.batch.plan import Cell
from harness.batch.spending import Guard, reserve
from harness.batch.start import Start
from harness.batch.status import read_backlog
from harness.batch.worker import EXPECTED, describe, gpus_for
from harness.machine.disk import remove_tree
from harness.machine.staging import scratch_dir
from harness.records.events import ModelReply, ToolCall, ToolResult
from harness.records.result import Result
from harness.runs.preflight import Ready, get_ready
from harness.runs.runner import carry_out
from tracks.core.errors import TaskError

if TYPE_CHECKING:
    from harness.episode.driving import Run

CHECK_FILE = "check.json"
CHECK_SECONDS = 900.0
MODEL_BRIEF = (
    "This is a check of the set-up, and not a task. "
    "Call execute_code with the language bash and the code `echo ready`."
)


class Findings(Stored):
    passed: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    failure: str | None = None
    users_mistake: bool = False


def cells_to_check(start: Start) -> list[Cell]:
    backlog = read_backlog(start)
    live = {entry.cell for entry in backlog.balance.having("open")}
    return [cell for cell in backlog.cells if cell.folder not in backlog.unscored | live]


def check_node(start: Start) -> None:
    """Writes its findings into the start's folder."""
    passed: list[str] = []
    warnings: list[str] = []
    failure, mistake = None, False
    try:
        warnings += _short_of_room(start)
        for what, check in _checks(start, cells_to_check(start), warnings):
            try:
                check()
            except (UserError, TaskError) as error:
                raise UserError(f"{what}: {error}") from None
            except EXPECTED as error:
                raise InfraError(f"{what}: {error}") from None
            passed.append(what)
    except Exception as error:
        failure, mistake = Redactor().text(describe(error)), isinstance(error, UserError)
    findings = Findings(
        passed=tuple(passed),
        warnings=tuple(dict.fromkeys(warnings)),
        failure=failure,
        users_mistake=mistake,
    )
    save(start.path / CHECK_FILE, findings)


def _short_of_room(start: Start) -> list[str]:
    shared = start.plan.grid.shared
    folders = (start.folder.root, scratch_dir(shared.scratch))
    free, folder = min((shutil.disk_usage(folder).free, folder) for folder in folders)
    warning = (
        f"{folder} has {free / (1 << 30):.1f} GiB free, less than `max_workspace`. An agent that "
        "fills it would cost the runs beside it an attempt. Lower `max_workspace`."
    )
    return [warning] if free < shared.max_workspace else []


def _checks(
    start: Start, cells: list[Cell], warnings: list[str]
) -> Iterator[tuple[str, Callable[[], None]]]:
    """The free checks come first."""
    plan = start.plan
    for cell in {cell.task: cell for cell in cells if not plan.is_direct(cell)}.values():
        yield f"task {cell.task}", partial(_check_task, start, cell, warnings)
    models: dict[tuple[ModelSettings, bool], Cell] = {}
    for cell in {(cell.name, plan.is_direct(cell)): cell for cell in cells}.values():
        agent = plan.agent(cell.name)
        if not make_agent(agent).scripted:
            models |= {(model, plan.is_direct(cell)): cell for model in models_of(agent, None)}
    for (model, direct), cell in models.items():
        check = _check_answering if direct else _check_model
        yield f"model {model.model}", partial(check, start, cell, model)


def _ready(start: Start, cell: Cell, agent: AgentSettings, gpus: tuple[str, ...]) -> Ready:
    plain = {"probe": None, "start_at": None, "judge": None, "command_timeout": None}
    limits = {"max_turns": 2, "max_time": CHECK_SECONDS}
    settings = start.plan.settings(cell).model_copy(update={**plain, **limits, "agent": agent})
    ready = get_ready(settings, gpus=gpus, cell="check")
    if not ready.record.direct and ready.image.digest != start.images[cell.task]:
        raise UserError("The node has another image than the batch. Put one on a shared disk.")
    return ready


def _run(start: Start, ready: Ready) -> tuple[Result, list[Any]]:
    """A check is an attempt like any other, so its cost counts even if it is killed."""
    folder, budget = start.folder, start.plan.grid.budget
    name = CHECK + secrets.token_hex(4)
    with folder.lock(name) as claim:
        with folder.lock():
            entry = reserve(folder, name, 0.0, budget)
        assert entry is not None
        run_dir = folder.attempt(name, entry.attempt)
        try:
            result = carry_out(ready, run_dir, Guard(start, entry, claim, "The check"), start.gate)
        finally:
            attempts.close(folder, entry)
    events = attempts.whole_trace(run_dir) or []
    if not any(isinstance(event, ModelReply) for event in events) and result.scores is not None:
        remove_tree(folder.attempts_folder(name))
    if result.scores is None:
        raise InfraError(result.reason)
    return result, events


class _Inspector(Agent):
    scripted = True

    def solve(self, run: Run) -> None:
        source = Path(node_probe.__file__).read_text("utf-8")
        run.execute_code("python", f"{source}\nmain(**{self.settings.options!r})\n")


def _check_task(start: Start, cell: Cell, warnings: list[str]) -> None:
    with gpus_for(start, cell, wait=True) as gpus:
        ready = _ready(start, cell, AgentSettings(agent="noop"), gpus or ())
        warnings += (f"{cell.task}: {warning}" for warning in ready.record.warnings)
        if gpus and shutil.which("nvidia-smi") is None:
            warnings.append("The node has no nvidia-smi, so its GPUs were leased but not tried.")
        inspector = _Inspector(AgentSettings(options=_wanted(ready)))
        result, events = _run(start, dataclasses.replace(ready, agent=inspector))
    outcome = next(event for event in events if isinstance(event, ToolResult))
    if outcome.exit_code != 0:
        lines = outcome.stderr.strip().splitlines() or ["The check's command was killed."]
        raise InfraError(lines[-1][:500])
    if result.evidence != "events":
        warnings.append("The observer sees no file events on the node, so evidence is `inferred`.")


def _wanted(ready: Ready) -> dict[str, Any]:
    """The arguments of the probe: what the task's brief promises an agent."""
    task, reach = ready.record.task, ready.reach
    weights = [name for candidate in task.candidates for name in candidate.weights]
    hosts = [host for host in reach.hosts if "*" not in host]
    requirements = list(ready.task.spec.sandbox.requirements)
    if not ready.backend.isolated:
        hosts = []
    return {"weights": weights, "hosts": hosts, "requirements": requirements}


class _Greeter(Method[Any]):
    def prepare(self, session: Session) -> None:
        session.calls.complete(Call("This is a check of the set-up. Reply with OK.", "check"))

    def answer(self, asking: Asking) -> str:
        return ""


def _check_answering(start: Start, cell: Cell, model: ModelSettings) -> None:
    ready = _ready(start, cell, AgentSettings(**model.model_dump(), agent="zero-shot"), ())
    _run(start, dataclasses.replace(ready, agent=_Greeter(ready.settings.agent)))


def _check_model(start: Start, cell: Cell, model: ModelSettings) -> None:
    agent = AgentSettings(**model.model_dump(), agent="react")
    ready = dataclasses.replace(_ready(start, cell, agent, ()), brief=MODEL_BRIEF)
    result, events = _run(start, ready)
    if not any(isinstance(event, ToolCall) for event in events):
        raise UserError(
            f"It was asked for a tool call, and made none; see {result.run_dir}. "
            "If it has no tool calls, set `tool_calls = false`."
        )
