"""What `prepare` measures of a segmentation task."""

from __future__ import annotations

from itertools import islice
from statistics import fmean

import nibabel as nib
import numpy as np

from tracks.base import SelfCheck
from tracks.segmentation.masks import Mask, read_reference
from tracks.segmentation.metrics import mean_dice
from tracks.segmentation.spec import MASK, SegmentationSpec
from tracks.task import Case, Task

_MAX_CASES = 50
"""For the blind scores. The cases are shuffled, so the first are a random sample."""


def self_check(spec: SegmentationSpec) -> SelfCheck[SegmentationSpec, Mask]:
    labels = tuple(spec.labels.values())
    nothing = "every mask is empty, or one label throughout"
    return SelfCheck(spec, MASK, _extents, _blind_scores, nothing, labels)


def _extents(case: Case[SegmentationSpec], mask: Mask) -> dict[str, tuple[float, ...]]:
    """The volume, and the centre along the patient's axes, whichever way the file is stored."""
    grid = mask.grid
    if not mask.counts or grid.size in mask.counts.values():
        return {}
    sums = np.zeros((3, max(mask.counts) + 1))
    for index, labels in mask.foreground():
        for axis, along in enumerate(grid.coordinates(index)):
            sums[axis] += np.bincount(labels, along + 0.5, sums.shape[1])
    axes, signs = nib.io_orientation(grid.affine).T
    extents = {}
    for label, count in mask.counts.items():
        centre = (sums[:, label] / count / grid.shape - 0.5) * signs
        extents[case.spec.labels[label]] = (count * grid.voxel_ml, *centre[np.argsort(axes)])
    return extents


def _blind_scores(task: Task[SegmentationSpec]) -> dict[str, float]:
    empty, copied, first = [], [], None
    full: dict[int, float] = dict.fromkeys(task.spec.labels, 0.0)
    for mask in map(read_reference, islice(task.cases(), _MAX_CASES)):
        empty.append(not mask.counts)
        for label, count in mask.counts.items():
            full[label] += 2 * count / (count + mask.grid.size) / len(mask.counts)
        if first is not None:
            copied.append(mean_dice(first, mask) if first.grid.shape == mask.grid.shape else 0.0)
        elif mask.counts:
            first = mask
    best = max(full, key=full.__getitem__)
    return {
        "empty masks": fmean(empty),
        f"masks filled with {task.spec.labels[best]!r}": full[best] / len(empty),
    } | ({"one case's mask for all others": fmean(copied)} if copied else {})
