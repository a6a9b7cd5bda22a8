"""Generated pelvis-like volumes, each as MR and as CT, with a body mask."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from tracks.core.dataset import Dataset, Request, Sample
from tracks.segmentation.nifti import grid_of, write_nifti
from tracks.synthesis.volumes import INPUT, MASK, REFERENCE

CASES = 18
_SHAPE = (48, 40, 12)
_SPACING = (7.0, 7.0, 8.0)
# Each tissue's MR signal and its Hounsfield units: air, fat, muscle, organs and bone.
_TISSUES = np.array([(0.0, -1000), (1.0, -100), (0.48, 50), (0.72, 130), (0.22, 800)])
_BLOBS = ((2, 5, (0.2, 0.35)), (3, 3, (0.12, 0.25)), (4, 4, (0.08, 0.16)), (0, 2, (0.07, 0.12)))
"""A tissue, how many blobs of it lie in the body, and their radii."""


def generate(request: Request) -> Dataset:
    samples = [
        Sample(f"phantom-{n:02}", str(n), Path("demo"), partial(_write, abs(request.seed), n))
        for n in range(CASES)
    ]
    fields = {"source": "MR", "target": "CT", "value_range": (-1024, 1000), "unit": "HU"}
    return Dataset(samples, fields)


def _write(seed: int, number: int, public: Path, private: Path) -> None:
    rng = np.random.default_rng([seed, number])
    position = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in _SHAPE), indexing="ij"), -1)
    radius = np.linalg.norm((position - (0.04, 0, 0)) / (*rng.uniform(0.84, 0.92, 2), 9), axis=-1)
    body = radius < 1
    tissue = body.astype(int) + (radius < 0.8)
    for kind, count, radii in _BLOBS:
        for _ in range(count):
            sizes = rng.uniform(*radii, 3) * (1, 1, 5)
            blob = np.linalg.norm((position - rng.uniform(-0.55, 0.55, 3)) / sizes, axis=-1) < 1
            tissue[blob & (radius < 0.9)] = kind
    signal, units = np.moveaxis(_TISSUES[tissue], -1, 0)
    mr = np.abs(signal + rng.normal(0, 0.025, _SHAPE)) * rng.uniform(500, 900)
    ct = ndimage.gaussian_filter(units, 0.3) + rng.normal(0, 8, _SHAPE)
    grid = grid_of(_SHAPE, np.diag([*_SPACING, 1.0]))
    write_nifti(public / INPUT, mr.round().astype(np.int16), grid)
    write_nifti(public / MASK, body.astype(np.uint8), grid)
    write_nifti(private / REFERENCE, ct.round().astype(np.int16), grid)
