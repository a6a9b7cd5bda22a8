"""The outline of a structure, and the distances between two outlines."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache, reduce

import numpy as np
from scipy.spatial import KDTree

from tracks.segmentation.grid import Array, Grid
from tracks.segmentation.masks import Mask

MAX_SURFACE = 20_000_000
"""Voxels, over all labels. Only noise has more, and measuring it would exhaust the memory."""
_QUANTILE = 0.95
_CELL_SIDES = (27, 9, 3)
"""In voxels: ever smaller cells, whose members share an estimate of their distance."""
_FEW = 2_000
_SLAB_VOXELS = 1 << 21
_NEAR_VOXELS = 500
"""Around each voxel, so many are looked up directly. A tree finds what lies further off."""


@dataclass(frozen=True, eq=False)
class Outline:
    """Flat indices, each array in rising order."""

    surface: Array
    """Voxels with a face towards another label or the edge of the image."""
    starts: Array
    ends: Array
    """The last voxel of each run."""


def outlines(mask: Mask) -> dict[int, Outline] | None:
    """None for a mask whose surface is over the limit."""
    if not mask.counts:
        return {}
    parts, total = [], 0
    for part in _slabs(mask):
        parts.append(part)
        total += len(part[0])
        if total > MAX_SURFACE:
            return None
    labels, *columns = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(labels, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    return {
        int(labels[group[0]]): Outline(*(columns[0][group[flag[group]]] for flag in columns[1:]))
        for group in groups
    }


def _slabs(mask: Mask) -> Iterator[tuple[Array, ...]]:
    """A few planes at a time: the label and index of each voxel of an outline, and its parts."""
    grid, planes = mask.grid, mask.voxels.T
    depth = max(1, _SLAB_VOXELS // grid.strides[2])
    for top in range(0, len(planes), depth):
        slab = planes[top : top + depth]
        if not mask.is_busy(top * grid.strides[2], top * grid.strides[2] + slab.size):
            continue
        shadow = slab.max(axis=0)
        rows, columns = (np.flatnonzero(shadow.max(axis=axis)) for axis in (1, 0))
        if not len(rows):
            continue
        box = planes[max(top - 1, 0) : top + depth + 1]
        box = box[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        framed = np.pad(box, [(int(top == 0), int(top + depth >= len(planes))), (1, 1), (1, 1)])
        flat, strides = framed.ravel(), (1, framed.shape[2], framed[0].size)
        start, end = strides[2], len(flat) - strides[2]
        labels = flat[start:end]
        faces = [
            flat[start + way * s : end + way * s] != labels for s in strides for way in (-1, 1)
        ]
        # An axis of length 1 has no faces, but if it is the first, each voxel is a run of its own.
        real = [face for at, face in enumerate(faces) if grid.shape[at // 2] > 1] or faces
        surface = reduce(np.logical_or, real)
        kept = np.flatnonzero((surface | faces[0]) & (labels != 0))
        z, y, x = np.unravel_index(kept, (len(slab), *framed.shape[1:]))
        index = (
            (z + top) * grid.strides[2] + (y + rows[0] - 1) * grid.strides[1] + x + columns[0] - 1
        )
        yield labels[kept], index.astype(np.int32), surface[kept], faces[0][kept], faces[1][kept]


def surface_metrics(a: Array, b: Array, grid: Grid, tolerance: float) -> tuple[float, float]:
    """NSD, and HD95 in mm, of two surfaces given as flat indices. Neither is empty."""
    small, large = sorted((a, b), key=len)
    near_small, hd95 = _directed(large, small, grid, tolerance, floor=0.0)
    near_large, hd95 = _directed(small, large, grid, tolerance, floor=hd95)
    return (near_small + near_large) / (len(a) + len(b)), hd95


def _directed(
    source: Array, target: Array, grid: Grid, tolerance: float, floor: float
) -> tuple[int, float]:
    """How many of `source` lie within the tolerance of `target`, and their 95th percentile.

    A percentile below `floor` is given as `floor`. That spares the slowest search of all: from a
    small structure to the walls of a mask that fills the image.
    """
    distances, reach = _nearby(source, target, grid, tolerance)
    tree = cache(
        lambda: KDTree(_points(target, grid), 32, compact_nodes=False, balanced_tree=False)
    )
    bound = tolerance * 1.001
    if reach < bound and (far := np.isinf(distances)).any():
        distances[far] = tree().query(_points(source[far], grid), distance_upper_bound=bound)[0]
    # In single precision, as MONAI compares them: five voxels of 0.4 mm are within 2 mm.
    near = int((distances.astype(np.float32) <= np.float32(tolerance)).sum())
    far = np.isinf(distances)
    position = float(np.float32(_QUANTILE) * np.float32(len(source) - 1))  # as torch rounds it
    ranks = np.array([math.floor(position), math.ceil(position)])
    known = np.sort(distances[~far])
    values = [float(known[rank]) for rank in ranks if rank < len(known)]
    if len(values) < len(ranks):
        values += _ranked(tree(), source[far], grid, ranks[len(values) :] - len(known), floor)
    percentile = values[0] + (values[1] - values[0]) * (position % 1)
    return near, max(percentile, floor)


@lru_cache(maxsize=8)
def _shells(spacing: tuple[float, ...], shape: tuple[int, ...]) -> list[tuple[float, Array]]:
    """The steps to the nearest voxels, by their length. No step of a length is left out."""
    sizes, widest = np.array(spacing), 12
    spans = [np.arange(-widest, widest + 1) if n > 1 else np.zeros(1, int) for n in shape]
    steps = np.stack(np.meshgrid(*spans), axis=-1).reshape(-1, 3)
    lengths = np.linalg.norm(steps * sizes, axis=1)
    limit = min(np.sort(lengths)[:_NEAR_VOXELS][-1], widest * sizes.min())
    return [(float(one), steps[lengths == one]) for one in np.unique(lengths[lengths <= limit])]


def _nearby(source: Array, target: Array, grid: Grid, tolerance: float) -> tuple[Array, float]:
    """Each distance up to some reach, and infinity beyond. For a good mask that settles all."""
    shells = _shells(grid.spacing, grid.shape)
    margin = np.abs(np.concatenate([steps for _, steps in shells])).max(axis=0)[:, None]
    sought, marked = (np.stack(grid.coordinates(flat)) for flat in (source, target))
    low, high = marked.min(axis=1, keepdims=True), marked.max(axis=1, keepdims=True)
    waiting = np.flatnonzero(((sought >= low - margin) & (sought <= high + margin)).all(axis=0))
    sides = (high - low + 4 * margin + 1)[:, 0]
    strides, corner = np.array([1, sides[0], sides[0] * sides[1]]), low - 2 * margin
    marks = np.zeros(sides.prod(), bool)
    marks[np.einsum("i,ij", strides, marked - corner)] = True
    places = np.einsum("i,ij", strides, sought[:, waiting] - corner)
    distances, left, reach = np.full(len(source), np.inf), len(source), 0.0
    for reach, steps in shells:
        hit = reduce(np.logical_or, (marks[places + step] for step in steps @ strides))
        distances[waiting[hit]], left = reach, left - hit.sum()
        waiting, places = waiting[~hit], places[~hit]
        if reach >= tolerance * 1.001 and left < 0.9 * (1 - _QUANTILE) * len(source):
            break
        if not len(waiting):
            return distances, shells[-1][0]
    return distances, reach


def _ranked(tree: KDTree, flat: Array, grid: Grid, ranks: Array, floor: float) -> list[float]:
    """The distances of these ranks, exact above `floor`, without a search for every voxel.

    A voxel's distance differs from that of its cell's centre by at most their separation.
    Those whose bounds cannot reach the wanted ranks are only counted.
    """
    for side in _CELL_SIDES:
        if len(flat) > _FEW:
            least, most = _bounds(tree, flat, grid, side)
            ceiling = np.partition(most, ranks[-1])[ranks[-1]]
            if ceiling <= floor:
                return [floor] * len(ranks)
            under = most < np.partition(least, ranks[0])[ranks[0]]
            over = least > ceiling
            flat, ranks = flat[~under & ~over], ranks - under.sum()
    return [float(value) for value in np.sort(tree.query(_points(flat, grid))[0])[ranks]]


def _bounds(tree: KDTree, flat: Array, grid: Grid, side: int) -> tuple[Array, Array]:
    """Each voxel's least and greatest possible distance, from one search per cell."""
    corners = np.column_stack(grid.coordinates(flat)) // side * side
    _, first, cell = np.unique(corners @ grid.strides, return_index=True, return_inverse=True)
    last = np.minimum(corners[first] + side, grid.shape) - 1
    centres = (corners[first] + last) / 2 * np.array(grid.spacing)
    estimate = tree.query(centres)[0][cell]
    slack = np.linalg.norm(_points(flat, grid) - centres[cell], axis=1) + 1e-6
    return estimate - slack, estimate + slack


def _points(flat: Array, grid: Grid) -> Array:
    points: Array = np.column_stack(grid.coordinates(flat)) * np.array(grid.spacing)
    return points
