"""Write a report for an image. Needs only NumPy; the card says how to call it.

The model holds the sentences that it was fitted on, and a linear score of the image for each.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Model = dict[str, NDArray[Any]]
_THRESHOLD = 0.5


def load(folder: str | Path) -> Model:
    with np.load(Path(folder) / "weights.npz", allow_pickle=False) as stored:
        return dict(stored)


def features(image: NDArray[Any], grid: int) -> NDArray[Any]:
    """The mean brightness of each cell of a grid."""
    values = np.asarray(image, dtype=np.float64)
    if values.ndim != 2 or min(values.shape) < grid:
        raise ValueError(f"expected a 2-D grey image of at least {grid} pixels, not {values.shape}")
    for axis in (0, 1):
        values = np.stack([part.mean(axis) for part in np.array_split(values, grid, axis)], axis)
    return values.ravel()


def predict(model: Model, image: NDArray[Any]) -> str:
    """`<bos> Sentence. <sep> Sentence. <eos>`, filled up with the likeliest to a short report."""
    scores = model["weights"] @ features(image, int(model["grid"])) + model["bias"]
    last_needed = np.sort(scores)[-int(model["least"]) :][0]
    chosen = model["sentences"][scores >= min(_THRESHOLD, last_needed)]
    return f"<bos> {' <sep> '.join(chosen)} <eos>"
