"""A generated abdominal CT: a liver with a tumour, and a spleen that looks just like the liver."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np

from tracks.core.dataset import Dataset, Request, Sample
from tracks.segmentation.grid import Array
from tracks.segmentation.nifti import grid_of, write_nifti
from tracks.segmentation.spec import IMAGE, MASK

CASES = 24
_SHAPE = (48, 40, 20)
_SPACING = (7.0, 7.0, 9.0)
_HU = {"air": -1000, "fat": -70, "muscle": 30, "organ": 115, "tumour": 35, "bone": 600}
_NOISE_HU = 14


def generate(request: Request) -> Dataset:
    names = [f"phantom-{number:02}" for number in range(CASES)]
    return Dataset(
        [
            Sample(name, name, Path(name), partial(_write, (abs(request.seed), number)))
            for number, name in enumerate(names)
        ]
    )


def _write(seed: tuple[int, int], public: Path, private: Path) -> None:
    image, mask = _phantom(np.random.default_rng(seed))
    affine = np.diag([*_SPACING, 1.0])
    affine[:3, 3] = -np.multiply(_SHAPE, _SPACING) / 2
    write_nifti(public / IMAGE, image, grid_of(_SHAPE, affine))
    write_nifti(private / MASK, mask, grid_of(_SHAPE, affine))


def _phantom(rng: np.random.Generator) -> tuple[Array, Array]:
    """Positions run from -1 to 1, towards the right, the front and the head."""
    position = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in _SHAPE), indexing="ij"), -1)

    def ellipsoid(centre: Array | tuple[float, ...], radii: Array | tuple[float, ...]) -> Array:
        inside: Array = (((position - centre) / radii) ** 2).sum(axis=-1) <= 1
        return inside

    def near(*values: float) -> Array:
        return np.asarray(values + rng.uniform(-0.04, 0.04, 3))

    body = near(0.94, 0.88, 9)
    centre, radii = near(0.38, 0.28, 0.15), near(0.36, 0.36, 0.62)
    liver = ellipsoid(centre, radii)
    tumour = liver & ellipsoid(centre + radii * rng.uniform(-0.25, 0.25, 3), near(0.14, 0.16, 0.24))
    tissues = (
        ("muscle", ellipsoid((0, 0, 0), body)),
        ("fat", ellipsoid((0, 0, 0), body * 0.88)),
        ("muscle", ellipsoid(near(-0.35, 0.35, -0.2), near(0.2, 0.2, 0.4))),
        ("organ", ellipsoid(near(-0.5, -0.25, 0.3), near(0.22, 0.26, 0.45))),
        ("organ", ellipsoid(near(0.42, -0.4, -0.3), near(0.17, 0.19, 0.45))),
        ("bone", ellipsoid(near(0, -0.52, 0), (0.16, 0.2, 9))),
        ("organ", liver),
        ("tumour", tumour),
    )
    image = np.full(_SHAPE, float(_HU["air"]))
    for tissue, region in tissues:
        image[region] = _HU[tissue] + rng.normal(0, 4)
    image += rng.normal(0, _NOISE_HU, _SHAPE)
    return image.round().astype(np.int16), liver.astype(np.uint8) + tumour
