"""What a layout's reader hands to `prepare`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import ValidationError

from tracks.core.errors import MissingExtra, TaskError, explain
from tracks.core.task import Frozen, Keyword

OptionsT = TypeVar("OptionsT", bound=Frozen)
ItemT = TypeVar("ItemT")
Progress = Callable[[str, int, int], None]
"""Called with a step's name, the items done and their total, which is 0 if unknown."""
_INCOMPLETE = "incomplete"
ENCODING = "encoding"
"""The option that `prepare` takes for itself, whatever the layout."""


class _EveryLayout(Frozen):
    incomplete: Annotated[Literal["error", "skip"], Keyword] = "error"


def quiet(step: str, done: int, total: int) -> None:
    return None


def first_few(names: Sequence[str], limit: int = 5, separator: str = ", ") -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + more


@dataclass(frozen=True)
class Request:
    """What the user asked `prepare` to read."""

    source: Path
    seed: int = 0
    labels: tuple[str, ...] = ()
    """From `--labels`, split at commas: each is `name`, or `key=name`."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """The keys of `task.toml` that the definition already gives."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The definition's `[options]`, overridden by `--set key=value`."""
    unwanted: frozenset[str] = frozenset()
    """From `--leave-out`: names of cases or patients."""
    progress: Progress = quiet
    left_out: dict[str, str] = field(default_factory=dict, compare=False)
    """Why each bad case was left out, by its name. `guard` fills it."""

    def parse_options(self, model: type[OptionsT]) -> OptionsT:
        """Every layout takes `incomplete`, whether or not `model` lists it."""
        own = dict(self.options)
        try:
            if _INCOMPLETE not in model.model_fields:
                _EveryLayout.model_validate({key: own.pop(key) for key in self._incomplete()})
            return model.model_validate(own)
        except ValidationError as error:
            known = ", ".join(dict.fromkeys([*model.model_fields, _INCOMPLETE, ENCODING]))
            raise TaskError(f"Bad --set: {explain(error)}. This layout takes: {known}.") from None

    def _incomplete(self) -> dict[str, str]:
        pairs = ((key, str(value).strip().lower()) for key, value in self.options.items())
        return {key: value for key, value in pairs if key.strip().lower() == _INCOMPLETE}

    def reject(self, name: str, cause: str, patient: str = "") -> None:
        """Leave a bad case out if the user allows it, and else stop with its fault."""
        named = self.unwanted & {name, patient}
        if not named and "skip" not in self._incomplete().values():
            raise TaskError(
                f"{cause} To go on without this case, give --leave-out {name!r}; without every "
                "bad case, --set incomplete=skip."
            ) from None
        self.left_out[min(named, default=name)] = cause

    @contextmanager
    def guard(self, name: str, patient: str = "") -> Iterator[None]:
        """A TaskError in this block is the fault of one case, which is then rejected."""
        try:
            yield
        except MissingExtra:
            raise
        except TaskError as error:
            self.reject(name, str(error), patient)

    def each(self, step: str, items: Sequence[ItemT]) -> Iterator[ItemT]:
        """The items, with the progress shown."""
        for done, item in enumerate(items):
            self.progress(step, done, len(items))
            yield item


@dataclass(frozen=True)
class Sample:
    """One case as it lies in the download."""

    name: str
    """Unique in the download. It is kept under `private/` only."""
    patient: str
    origin: Path
    """The file to blame if writing fails."""
    write: Callable[[Path, Path], None]
    """Writes the case into its public and its private folder, both of which exist."""
    test: bool | None = None
    """The dataset's own split, where it has one. False is never scored."""


@dataclass(frozen=True)
class Dataset:
    samples: Sequence[Sample]
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Keys for `task.toml`, such as the labels. They override the definition's."""
    notes: Sequence[str] = ()
    """What the user should know, such as what was left out and why."""
    aside: int = 0
    """How many samples to set aside, unless the user says."""


Layout = Callable[[Request], Dataset]
