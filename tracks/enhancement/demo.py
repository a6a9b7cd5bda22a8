"""Generated CT-like slices of soft tissue, with noise."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tracks.core.dataset import Dataset, Request, Sample
from tracks.enhancement.arrays import write_pair
from tracks.enhancement.simulate import degrade

_SAMPLES = 24
_SHAPE = (96, 112)
_RANGE = (-200.0, 300.0)
_NOISE = 30.0
# Count, radii in pixels and Hounsfield units: organs, then lesions, then vessels.
_STRUCTURES = (
    (7, (12.0, 28.0), (20, 130)),
    (8, (4.0, 9.0), (-60, 190)),
    (12, (1.5, 3.5), (170, 280)),
)


def generate(request: Request) -> Dataset:
    samples = [
        Sample(f"phantom-{n:02}", str(n), Path("demo"), partial(_write, request.seed, n))
        for n in range(_SAMPLES)
    ]
    return Dataset(
        samples, {"data_range": _RANGE[1] - _RANGE[0], "value_range": _RANGE, "unit": "HU"}
    )


def _write(seed: int, number: int, public: Path, private: Path) -> None:
    clean = _phantom(np.random.default_rng([seed, number]))
    write_pair(public, private, *degrade(clean, 1, _NOISE, seed))


def _phantom(rng: np.random.Generator) -> NDArray[Any]:
    y, x = np.indices(_SHAPE)
    image = np.full(_SHAPE, -100.0)
    for count, radii, values in _STRUCTURES:
        for _ in range(count):
            (cy, cx), (a, b) = rng.uniform(0.08, 0.92, 2) * _SHAPE, rng.uniform(*radii, size=2)
            turned = (x - cx + 1j * (y - cy)) * np.exp(1j * rng.uniform(0, np.pi))
            image[(turned.real / a) ** 2 + (turned.imag / b) ** 2 < 1] = rng.uniform(*values)
    texture = ndimage.gaussian_filter(rng.standard_normal(_SHAPE), 3)
    return np.asarray(np.clip(ndimage.gaussian_filter(image, 0.7) + 90 * texture, *_RANGE))
