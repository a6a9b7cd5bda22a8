"""3D Slicer's `.seg.nrrd`: named segments, in one or more layers, often cropped."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracks.core.errors import TaskError
from tracks.segmentation.grid import Array, Grid, Volume
from tracks.segmentation.layouts.labels import fold
from tracks.segmentation.layouts.volumes import NRRD, nrrd_header, read_volume

ON_VOXEL = 0.25
"""In voxels: how far a contour or a segment may lie from the image's own planes."""
Structures = Iterator[tuple[str, Array]]
"""Names, each with a boolean mask on the image's grid."""


class Segment(NamedTuple):
    name: str
    layer: int
    value: int


def segments_of(path: Path) -> list[Segment]:
    """Empty for a file that is no Slicer segmentation."""
    if path.suffix.lower() not in NRRD:
        return []
    header = nrrd_header(path)
    numbers = [int(m[1]) for key in header if (m := re.fullmatch(r"Segment(\d+)_Name", key))]
    segments = []
    for number in sorted(numbers):
        name = header[f"Segment{number}_Name"].strip()
        # Slicer before 4.11 wrote one layer per segment, and neither of these keys.
        value = header.get(f"Segment{number}_LabelValue")
        layer = header.get(f"Segment{number}_Layer", 0 if value else number)
        try:
            segments.append(Segment(name or f"segment {number}", int(layer), int(value or 1)))
        except ValueError:
            raise TaskError(
                f"{path}: {name!r} has no whole layer or value. Save it again."
            ) from None
    return segments


def read_segments(
    path: Path, grid: Grid, wanted: Collection[str], same_grid: bool = False
) -> Structures:
    """The segments of these folded names."""
    volume, segments = read_volume(path), segments_of(path)
    layers = volume.voxels.reshape(*volume.grid.shape, -1)
    if max(segment.layer for segment in segments) >= layers.shape[3]:
        raise TaskError(f"{path} has fewer layers than its header lists. Save it again.")
    own = grid if same_grid and volume.grid.shape == grid.shape else volume.grid
    for name, layer, value in segments:
        if fold(name) in wanted:
            yield name, paste(Volume(layers[..., layer] == value, own), grid, path)


def paste(part: Volume, grid: Grid, path: Path) -> Array:
    """A mask that may be cropped, flipped or transposed, on the whole grid, never resampled."""
    inside = np.zeros(grid.shape, bool, order="F")
    found = np.array(np.nonzero(part.voxels), np.int32)
    if not found.size:  # Slicer saves one empty voxel, anywhere
        return inside
    grids = [grid] if grid.qform is None else [grid, replace(grid, affine=grid.qform)]
    steps = next((s for s in (_steps(part.grid, g) for g in grids) if s is not None), None)
    if steps is None:
        raise TaskError(
            f"{path} does not lie on the voxels of its image: its spacing is {_mm(part.grid)}, "
            f"and the image's {_mm(grid)}. Export it with that image as its reference."
        )
    index = steps[:, :3] @ found + steps[:, 3:]
    if not ((index >= 0) & (index < np.array(grid.shape)[:, None])).all():
        raise TaskError(
            f"{path} reaches outside its image. Download any slices that are missing, or export it "
            "with that image as its reference."
        )
    inside[tuple(index)] = True
    return inside


def _steps(part: Grid, whole: Grid) -> Array | None:
    """The whole-number affine from one grid's indices to the other's, if there is one."""
    between = (np.linalg.inv(whole.affine) @ part.affine)[:3]
    last = np.array(part.shape) - 1
    steps = np.rint(between).astype(np.int32)
    corners = np.array([(*corner, 1) for corner in itertools.product(*((0, n) for n in last))])
    unit_steps = (np.abs(steps[:, :3]).sum(axis=0) == 1)[last > 0].all()
    return steps if unit_steps and np.abs(corners @ (between - steps).T).max() <= ON_VOXEL else None


def _mm(grid: Grid) -> str:
    return " × ".join(f"{size:.4g}" for size in grid.spacing) + " mm"
