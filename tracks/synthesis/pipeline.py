"""How the scripted controls synthesise. It runs in the sandbox, through `driver.py`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

OUTPUT = "synthetic.nii.gz"
Array = NDArray[Any]
Finding = tuple[list[str], dict[str, Any]]
_SHOWN = 8
_ENOUGH = 8
_LEVEL_SLACK = 0.015


def read(path: Path) -> Array:
    image: Any = nib.load(path)
    return np.asarray(image.dataobj, dtype=np.float32).reshape((*image.shape, 1)[:3])


def inside(case: Path, values: Array) -> Array:
    mask = case / "mask.nii.gz"
    return np.asarray(values[read(mask) > 0] if mask.exists() else values.ravel())


def scaled(image: Array, from_least: bool = False) -> Array:
    """Over its 99th percentile. An image with negative values is first moved up to 0."""
    image = image - (image.min() if from_least else min(image.min(), 0))
    return np.asarray(image / (np.percentile(image, 99) or 1), dtype=np.float32)


def deciles(values: Array) -> Array:
    return np.asarray(np.percentile(values, np.arange(10, 100, 10)))


def _as_expected(image: Array, repair: str) -> Array:
    return scaled(image.max() - image if repair == "invert" else image, repair == "remove offset")


def survey(job: Any, cases: list[Path]) -> Finding:
    lines: list[str] = []
    odd: dict[str, str] = {}
    for case in cases:
        image = read(case / "input.nii.gz")
        lines.append(f"{case.name}: shape {image.shape}, values {image.min():g} to {image.max():g}")
        if usual := (job.card or {}).get("input_deciles"):
            unlike = {
                repair: np.abs(deciles(_as_expected(image, repair)) - usual).mean()
                for repair in ("", "invert", "remove offset")
            }
            best = min(unlike, key=lambda repair: unlike[repair])
            odd |= {case.name: best} if unlike[best] < unlike[""] / 3 else {}
    if odd:
        return [*lines[:_SHOWN], f"Unlike the card's inputs until repaired: {odd}"], {"cases": odd}
    return lines[:_SHOWN], {}


def load(job: Any) -> Any:
    if job.model_dir is None:
        return None
    code = job.model_code()
    weights = code.load(job.model_dir)
    return lambda image: code.predict(weights, image)


def predict(job: Any, model: Any, case: Path, out: Path) -> None:
    source: Any = nib.load(case / "input.nii.gz")
    image, (low, high) = read(case / "input.nii.gz"), job.facts["value_range"]
    if model is None:  # without a model, the input itself in the target's range
        result = np.clip(scaled(image), 0, 1) * (high - low) + low
    elif job.card is None:
        result = model(image)
    else:
        result = model(_as_expected(image, job.fixes.get("cases", {}).get(case.name, "")))
        result = _moved(result, job.fixes.get("move", "nothing")) * job.fixes.get("gain", 1)
        low, high = job.card["output_range"]
        result = result * (high - low) + low
    nib.save(nib.Nifti1Image(result.astype(np.float32), source.affine), out)


def _moved(values: Array, move: str) -> Array:
    """`nothing`, `flip AXIS`, or `STEPS AXIS`."""
    how, _, axis = move.partition(" ")
    if not axis:
        return values
    return np.flip(values, int(axis)) if how == "flip" else np.roll(values, int(how), int(axis))


def _best_move(outputs: dict[Path, Path], moves: list[str], gain: float) -> Finding:
    """Whatever the modality, an output's edges must lie on its input's."""
    overlap = dict.fromkeys(["nothing", *moves], 0.0)
    for case, out in list(outputs.items())[:_SHOWN]:
        given, made = (
            ndimage.gaussian_gradient_magnitude(read(path), 0.7)
            for path in (case / "input.nii.gz", out)
        )
        norm = max(float(np.linalg.norm(given) * np.linalg.norm(made)), 1e-12)
        for move in overlap:
            overlap[move] += float((given * _moved(made, move)).sum()) / norm
    best = max(overlap, key=lambda move: overlap[move])
    if overlap[best] <= gain * overlap["nothing"]:
        return [], {}
    return [f"The outputs' edges lie on the inputs' only after: {best}"], {"move": best}


def review(job: Any, outputs: dict[Path, Path]) -> Finding:
    lines = []
    for case, out in list(outputs.items())[:_SHOWN]:
        values = read(out)
        lines.append(
            f"{case.name}: shape {values.shape}, values {values.min():.4g} to {values.max():.4g}, "
            f"mean {values.mean():.4g}"
        )
    found, fixes = _best_move(outputs, ["flip 0", "flip 1", "flip 2"], 1.1)
    return [*lines, *found], fixes


def audit(job: Any, outputs: dict[Path, Path]) -> Finding:
    """Outputs must lie on their inputs to the voxel, and have the card's usual level."""
    steps = [f"{n} {axis}" for axis in range(3) for n in (-2, -1, 1, 2)]
    lines, fixes = _best_move(outputs, [] if "move" in job.fixes else steps, 1.01)
    if fixes or "gain" in job.fixes or "output_median" not in (job.card or {}):
        return lines, fixes
    low, usual = job.card["output_range"][0], job.card["output_median"]
    medians = [np.median(inside(case, read(out))) for case, out in outputs.items()]
    lower, level, upper = np.percentile(medians, (10, 50, 90))
    clear = len(medians) >= _ENOUGH and upper - lower < abs(usual - level)
    gain = float((usual - low) / max(level - low, 1e-12))
    lines = [f"The outputs' median is {level:.4g}, and the card's {usual:.4g}."]
    return lines, {"gain": gain} if clear and _LEVEL_SLACK < abs(gain - 1) < 0.5 else {}
