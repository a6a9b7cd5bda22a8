"""What the commands `run` and `score` do, and the results that they leave, from Python."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from harness.agents.base import Agent
from harness.agents.registry import register
from harness.cli.live import building
from harness.folders import find_runs, load_result, new_run_name
from harness.preflight import get_ready, on_free_gpus
from harness.record import RESULT_FILE
from harness.result import Result
from harness.runner import carry_out
from harness.scoring import score_outputs
from harness.settings import AgentSettings, Tier, parse_settings
from tracks.catalog import find_task
from tracks.scores import TaskScore

_Path = str | PathLike[str]


def run(
    task: _Path,
    *,
    tier: Tier = "lite",
    agent: str | type[Agent] | None = None,
    model: str | None = None,
    judge: str | Mapping[str, Any] | None = None,
    runs: _Path = "runs",
    **settings: Any,
) -> Result:
    """Run one agent on a task's id or folder, in a new folder under `runs`.

    `settings` are those of an agent, such as `api_base`, and of a run, such as `max_turns`.
    Mistakes raise UserError or TaskError, and an absent engine SandboxError, before anything is
    spent. A fault during the run gives a result whose `scores` is None.
    """
    own = {name: settings.pop(name) for name in AgentSettings.model_fields if name in settings}
    design = agent if agent is None or isinstance(agent, str) else register(agent)
    chosen = {
        **settings,
        "task": fspath(task),
        "tier": tier,
        "agent": {**own, "agent": design, "model": model},
        "judge": {"model": judge} if isinstance(judge, str) else judge and dict(judge),
    }
    with building() as progress:
        ready = get_ready(parse_settings(chosen), progress)
    record = ready.record
    folder = Path(runs) / new_run_name(record.task.id, record.tier, record.agent.name)
    with on_free_gpus(ready) as ready:
        return carry_out(ready, folder)


def score(task: _Path, outputs: _Path) -> TaskScore:
    """The task score of a submission: a folder that holds one folder per case."""
    return score_outputs(find_task(fspath(task)), Path(outputs))


def load_runs(runs: _Path = "runs") -> list[Result]:
    """The result of each finished run at or below `runs`, in the order of their paths."""
    return [load_result(path) for path in find_runs(Path(runs)) if (path / RESULT_FILE).exists()]
