"""A table that gives each voxel a value from its own intensity and that of its surroundings.

model = load(folder)
synthetic = predict(model, image)
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Array = NDArray[Any]
Model = dict[str, Array]
TOP = 1.25
"""Brighter voxels share the table's last row."""


def load(folder: str | Path) -> Model:
    with np.load(Path(folder) / "weights.npz", allow_pickle=False) as stored:
        return dict(stored)


def cells(image: Array, shape: tuple[int, ...]) -> tuple[Array, ...]:
    """Each voxel's row and column in a table of this shape."""
    views = (image, ndimage.gaussian_filter(image, 1.0))
    pairs = zip(views, shape, strict=True)
    return tuple(np.clip(view / TOP * size, 0, size - 1).astype(np.intp) for view, size in pairs)


def predict(model: Model, image: Array) -> Array:
    """`image` has three axes and is scaled as the card says. So is the result."""
    if np.ndim(image) != 3:
        raise ValueError(f"expected three axes, got shape {np.shape(image)}")
    values = model["table"][cells(np.asarray(image, dtype=np.float32), model["table"].shape)]
    return np.asarray(ndimage.convolve(values, model["smoothing"], mode="nearest"))
