"""What `learn` plays: a grid's one agent, on three sets of tasks that share no case."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationError

from harness.base.errors import UserError
from harness.base.hashing import inputs_hash
from harness.base.paired import fewest_pairs
from harness.base.settings import ModelSettings
from harness.batch.grid import Count, Grid, Several
from harness.batch.plan import make_plan
from harness.machine.network import decide_reach
from harness.models.checks import check_model
from tracks.catalog.definitions import find_definition
from tracks.catalog.draws import Draw, Split
from tracks.catalog.finding import find_task
from tracks.catalog.registry import get_track
from tracks.core.errors import explain
from tracks.core.task import Frozen, Keyword

_MOST_DRAWS = 200
_EVER_WRONG, _WRONG_ONCE = 0.1, 0.05
Draws = Annotated[Count, Field(ge=1, le=_MOST_DRAWS)]
Score = Literal["task", "overall", "agentic", "s1", "s2", "s3", "s4", "s5"]


class Options(Frozen):
    """The table `[learn]`."""

    rounds: Count = Field(3, ge=1, le=100)
    score: Annotated[Score, Keyword] = "task"
    learner: Annotated[
        ModelSettings | None, BeforeValidator(lambda m: {"model": m} if isinstance(m, str) else m)
    ] = None
    choose: Several[str] = ()
    test: Several[str] = ()
    train_draws: Draws = 4
    choose_draws: Draws = 8
    test_draws: Draws = 16


@dataclass(frozen=True)
class Course:
    grid: Grid
    file: Path
    options: Options

    @property
    def alpha(self) -> float:
        """For one round. Over all rounds, a useless change is kept at most one time in ten."""
        return min(_WRONG_ONCE, _EVER_WRONG / self.options.rounds)

    @property
    def learner(self) -> ModelSettings:
        return self.options.learner or self.grid.agents[0].for_role("")

    def train(self, round_: int) -> tuple[str, ...]:
        return _drawn(self.grid.tasks, "train", round_ * _MOST_DRAWS, self.options.train_draws)

    @property
    def choose(self) -> tuple[str, ...]:
        return _drawn(self.options.choose or self.grid.tasks, "train", 0, self.options.choose_draws)

    @property
    def test(self) -> tuple[str, ...]:
        return _drawn(self.options.test or self.grid.tasks, "eval", 0, self.options.test_draws)

    def runs_on(self, tasks: Sequence[str]) -> int:
        return len(make_plan(self.grid.model_copy(update={"tasks": tuple(tasks)}), self.file).cells)


def read_course(grid: Grid, file: Path) -> Course:
    """Refuses whatever would fail later, or make the result worthless."""
    try:
        course = Course(grid, file, Options.model_validate(grid.learn))
        if len(grid.agents) > 1:
            raise UserError("`learn` teaches one agent. Keep one [[agents]] table.")
        if course.learner.model is None:
            raise UserError('No model can write a skill. Put learner = "MODEL" under [learn].')
        check_model(course.learner, budgeted=grid.budget is not None)
        _check_tasks(course)
    except ValidationError as error:
        raise UserError(f"{file}: under [learn], {explain(error)}. Correct it.") from None
    except UserError as error:
        raise UserError(f"{file}: {error}") from None
    if (pairs := course.runs_on(course.choose)) < (fewest := fewest_pairs(course.alpha)):
        raise UserError(
            f"{file}: the tasks to choose by give {pairs} runs, and no skill can be kept on fewer "
            f"than {fewest}. Add tasks, or raise `choose_draws` or `repeats`."
        )
    return course


def _drawn(tasks: Sequence[str], split: Split, first: int, count: int) -> tuple[str, ...]:
    names: list[str] = []
    for name in tasks:
        if (demo := find_definition(name)) and demo.generated:
            names += (Draw(demo, split, seed).id for seed in range(first, first + count))
        else:
            names.append(name)
    return tuple(names)


def _check_tasks(course: Course) -> None:
    shared, seen = course.grid.shared, dict[str, str]()
    sets = {"tasks": course.train(1), "choose": course.choose, "test": course.test}
    for key, name in ((key, name) for key, names in sets.items() for name in names):
        task = find_task(name, course.file.absolute().parent)
        if (other := seen.setdefault(inputs_hash(task), key)) != key:
            raise UserError(
                f"{name} would serve as both `{other}` and `{key}`. Only a demo has fresh cases: "
                "list other tasks as `choose` and as `test`, under [learn]."
            )
        if not get_track(task.spec.track).tools:
            raise UserError(f"{name} has no sandbox, in which a skill could be read. Remove it.")
        if task.spec.restricted:
            raise UserError(f"{name} is restricted, and a skill could quote its data. Remove it.")
        if shared.sandbox == "local" or decide_reach(task.spec, shared).references:
            raise UserError(
                f"The agent could reach the references of {name}, and so could the learner. Use "
                'an isolating `sandbox`, and network = "none".'
            )
