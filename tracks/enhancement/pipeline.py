"""Enhance each slice, and check that the result still shows the same thing in the right units."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

OUTPUT = "enhanced.npy"
Array = NDArray[Any]
Finding = tuple[list[str], dict[str, Any]]
TURNS: dict[str, Callable[[Array], Array]] = {
    "none": lambda image: image,
    "flip rows": lambda image: image[::-1],
    "flip columns": lambda image: image[:, ::-1],
    "flip both": lambda image: image[::-1, ::-1],
    "transpose": lambda image: image.T,
}
STORED_OFFSET = 1024
_COARSE = 2.0
_SHOWN = 8


def shrink(image: Array, scale: int) -> Array:
    rows, columns = image.shape
    return np.asarray(image.reshape(rows // scale, scale, columns // scale, scale).mean((1, 3)))


def repeat(image: Array, scale: int) -> Array:
    return image.repeat(scale, axis=0).repeat(scale, axis=1)


def stored_top(image: Array, value_range: Sequence[float] | None) -> float | None:
    """1 or 255 if the image is plainly stored from 0 to that, and not in the task's units."""
    if value_range is None:
        return None
    low, high = value_range
    if high - low >= 100 and image.min() >= -0.5 and image.max() <= 1.5 and np.ptp(image) > 0:
        return 1.0
    if high - low <= 10 and np.percentile(image, 99) > high + 3 * (high - low):
        return 255.0
    return None


def in_task_units(image: Array, value_range: Sequence[float] | None) -> Array:
    top = stored_top(image, value_range)
    if top is None or value_range is None:
        return image
    return image / top * (value_range[1] - value_range[0]) + value_range[0]


def drift(image: Array, output: Array, data_range: float) -> float:
    """How far the output's coarse structure is from the input's, over the input's contrast."""
    coarse = ndimage.gaussian_filter(image, _COARSE)
    change = ndimage.gaussian_filter(shrink(output, len(output) // len(image)), _COARSE) - coarse
    # The input's full spread, noise included: denoising a featureless slice is no drift.
    return float(np.sqrt(np.mean(change**2)) / max(image.std(), data_range / 100))


def _read(case: Path) -> Array:
    return np.asarray(np.load(case / "input.npy"), dtype=np.float64)


def survey(job: Any, cases: Sequence[Path]) -> Finding:
    stated, shapes, lows, highs, odd = job.facts.get("value_range"), set(), [], [], []
    floors = []
    for case in cases:
        image = _read(case)
        floors.append(np.percentile(image, 5))
        shapes.add(image.shape)
        lows.append(image.min())
        highs.append(image.max())
        if stored_top(image, stated):
            odd.append(case.name)
    lines = [
        f"{len(cases)} inputs, shapes {sorted(shapes)[:_SHOWN]}",
        f"minima {min(lows):.4g} to {max(lows):.4g}, maxima {min(highs):.4g} to {max(highs):.4g}",
    ]
    if odd:
        lines.append(f"{len(odd)} inputs are not in the stated range {stated}: {odd[:_SHOWN]}")
    fixes: dict[str, Any] = {"convert_units": True} if odd else {}
    above = [
        case.name
        for case, floor in zip(cases, floors, strict=True)
        if abs(floor - np.median(floors) - STORED_OFFSET) < STORED_OFFSET / 5
    ]
    if above and not odd and job.facts.get("unit", "").upper() == "HU":
        lines.append(f"{len(above)} inputs lie {STORED_OFFSET} above the rest: {above[:_SHOWN]}")
        fixes["stored_values"] = above
    if not fixes and (ghosts := job.cohort.ghosts((case.name, _read(case)) for case in cases)):
        lines.append(f"{len(ghosts)} inputs hold a ghost of the one before.")
        fixes["ghosts"] = ghosts
    return lines, fixes


def _repaired(job: Any, case: Path) -> Array:
    image = _read(case) - STORED_OFFSET * (case.name in job.fixes.get("stored_values", ()))
    if ghost := job.fixes.get("ghosts", {}).get(case.name):
        before = _read(case.with_name(ghost[0]))
        image -= ghost[1] * (before - before.mean())
    convert = job.fixes.get("convert_units")
    return in_task_units(image, job.facts.get("value_range")) if convert else image


def load(job: Any) -> Any:
    if job.model_dir is None:
        return None
    code = job.model_code()
    weights = code.load(job.model_dir)
    return lambda image: code.predict(weights, image)


def predict(job: Any, model: Any, case: Path, out: Path) -> None:
    image, scale, stated = _repaired(job, case), job.facts["scale"], job.facts.get("value_range")
    if model is None:
        result = _resize(image, image.shape, scale) if scale > 1 else _smooth(image)
    elif job.card is None:
        result = model(image)
    else:
        low, high = job.card["intensity_range"]
        result = model((image - low) / (high - low)) * (high - low) + low
    result = _resize(TURNS[job.fixes.get("turn", "none")](result), image.shape, scale)
    if "shift" in job.fixes:
        result = ndimage.shift(
            result, np.multiply(job.fixes["shift"], scale), order=0, mode="nearest"
        )
    np.save(out, (np.clip(result, *stated) if stated else result).astype(np.float32))


def _smooth(image: Array) -> Array:
    return np.asarray(ndimage.gaussian_filter(image, 0.8))


def _resize(image: Array, shape: Sequence[int], scale: int) -> Array:
    zoom = [side * scale / now for side, now in zip(shape, image.shape, strict=True)]
    if zoom == [1, 1]:
        return image
    return np.asarray(ndimage.zoom(image, zoom, order=3, mode="reflect", grid_mode=True))


def review(job: Any, outputs: Mapping[Path, Path]) -> Finding:
    lines: list[str] = []
    drifts: dict[str, list[float]] = {name: [] for name in TURNS}
    for case, out in outputs.items():
        image, output = (
            in_task_units(_repaired(job, case), job.facts.get("value_range")),
            np.load(out),
        )
        for name, turn in TURNS.items():
            fits = turn(output).shape == output.shape
            drifts[name].append(drift(image, turn(output), job.facts["data_range"]) if fits else 9)
        lines.append(
            f"{case.name}: shape {output.shape}, values {output.min():.4g} to {output.max():.4g}, "
            f"finite {np.isfinite(output).all()}, drift from the input {drifts['none'][-1]:.3f}"
        )
    mean = {name: float(np.mean(values)) for name, values in drifts.items()}
    best = min(mean, key=lambda name: mean[name])
    lines = [*lines[:_SHOWN], f"Mean drift of {len(outputs)} outputs: {mean['none']:.3f}"]
    if mean[best] < mean["none"] / 3:
        return [*lines, f"The outputs line up with the inputs only after: {best}"], {"turn": best}
    return lines, {}


def audit(job: Any, outputs: Mapping[Path, Path]) -> Finding:
    """An output must lie on its input to the pixel."""
    errors = dict.fromkeys(itertools.product((0, -1, 1, -2, 2), repeat=2), 0.0)
    for case, out in outputs.items():
        image, output = _repaired(job, case), shrink(np.load(out), job.facts["scale"])
        for shift in errors:
            errors[shift] += np.abs(np.roll(output, shift, (0, 1)) - image).mean()
    best = min(errors, key=lambda shift: errors[shift])
    if any(best):
        return [f"The outputs fit the inputs best when moved by {best}."], {"shift": list(best)}
    return ["The outputs lie on their inputs."], {}
