"""What the commands `run` and `score` do, and the results that they leave, from Python."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from harness.agents.base import Agent
from harness.agents.registry import register
from harness.base.errors import UserError
from harness.base.settings import Tier, as_several, keyword_settings
from harness.cli.live import building
from harness.episode.driving import Episode
from harness.records.folders import find_runs, load_result
from harness.records.record import RESULT_FILE
from harness.records.result import Result
from harness.runs.direct import folder_for
from harness.runs.driven import open_driven, ready_to_drive
from harness.runs.preflight import get_ready, on_free_gpus
from harness.runs.runner import carry_out
from harness.scoring import score_outputs
from tracks.catalog.finding import find_task
from tracks.core.base import TaskScore

if TYPE_CHECKING:
    from pandas import DataFrame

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
    design = agent if agent is None or isinstance(agent, str) else register(agent)
    named = {"tier": tier, "agent": design, "model": model, "judge": judge}
    chosen = keyword_settings(fspath(task), settings | named)
    with building() as progress:
        ready = get_ready(chosen, progress)
    with on_free_gpus(ready) as ready:
        return carry_out(ready, folder_for(ready, Path(runs)))


def episode(
    task: _Path,
    *,
    tier: Tier = "lite",
    judge: str | Mapping[str, Any] | None = None,
    runs: _Path = "runs",
    **settings: Any,
) -> Episode:
    """Open a run for the caller to drive. It takes the settings of `run`, but no agent.

    `name` and `model` only say in reports who drove it: no model is called.
    """
    if "agent" in settings:
        raise UserError("You drive an episode yourself. Leave out `agent`, or use `run`.")
    chosen = keyword_settings(
        fspath(task), settings | {"tier": tier, "agent": "episode", "judge": judge}
    )
    with building() as progress:
        ready = ready_to_drive(chosen, progress)
    return open_driven(ready, folder_for(ready, Path(runs)))


def score(task: _Path, outputs: _Path, *, trust_code: str | Iterable[str] = ()) -> TaskScore:
    """The task score of a submission: a folder that holds one folder per case."""
    return score_outputs(find_task(fspath(task)), Path(outputs), tuple(as_several(trust_code)))


def load_table(
    runs: _Path | Iterable[_Path] = "runs", per: Literal["run", "action", "case"] = "run"
) -> DataFrame:
    """The finished runs at or below `runs`, with a row per run, action or case.

    Scores lie from 0 to 1, and what is unknown is missing. Forks, probes and runs without a score
    are among them: filter by `parent`, `probe` and `status` before you take a mean.
    """
    from harness.report.table import table

    return table([Path(runs)] if isinstance(runs, str | PathLike) else list(map(Path, runs)), per)


def load_runs(runs: _Path = "runs") -> list[Result]:
    """The result of each finished run at or below `runs`, in the order of their paths."""
    return [load_result(path) for path in find_runs(Path(runs)) if (path / RESULT_FILE).exists()]
