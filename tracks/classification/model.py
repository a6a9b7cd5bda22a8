"""A linear classifier of an image's coarse layout and of the spread of its values.

model = load(folder)
probabilities = predict(model, image)
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[Any]
Model = dict[str, Array]


def load(folder: str | Path) -> Model:
    with np.load(Path(folder) / "weights.npz", allow_pickle=False) as stored:
        return dict(stored)


def features(image: Array, grid: int, axes: int) -> Array:
    """The mean of each cell of a grid, then quantiles, both for three colours."""
    values = np.asarray(image, dtype=np.float32)
    if values.ndim != axes and values.shape[axes:] != (3,):
        raise ValueError(f"expected {axes} axes, and at most one more for RGB; got {values.shape}")
    values = values.reshape(*values.shape[:axes], -1)
    spread = np.quantile(values.reshape(-1, values.shape[-1]), np.linspace(0.02, 0.98, 7), axis=0)
    for axis in range(axes):
        values = values.repeat(grid if values.shape[axis] < grid else 1, axis)
        values = np.stack([part.mean(axis) for part in np.array_split(values, grid, axis)], axis)
    rows = np.concatenate([values.reshape(-1, values.shape[-1]), spread])
    return np.broadcast_to(rows, (len(rows), 3)).ravel()


def predict(model: Model, image: Array) -> Array:
    """A probability for each of the card's `targets`, in their order."""
    row = features(image, int(model["grid"]), int(model["axes"]))
    scores = row @ model["coefficients"] + model["intercepts"]
    return np.asarray(special.expit(scores) if model["independent"] else special.softmax(scores))
