"""Synthetic chest radiographs: clear, or with one of three findings."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np

from tracks.classification.labels import PICTURE, write_reference
from tracks.core.dataset import Dataset, Request, Sample
from tracks.report.demo import radiograph

SCORED = 24
ASIDE = 96
_DRAWN = {
    "normal": "",
    "cardiomegaly": "heart",
    "consolidation": "consolidation",
    "effusion": "effusion",
}


def _write(seed: int, number: int, public: Path, private: Path) -> None:
    label = list(_DRAWN)[number % len(_DRAWN)]
    image = radiograph(np.random.default_rng([seed, number]), {_DRAWN[label]})
    image.save(public / PICTURE, compress_level=3)
    write_reference(private, [label])


def generate(request: Request) -> Dataset:
    samples = [
        Sample(f"{n:03}", f"{n:03}", Path("demo"), partial(_write, request.seed, n), n < SCORED)
        for n in range(SCORED + ASIDE)
    ]
    return Dataset(samples, {"classes": list(_DRAWN)})
