"""Fill the closed contours of one slice. Coordinates are in pixels, whole at their centres.

A pixel belongs to a contour if its centre lies inside. Programs such as rt-utils instead trace a
mask through the centres of its edge pixels, and then those belong to it, also round a hole.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import ndimage
from skimage.measure import points_in_poly

from tracks.segmentation.grid import Array

_ROUNDING = 0.02
"""In pixels. Millimetres with two decimals are this far off at a pixel size of 0.25 mm."""
_NOISE = 1e-3


def is_traced(points: Array) -> bool:
    return bool(np.abs(points - np.rint(points)).max() <= _ROUNDING)


@dataclass(frozen=True, eq=False)
class _Contour:
    points: Array
    traced: bool
    low: Array
    """The first pixel of the two arrays, which cover the contour's part of the image."""
    inner: Array
    filled: Array
    """`inner`, and the pixels through which a traced contour runs."""

    def window(self, origin: Array | int = 0) -> tuple[slice, ...]:
        return tuple(map(slice, self.low - origin, self.low - origin + self.filled.shape))

    @property
    def turn(self) -> float:
        """Twice the signed area."""
        x, y = self.points.T
        return float(x @ np.roll(y, -1) - y @ np.roll(x, -1))


def fill(outlines: Sequence[Array], shape: tuple[int, ...], xor: bool = False) -> Array:
    """Contours that cross, or repeat each other, are united. One inside another is a hole.

    With `xor`, as DICOM's CLOSEDPLANAR_XOR asks, every overlap is cut out.
    """
    contours = sorted((_rasterise(points, shape) for points in outlines), key=_larger_first)
    plane = np.zeros(shape, bool)
    if xor:
        for contour in contours:
            plane[contour.window()] ^= contour.inner
        for contour in contours:
            plane[contour.window()] |= contour.filled & ~contour.inner
        return plane
    for outer, holes in _nest(contours).items():
        region = outer.filled.copy()
        for hole in holes:
            region[hole.window(outer.low)] &= ~hole.inner
        plane[outer.window()] |= region
    return plane


def _larger_first(contour: _Contour) -> tuple[int, float]:
    return -int(contour.filled.sum()), -abs(contour.turn)


def _nest(contours: Sequence[_Contour]) -> dict[_Contour, list[_Contour]]:
    """Each outer contour with its holes. One inside a hole is an island, so an outer one again."""
    lows = np.array([contour.low for contour in contours])
    highs = lows + np.array([contour.filled.shape for contour in contours])
    outers: dict[_Contour, list[_Contour]] = {}
    placed = np.zeros(len(contours), bool)
    for number, contour in enumerate(contours):
        near = placed & (lows <= lows[number]).all(axis=1) & (highs >= highs[number]).all(axis=1)
        around = [other for other in compress(contours, near) if _covers(other, contour)]
        if not contour.filled.any() or (around and _repeats(around[-1], contour)):
            continue
        placed[number] = True
        if around and around[-1] in outers:
            for outer in (outer for outer in around if outer in outers):
                outers[outer].append(contour)
        else:
            outers[contour] = []
    return outers


def _covers(outer: _Contour, inner: _Contour) -> bool:
    if (inner.filled & ~outer.filled[inner.window(outer.low)]).any():
        return False
    return (outer.traced and inner.traced) or _encloses(outer.points, inner.points)


def _repeats(first: _Contour, second: _Contour) -> bool:
    """Whether `second`, which `first` covers, is the same outline."""
    if not (first.traced and second.traced):
        return _encloses(second.points, first.points)
    if first.filled.sum() != second.filled.sum():
        return False
    # A wall one pixel thick is traced twice on the same pixels: from outside, and back from inside.
    wall = np.array_equal(ndimage.binary_dilation(second.inner), second.filled)
    return not (wall and first.turn * second.turn < 0)


def _encloses(outline: Array, points: Array) -> bool:
    """Whether every point is inside the outline, or on it."""
    edges = np.roll(outline, -1, axis=0) - outline
    lengths = np.maximum((edges**2).sum(axis=1), 1e-12)
    for point in points[~points_in_poly(points, outline)]:
        along = np.clip(((point - outline) * edges).sum(axis=1) / lengths, 0, 1)
        if np.hypot(*(outline + along[:, None] * edges - point).T).min() > _ROUNDING:
            return False
    return True


def _rasterise(points: Array, shape: tuple[int, ...]) -> _Contour:
    traced, whole = is_traced(points), np.rint(points)
    # An edge along a row of centres must fall on one side of them, whatever the rounding.
    points = whole if traced else np.where(np.abs(points - whole) < _NOISE, whole, points)
    low = np.clip(np.ceil(points.min(axis=0)), 0, shape).astype(int)
    size = np.clip(np.floor(points.max(axis=0)) + 1, low, shape).astype(int) - low
    start = points - low
    end = np.roll(start, -1, axis=0)
    filled = _even_odd(start, end, size)
    edge = _on_edges(start, end, size) if traced else np.zeros_like(filled)
    return _Contour(points, traced, low, filled & ~edge, filled | edge)


def _even_odd(start: Array, end: Array, size: Array) -> Array:
    """By scan lines. skimage's `polygon` tests every pixel against every edge, and is too slow."""
    first, stop = np.clip(np.ceil(np.sort([start[:, 1], end[:, 1]], axis=0)), 0, size[1])
    edge, step = _steps((stop - first).astype(int))
    y = first[edge] + step
    (x0, y0), (x1, y1) = start[edge].T, end[edge].T
    x = np.clip(np.ceil(x0 + (y - y0) * (x1 - x0) / (y1 - y0)), 0, size[0])
    crossings = np.zeros((size[0] + 1, size[1]), bool)
    np.logical_xor.at(crossings, (x.astype(int), y.astype(int)), True)
    return np.logical_xor.accumulate(crossings, axis=0)[:-1]


def _on_edges(start: Array, end: Array, size: Array) -> Array:
    span = (end - start).astype(int)
    counts = np.maximum(np.gcd(*span.T), 1)
    edge, step = _steps(counts)
    pixels = start[edge].astype(int) + span[edge] // counts[edge, None] * step[:, None]
    found = np.zeros(size, bool)
    found[tuple(pixels[((pixels >= 0) & (pixels < size)).all(axis=1)].T)] = True
    return found


def _steps(counts: Array) -> tuple[Array, Array]:
    """Each item's number as often as its count, and beside it 0, 1, 2 and so on."""
    item = np.repeat(np.arange(len(counts)), counts)
    return item, np.arange(len(item)) - (np.cumsum(counts) - counts)[item]
