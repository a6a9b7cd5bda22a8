"""Which structures of a download become which labels of the task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from tracks.core.dataset import Request
from tracks.core.errors import TaskError
from tracks.segmentation.spec import BACKGROUND, MAX_LABEL

KeyT = TypeVar("KeyT", int, str)


@dataclass(frozen=True)
class Labels(Generic[KeyT]):
    names: dict[int, str]
    """The task's."""
    label_of: dict[KeyT, int]
    """From a value in the download's masks, or from a structure's name there."""

    def fields(self) -> dict[str, Any]:
        return {"labels": {str(label): name for label, name in self.names.items()}}


def fold(name: str) -> str:
    """`Kidney L` and `kidney_l` are one structure."""
    return "_".join(name.replace("-", " ").replace("_", " ").casefold().split())


def by_value(
    request: Request, listed: Mapping[Any, Any] | None = None, origin: Path | None = None
) -> Labels[int]:
    """For label maps: `--labels`, else the definition's, else those `listed` in `origin`."""
    defined = _numbered(request.fields.get("labels", {}), "The task's definition")
    own = {} if request.labels else _numbered(listed or {}, origin)
    if own and defined and [*map(fold, own.values())] != [*map(fold, defined.values())]:
        raise TaskError(
            f"{origin} has the labels {', '.join(own.values())}, but this task needs "
            f"{', '.join(defined.values())}. Check --source."
        )
    if not (chosen := _given(request.labels) or defined or own):
        raise TaskError("The masks' values have no names. Give --labels 1=kidney,2=tumour.")
    first: dict[str, int] = {}
    label_of = {value: first.setdefault(fold(name), value) for value, name in chosen.items()}
    return Labels({value: chosen[value] for value in first.values()}, label_of)


def _given(labels: Sequence[str]) -> dict[int, str]:
    """Plain names count from 1, or from 0 if the first is the background."""
    start = 0 if labels and fold(labels[0]) in BACKGROUND else 1
    pairs = enumerate((entry.rpartition("=") for entry in labels), start)
    names = {key.strip() or str(number): name for number, (key, _, name) in pairs}
    if len(names) < len(labels):
        raise TaskError("--labels gives one value twice. Write it as 1=kidney,2=tumour.")
    if fold(names.get("0", "")) not in BACKGROUND:
        raise TaskError(
            f"--labels calls 0 {names['0']!r}, but 0 is the background. Give the values that the "
            "masks hold, as 1=kidney,2=tumour."
        )
    return _numbered(names, "--labels")


def _numbered(names: Mapping[Any, Any], origin: object) -> dict[int, str]:
    numbered = {}
    for key, name in names.items():
        digits = str(key).strip().removesuffix(".0")
        if not digits.isdecimal() or int(digits) > MAX_LABEL or not isinstance(name, str):
            raise TaskError(
                f"{origin}: {key!r} and {name!r} are not one value of the masks and its name. "
                "Give --labels 1=kidney,2=tumour."
            )
        numbered[int(digits)] = name.strip()
    return {value: name for value, name in sorted(numbered.items()) if value}


def by_name(request: Request, found: Sequence[str]) -> Labels[str]:
    """For named structures: `--labels`, else the definition's, else all that were `found`."""
    wanted = request.labels or tuple(request.fields.get("labels", {}).values())
    pairs = [(key or name, name) for key, _, name in (entry.rpartition("=") for entry in wanted)]
    found = list(dict.fromkeys(found))
    drawn = [name for name in sorted(found, key=fold) if fold(name) != "background"]
    pairs = pairs or [(name, name) for name in drawn]
    if not pairs:
        raise TaskError(f"{request.source} names no structure, so there is nothing to find.")
    labels: Labels[str] = Labels({}, {})
    number_of: dict[str, int] = {}
    for key, name in pairs:
        label = number_of.setdefault(fold(name), len(number_of) + 1)
        labels.names.setdefault(label, name.strip())
        if labels.label_of.setdefault(fold(key), label) != label:
            raise TaskError(f"--labels gives {key!r} two names. Keep one.")
    if unknown := set(labels.label_of) - {fold(name) for name in found}:
        raise TaskError(
            f"{request.source} has no structure {min(unknown)!r}. Check --source, or choose "
            f"--labels from: {', '.join(map(repr, sorted(set(found))))[:600]}."
        )
    return labels
