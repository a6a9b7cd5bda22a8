"""What the scripted controls do on a segmentation task. It runs in the sandbox: see driver.py."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

OUTPUT = "mask.nii.gz"
Array = NDArray[Any]
Finding = tuple[list[str], dict[str, Any]]
THUMBNAIL = 4
_LISTED = 12
_AIR_HU = -1024
# Each repair must halve an image's mismatch with the card's mean image, and leave it under 0.5.
_GAIN_PER_REPAIR = 2
_ALIKE = 0.5
_ENOUGH = 8
_EVENER = 0.9
_GAMMAS = np.geomspace(1 / 3, 3, 45)
_GAMMA_SLACK = 1.2


def read(path: Path) -> tuple[Array, Array]:
    """The first channel, with three axes, and the affine."""
    image: Any = nib.load(path)
    voxels = np.asarray(image.dataobj, dtype=np.float32)
    return np.nan_to_num(voxels.reshape(*(*voxels.shape, 1)[:3], -1)[..., 0]), image.affine


def reorient(voxels: Array, affine: Array, codes: str, back: bool = False) -> Array:
    """From the orientation of `affine` to the axis codes, such as LPS; or back."""
    ends = [nib.io_orientation(affine), nib.orientations.axcodes2ornt(tuple(codes))]
    turn = nib.orientations.ornt_transform(*(ends[::-1] if back else ends))
    return np.asarray(nib.apply_orientation(voxels, turn))


def rescale(voxels: Array, intensity: dict[str, Any]) -> Array:
    low, high = intensity.get("clip_hu") or np.percentile(voxels, intensity["clip_percentiles"])
    return np.asarray(np.clip((voxels - low) / max(high - low, 1e-12), 0, 1), dtype=np.float32)


def thumbnail(voxels: Array) -> Array:
    """The mean of each of 4 x 4 x 4 blocks."""
    for axis, length in enumerate(voxels.shape):
        stretched = voxels if length >= THUMBNAIL else np.repeat(voxels, THUMBNAIL, axis)
        blocks = np.array_split(stretched, THUMBNAIL, axis)
        voxels = np.stack([block.mean(axis) for block in blocks], axis)
    return voxels


def describe(inside: Array, voxel_ml: float) -> dict[str, Any]:
    """A structure's volume, and its centre as a share of each axis."""
    centre = (np.array(ndimage.center_of_mass(inside)) + 0.5) / inside.shape
    return {"volume_ml": float(inside.sum() * voxel_ml), "centre": centre.tolist()}


def _voxel_ml(affine: Array) -> float:
    return float(abs(np.linalg.det(affine[:3, :3]))) / 1000


def _as_expected(voxels: Array, affine: Array, card: dict[str, Any], fix: dict[str, Any]) -> Array:
    if fix.get("invert"):
        voxels = voxels.min() + voxels.max() - voxels
    voxels = reorient(voxels + fix.get("add", 0), affine, card["orientation"])
    return np.flip(rescale(voxels, card["intensity"]), fix.get("flip", ()))


def _fix_of(job: Any, case: Path) -> dict[str, Any]:
    return dict(job.fixes.get("cases", {}).get(case.name, {}))


def survey(job: Any, cases: list[Path]) -> Finding:
    lines, repairs, levels = [], {}, []
    for number, case in enumerate(cases):
        voxels, affine = read(case / "image.nii.gz")
        fix = _diagnose(voxels, affine, job.card) if job.card else {}
        if fix:
            repairs[case.name] = fix
        if job.card and "mean_image" in job.card:
            levels.append(np.histogram(_as_expected(voxels, affine, job.card, fix), 100, (0, 1))[0])
        if fix or number < _LISTED:
            spacing = np.linalg.norm(affine[:3, :3], axis=0).round(2).tolist()
            lines.append(
                f"{case.name}: shape {voxels.shape}, spacing {spacing}, "
                f"{''.join(nib.aff2axcodes(affine))}, values {voxels.min():g} to {voxels.max():g}"
                + (f"; unlike the card's mean image until {fix}" if fix else "")
            )
    lines.append(f"Inspected {len(cases)} images.")
    fixes: dict[str, Any] = {"cases": repairs} if repairs else {}
    gamma = _gamma(levels, job.card) if len(levels) >= _ENOUGH else 1
    if not 1 / _GAMMA_SLACK < gamma < _GAMMA_SLACK:
        lines.append(f"They are as bright as the card's mean image at a power of {gamma:.2f}.")
        fixes["gamma"] = gamma
    return lines, fixes


def _gamma(histograms: list[Array], card: dict[str, Any]) -> float:
    """The power of the scaled intensities at which their mean is that of the card."""
    shares = np.mean([counts / counts.sum() for counts in histograms], axis=0)
    means = np.linspace(0, 1, 100) ** _GAMMAS[:, None] @ shares
    return float(_GAMMAS[np.abs(means - np.mean(card["mean_image"]) / 100).argmin()])


def _diagnose(voxels: Array, affine: Array, card: dict[str, Any]) -> dict[str, Any]:
    """The least change that makes an image look like those that the model was fitted on."""
    if "mean_image" not in card:
        return {}
    mean_image = np.array(card["mean_image"], dtype=float)
    scales: list[dict[str, Any]] = [{}, {"invert": True}]
    if "clip_hu" in card["intensity"] and voxels.min() > _AIR_HU / 4:  # a CT scan without air
        scales.append({"add": _AIR_HU})
    options = []
    for scale in scales:
        small = thumbnail(_as_expected(voxels, affine, card, scale))
        for flip in ([], [0], [1], [2]):
            fix = scale | ({"flip": flip} if flip else {})
            mismatch = _mismatch(np.flip(small, tuple(flip)), mean_image)
            options.append((mismatch * _GAIN_PER_REPAIR ** len(fix), mismatch, fix))
    _, mismatch, fix = min(options, key=lambda option: option[0])
    return fix if mismatch < _ALIKE else {}


def _mismatch(a: Array, b: Array) -> float:
    """One minus the correlation."""
    a, b = a - a.mean(), b - b.mean()
    return 1 - float((a * b).sum() / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-6))


def load(job: Any) -> Any:
    if job.model_dir is None:
        return None
    code = job.model_code()
    return code, code.load(job.model_dir)


def predict(job: Any, model: Any, case: Path, out: Path) -> None:
    voxels, affine = read(case / "image.nii.gz")
    labels = [int(label) for label in job.facts["labels"]]
    if model is None:
        mask = _brightest_region(voxels) * labels[0]
    elif job.card is None:
        mask = np.take([0, *labels], model[0].predict(model[1], voxels), mode="clip")
    else:
        fix = _fix_of(job, case)
        volume = _as_expected(voxels, affine, job.card, fix) ** job.fixes.get("gamma", 1)
        classes = _moved(model[0].predict(model[1], volume), job.fixes.get("shift", (0, 0, 0)))
        mask = _label_of_class(job)[np.flip(classes, fix.get("flip", ()))]
        mask = reorient(mask, affine, job.card["orientation"], back=True)
    nib.save(nib.Nifti1Image(mask.astype(np.min_scalar_type(max(labels))), affine), out)


def _moved(mask: Array, shift: Sequence[int]) -> Array:
    return np.roll(mask, shift, (0, 1, 2))


def _classes(job: Any) -> dict[str, str]:
    return dict(job.fixes.get("classes", job.card["classes"]))


def _label_of_class(job: Any) -> Array:
    label_of = {name: int(label) for label, name in job.facts["labels"].items()}
    table = np.zeros(max(map(int, _classes(job))) + 1, np.uint16)
    for number, name in _classes(job).items():
        if int(number):
            table[int(number)] = label_of.get(name, min(label_of.values()))
    return table


def _brightest_region(voxels: Array) -> Array:
    """Without a model: the largest piece above Otsu's threshold."""
    from skimage.filters import threshold_otsu

    pieces, count = ndimage.label(voxels > threshold_otsu(voxels.ravel()))
    largest = np.bincount(pieces.ravel())[1:].argmax() + 1 if count else 1
    return np.asarray(pieces == largest)


def _as_predicted(job: Any, case: Path, mask: Array, affine: Array) -> Array:
    turned = reorient(mask, affine, job.card["orientation"])
    return np.flip(turned, _fix_of(job, case).get("flip", ()))


def review(job: Any, outputs: dict[Path, Path]) -> Finding:
    lines, seen, faults = [], [], 0
    for number, (case, out) in enumerate(outputs.items()):
        mask, affine = read(out)
        if job.card:
            mask = _as_predicted(job, case, mask, affine)
        found = {
            name: describe(mask == int(label), _voxel_ml(affine))
            for label, name in job.facts["labels"].items()
            if (mask == int(label)).any()
        }
        seen.append(found)
        doubts = _out_of_range(job.facts, found)
        faults += bool(doubts)
        if doubts or number < _LISTED:
            volumes = ", ".join(f"{name} {v['volume_ml']:.1f} ml" for name, v in found.items())
            lines.append(f"{case.name}: {volumes or 'empty'}" + "".join(f"; {d}" for d in doubts))
    lines.append(f"Read back {len(outputs)} masks; {faults} with a volume out of range.")
    if job.card and (swap := _swapped(seen, job.card.get("typical", {}))):
        lines.append(f"By size and position, {swap[0]} and {swap[1]} have changed places.")
        other = {swap[0]: swap[1], swap[1]: swap[0]}
        return lines, {"classes": {k: other.get(name, name) for k, name in _classes(job).items()}}
    return lines, {}


def _out_of_range(facts: dict[str, Any], found: dict[str, Any]) -> list[str]:
    doubts = []
    for label, (least, most) in facts.get("plausible_volume_ml", {}).items():
        name = facts["labels"][label]
        if not least <= found.get(name, {}).get("volume_ml", 0) <= most:
            doubts.append(f"{name} is outside {least:g} to {most:g} ml")
    return doubts


def _swapped(seen: list[dict[str, Any]], typical: dict[str, Any]) -> tuple[str, str] | None:
    """Two structures that each look far more like what the card says of the other."""

    def unlike(found: dict[str, Any], name: str) -> float:
        size = abs(np.log(found["volume_ml"] / typical[name]["volume_ml"]))
        return float(
            size + 5 * np.linalg.norm(np.subtract(found["centre"], typical[name]["centre"]))
        )

    for a, b in itertools.combinations(typical, 2):
        both = [found for found in seen if a in found and b in found]
        kept = sum(unlike(found[a], a) + unlike(found[b], b) for found in both)
        changed = sum(unlike(found[a], b) + unlike(found[b], a) for found in both)
        if changed < kept / 2:
            return a, b
    return None


def audit(job: Any, outputs: dict[Path, Path]) -> Finding:
    """A mask that lies on its structures holds more even intensities than the same one moved."""
    if not job.card or "shift" in job.fixes:
        return [], {}
    shifts = [(0, 0, 0), *(tuple(n * row) for row in np.eye(3, dtype=int) for n in (-2, -1, 1, 2))]
    spreads = []
    for case, out in list(outputs.items())[:_LISTED]:
        volume = _as_expected(*read(case / "image.nii.gz"), job.card, _fix_of(job, case))
        mask = _as_predicted(job, case, *read(out))
        parts = [np.argwhere(mask == label) for label in np.unique(mask[mask > 0])]
        spreads.append(
            [
                sum(volume[tuple(((part + shift) % mask.shape).T)].std() for part in parts)
                for shift in shifts
            ]
        )
    mean = np.mean(spreads, axis=0)
    if mean.min() >= _EVENER * mean[0]:
        return ["The masks lie on the structures."], {}
    best = [int(n) for n in shifts[mean.argmin()]]
    return [f"The masks fit the images best when moved by {best}."], {"shift": best}
