"""SSIM, MAE and PSNR, inside a mask where there is one."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracks.enhancement.metrics import WINDOW, margin, psnr, ssim_map

Array = NDArray[Any]
_SLAB_VOXELS = 1 << 21
"""scikit-image holds about fifteen float64 copies of what it is given."""


def ssim(reference: Array, output: Array, data_range: float, region: Array) -> float:
    """The mean of the local SSIM over `region`, a slab at a time."""
    step, reach = max(4 * WINDOW, _SLAB_VOXELS // reference[0].size), WINDOW // 2
    total = 0.0
    for start in range(0, len(reference), step):
        first = max(start - reach, 0)
        slab = slice(first, start + step + reach)
        local = ssim_map(reference[slab], output[slab], data_range)[start - first :][:step]
        total += local[region[start : start + step]].sum()
    return float(np.clip(np.nan_to_num(total / region.sum()), 0, 1))


def measure(
    reference: Array, output: Array, mask: Array | None, value_range: tuple[float, float]
) -> dict[str, float]:
    """Both are clipped to the range. Outside the mask, both take its lowest value."""
    low, high = value_range
    inside = np.ones(reference.shape, bool) if mask is None else mask
    shape = [side for side in reference.shape if side > 1] or [1]
    reference, output = (
        np.where(inside, np.clip(one, low, high), low).reshape(shape) for one in (reference, output)
    )
    region = inside = inside.reshape(shape)
    if mask is None:  # as scikit-image does, leave out where the window overhangs
        edge = margin(shape)
        region = np.pad(np.ones([side - 2 * edge for side in shape], bool), edge)
    return {
        "ssim": ssim(reference, output, high - low, region),
        "mae": float(np.abs(reference[inside] - output[inside]).mean(dtype=float)),
        "psnr": psnr(reference[inside], output[inside], high - low),
    }
