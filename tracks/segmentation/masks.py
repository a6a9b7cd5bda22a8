"""A label map on its image's grid. Work on it grows with the foreground, not with the volume."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tracks.core.errors import InvalidOutput
from tracks.core.task import Case
from tracks.segmentation.grid import Array, Grid, Reorientation, reorientation
from tracks.segmentation.nifti import Header, image_grid, read_blocks, read_header, task_file
from tracks.segmentation.spec import IMAGE, MASK, MAX_LABEL, SegmentationSpec

_BLOCK_BITS = 19
_WHOLE_WITHIN = 0.01


@dataclass(frozen=True, eq=False)
class Mask:
    grid: Grid
    flat: Array
    counts: dict[int, int]
    """Voxels of each label that is present."""
    busy: Array
    """Whether each block holds foreground. The others are never touched, and take no memory."""

    @property
    def voxels(self) -> Array:
        return self.flat.reshape(self.grid.shape, order="F")

    def blocks(self) -> Iterator[slice]:
        """Those of `flat` that hold foreground."""
        for number in np.flatnonzero(self.busy).tolist():
            yield slice(number << _BLOCK_BITS, (number + 1) << _BLOCK_BITS)

    def is_busy(self, start: int, end: int) -> bool:
        """Whether foreground may lie between these flat indices."""
        return bool(self.busy[_blocks_of(start, end)].any())

    def foreground(self) -> Iterator[tuple[Array, Array]]:
        """Flat indices in rising order, with their labels, a block at a time."""
        for part in self.blocks():
            found = np.flatnonzero(self.flat[part] != 0)
            yield (found + part.start).astype(np.int32), self.flat[part][found]

    def neighbours(self, index: Array, labels: Array) -> Iterator[Array]:
        """For each face, whether the voxel behind it has the same label. The first axis leads."""
        for along, length, stride in zip(
            self.grid.coordinates(index), self.grid.shape, self.grid.strides, strict=True
        ):
            if length > 1:
                yield (self.flat.take(index - stride, mode="clip") == labels) & (along > 0)
                yield (self.flat.take(index + stride, mode="clip") == labels) & (along < length - 1)

    def digest(self) -> str:
        summary = hashlib.sha256(repr(self.grid.shape).encode())
        for index, labels in self.foreground():
            summary.update(index.tobytes() + labels.tobytes())
        return summary.hexdigest()[:16]


def _blocks_of(start: int, end: int) -> slice:
    return slice(start >> _BLOCK_BITS, ((end - 1) >> _BLOCK_BITS) + 1)


def runs_of(block: Array) -> tuple[Array, Array]:
    """The value and the length of each stretch of equal voxels. A mask has few."""
    firsts = np.concatenate([[0], np.flatnonzero(block[1:] != block[:-1]) + 1])
    return block[firsts], np.diff(firsts, append=len(block))


def tally(labels: Array, lengths: Array | None = None) -> dict[int, int]:
    """The voxels of each label, but not of the background."""
    counts = np.bincount(labels, lengths).astype(np.int64).tolist()
    return {label: count for label, count in enumerate(counts) if label and count}


def read_mask(path: Path, grid: Grid, labels: Collection[int] | None) -> Mask:
    """Read a label map onto `grid`, or raise InvalidOutput. With None, any label is allowed."""
    header = read_header(path)
    turn = placement(header, grid)
    allowed = np.ones(MAX_LABEL + 1, bool)
    if labels is not None:
        allowed[1:] = False
        allowed[list(labels)] = True
    flat = np.zeros(grid.size, np.uint16 if allowed[256:].any() else np.uint8)
    busy = np.zeros((grid.size >> _BLOCK_BITS) + 1, bool)
    counts: Counter[int] = Counter()
    for start, block in read_blocks(path, header):
        if not header.intercept and not block.view(np.uint8).max():
            continue
        stored, lengths = runs_of(block)
        values = _labelled(stored, header, allowed)
        counts.update(tally(values, lengths))
        voxels = np.repeat(values.astype(flat.dtype), lengths)
        if turn == Reorientation():
            flat[start : (end := start + len(voxels))] = voxels
            busy[_blocks_of(start, end)] |= values.any()
        else:
            found = np.flatnonzero(voxels != 0)
            index = turn.index(found + start, header.grid, grid)
            flat[index] = voxels[found]
            busy[index >> _BLOCK_BITS] = True
    return Mask(grid, flat, dict(sorted(counts.items())), busy)


def placement(header: Header, grid: Grid) -> Reorientation:
    """How a mask with this header lies on the image's grid."""
    if header.dtype.kind not in "iuf":
        raise InvalidOutput("its voxels are not plain numbers")
    if header.channels > 1 or sorted(header.grid.shape) != sorted(grid.shape):
        raise InvalidOutput(f"shape {header.shape}, but the image has {grid.shape}")
    turn = reorientation(header.grid, grid)
    if turn is None:
        raise InvalidOutput(
            f"shape {header.shape} with its affine is not the image's grid, nor a flip or axis "
            "swap of it; save the mask with the image's shape and affine"
        )
    return turn


def _labelled(values: Array, header: Header, allowed: Array) -> Array:
    """The labels that these stored values stand for."""
    with np.errstate(all="ignore"):
        if (header.slope, header.intercept) != (1, 0):
            values = values * np.float64(header.slope) + header.intercept
        if values.dtype.kind == "f":
            values = _whole(values, header)
    if not 0 <= values.min() <= values.max().item() <= MAX_LABEL:
        worst = values.min() if values.min() < 0 else values.max()
        raise InvalidOutput(f"the value {worst:g} is not one of the task's labels")
    values = values.astype(np.uint16)
    if not allowed[values].all():
        raise InvalidOutput(
            f"the value {values[~allowed[values]][0]} is not one of the task's labels"
        )
    return values


def _whole(values: Array, header: Header) -> Array:
    if not np.isfinite(values).all():
        raise InvalidOutput("it holds NaN or infinite values")
    rounded: Array = np.rint(values)
    # Labels that a scale factor spreads over an integer type are off by up to half a step.
    step = abs(header.slope) if header.dtype.kind != "f" and abs(header.slope) < 1 else 0.0
    off = np.abs(values - rounded) > _WHOLE_WITHIN + step / 2
    if off.any():
        raise InvalidOutput(f"the value {values[off][0]:g} is not a whole number, so not a label")
    return rounded


def reference_grid(case: Case[SegmentationSpec]) -> Grid:
    """The image's grid, with the spacing as the reference rounds it. Reads headers only."""
    grid, path = image_grid(case.public / IMAGE), case.private / MASK
    with task_file(path):
        header = read_header(path)
        axes = placement(header, grid).axes
    stored = tuple(header.grid.spacing[axes.index(axis)] for axis in range(3))
    # A tool that drops the unit of length must not change the distances.
    agreed = np.where(np.isclose(stored, grid.spacing, rtol=0.01, atol=0), stored, grid.spacing)
    return replace(grid, spacing=tuple(agreed.tolist()))


def read_reference(case: Case[SegmentationSpec]) -> Mask:
    with task_file(case.private / MASK):
        return read_mask(case.private / MASK, reference_grid(case), case.spec.labels)
