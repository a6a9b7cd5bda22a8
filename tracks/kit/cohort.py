"""Compare each picture with those of the other cases. It runs in the sandbox: see driver.py."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

Array = NDArray[Any]
REPAIRS: dict[str, Callable[[Array], Array]] = {
    "none": lambda image: image,
    "invert": lambda image: 255 - image,
    "flip rows": lambda image: image[::-1],
    "flip columns": lambda image: image[:, ::-1],
}
STUDY = "study.json"
ENOUGH = 8
"""Fewer pictures say nothing of what is usual."""
_SIDE = 32
_CORNER = 10
_LEAST_GHOST = 0.12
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


def misfiled(pictures: Mapping[Path, Path]) -> dict[str, str]:
    """Given each case's picture: the case that holds it, for each whose own lies elsewhere."""
    holders, wanted = {}, {}
    for case, path in pictures.items():
        if (case / STUDY).is_file() and path.is_file():
            wanted[case.name] = json.loads((case / STUDY).read_bytes()).get("StudyInstanceUID")
            with Image.open(path) as image:
                note = image.info.get("Comment") or image.info.get("comment", b"").decode("latin-1")
            holders[note] = case.name
    return {case: holders[uid] for case, uid in wanted.items() if holders.get(uid, case) != case}


def corners(image: Array) -> Array:
    """The top left corner, and the top right one in a mirror."""
    step = max(1, min(image.shape) // 64)
    return np.array([view[::step, ::step][:_CORNER, :_CORNER] for view in (image, image[:, ::-1])])


def marked_opposite(tops: Mapping[str, Array]) -> list[str]:
    """Given `corners`: those with a marker on the right that most have on the left."""
    if len(tops) < ENOUGH or len({pair.shape for pair in tops.values()}) > 1:
        return []
    contrasts = {name: pair[0] - pair[1] for name, pair in tops.items()}
    marker = np.median(list(contrasts.values()), axis=0)
    if np.ptp(marker) < 15:
        return []
    return [
        name for name, one in contrasts.items() if np.sum(one * marker) < -np.sum(marker**2) / 2
    ]


def ghosts(images: Iterable[tuple[str, Array]]) -> dict[str, tuple[str, float]]:
    """For each image that holds the grain of the one before it: that one's name, and how much."""
    grains = ((name, ndimage.laplace(np.asarray(image, float))) for name, image in images)
    found, pairs = {}, 0
    for (before, old), (name, new) in itertools.pairwise(grains):
        pairs += 1
        if old.shape == new.shape and not np.array_equal(old, new):
            calm = np.abs(old) <= np.percentile(np.abs(old), 95)  # like anatomy has like edges
            share = float(old[calm] @ new[calm] / max(old[calm] @ old[calm], 1e-30))
            if share > max(_LEAST_GHOST, 10 / calm.sum() ** 0.5):
                found[name] = (before, round(share, 3))
    if len(found) < max(3, pairs / 3):
        return {}
    # Neighbouring slices of one patient are alike too, but not all by the same share.
    lower, upper = np.percentile([share for _, share in found.values()], (25, 75))
    return found if upper < 1.2 * lower else {}
