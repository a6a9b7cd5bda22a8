"""Synthetic frontal chest radiographs, each with a report of what was drawn into it."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from tracks.core.dataset import Dataset, Request, Sample
from tracks.report.files import IMAGES, REPORT

SCORED = 16
ASIDE = 160
_SIDE = 96
_PREVALENCE = 0.3
# For each thing that can be drawn: the sentence if it is, and the sentence if it is not.
_SENTENCES = {
    "heart": ("The cardiac silhouette is enlarged.", "Heart size is normal."),
    "consolidation": ("Dense consolidation fills the left mid zone.", "No focal consolidation."),
    "nodule": ("A round nodule projects over the right upper lobe.", ""),
    "effusion": ("There is a moderate right pleural effusion.", "Costophrenic angles are sharp."),
    "pneumothorax": ("A left apical pneumothorax is present.", "No pneumothorax is seen."),
}
_REMARKS = ("Bones are intact.", "The trachea is midline.", "Soft tissues are unremarkable.")


def radiograph(rng: np.random.Generator, drawn: set[str]) -> Image.Image:
    """The patient's right is on the left of the picture."""
    y, x = np.indices((_SIDE, _SIDE)) / (_SIDE - 1) * 2 - 1 + rng.normal(0, 0.012, (2, 1, 1))

    def ellipse(cx: float, cy: float, rx: float, ry: float) -> np.ndarray:
        return np.asarray(np.hypot((x - cx) / rx, (y - cy) / ry) < 1)

    values = np.where(ellipse(0, 0.25, 0.97, 1.5), 0.62, 0.05)
    lungs = (ellipse(-0.44, 0.1, 0.34, 0.9) | ellipse(0.44, 0.1, 0.34, 0.9)) & (y < 0.68)
    values[lungs] = (0.27 + 0.035 * np.sin(22 * (y - 0.4 * x**2)))[lungs]
    marks = {
        "consolidation": (lungs & ellipse(0.5, -0.12, 0.22, rng.uniform(0.13, 0.18)), 0.58),
        "nodule": (ellipse(-0.45, -0.42, *[rng.uniform(0.07, 0.1)] * 2), 0.68),
        "effusion": (lungs & (x < 0) & (y > rng.uniform(0.42, 0.5) - 0.3 * x**2), 0.62),
        "pneumothorax": (lungs & (x > 0) & (y < rng.uniform(-0.5, -0.42)), 0.04),
    }
    for name, (where, brightness) in marks.items():
        if name in drawn:
            values[where] = brightness
    width = rng.uniform(0.46, 0.52) if "heart" in drawn else rng.uniform(0.26, 0.31)
    values[ellipse(0.1, 0.42, width, 0.28) | (abs(x) < 0.08)] = 0.8
    values = values * rng.uniform(0.95, 1.05) + rng.normal(0, 0.015, values.shape)
    return Image.fromarray((values.clip(0, 1) * 255).astype(np.uint8))


def _write(seed: int, number: int, public: Path, private: Path) -> None:
    rng = np.random.default_rng([seed, number])
    drawn = {name for name in _SENTENCES if rng.random() < _PREVALENCE}
    (public / IMAGES).mkdir()
    radiograph(rng, drawn).save(public / IMAGES / "01.png", compress_level=1)
    said = [texts[name not in drawn] for name, texts in _SENTENCES.items()]
    said.append(_REMARKS[rng.integers(len(_REMARKS))])
    (private / REPORT).write_text(" ".join(filter(None, said)) + "\n", encoding="utf-8")


def generate(request: Request) -> Dataset:
    return Dataset(
        [
            Sample(f"{n:03}", f"{n:03}", Path("demo"), partial(_write, request.seed, n), n < SCORED)
            for n in range(SCORED + ASIDE)
        ]
    )
