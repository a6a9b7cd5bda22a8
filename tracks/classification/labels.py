"""A task's keys, and the JSON file that holds a case's labels."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from tracks.core.errors import InvalidOutput, TaskError
from tracks.core.task import Case, TaskSpec
from tracks.detection.boxes import class_key
from tracks.kit.text import decode, fold_keys, parse_json, read_text

LABEL = "label.json"
PICTURE, VOLUME = "image.png", "image.nii.gz"
NOTHING_FOUND = (
    *["normal", "negative", "healthy", "benign", "clear", "none", "absent", "no", "0"],
    "no finding",
)
"""Names of the class that a whole set may rightly have."""


@lru_cache(maxsize=8)
def _by_key(classes: tuple[str, ...]) -> dict[str, str]:
    return {class_key(name): name for name in classes}


class ClassificationSpec(TaskSpec):
    classes: tuple[str, ...] = Field(min_length=1, max_length=2000)
    multi_label: bool = False
    """Whether a case has any number of the classes, and not exactly one."""
    negative: str = ""
    """The class that means that nothing was found, where its name does not say so."""

    @property
    def by_key(self) -> dict[str, str]:
        return _by_key(self.classes)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(self.by_key) < len(self.classes) or "" in self.by_key:
            raise ValueError("each class needs a name of its own, letter case aside")
        if len(self.classes) < 2 and not self.multi_label:
            raise ValueError("`classes` needs two names or more, unless `multi_label` is true")
        if self.negative and class_key(self.negative) not in self.by_key:
            raise ValueError("`negative` must be one of `classes`")
        return self

    def is_negative(self, labels: Collection[str]) -> bool:
        names = [class_key(self.negative)] if self.negative else NOTHING_FOUND
        return all(class_key(label) in names for label in labels)


@dataclass(frozen=True)
class Labels:
    labels: tuple[str, ...]
    probabilities: Mapping[str, float] = field(default_factory=dict)
    """Of every class, or empty."""
    unique: str = ""
    """What tells a negative output from another, so that a set of them is not degenerate."""


def _class(spec: ClassificationSpec, name: Any) -> str:
    if isinstance(name, bool) or not isinstance(name, str | int):
        raise ValueError("a label must be a class's name")
    if (known := spec.by_key.get(class_key(str(name)))) is None:
        raise ValueError(f"{str(name)[:40]!r} is not one of the task's classes")
    return known


def _probabilities(spec: ClassificationSpec, given: Any) -> dict[str, float]:
    if not isinstance(given, dict):
        raise ValueError("`probabilities` must map each class to a number")
    found = {_class(spec, name): value for name, value in given.items()}
    if not len(given) == len(found) == len(spec.classes):
        raise ValueError("`probabilities` must name every class once")
    if not all(type(value) in (int, float) and 0 <= value <= 1 for value in found.values()):
        raise ValueError("each of `probabilities` must be a number from 0 to 1")
    return {name: float(found[name]) for name in spec.classes}


def _parse(spec: ClassificationSpec, text: str) -> Labels:
    fields, key = fold_keys(parse_json(text)), "labels" if spec.multi_label else "label"
    given = [fields[name] for name in ("label", "labels") if name in fields]
    if len(given) != 1:
        raise ValueError("both `label` and `labels`" if given else f"no key `{key}`")
    named = {_class(spec, name) for name in (given[0] if isinstance(given[0], list) else given)}
    if len(named) != 1 and not spec.multi_label:
        raise ValueError(f"{len(named)} labels, and each case has exactly one")
    chances = fields.get("probabilities")
    labels = tuple(name for name in spec.classes if name in named)
    return Labels(labels, {} if chances is None else _probabilities(spec, chances))


def read_output(spec: ClassificationSpec, path: Path) -> Labels:
    try:
        return _parse(spec, decode(path.read_bytes()))
    except ValueError as error:
        raise InvalidOutput(str(error)) from None


def read_reference(case: Case[ClassificationSpec]) -> tuple[str, ...]:
    path = case.private / LABEL
    try:
        return _parse(case.spec, read_text(path, 1 << 20)).labels
    except ValueError as error:
        raise TaskError(f"{path}: {error}. Correct it, or `classes` in task.toml.") from None


def write_reference(private: Path, labels: Collection[str]) -> None:
    (private / LABEL).write_text(json.dumps({"labels": list(labels)}), encoding="utf-8")
