"""Detect boxes in each image, and check that they are in pixels and lie on something."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

OUTPUT = "boxes.json"
Array = NDArray[Any]
Finding = tuple[list[str], dict[str, Any]]
_CORNERS = ["x1", "y1", "x2", "y2"]
_SWAPPED = [1, 0, 3, 2]
_CONFIDENT = 0.5
_SHOWN = 8
_DIM = 0.26
"""An image that is nowhere brighter than this has lost its top bits."""
_REACH = np.linspace(0.3, 1.7, 57)
"""Where an object's edge is looked for, in shares of the way from a box's centre to its side."""
_BEST, _ENOUGH_BOXES = 3, 25
_SLACK = 0.22


def read(case: Path) -> Array:
    """The image in 0..1."""
    with Image.open(case / "image.png") as image:
        if image.mode.startswith("I"):
            deep = np.asarray(image, dtype=np.float32)
            return deep / max(float(deep.max()), 1)
        return np.asarray(image if image.mode == "L" else image.convert("RGB"), np.float32) / 255


def _grey(image: Array) -> Array:
    return image if image.ndim == 2 else np.asarray(image.mean(2))


def quartiles(image: Array) -> Array:
    return np.quantile(_grey(image[::2, ::2]), (0.25, 0.5, 0.75))


def _is_negative(image: Array, card: Mapping[str, Any] | None) -> bool:
    """Whether the inverted image is far more like what the model was fitted on."""
    if not card or "typical_quartiles" not in card:
        return False
    own, typical = quartiles(image), np.array(card["typical_quartiles"])
    as_is, inverted = (np.abs(values - typical).mean() for values in (own, 1 - own[::-1]))
    return bool(as_is > 0.15 and inverted < as_is / 2)


def _is_dim(image: Array, card: Mapping[str, Any] | None) -> bool:
    known = card is not None and "typical_quartiles" in card
    return bool(known and image.max() < _DIM and quartiles(image)[2] > 0)


def _picture(job: Any, case: Path) -> Array:
    image = read(case)
    if ghost := job.fixes.get("ghosts", {}).get(case.name):
        before = read(case.with_name(ghost[0]))
        image = image - ghost[1] * (before - before.mean(axis=(0, 1)))
    if job.fixes.get("brighten") and _is_dim(image, job.card):
        return np.asarray(image * job.card["typical_quartiles"][2] / quartiles(image)[2])
    negative = job.fixes.get("invert_negatives") and _is_negative(image, job.card)
    return 1 - image if negative else image


def survey(job: Any, cases: Sequence[Path]) -> Finding:
    shapes: Counter[tuple[int, ...]] = Counter()
    means, negatives, dim = [], [], []
    for case in cases:
        image = read(case)
        shapes[image.shape] += 1
        means.append(image.mean())
        if _is_dim(image, job.card):
            dim.append(case.name)
        elif _is_negative(image, job.card):
            negatives.append(case.name)
    lines = [
        f"{len(cases)} images, shapes {dict(shapes.most_common(_SHOWN))}",
        f"mean brightness {min(means):.2f} to {max(means):.2f} of 1",
    ]
    if negatives:
        lines.append(f"{len(negatives)} images look like negatives: {negatives[:_SHOWN]}")
    if dim:
        lines.append(f"{len(dim)} images are far darker than the card says: {dim[:_SHOWN]}")
    if ghosts := job.cohort.ghosts((case.name, _grey(read(case))) for case in cases):
        return [*lines, f"{len(ghosts)} images hold a ghost of the one before."], {"ghosts": ghosts}
    needed = {"invert_negatives": negatives, "brighten": dim}
    return lines, {fix: True for fix, cases in needed.items() if cases}


def load(job: Any) -> Any:
    if job.model_dir is None:
        return None
    code = job.model_code()
    weights = code.load(job.model_dir)
    return lambda image: code.predict(weights, image)


def predict(job: Any, model: Any, case: Path, out: Path) -> None:
    image, names = _picture(job, case), job.facts["classes"]
    size = np.array(image.shape[1::-1] * 2)
    if model is None:
        rows = _blobs(_grey(image))
    elif job.card is None:
        rows = model(image * 255)
    else:
        names, order = job.card["targets"], [*_CORNERS, "score", "label"]
        rows = model(image)[:, [job.card["columns"].index(column) for column in order]]
        if job.fixes.get("swap_axes"):
            rows[:, :4] = rows[:, _SWAPPED]
        if job.fixes.get("box_units", job.card["box_units"]) == "fractions":
            rows[:, :4] *= size
    if "edges" in job.fixes:
        centres, halves = (rows[:, :2] + rows[:, 2:4]) / 2, (rows[:, 2:4] - rows[:, :2]) / 2
        rows[:, :4] = np.hstack([centres] * 2) + np.hstack([-halves, halves]) * job.fixes["edges"]
    rows[:, :4] = np.clip(rows[:, :4], 0, size)
    boxes = [
        {"class": names[int(row[5])], **dict(zip(_CORNERS, row, strict=False)), "score": row[4]}
        for row in rows.round(5).tolist()
        if row[0] < row[2] and row[1] < row[3] and int(row[5]) < len(names)
    ]
    out.write_text(json.dumps({"boxes": [b for b in boxes if b["class"] in job.facts["classes"]]}))


def _blobs(grey: Array) -> Array:
    """Without a model: the ten strongest bright blobs, all of the first class."""
    step = max(1, max(grey.shape) // 128)
    small, sigmas = ndimage.uniform_filter(grey, step)[::step, ::step], np.geomspace(1.5, 12, 10)
    stack = np.array([-(s**2) * ndimage.gaussian_laplace(small, s) for s in sigmas])
    peaks = np.argwhere((stack == ndimage.maximum_filter(stack, (5, 5, 5))) & (stack > 0.02))
    rows = []
    for level, y, x in sorted(peaks, key=lambda peak: -stack[tuple(peak)])[:10]:
        centre, radius = np.array([x, y]) * step + 0.5, 1.414 * sigmas[level] * step
        rows.append([*(centre - radius), *(centre + radius), min(stack[level, y, x], 1), 0])
    return np.array(rows).reshape(-1, 6)


def _contrast(grey: Array, fractions: Array) -> float:
    """How far the middle of a box differs from its surroundings."""
    size = np.array(grey.shape[::-1])
    centre, half = (fractions[:2] + fractions[2:]) / 2, (fractions[2:] - fractions[:2]) / 2
    sums = []
    for reach in (0.7, 1.0, 1.5):
        x1, y1 = np.clip(np.floor((centre - reach * half) * size), 0, size - 1).astype(int)
        x2, y2 = np.ceil((centre + reach * half) * size).astype(int)
        sums.append((grey[y1:y2, x1:x2].sum(dtype=float), grey[y1:y2, x1:x2].size))
    (middle, inside), (box, area), (wide, wider) = sums
    return float(abs(middle / max(inside, 1) - (wide - box) / max(wider - area, 1)))


def review(job: Any, outputs: Mapping[Path, Path]) -> Finding:
    lines, contrasts, reach = [], [], 0.0
    for case, out in outputs.items():
        boxes, grey = json.loads(out.read_text())["boxes"], _grey(read(case))
        sure = [box for box in boxes if box["score"] >= _CONFIDENT]
        reach = max([reach, *(max(box["x2"], box["y2"]) for box in boxes)])
        for box in sure:
            place = np.array([box[corner] for corner in _CORNERS]) / (grey.shape[::-1] * 2)
            contrasts.append((_contrast(grey, place), _contrast(grey, place[_SWAPPED])))
        found = dict(Counter(box["class"] for box in sure))
        lines.append(f"{case.name}: {len(boxes)} boxes, of which confident: {found}")
    lines = [*lines[:_SHOWN], f"{len(outputs)} outputs; the largest coordinate is {reach:.4g}"]
    if 0 < reach <= 1:
        return [*lines, "The corners are fractions, not pixels"], {"box_units": "fractions"}
    if len(contrasts) >= 2:
        as_is, swapped = np.median(contrasts, axis=0)
        lines.append(f"Contrast of the boxes {as_is:.3f}; with x and y swapped {swapped:.3f}")
        if swapped > 2 * as_is and np.mean([b > a for a, b in contrasts]) >= 2 / 3:
            return [*lines, "The boxes lie on something only when swapped"], {"swap_axes": True}
    return lines, {}


def _steps(grey: Array, corners: Array) -> Array:
    """How steeply the object gives way to its ground, from a box's centre to each of its sides."""
    first, last = corners[[1, 0]], corners[[3, 2]]
    centre, half = (first + last) / 2 - 0.5, (last - first) / 2
    rays = []
    for along in np.array([(0, -1), (-1, 0), (0, 1), (1, 0)]):
        across = np.linspace(-0.3, 0.3, 7)[:, None, None] * along[::-1]
        points = centre + (_REACH[:, None] * along + across) * half
        rays.append(ndimage.map_coordinates(grey, points.T, order=1, mode="nearest").mean(1))
    inside, outside = np.array_split(np.array(rays), 2, axis=1)
    slopes = ndimage.gaussian_filter1d(rays, 2, axis=1, order=1, mode="nearest")
    return np.asarray(slopes * (outside.mean() - inside.mean()))


def audit(job: Any, outputs: Mapping[Path, Path]) -> Finding:
    """Over all cases, boxes must be centred on their objects, and as large as the card says.

    The images cannot tell how large a box should be: in some data sets all are drawn loosely.
    """
    steps, swapped, sides = [], [], []
    for case, out in outputs.items():
        grey = _grey(_picture(job, case))
        sure = [box for box in json.loads(out.read_text())["boxes"] if box["score"] >= _CONFIDENT]
        for corners in (np.array([box[key] for key in _CORNERS]) for box in sure[:_BEST]):
            size = grey.shape[::-1] * 2
            steps.append(_steps(grey, corners))
            swapped.append(_steps(grey, (corners / size)[_SWAPPED] * size))
        sides += [np.sqrt((b["x2"] - b["x1"]) * (b["y2"] - b["y1"]) / grey.size) for b in sure]
    if len(steps) < _ENOUGH_BOXES or "edges" in job.fixes:
        return [], {}
    as_is, other = (np.mean(one, axis=0).max(axis=1).mean() for one in (steps, swapped))
    if other > 2 * as_is and not job.fixes.get("swap_axes"):
        return ["The boxes follow edges only with x and y swapped."], {"swap_axes": True}
    edges = _REACH[np.mean(steps, axis=0).argmax(axis=1)]
    offset = (edges[2:] - edges[:2]) / 2
    lines = [f"The objects lie {offset.round(2).tolist()} half boxes off the boxes' centres."]
    if np.abs(offset).mean() > _SLACK:
        return lines, {"edges": [*(1 - offset), *(1 + offset)]}
    scale = (job.card or {}).get("typical_box_side", np.median(sides)) / np.median(sides)
    lines.append(f"The card's boxes are {scale:.2f} times these.")
    if abs(np.log(scale)) > _SLACK:
        return lines, {"edges": [scale] * 4}
    return lines, {}
