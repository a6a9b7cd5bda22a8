"""Synthetic axial slices with at most one lesion, and a question about each."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from tracks.core.dataset import Dataset, Request, Sample
from tracks.kit.questions.files import Question, Reference, write_case

SCORED = 20
ASIDE = 300
_SIDE = 64
_PLACES = ("right anterior", "left anterior", "right posterior", "left posterior")
_LOOKS = ("no lesion", "a hyperdense lesion", "a hypodense lesion")
_KINDS = ("place", "half", "look", "side", "place", "present")


@dataclass(frozen=True)
class _Lesion:
    place: int
    bright: bool


def _slice(rng: np.random.Generator, lesion: _Lesion | None) -> Image.Image:
    """Anterior is at the top, and the patient's right on the left, as radiologists view it."""
    y, x = np.mgrid[-1 : 1 : _SIDE * 1j, -1 : 1 : _SIDE * 1j]
    body = np.hypot(x / rng.uniform(0.93, 0.98), y / rng.uniform(0.85, 0.9)) < 1
    values = np.where(body, rng.uniform(0.45, 0.5), 0.04)
    values[np.hypot(x, y - 0.68) < 0.14] = 0.72  # the spine
    if lesion:
        centre = np.array([lesion.place % 2, lesion.place // 2]) / 2 - 0.25 + rng.normal(0, 0.02, 2)
        inside = np.hypot(x - centre[0], y - centre[1]) < rng.uniform(0.1, 0.16)
        values[inside] += rng.uniform(0.3, 0.4) * (1 if lesion.bright else -1)
    values += rng.normal(0, 0.02, values.shape)
    return Image.fromarray((values.clip(0, 1) * 255).astype(np.uint8))


def _ask(kind: str, lesion: _Lesion | None) -> tuple[str, str, tuple[str, ...]]:
    """The question, its answer, and the options if it has any."""
    if kind == "present":
        return "Is there a lesion?", "yes" if lesion else "no", ()
    if kind == "look":
        look = _LOOKS[2 - lesion.bright] if lesion else _LOOKS[0]
        return "What does the slice show?", look, _LOOKS
    assert lesion is not None
    side, half = _PLACES[lesion.place].split()
    if kind == "side":
        return "On which side of the patient is the lesion?", side, ()
    if kind == "half":
        return "Does the lesion lie in the anterior half?", "yes" if half[0] == "a" else "no", ()
    return "Which quadrant holds the lesion?", _PLACES[lesion.place], _PLACES


def _write(seed: int, number: int, public: Path, private: Path) -> None:
    rng = np.random.default_rng([seed, number])
    kind = _KINDS[number % len(_KINDS)]
    healthy = kind in ("present", "look") and rng.random() < 0.4
    lesion = None if healthy else _Lesion(int(rng.integers(4)), bool(rng.integers(2)))
    _slice(rng, lesion).save(public / "image_1.png", compress_level=1)
    text, answer, texts = _ask(kind, lesion)
    options = dict(zip("ABCD", map(str, rng.permutation(texts)), strict=False))
    answer = next((letter for letter in options if options[letter] == answer), answer)
    write_case(public, private, Question(text, ("image_1.png",), options), Reference(answer))


def generate(request: Request) -> Dataset:
    return Dataset(
        [
            Sample(f"{n:03}", f"{n:03}", Path("demo"), partial(_write, request.seed, n), n < SCORED)
            for n in range(SCORED + ASIDE)
        ]
    )
