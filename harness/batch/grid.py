"""Read a grid file."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from harness.agents.registry import agent_file
from harness.base.errors import UserError
from harness.base.settings import AgentSettings, ModelSettings, RunSettings, Stage, Tier
from harness.batch.sbatch import SlurmSettings
from tracks.core.errors import explain
from tracks.core.task import Frozen, Keyword
from tracks.kit.text import read_toml

MAX_CELLS = 50_000
_PLURALS = {"task": "tasks", "tier": "tiers", "agent": "[[agents]]", "probe": "probes"}
_SHARED_KEYS = RunSettings.model_fields.keys() - {*_PLURALS, "start_at", "fork"}
_STAND_IN = "MEDSTAGE_STAND_IN"

ModelT = TypeVar("ModelT", bound=ModelSettings)
ItemT = TypeVar("ItemT")
Several = Annotated[
    tuple[ItemT, ...], BeforeValidator(lambda one: [one] if isinstance(one, str | dict) else one)
]
Count = Annotated[int, BeforeValidator(lambda n: str(n) if isinstance(n, bool) else n)]


class Grid(Frozen):
    tasks: Several[str] = Field(min_length=1, max_length=1000)
    tiers: Several[Annotated[Tier, Keyword]] = Field(("lite",), min_length=1)
    agents: Several[AgentSettings] = Field(min_length=1, max_length=1000)
    repeats: Count = Field(1, ge=1, le=MAX_CELLS)
    probes: Several[Annotated[str, Keyword]] = ()
    start_at: Several[Annotated[Stage, Keyword]] = ()
    gpus: Count | None = Field(None, ge=0)
    """For each run. By default, what its task asks for."""
    budget: float | None = Field(None, gt=0)
    """In US dollars, over every start of the batch."""
    max_attempts: Count = Field(3, ge=1, le=1000)
    """For each cell, in one start of the batch."""
    max_calls: dict[str, Annotated[Count, Field(ge=1, le=1000)]] = {}
    """Calls at once, by provider or by host."""
    learn: dict[str, Any] = {}
    """Read by `medstage learn` alone."""
    slurm: SlurmSettings = SlurmSettings()
    shared: RunSettings = RunSettings(task="")
    """The keys at the top level that every run takes."""

    @field_validator("tasks", "tiers", "probes", "start_at")
    @classmethod
    def _no_repeats(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        values = tuple(value.strip() for value in values)
        if "" in values:
            raise ValueError("an entry is empty")
        if twice := [value for value, count in Counter(values).items() if count > 1]:
            raise ValueError(f"{twice[0]!r} is listed twice; `repeats` runs a cell again")
        return values

    @field_validator("max_calls")
    @classmethod
    def _folded(cls, caps: dict[str, int]) -> dict[str, int]:
        return {key.strip().lower(): cap for key, cap in caps.items()}

    @model_validator(mode="after")
    def _named(self) -> Self:
        names = [(agent.name or "").strip().casefold() for agent in self.agents]
        if "" in names:
            raise ValueError(f"agent {names.index('') + 1} has no `name`")
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"two agents are named {twice[0]!r}")
        return self


def read_grid(path: Path) -> Grid:
    """The grid, with its paths made absolute. Tasks stay as they were written."""
    try:
        grid = _parse(read_toml(path))
    except ValidationError as error:
        cause = explain(error).replace("`shared.", "`")
        raise UserError(f"{path}: {cause}. {_remedy(error)}") from None
    except ValueError as error:
        raise UserError(f"{path}: {error}.") from None
    base = path.absolute().parent
    agents = tuple(_located_agent(agent, base) for agent in grid.agents)
    return grid.model_copy(update={"agents": agents, "shared": _located(grid.shared, base)})


def with_scratch(grid: Grid, scratch: Path | None) -> Grid:
    """`--scratch` overrides the grid's."""
    if scratch is None:
        return grid
    shared = _located(grid.shared.model_copy(update={"scratch": scratch}), Path.cwd())
    return grid.model_copy(update={"shared": shared})


def with_stand_in_keys(grid: Grid) -> Grid:
    """For a command that looks at the models and calls none, and so needs no key."""
    os.environ[_STAND_IN] = "stand-in"

    def keyed(model: ModelT) -> ModelT:
        return model.model_copy(update={"api_key_env": _STAND_IN})

    agents = tuple(
        keyed(agent).model_copy(update={"roles": {k: keyed(m) for k, m in agent.roles.items()}})
        for agent in grid.agents
    )
    judge = grid.shared.judge and keyed(grid.shared.judge)
    shared = grid.shared.model_copy(update={"judge": judge})
    return grid.model_copy(update={"agents": agents, "shared": shared})


def _parse(table: dict[str, Any]) -> Grid:
    own = {key.strip().lower().replace("-", "_"): value for key, value in table.items()}
    if len(own) < len(table):
        raise ValueError("a key is given twice, in two spellings")
    if "shared" in own:
        raise ValueError("`shared` is not a known key")
    for key in own.keys() & _PLURALS.keys():
        raise ValueError(f"`{key}` is not a key of a grid. Write `{_PLURALS[key]}`")
    shared = {key: own.pop(key) for key in own.keys() & _SHARED_KEYS}
    if isinstance(shared.get("judge"), str):
        shared["judge"] = {"model": shared["judge"]}
    return Grid.model_validate({**own, "shared": {**shared, "task": ""}})


def _remedy(error: ValidationError) -> str:
    """In TOML, a key below a heading belongs to that table: an easy slip."""
    for problem in error.errors():
        *tables, key = problem["loc"] or ("",)
        misplaced = key in _SHARED_KEYS or key in Grid.model_fields
        if problem["type"] == "extra_forbidden" and tables and misplaced:
            return f"Move `{key}` above the first [table]."
    return "Correct the grid."


def _absolute(path: Path | str, base: Path) -> Path:
    return Path(os.path.normpath(base / Path(path).expanduser()))


def _located(settings: RunSettings, base: Path) -> RunSettings:
    paths: dict[str, object] = {}
    if settings.model_cache is not None:
        paths["model_cache"] = _absolute(os.path.expandvars(settings.model_cache), base)
    # A variable or a home folder is expanded later, on each node.
    if settings.scratch is not None and not str(settings.scratch).startswith(("$", "~")):
        paths["scratch"] = base / settings.scratch
    image = settings.image or ""
    if image.startswith((".", "~")) or image.endswith(".sif") or _is_path(image, base):
        paths["image"] = str(_absolute(image, base))
    return settings.model_copy(update=paths)


def _is_path(image: str, base: Path) -> bool:
    """A Docker image's name may hold a slash too."""
    return "/" in image and (base / image).exists()


def class_part(agent: AgentSettings) -> str:
    """The `:Class` of `file.py:Class`."""
    return agent.design.rpartition(".py")[2]


def _located_agent(agent: AgentSettings, base: Path) -> AgentSettings:
    mounts = []
    for mount in agent.mounts:
        source, colon, target = mount.partition(":")
        mounts.append(f"{_absolute(source, base)}{colon}{target}")
    update: dict[str, object] = {"mounts": tuple(mounts), "name": agent.label.strip()}
    if agent.skills is not None:
        update["skills"] = _absolute(agent.skills, base)
    if file := agent_file(agent.design):
        update["agent"] = f"{_absolute(file, base)}{class_part(agent)}"
    return agent.model_copy(update=update)


def models_of(agent: AgentSettings, judge: ModelSettings | None) -> list[ModelSettings]:
    """Every distinct model that a run of this agent may call."""
    roles = [agent.for_role(role) for role in ("", *agent.roles)]
    return list(dict.fromkeys(model for model in (*roles, judge) if model and model.model))
