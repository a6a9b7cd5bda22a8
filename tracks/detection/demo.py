"""Generated scans with bright nodules and dark cysts, among vessels that are neither."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from tracks.core.dataset import Dataset, Request, Sample
from tracks.detection.boxes import BOXES, IMAGE, Box, write_references

_SAMPLES = 48
_SHAPE = (112, 144)
_CONTRAST = {"nodule": (0.07, 0.25), "cyst": (-0.2, -0.06)}
_RADII = (4.5, 11)
_LESIONS = (0, 2, 3, 3, 4, 4, 3, 2)
"""In the first, second, ... scan, and so round again."""


def generate(request: Request) -> Dataset:
    samples = [
        Sample(f"scan-{n:02}", str(n), Path("demo"), partial(_write, request.seed, n))
        for n in range(_SAMPLES)
    ]
    return Dataset(samples, {"classes": list(_CONTRAST)})


def _write(seed: int, number: int, public: Path, private: Path) -> None:
    rng = np.random.default_rng([seed, number])
    y, x = np.indices(_SHAPE) + 0.5
    image = 0.3 + ndimage.gaussian_filter(rng.standard_normal(_SHAPE), 9)
    for _ in range(4):
        wave = rng.uniform(0, _SHAPE[0]) + rng.uniform(-0.6, 0.6) * (x - _SHAPE[1] / 2)
        image += 0.12 * np.exp(-((y - wave - 5 * np.sin(x / rng.uniform(9, 20))) ** 2) / 3)
    boxes = _place(rng, _LESIONS[number % len(_LESIONS)])
    for box in boxes:
        across = (2 * x - box.x1 - box.x2) / (box.x2 - box.x1)
        down = (2 * y - box.y1 - box.y2) / (box.y2 - box.y1)
        image += rng.uniform(*_CONTRAST[box.label]) * (across**2 + down**2 < 1)
    image = ndimage.gaussian_filter(image, 0.8) + rng.normal(0, 0.03, _SHAPE)
    Image.fromarray(np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)).save(public / IMAGE)
    write_references(private / BOXES, boxes)


def _place(rng: np.random.Generator, count: int) -> list[Box]:
    boxes: list[Box] = []
    while len(boxes) < count:
        half = rng.uniform(*_RADII) * rng.uniform(0.85, 1.15, 2)
        centre = rng.uniform(half + 3, _SHAPE[::-1] - half - 3)
        corners = np.round([*(centre - half), *(centre + half)], 1).tolist()
        box = Box(str(rng.choice(list(_CONTRAST))), *corners)
        if not any(box.overlap(other) for other in boxes):
            boxes.append(box)
    return boxes
