"""Compare each picture with those of the other cases. It runs in the sandbox: see driver.py."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]
REPAIRS: dict[str, Callable[[Array], Array]] = {
    "none": lambda image: image,
    "invert": lambda image: 255 - image,
    "flip rows": lambda image: image[::-1],
    "flip columns": lambda image: image[:, ::-1],
}
ENOUGH = 8
"""Fewer pictures say nothing of what is usual."""
_SIDE = 32
_ROUNDS = 3
# A repair must cut a picture's distance from the usual one to this share: where all pictures are
# alike, and where they are not.
_NEARER, _FAR_NEARER = 0.9, 0.45
_ALIKE = 0.3
"""The usual distance, as a share of the usual picture's deviation."""


def thumbnail(image: Array) -> Array:
    small = Image.fromarray(np.asarray(image, np.float32))
    return np.asarray(small.resize((_SIDE, _SIDE), Image.Resampling.BOX))


def usual(thumbnails: Sequence[Array]) -> tuple[Array, bool]:
    """The median picture, and whether most are much like it."""
    median = np.median(thumbnails, axis=0)
    distance = np.median([np.abs(one - median).mean() for one in thumbnails])
    return median, bool(distance < _ALIKE * median.std())


def odd_ones(thumbnails: Mapping[str, Array], repairs: Sequence[str]) -> dict[str, str]:
    """The repair that makes a picture like the others, for each that needs one."""
    found: dict[str, str] = {}
    for _ in range(_ROUNDS if len(thumbnails) >= ENOUGH else 0):
        repaired = [REPAIRS[found.get(name, "none")](one) for name, one in thumbnails.items()]
        median, alike = usual(repaired)
        found = {}
        for name, one in thumbnails.items():
            distance = {r: np.abs(REPAIRS[r](one) - median).mean() for r in ("none", *repairs)}
            best = min(distance, key=lambda repair: distance[repair])
            if distance[best] < distance["none"] * (_NEARER if alike else _FAR_NEARER):
                found[name] = best
    return found
