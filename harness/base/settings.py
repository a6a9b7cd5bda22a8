"""What a user chooses for a run, by flag, in a grid or from Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, ValidationError

from harness.base.errors import UserError
from tracks.core.errors import explain
from tracks.core.task import Frozen, Keyword, Size

Tier = Literal["lite", "standard"]
Stage = Literal["plan", "setup", "validate", "inference", "submit"]
STAGES: tuple[Stage, ...] = ("plan", "setup", "validate", "inference", "submit")
MAIN_ROLE = "agent"
DEFAULT_CONCURRENCY = 32


def as_several(given: str | Iterable[str]) -> Iterable[str]:
    return (given,) if isinstance(given, str) else given


class ModelSettings(Frozen):
    """How one role calls its model. What is left unset comes from litellm's table, if known."""

    model: str | None = None
    api_base: str | None = None
    api_key_env: str | None = None
    """The name of the variable that holds the key. The key itself is never a setting."""
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    reasoning_effort: str | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0)
    extra_body: dict[str, JsonValue] | None = None
    """Further keys of each request, for what only one server knows."""
    max_tokens: int | None = Field(None, gt=0)
    """The most tokens in one reply."""
    input_price: float | None = Field(None, ge=0)
    """In US dollars per million tokens, like the other prices."""
    output_price: float | None = Field(None, ge=0)
    cached_price: float | None = Field(None, ge=0)
    context_window: int | None = Field(None, gt=0)
    vision: bool | None = None
    tool_calls: bool | None = None
    """False for a model that must write fenced code blocks instead."""
    request_timeout: float = Field(600.0, gt=0)
    max_wait: float | None = Field(None, ge=0)
    """Seconds that one call may spend on retries, or on a server that is still starting.
    By default 900; but 30 outside a batch, until the address has proved to be right."""

    def __hash__(self) -> int:
        return hash(self.model)  # `extra_body` has none


Gate = Callable[[ModelSettings], AbstractContextManager[None]]
"""Each attempt at a call enters it, off the agent's clock. A batch caps its calls so."""


def ungated(model: ModelSettings) -> AbstractContextManager[None]:
    return nullcontext()


class AgentSettings(ModelSettings):
    name: str | None = None
    """What reports call this agent. By default its design and model."""
    agent: str | None = None
    """A design, a control, an entry point or `file.py:Class`."""
    extra_brief: str = ""
    skills: Path | None = None
    """A folder of skills, each as `NAME/SKILL.md`."""
    system_prompt: str | None = None
    """In place of a design's own, for the roles that do the work."""
    roles: dict[str, ModelSettings] = {}
    """Per role, the settings that differ from the agent's own."""
    command: str | None = None
    """A program that runs inside the sandbox as the agent."""
    mounts: tuple[str, ...] = ()
    """Each is `HOST_PATH` or `HOST_PATH:SANDBOX_PATH`, and read-only."""
    env: dict[str, str] = {}
    options: dict[str, Any] = {}
    """Settings of the design itself, such as `checks = false` for `baseline`."""
    concurrency: int | None = Field(None, ge=1, le=100)
    """For a method: the most calls that a run makes at once."""
    calls_per_minute: float | None = Field(None, gt=0)

    @property
    def design(self) -> str:
        default = "command" if self.command else "react" if self.model else "baseline"
        return self.agent or default

    @property
    def label(self) -> str:
        return self.name or self.default_name(self.design, self.model)

    @staticmethod
    def default_name(design: str, model: str | None) -> str:
        return f"{design} ({model})" if model else design

    def for_role(self, role: str) -> ModelSettings:
        """A role with a model of its own inherits nothing that describes the agent's model."""
        own = self.roles.get(role, ModelSettings())
        if own.model is not None and own.model != self.model:
            return own
        inherited = {name: getattr(self, name) for name in ModelSettings.model_fields}
        return ModelSettings(**{**inherited, **own.model_dump(exclude_defaults=True)})


class Fork(Frozen):
    """Rebuild `run` as it stood before the turn `at`, and carry on."""

    run: Path
    at: int
    hint: str = ""
    repeat: int = Field(0, ge=0)
    """Added to the model's seed, so that the repeats of a fork differ."""
    success: float | None = Field(None, ge=0, le=1)


class RunSettings(Frozen):
    """A limit or a network mode that is None comes from the task."""

    task: str
    tier: Annotated[Tier, Keyword] = "lite"
    agent: AgentSettings = AgentSettings()
    sandbox: Annotated[str, Keyword] = "auto"
    image: str | None = None
    max_turns: int | None = Field(None, gt=0)
    max_time: float | None = Field(None, gt=0)
    max_cost: float | None = Field(None, gt=0)
    command_timeout: float | None = Field(None, gt=0)
    judge: ModelSettings | None = None
    probe: str | None = None
    start_at: Annotated[Stage | None, Keyword] = None
    seed: int = Field(0, ge=0)
    forecast: bool = False
    fork: Fork | None = None
    network: Annotated[Literal["none", "open", "allowlist"] | None, Keyword] = None
    allow_hosts: tuple[str, ...] = ()
    model_cache: Path | None = None
    memory: Size | None = None
    cpus: float | None = Field(None, gt=0)
    max_workspace: Size = 50 << 30
    prune: Size | None = None
    """Once a run is scored, workspace files over this size go, unless `rescore` needs them."""
    scratch: Path | None = None
    """A folder on this node's own disk, for one copy of the data and each run's links to it."""
    trust_code: Annotated[tuple[str, ...], BeforeValidator(as_several)] = ()
    """The hashes of the tasks' own metrics that may run on this machine."""


def parse_settings(values: Mapping[str, Any]) -> RunSettings:
    try:
        return RunSettings.model_validate(dict(values))
    except ValidationError as error:
        raise UserError(f"Bad setting: {explain(error)}. See `medstage run --help`.") from None


def keyword_settings(task: str, given: Mapping[str, Any]) -> RunSettings:
    """From Python's keywords, where those of the agent lie among those of the run."""
    own = {name: value for name, value in given.items() if name in AgentSettings.model_fields}
    rest = {name: value for name, value in given.items() if name not in own}
    judge = given.get("judge")
    judging = {"model": judge} if isinstance(judge, str) else judge and dict(judge)
    return parse_settings(rest | {"task": task, "agent": own, "judge": judging})


def parse_judge(
    model: str | None, api_base: str | None, more: Mapping[str, Any]
) -> ModelSettings | None:
    if model is None:
        if api_base or more:
            raise UserError("The judge's settings need a model. Give --judge MODEL.")
        return None
    try:
        return ModelSettings.model_validate({"api_base": api_base, **more, "model": model})
    except ValidationError as error:
        raise UserError(f"Bad --judge-set: {explain(error)}.") from None
