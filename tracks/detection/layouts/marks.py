"""Boxes as they were drawn: turned, or several round one lesion."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from tracks.detection.boxes import Box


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
