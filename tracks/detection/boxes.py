"""A task's keys in `task.toml`, and its `boxes.json`."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field, field_validator

from tracks.core.errors import InvalidOutput, TaskError
from tracks.core.task import Case, TaskSpec
from tracks.kit.text import decode, fold_keys, parse_json, read_text

IMAGE = "image.png"
BOXES = "boxes.json"
MAX_BOXES = 2000
"""In one output."""
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f\u200b\ufeff]")
Ignore = Literal["", "difficult", "crowd"]
CORNERS = ("x1", "y1", "x2", "y2")
_LARGEST = 1e9
_NOT_SCORE = ("scores", "confidence", "conf", "probability", "prob")


def tidy(name: str) -> str:
    """Without the colour codes, control characters and full stop that exports leave."""
    return " ".join(_CONTROL.sub(" ", name).split()).rstrip(". ")


def class_key(name: str) -> str:
    """Class names are the same whatever their letter case, spacing and Unicode form."""
    return tidy(unicodedata.normalize("NFKC", name)).casefold()


class DetectionSpec(TaskSpec):
    classes: tuple[str, ...] = Field(min_length=1, max_length=2000)

    @field_validator("classes")
    @classmethod
    def _distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        keys = [class_key(name) for name in names]
        if not all(keys) or len(set(keys)) < len(keys):
            raise ValueError("each class needs a name of its own, letter case aside")
        return tuple(name.strip() for name in names)


class Box(NamedTuple):
    """Corners are continuous: (0, 0) is the top left corner of the first pixel."""

    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    score: float = 1.0
    ignore: Ignore = ""
    """A reference that need not be found, and on which a detection is not false."""

    @property
    def area(self) -> float:
        return (self.x2 - self.x1) * (self.y2 - self.y1)

    def overlap(self, other: Box) -> float:
        width = min(self.x2, other.x2) - max(self.x1, other.x1)
        height = min(self.y2, other.y2) - max(self.y1, other.y1)
        return max(width, 0.0) * max(height, 0.0)

    def iou(self, other: Box) -> float:
        shared = self.overlap(other)
        return shared / (self.area + other.area - shared) if shared else 0.0


Boxes = tuple[Box, ...]


def by_rank(box: Box) -> tuple[Any, ...]:
    """Falling score, then coordinates, so that the order in a file never matters."""
    return (-box.score, box.x1, box.y1, box.x2, box.y2, box.label)


def read_output(path: Path, classes: Sequence[str], size: tuple[int, int]) -> Boxes:
    try:
        boxes = _boxes(_entries(decode(path.read_bytes())), classes)
        _require_fitting(boxes, size)
    except ValueError as error:
        raise InvalidOutput(str(error)) from None
    return tuple(boxes)


def check_references(case: Case[DetectionSpec], size: tuple[int, int]) -> None:
    """Refuse references that no valid output in pixels could match."""
    boxes = read_references(case)
    try:
        _require_fitting(boxes, size)
        if boxes and min(size) > 4 and all(max(box.x2, box.y2) <= 1 for box in boxes):
            raise ValueError("the corners are fractions of the image, and must be pixels")
    except ValueError as error:
        raise TaskError(f"{case.private / BOXES}: {error}. Correct it, or its image.") from None


def _require_fitting(boxes: Sequence[Box], size: tuple[int, int]) -> None:
    width, height = size
    if len(boxes) > MAX_BOXES:
        raise ValueError(f"{len(boxes):,} boxes, over the limit of {MAX_BOXES:,}")
    for number, box in enumerate(boxes, 1):
        if not (0 <= box.x1 + box.x2 <= 2 * width and 0 <= box.y1 + box.y2 <= 2 * height):
            raise ValueError(f"box {number}: its centre is outside the {width}×{height} image")


def read_references(case: Case[DetectionSpec]) -> Boxes:
    path = case.private / BOXES
    try:
        entries = _entries(read_text(path))
        boxes = _boxes(entries, case.spec.classes)
        flags = [_ignore(fold_keys(entry)) for entry in entries]
    except ValueError as error:
        raise TaskError(f"{path}: {error}. Correct it, or remove the case.") from None
    return tuple(box._replace(score=1.0, ignore=f) for box, f in zip(boxes, flags, strict=True))


def write_references(path: Path, boxes: Iterable[Box]) -> None:
    entries = [
        {"class": box.label}
        | {corner: getattr(box, corner) for corner in CORNERS}
        | ({box.ignore: True} if box.ignore else {})
        for box in boxes
    ]
    path.write_text(json.dumps({"boxes": entries}, indent=1), encoding="utf-8")


def _entries(text: str) -> list[Any]:
    document = parse_json(text)
    entries = fold_keys(document).get("boxes") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise ValueError('not an object with a list under "boxes"')
    return entries


def _boxes(entries: Sequence[Any], classes: Sequence[str]) -> list[Box]:
    known, boxes = {class_key(name): name for name in classes}, []
    for number, entry in enumerate(entries, 1):
        try:
            boxes.append(_box(fold_keys(entry), known))
        except ValueError as error:
            raise ValueError(f"box {number}: {error}") from None
    return boxes


def _box(entry: Mapping[str, Any], known: Mapping[str, str]) -> Box:
    if not isinstance(name := entry.get("class"), str):
        raise ValueError('"class" is missing, or not a name')
    if class_key(name) not in known:
        raise ValueError(f"unknown class {name[:60]!r}")
    x1, y1, x2, y2 = (_number(entry, corner) for corner in CORNERS)
    if x1 >= x2 or y1 >= y2:
        raise ValueError("x1 must be below x2, and y1 below y2")
    if "score" not in entry and (other := next((k for k in _NOT_SCORE if k in entry), None)):
        raise ValueError(f'"{other}" must be named "score"')
    score = _number(entry, "score") if "score" in entry else 1.0
    if not 0 <= score <= 1:
        raise ValueError(f"score {score:g} is not between 0 and 1")
    return Box(known[class_key(name)], x1, y1, x2, y2, score)


def _number(entry: Mapping[str, Any], key: str) -> float:
    value = entry.get(key)
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < _LARGEST:
        raise ValueError(f'"{key}" is missing, or not a finite number')
    return float(value)


def _ignore(entry: Mapping[str, Any]) -> Ignore:
    if any(entry.get(key) not in (None, True, False) for key in ("crowd", "difficult")):
        raise ValueError('"crowd" and "difficult" must be true or false')
    return "crowd" if entry.get("crowd") else "difficult" if entry.get("difficult") else ""
