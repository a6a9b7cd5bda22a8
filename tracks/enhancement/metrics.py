"""SSIM and PSNR, by scikit-image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage.metrics import mean_squared_error, structural_similarity

MAX_PSNR = 99.0
"""In dB. Equal images would give infinity, which JSON cannot hold."""
WINDOW = 11


def margin(shape: Sequence[int]) -> int:
    """The border that a mean SSIM leaves out: half the window, or what a narrow image allows."""
    return (min(*shape, WINDOW) - 1) // 2


def ssim_map(reference: NDArray[Any], output: NDArray[Any], data_range: float) -> NDArray[Any]:
    """The local SSIM. An image is mirrored at its edges."""
    with np.errstate(all="ignore"):
        _, local = structural_similarity(
            reference.astype(np.float64),
            output.astype(np.float64),
            data_range=data_range,
            gaussian_weights=True,
            sigma=1.5,
            win_size=1,  # with Gaussian weights, it sets only the margin of the mean
            use_sample_covariance=False,
            full=True,
        )
    return np.asarray(local)


def ssim(reference: NDArray[Any], output: NDArray[Any], data_range: float) -> float:
    """Clipped to [0, 1]."""
    edge = margin(reference.shape)
    inner = tuple(slice(edge, side - edge) for side in reference.shape)
    with np.errstate(all="ignore"):
        value = ssim_map(reference, output, data_range)[inner].mean()
    return float(np.clip(value, 0, 1)) if np.isfinite(value) else 0.0


def psnr(reference: NDArray[Any], output: NDArray[Any], data_range: float) -> float:
    """In dB, clipped to [0, MAX_PSNR]."""
    error = mean_squared_error(reference.astype(np.float64), output.astype(np.float64))
    if not error:
        return MAX_PSNR
    return float(np.clip(20 * np.log10(data_range) - 10 * np.log10(error), 0, MAX_PSNR))
