"""Where an array's voxels lie in the world, and how two arrays of one grid correspond."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
ROUNDING = 0.05
"""In voxels: how far the corners of two grids may lie apart."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Always three axes; a 2-D image has one of length 1."""

    shape: tuple[int, ...]
    affine: Array
    spacing: tuple[float, ...]
    """In mm."""
    qform: Array | None = None
    """NIfTI's second affine, where it differs. ITK reads it in place of a sheared sform."""
    sform_code: int = 2
    """Of two affines, it decides which one ITK reads."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """Of the flat index. As in a NIfTI file, the first axis runs fastest."""
        return (1, self.shape[0], self.shape[0] * self.shape[1])

    @property
    def voxel_ml(self) -> float:
        return math.prod(self.spacing) / 1000

    @property
    def diagonal(self) -> float:
        return math.hypot(*(n * s for n, s in zip(self.shape, self.spacing, strict=True) if n > 1))

    @property
    def regular(self) -> bool:
        return bool(np.isfinite(self.affine).all() and abs(np.linalg.det(self.affine)) > 1e-30)

    def coordinates(self, flat: Array) -> tuple[Array, ...]:
        rows, first = np.divmod(flat, self.shape[0])
        third, second = np.divmod(rows, self.shape[1])
        return first, second, third


@dataclass(frozen=True, eq=False)
class Volume:
    voxels: Array
    """The grid's three axes, and a fourth if there are several channels."""
    grid: Grid
    palette: Array | None = None
    """The colour of each value, where a picture stores indices."""
    raster: bool = False
    """Stored as rows of pixels, which a picture of the same size overlays without any geometry."""
    placed: bool = True
    """Whether the file says where it lies."""


@dataclass(frozen=True)
class Reorientation:
    """Axis `k` of the source is axis `axes[k]` of the target, reversed if `flips[k]`."""

    axes: tuple[int, ...] = (0, 1, 2)
    flips: tuple[bool, ...] = (False, False, False)

    def applied(self, voxels: Array) -> Array:
        """The source's voxels in the order of the target's."""
        reversed_axes = tuple(axis for axis, flip in enumerate(self.flips) if flip)
        return np.moveaxis(np.flip(voxels, reversed_axes), (0, 1, 2), self.axes)

    def index(self, flat: Array, source: Grid, target: Grid) -> Array:
        """Flat indices of the source as flat indices of the target."""
        if self == Reorientation():
            return flat
        moved = np.zeros_like(flat)
        for k, along in enumerate(source.coordinates(flat)):
            position = source.shape[k] - 1 - along if self.flips[k] else along
            moved += position * target.strides[self.axes[k]]
        return moved


def reorientation(source: Grid, target: Grid) -> Reorientation | None:
    """The flips and swaps that lay each voxel of `source` on one of `target`; None if none do.

    A mask may have been written by a program that took its image's qform.
    """
    turn = _between(source, target)
    if turn is None and target.qform is not None:
        return _between(source, Grid(target.shape, target.qform, target.spacing))
    return turn


def _between(source: Grid, target: Grid) -> Reorientation | None:
    last = np.array(source.shape) - 1
    corners = np.array(list(itertools.product((0, 1), repeat=3))) * last
    with np.errstate(all="ignore"):
        between = np.linalg.inv(target.affine) @ source.affine
        landed = corners @ between[:3, :3].T + between[:3, 3]
    for axes in itertools.permutations(range(3)):
        if tuple(target.shape[axis] for axis in axes) != source.shape:
            continue
        for flips in itertools.product((False, True), repeat=3):
            expected = np.where(flips, last - corners, corners)
            if np.abs(landed[:, axes] - expected).max() <= ROUNDING:
                return Reorientation(axes, flips)
    return None
