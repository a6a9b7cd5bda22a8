"""From a download's own names and marks to a task's classes and boxes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from tracks.core.errors import TaskError
from tracks.detection.boxes import Box, class_key, tidy

ANY = "*"
_NO_OBJECT = ("_background_", "__background__", "__ignore__")
"""What labelme and torchvision put at the head of a list of classes."""
_EMPTY_CLASS = ("background", "bg", "ignored")
"""What CVAT and others list. With boxes, it is a class like any other."""


def name_classes(
    labels: Sequence[str],
    declared: Sequence[str],
    found: Sequence[str],
    source: Path,
    notes: list[str],
) -> dict[str, str]:
    """The task's name for the key of each class that is kept. `found` has one name per box.

    A label is `name`, `old=new`, or `*=new` for every class not named otherwise.
    """
    own: dict[str, str] = {}
    drawn = set(map(class_key, set(found)))
    for name in (*declared, *sorted(set(found))):
        if (key := class_key(name)) not in _NO_OBJECT and (key in drawn or key not in _EMPTY_CLASS):
            own.setdefault(key, tidy(name))
    if unreal := sum(class_key(name) in _NO_OBJECT for name in found):
        notes.append(f"Left out {unreal} boxes that are labelled as background, or to be ignored.")
    if "" in own:
        raise TaskError(f"{source} has a class without a name. Name it in the annotations.")
    if not labels:
        if not own:
            raise TaskError(
                f"{source} holds no box at all, so there is nothing to find. Check --source."
            )
        return own
    names = _parse(labels)
    if rest := names.pop(ANY, None):
        names |= {key: rest for key in own if key not in names}
    dropped = Counter(own[key] for key in map(class_key, found) if key in own and key not in names)
    unknown = [key for key in names if key not in own]
    if dropped and unknown:
        raise TaskError(
            f"{source} has no class {unknown[0]!r}. Give --labels from: {', '.join(own.values())}."
        )
    notes += [f"Left out {count} boxes of the class {name!r}." for name, count in dropped.items()]
    return names


def _parse(labels: Sequence[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    spelling: dict[str, str] = {}
    for label in labels:
        old, renamed, new = label.partition("=")
        name = (new if renamed else old).strip()
        if not class_key(old) or not name or class_key(old) in names:
            raise TaskError(f"--labels: {label!r} is incomplete or repeated. Give name or old=new.")
        names[class_key(old)] = spelling.setdefault(class_key(name), name)
    return names


class Mark(NamedTuple):
    """A box as one reader drew it."""

    box: Box
    reader: Hashable = None
    finding: str = ""
    """The class in the download, before any was renamed."""


def upright(box: Box, degrees: float) -> Box:
    """The box round one that is turned about its centre, as CVAT stores it."""
    if not degrees % 180:
        return box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    x, y, width, height = (
        (box.x1 + box.x2) / 2,
        (box.y1 + box.y2) / 2,
        box.x2 - box.x1,
        box.y2 - box.y1,
    )
    across, down = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    return box._replace(x1=x - across, y1=y - down, x2=x + across, y2=y + down)


def merge_readers(marks: Sequence[Mark], iou: float, min_readers: int) -> list[Mark]:
    """Join the two most overlapping groups of a class until none overlap by `iou`.

    Two boxes that one reader drew for one finding are two lesions, and are never joined. A group
    becomes the mean of its boxes.
    """
    groups = [[mark] for mark in sorted(dict.fromkeys(marks), key=lambda mark: mark.box)]
    while True:
        means = [_mean(group) for group in groups]
        pairs = [
            (overlap, i, j)
            for i, j in combinations(range(len(groups)), 2)
            if (overlap := means[i].iou(means[j])) >= iou and _joinable(groups[i], groups[j])
        ]
        if not pairs:
            break
        _, first, second = max(pairs)
        groups[first] += groups.pop(second)
    return [Mark(_mean(g)) for g in groups if _readers(g) >= min_readers]


def _readers(group: Sequence[Mark]) -> int:
    """Where readers are not named, each box counts as another's."""
    named = {mark.reader for mark in group if mark.reader is not None}
    return len(named) + sum(mark.reader is None for mark in group)


def _joinable(one: Sequence[Mark], other: Sequence[Mark]) -> bool:
    drawn = {(mark.reader, mark.finding) for mark in one if mark.reader is not None}
    same_class = one[0].box.label == other[0].box.label
    return same_class and not any((mark.reader, mark.finding) in drawn for mark in other)


def _mean(group: Sequence[Mark]) -> Box:
    x1, y1, x2, y2 = (fmean(values) for values in zip(*(m.box[1:5] for m in group), strict=True))
    return Box(group[0].box.label, x1, y1, x2, y2)
