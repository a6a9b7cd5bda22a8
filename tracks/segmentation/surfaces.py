"""The outline of a structure, and the distances between two outlines."""

from __future__ import annotations

import math
from dataclasses import dataclass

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
    for index, labels in mask.foreground():
        same = list(mask.neighbours(index, labels))
        alone = np.zeros(len(index), bool)
        before, after = same[:2] if mask.grid.shape[0] > 1 else (alone, alone)
        surface = ~np.logical_and.reduce(same or [alone])
        # With a first axis of length 1, inner voxels begin and end runs too.
        kept = np.flatnonzero(surface | ~before)
        parts.append((labels[kept], index[kept], surface[kept], ~before[kept], ~after[kept]))
        total += len(kept)
        if total > MAX_SURFACE:
            return None
    labels, *columns = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(labels, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    return {
        int(labels[group[0]]): Outline(*(columns[0][group[flag[group]]] for flag in columns[1:]))
        for group in groups
    }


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
    shared = target.take(np.searchsorted(target, source), mode="clip") == source
    apart = source[~shared]
    if not len(apart):
        return len(source), floor
    tree = KDTree(_points(target, grid), leafsize=32, balanced_tree=False, compact_nodes=False)
    # A bounded search is quick, and for a good mask it settles both metrics.
    distances = tree.query(_points(apart, grid), distance_upper_bound=tolerance * 1.001)[0]
    # In single precision, as MONAI compares them: five voxels of 0.4 mm are within 2 mm.
    near = int((distances.astype(np.float32) <= np.float32(tolerance)).sum())
    far = np.isinf(distances)
    position = float(np.float32(_QUANTILE) * np.float32(len(source) - 1))  # as torch rounds it
    ranks = np.array([math.floor(position), math.ceil(position)])
    known = np.concatenate([np.zeros(len(source) - len(apart)), distances[~far]])
    values = [float(np.partition(known, rank)[rank]) for rank in ranks if rank < len(known)]
    if len(values) < len(ranks):
        values += _ranked(tree, apart[far], grid, ranks[len(values) :] - len(known), floor)
    percentile = values[0] + (values[1] - values[0]) * (position % 1)
    return near + int(shared.sum()), max(percentile, floor)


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
