"""A task folder: its `task.toml`, and its cases."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

TASK_FORMAT = 1
CARD = "card.md"
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]


def parse_size(value: object) -> object:
    """Turn `512m`, `16G` or `1.5 GiB` into bytes. Units are powers of 1024, as in Docker."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]?)(?:i?b)?\s*", value.lower())
    if not match:
        raise ValueError(f'{value!r} is not a size such as "512m" or "16g"')
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Size = Annotated[int, BeforeValidator(parse_size), Field(ge=1 << 20)]
Keyword = BeforeValidator(_lower)


class Frozen(BaseModel):
    """Data from a file that people write: immutable, and a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        folded = {str(key).strip().lower().replace("-", "_"): value for key, value in data.items()}
        if len(folded) < len(data):
            raise ValueError("a key is given twice, in two spellings")
        return folded


def _inside(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise ValueError(f"{path!r} leads out of its folder")
    return path.rstrip("/")


Relative = Annotated[str, AfterValidator(_inside)]


class Download(Frozen):
    """One thing that a candidate needs from outside: give one of `hub`, `url` and `git`."""

    hub: Annotated[str, Field(pattern=r"^(\w[\w.-]*/)?\w[\w.-]*$")] | None = None
    """A model repository on the Hugging Face hub."""
    url: Annotated[str, Field(pattern=r"^https?://[^/\s]+/\S+$")] | None = None
    git: Annotated[str, Field(pattern=r"^(https?://|ssh://|file://|git@|/)\S")] | None = None
    revision: Annotated[str, Field(pattern=r"^\w[\w./-]*$")] | None = None
    """A commit, a tag or a branch. By default, the newest when it is first staged."""
    sha256: Annotated[str, Keyword, Field(pattern=r"^[0-9a-f]{64}$")] | None = None
    files: tuple[str, ...] = ()
    """Patterns of the files to keep, in which `*` also matches `/`. By default all."""
    unpack: bool = False
    to: Relative = ""
    """Its folder within the candidate's."""
    home: Relative = ""
    """A folder under `$HOME` in which its library looks for it, and where it also appears."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.hub, self.url, self.git].count(None) != 2:
            raise ValueError("a download needs exactly one of `hub`, `url` and `git`")
        if self.url is None and (self.sha256 or self.unpack):
            raise ValueError("`sha256` and `unpack` go with `url`")
        if self.url and self.revision:
            raise ValueError("`revision` goes with `hub` or `git`")
        return self

    @property
    def address(self) -> str:
        """Without any password or signature, so that it may be shown and recorded."""
        given = self.url or self.git or f"huggingface.co/{self.hub}"
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", given)


class Candidate(Frozen):
    """A model that the brief offers: a folder under `models/`, or one that is staged there."""

    name: Relative
    fits: bool | None = None
    weights: tuple[str, ...] = ()
    """Globs under `models/<name>/`. By default every file but the card."""
    source: str = ""
    """Where a model that is neither under `models/` nor has `downloads` can be had."""
    downloads: tuple[Download, ...] = ()
    """Each is staged before a run, unless the task has it under `models/<name>/`."""
    by_hand: bool = False
    """Whether the user must also put files from `source` under `models/<name>/`."""
    requirements: tuple[str, ...] = ()
    """Beside the task's. Those of two candidates may conflict."""
    usage: str = ""
    """How to load it offline, in Markdown. It goes into the brief."""

    @property
    def is_declared(self) -> bool:
        """Whether it says all that it needs. A classical method may need only its `usage`."""
        return not self.by_hand and bool(self.downloads or self.requirements or self.usage)


class SandboxNeeds(Frozen):
    image: str | None = None
    requirements: tuple[str, ...] = ()
    gpus: int = Field(0, ge=0)
    memory: Size = 16 << 30
    network: Annotated[Literal["none", "open", "allowlist"] | None, Keyword] = None
    """By default `allowlist` if the task has requirements or hosts, else `none`."""
    hosts: tuple[str, ...] = ()
    """Allowed in `allowlist` mode, beside the package index."""
    reference_hosts: tuple[str, ...] = ()
    """Hosts that also serve this task's references. Never allowed by default."""


class Limits(Frozen):
    max_time: float = Field(3600.0, gt=0)
    max_turns: int = Field(150, gt=0)
    command_timeout: float | None = Field(None, gt=0)
    """By default, the time left."""


class BriefText(Frozen):
    """Each text takes the place of the track's in the brief."""

    goal: str = ""
    inputs: str = ""
    output: str = ""
    scoring: str = ""
    setup_hint: str = ""
    validate_hint: str = ""


class Metric(Frozen):
    file: Relative
    """Python in the task's folder, with a function `score(case, output)`."""
    task_score: bool = True
    """False only reports it, beside the track's score."""
    shown: bool = False
    """Whether the brief quotes the code."""


class Curated(Frozen):
    """How `curate` chose a task's cases."""

    source: str
    source_version: str
    agents: tuple[str, ...]
    models: tuple[str, ...] = ()
    solved_at: float = 0.5
    cap: int | None = None
    seed: int = 0


class TaskSpec(Frozen):
    """The keys of `task.toml` that every track has. A track adds its own in a subclass."""

    format: int = TASK_FORMAT
    id: Name
    track: Annotated[str, Keyword]
    title: str = ""
    description: str = ""
    """Background for the agent. It goes into the brief."""
    credit: str = ""
    licence: str = ""
    synthetic: bool = False
    simulated: str = ""
    """How the inputs were degraded from real images, if they were."""
    restricted: bool = False
    endpoints: tuple[str, ...] = ()
    lite_model: str | None = None
    """The candidate that the Lite brief names. By default the first that fits."""
    models: tuple[Candidate, ...] = ()
    sandbox: SandboxNeeds = SandboxNeeds()
    limits: Limits = Limits()
    brief: BriefText = BriefText()
    metric: Metric | None = None
    curated: Curated | None = None
    plug_in: str = ""
    """The package that brings the track, so that it can be named where it is absent."""

    @field_validator("format")
    @classmethod
    def _readable(cls, value: int) -> int:
        if value > TASK_FORMAT:
            raise ValueError(f"format {value} is newer than this medstage; upgrade it")
        return value

    @model_validator(mode="after")
    def _restricted_is_offline(self) -> Self:
        if self.restricted and self.sandbox.network not in (None, "none"):
            raise ValueError("a restricted task has no network; remove `sandbox.network`")
        return self

    @model_validator(mode="after")
    def _scoring_is_stated(self) -> Self:
        decides = isinstance(self.metric, Metric) and self.metric.task_score
        if decides and not getattr(self.brief, "scoring", True):
            raise ValueError("the agent must know what `metric` scores; add `[brief] scoring`")
        return self


SpecT = TypeVar("SpecT", bound=TaskSpec, covariant=True)


@dataclass(frozen=True)
class PublicCase(Generic[SpecT]):
    """What may be known of a case without its reference."""

    spec: SpecT
    id: str
    public: Path


@dataclass(frozen=True)
class Case(PublicCase[SpecT]):
    private: Path


@dataclass(frozen=True)
class Task(Generic[SpecT]):
    root: Path
    spec: SpecT

    @property
    def public(self) -> Path:
        return self.root / "public"

    @property
    def private(self) -> Path:
        return self.root / "private"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def examples(self) -> Path:
        """A task of solved cases that are never scored. No sandbox is shown it."""
        return self.root / "examples"

    @cached_property
    def case_ids(self) -> tuple[str, ...]:
        return subfolders(self.public)

    @cached_property
    def candidates(self) -> tuple[Candidate, ...]:
        """The listed candidates, then each folder of `models/` that is not listed."""
        listed = {candidate.name.partition("/")[0] for candidate in self.spec.models}
        found = (Candidate(name=name) for name in subfolders(self.models) if name not in listed)
        return (*self.spec.models, *found)

    def ships(self, candidate: Candidate) -> bool:
        folder = self.models / candidate.name
        return folder.is_dir() and any(folder.iterdir())

    def public_case(self, case_id: str) -> PublicCase[SpecT]:
        return PublicCase(self.spec, case_id, self.public / case_id)

    def case(self, case_id: str) -> Case[SpecT]:
        return Case(self.spec, case_id, self.public / case_id, self.private / case_id)

    def cases(self) -> list[Case[SpecT]]:
        return [self.case(case_id) for case_id in self.case_ids]


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that editors, archivers and file browsers leave."""
    return name.startswith((".", "__MACOSX")) or name.lower() in ("thumbs.db", "desktop.ini")


def subfolders(folder: Path) -> tuple[str, ...]:
    """Sorted names, without the hidden ones."""
    if not folder.is_dir():
        return ()
    names = (entry.name for entry in folder.iterdir() if entry.is_dir())
    return tuple(sorted(name for name in names if not is_hidden(name)))
