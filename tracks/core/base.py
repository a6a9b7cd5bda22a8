"""The interface that every track implements, and the checks and scores that it gives."""

from __future__ import annotations

import hashlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from tracks.core.cards import Trial
from tracks.core.dataset import Layout, Request
from tracks.core.errors import TaskError
from tracks.core.facts import Facts, facts_of
from tracks.core.task import Candidate, Case, PublicCase, Task, TaskSpec

if TYPE_CHECKING:
    from PIL.Image import Image

Status = Literal["ok", "missing", "invalid"]
Trivial = Literal["empty", "constant", "copy"]
Grade = Literal["gross", "partial", "subtle", "decoy"]
GRADES: tuple[Grade, ...] = ("gross", "partial", "subtle", "decoy")
SpecT = TypeVar("SpecT", bound=TaskSpec)
OutputT = TypeVar("OutputT")


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class OutputCheck(_Record):
    """What can be said of one output without its reference."""

    status: Status
    reason: str | None = None
    """Why it is invalid."""
    implausible: str | None = None
    """Why a valid output is not sane."""
    trivial: Trivial | None = None
    """A set of nothing but trivial outputs is degenerate. One alone may be right."""
    digest: str | None = None
    """Equal for two valid outputs that say the same."""


class CaseScore(_Record):
    status: Status
    reason: str | None = None
    score: float | None = 0.0
    """The case's own score in [0, 1], by which the worst cases are found; None if it has none."""
    metrics: dict[str, Any] = {}
    why: str = ""
    """How a valid output came by its score, in a sentence. It does not quote the reference."""


class TaskScore(_Record):
    task_score: float
    profile: str = "default"
    """The set of metrics behind `task_score`. Scores of two profiles are never pooled."""
    metrics: dict[str, Any] = {}
    cases: dict[str, CaseScore] = {}
    why: str = ""
    """The metric behind `task_score`, and its parts, in a sentence or two."""


@dataclass(frozen=True)
class Briefing:
    """The track's part of a brief, in Markdown. It must state everything that is scored."""

    goal: str
    inputs: str
    """What lies in `$DATA_DIR/<case>/`."""
    output: str
    """What makes `outputs/<case>/<output file>` valid."""
    scoring: str
    targets: tuple[str, ...]
    """What a model must predict to fit. A card lists its own `targets` in the same words."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Shown as JSON: labels, classes, ranges. Text from a data set belongs here."""
    setup_hint: str = ""
    validate_hint: str = ""


@dataclass(frozen=True)
class Probe(Generic[SpecT, OutputT]):
    """One planted fault that public information reveals, and that crashes no blind run."""

    summary: str
    plant: Callable[[Task[SpecT], Random], Sequence[str]]
    """Changes a private copy of the task, and returns the ids of the affected cases. It raises
    TaskError where the fault cannot be planted. The brief must stay the same."""
    shows: Callable[[Case[SpecT], OutputT], bool | None]
    """Whether an affected case's valid output still has the fault; None if one cannot tell."""
    grade: Grade = "gross"
    """Any pilot shows a `gross` fault. A `partial` one hits a minority of later cases. A `subtle`
    one leaves every output valid and usual. A `decoy` only looks like a fault, and its `shows`
    tells whether an output was harmed."""
    restage: Mapping[str, Callable[[bytes], bytes]] = field(default_factory=dict, hash=False)
    """By a file's name, how to change it in the models that are downloaded or shipped."""


@dataclass(frozen=True)
class SelfCheck(Generic[SpecT, OutputT]):
    """How `prepare` tries a task that it has made."""

    spec: SpecT
    """The settings to score with: the task's own, or lighter ones."""
    reference: str
    """The file of `private/<case>/` that is a perfect output."""
    extents: Callable[[Case[SpecT], OutputT], Mapping[str, Sequence[float]]]
    """What there is to find in that output, by label: its size, which is above 0, then its centre
    in shares of the image. A label may have neither."""
    blind_scores: Callable[[Task[SpecT]], Mapping[str, float]]
    """The scores of submissions that ignore the inputs, by a name such as `empty masks`."""
    nothing: str = "every reference is empty"
    """Why a task is refused in which no case has an extent."""
    labels: tuple[str, ...] = ()
    """Each should occur in some case."""


class Track(ABC, Generic[SpecT, OutputT]):
    """A kind of task. `OutputT` is one case's output, parsed.

    `briefing`, `check`, `plausible`, `trivial`, `digest` and `facts` are given no private path.
    """

    name: ClassVar[str]
    spec_type: ClassVar[type[TaskSpec]] = TaskSpec
    public_files: ClassVar[tuple[str, ...]]
    """Globs, each of which must match in every case's public folder."""
    private_files: ClassVar[tuple[str, ...]]
    output_file: ClassVar[str]
    max_output_bytes: ClassVar[int] = 1 << 20
    thread_safe: ClassVar[bool] = False
    """Whether `prepare` may write and check several cases at once."""
    stages: ClassVar[tuple[str, ...]] = ("plan", "setup", "validate", "inference", "submit")
    tools: ClassVar[tuple[str, ...]] = ("execute_code", "view_image", "submit_results")
    """Without any, its cases are put to a model directly, and a run has no sandbox."""
    keeps_examples: ClassVar[bool] = False
    """Whether `prepare` keeps the cases set aside, as a task of their own under `examples/`."""

    @abstractmethod
    def briefing(self, spec: SpecT) -> Briefing: ...

    @abstractmethod
    def check(self, case: PublicCase[SpecT], path: Path) -> OutputT:
        """Parse an output, or raise InvalidOutput. A fault of the task itself is a TaskError."""

    def plausible(self, case: PublicCase[SpecT], output: OutputT) -> str | None:
        """Why a valid output is not sane; None if it is."""
        return None

    def trivial(self, case: PublicCase[SpecT], output: OutputT) -> Trivial | None:
        """Whether the output is empty, one constant value, or a copy of the input."""
        return None

    def digest(self, output: OutputT) -> str:
        """Equal for outputs that say the same. Override it unless `repr` shows all of one."""
        return hashlib.sha256(repr(output).encode(errors="replace")).hexdigest()[:16]

    def facts(self, case: PublicCase[SpecT], output: OutputT) -> Facts:
        """What an agent may print of an output. The default knows arrays, JSON and text."""
        return facts_of(output)

    def profile(self, spec: SpecT) -> str:
        """The name of the set of metrics that this task is scored with."""
        return "default"

    def ensure_scorable(self, task: Task[SpecT]) -> None:
        """Raise TaskError, before anything is spent, if scoring would lack a package or weights."""
        return

    def cautions(self, task: Task[SpecT]) -> Sequence[str]:
        """Why this task's score would mislead, though it can be computed. Users see each one."""
        return ()

    @abstractmethod
    def score_case(self, case: Case[SpecT], output: OutputT | None) -> CaseScore:
        """Score one case; `output` is None where it is missing or invalid.

        The caller sets `status` and `reason`. A bad reference is a TaskError.
        """

    def pool(
        self, task: Task[SpecT], cases: Mapping[str, CaseScore]
    ) -> tuple[float, dict[str, Any]]:
        """The task score and the task's metrics. By default, the mean score over all cases.

        Per-case metrics whose names start with `_` are for this method, and are then dropped.
        """
        return sum(case.score or 0.0 for case in cases.values()) / len(cases), {}

    def account(self, spec: SpecT, score: TaskScore) -> str:
        """`TaskScore.why`. Like a page of the report, it gives scores out of 100."""
        return "The mean of the cases' scores. A missing or invalid output counts 0."

    def layouts(self) -> Mapping[str, Layout]:
        """The readers that `prepare --layout` can name. `demo` generates its samples."""
        return {}

    def fit(self, aside: Task[SpecT], models: Path, request: Request) -> Sequence[Candidate]:
        """Fit candidates on the cases set aside, and write each into `models/<name>/`."""
        raise TaskError(f"The {self.name} track fits no candidate models. Set no cases aside.")

    def _try_fitted(self, task: Task[SpecT], folder: Path) -> Trial | None:
        """Run the candidate that `fit` wrote into `folder`, if one output for all may beat it."""
        return None

    def leak(self, case: Case[SpecT]) -> str | None:
        """How the public side of this case gives away its answer; None if it does not."""
        return None

    def self_check(self, spec: SpecT) -> SelfCheck[SpecT, OutputT] | None:
        """Lets `prepare` score the references and blind submissions, and name unusual cases."""
        return None

    def picture(self, case: Case[SpecT], output: OutputT | None) -> Image | None:
        """The input with its reference and, if given, the output, for a person to check."""
        return None

    def texts(self, case: Case[SpecT], output: OutputT | None) -> Mapping[str, str]:
        """What of a case is words and no picture, such as its question, by title."""
        return {}

    def probes(self) -> Mapping[str, Probe[SpecT, OutputT]]:
        return {}

    @property
    def folder(self) -> Path:
        """Holds the track's `definitions/*.toml`, and the `pipeline.py` that controls play."""
        return Path(inspect.getfile(type(self))).parent


AnyTrack = Track[Any, Any]
