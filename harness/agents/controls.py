"""The scripted controls. They call no model, and see only what a model would see."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from briefs import read_facts
from harness.agents import control_scripts as scripts
from harness.agents.base import Agent
from harness.base.errors import UserError
from harness.base.settings import STAGES, AgentSettings, Stage
from tracks.catalog.loading import open_task
from tracks.catalog.registry import get_track
from tracks.core.errors import explain
from tracks.core.task import Frozen
from tracks.kit import driver

if TYPE_CHECKING:
    from harness.episode.driving import Run

_MAX_PILOTS = 3
_PIPELINE = "pipeline.py"


def has_controls(track: str) -> bool:
    return (get_track(track).folder / _PIPELINE).is_file()


def require_controls(track: str) -> Path:
    """The script through which the controls play the track."""
    pipeline = get_track(track).folder / _PIPELINE
    if not has_controls(track):
        raise UserError(
            f"The {track} track has no controls, which baseline, careless and --start-at need. "
            f"Run it from the start with --model or --agent noop, or add {pipeline}."
        )
    return pipeline


def played_files(track: str) -> list[Path]:
    """What a control copies into its workspace."""
    own = Path(driver.__file__)
    return [own, own.with_name("cohort.py"), require_controls(track)]


class Options(Frozen):
    checks: bool | Literal["pilot"] = True
    """False makes a blind run: it follows the card, but surveys and reviews nothing. `pilot`
    looks at the first cases alone."""


class Control(Agent):
    scripted = True
    roles = ()

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        if settings.model or settings.roles:
            raise UserError(f"{settings.design} is scripted and calls no model. Leave out --model.")
        try:
            self.options = Options.model_validate(settings.options)
        except ValidationError as error:
            raise UserError(f"Options of {settings.design}: {explain(error)}.") from None


class Noop(Control):
    def solve(self, run: Run) -> None:
        run.submit_results()


class Baseline(Control):
    """Reads the card, surveys the inputs, and repairs until pilot and full run look right."""

    reads_card = True

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._job: dict[str, Any] | None = None
        self._headlines: dict[str, dict[str, Any]] = {}

    @property
    def checks(self) -> bool:
        return bool(self.options.checks)

    @property
    def thorough(self) -> bool:
        return self.checks and self.options.checks != "pilot"

    def _check_task(self, folder: Path) -> None:
        require_controls(open_task(folder).spec.track)

    def solve(self, run: Run) -> None:
        self.play(run, STAGES[STAGES.index(run.start_at) :])

    def play(self, run: Run, stages: Sequence[Stage]) -> None:
        for stage in stages:
            getattr(self, f"_{stage}")(run)

    def _plan(self, run: Run) -> None:
        job, output = self._choose(run), get_track(run.track).output_file
        compared = self._headlines if run.tier == "standard" and self.reads_card else {}
        plan = scripts.plan(job["model"], output, compared, self.checks)
        run.execute_code("bash", "mkdir -p plan\n" + scripts.write_files({"plan/plan.md": plan}))
        if run.tier == "standard" and self.reads_card:
            run.execute_code("python", scripts.figure(job["model"], output))

    def _setup(self, run: Run) -> None:
        files = {path.name: path.read_text(encoding="utf-8") for path in played_files(run.track)}
        files["job.json"] = json.dumps(self._job or self._choose(run))
        survey = f"python driver.py {'survey' if self.thorough else 'glance'}"
        first = survey if self.checks else "python -c 'import driver, pipeline'"
        run.execute_code("bash", scripts.write_files(files) + first)

    def _validate(self, run: Run) -> None:
        for _ in range(_MAX_PILOTS if self.checks else 0):
            run.execute_code("bash", "python driver.py pilot")
            if driver.REPAIRED not in run.execute_code("bash", "python driver.py review").text:
                return

    def _inference(self, run: Run) -> None:
        run.execute_code("bash", "python driver.py run")

    def _submit(self, run: Run) -> None:
        for _ in range(_MAX_PILOTS if self.thorough else 0):
            if driver.REPAIRED not in run.execute_code("bash", "python driver.py verify").text:
                break
            self._inference(run)
        run.submit_results()

    def _choose(self, run: Run) -> dict[str, Any]:
        """Take the model that the brief names, else the best whose card has the right targets."""
        facts = read_facts(run.brief)
        self._headlines = _last_json(run.execute_code("python", scripts.HEADLINES).result.stdout)
        wanted = set(facts.get("targets", ()))
        usable = {name: card for name, card in self._headlines.items() if card["usable"]}
        fitting = [name for name, card in usable.items() if wanted <= set(card["targets"])]
        best = max(fitting, key=lambda name: usable[name]["validation_score"], default=None)
        model = facts["use_model"] if facts.get("use_model") in usable else best
        card = None
        if self.reads_card:
            shown = run.execute_code("bash", scripts.read_card(model)) if model else None
            card = _last_json(shown.result.stdout) if shown else {}
        self._job = {"facts": facts, "model": model, "card": card, "fixes": {}}
        return self._job


class Careless(Baseline):
    """Skips what the card says its model expects, and every check."""

    reads_card = False

    @property
    def checks(self) -> bool:
        return False


def _last_json(printed: str) -> dict[str, Any]:
    """The JSON object that ends the text, bare or fenced; empty if there is none."""
    try:
        found: dict[str, Any] = json.loads(printed.rpartition("```json")[2].strip().rstrip("`"))
    except ValueError:
        return {}
    return found
