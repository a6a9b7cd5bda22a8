"""What is checked without scoring: whether an output is sane, and whether a new task is."""

from __future__ import annotations

from itertools import islice
from statistics import fmean

import nibabel as nib
import numpy as np

from tracks.core.base import SelfCheck
from tracks.core.task import Case, Task
from tracks.segmentation.grid import Array
from tracks.segmentation.masks import Mask, read_reference
from tracks.segmentation.nifti import read_image
from tracks.segmentation.spec import IMAGE, MASK, SegmentationSpec

MAX_COVER = 0.8
_SPECKS = 100
_SPECK_SHARE = 0.01

_MAX_CASES = 50
"""For the blind scores. The cases are shuffled, so the first are a random sample."""
_STRETCHED_SIDE = 96


def implausible(spec: SegmentationSpec, mask: Mask) -> str | None:
    total = sum(mask.counts.values())
    if not total and set(spec.labels) - set(spec.lesion_labels):
        return "the mask is empty"
    if total > MAX_COVER * mask.grid.size:
        return f"the mask covers {total / mask.grid.size:.0%} of the image"
    for label, (least, most) in spec.volume_ml.items():
        volume = mask.counts.get(label, 0) * mask.grid.voxel_ml
        if not least <= volume <= most:
            return f"label {label} has {volume:.4g} ml, outside {least:g} to {most:g} ml"
    if total >= _SPECKS and (specks := _specks(mask)) >= max(_SPECKS, _SPECK_SHARE * total):
        return f"the mask is speckled: {specks:,} voxels touch no other of their label"
    return None


def _specks(mask: Mask) -> int:
    return sum(
        int((~np.logical_or.reduce(list(mask.neighbours(index, labels)))).sum())
        for index, labels in mask.foreground()
    )


def leak(case: Case[SegmentationSpec]) -> str | None:
    reference = read_reference(case)
    if not reference.counts or sum(reference.counts.values()) == reference.grid.size:
        return None
    image, header = read_image(case.public / IMAGE)
    inside = reference.flat != 0
    for channel in image.reshape(-1, header.channels, order="F").T:
        outside = channel[np.argmin(inside)]
        if np.array_equal(channel != outside, inside):
            return "the image is blank everywhere but inside the reference"
    return None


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
            copied.append(_dice(first, _stretched(mask)))
        elif mask.counts:
            first = _stretched(mask)
    best = max(full, key=full.__getitem__)
    return {
        "empty masks": fmean(empty),
        f"masks filled with {task.spec.labels[best]!r}": full[best] / len(empty),
    } | ({"one case's mask for all others": fmean(copied)} if copied else {})


def _stretched(mask: Mask) -> Array:
    """On one grid for all cases, since a blind agent would resize its mask to fit each."""
    shares = (np.arange(_STRETCHED_SIDE) + 0.5) / _STRETCHED_SIDE
    nearest = np.ix_(*((shares * side).astype(int) for side in mask.grid.shape))
    return np.asarray(mask.voxels[nearest])


def _dice(one: Array, other: Array) -> float:
    sizes = np.bincount(np.concatenate([one[one > 0], other[other > 0]]), minlength=1)
    shared = np.bincount(one[one == other], minlength=len(sizes))
    return fmean((2 * shared[sizes > 0] / sizes[sizes > 0]).tolist() or [0.0])
