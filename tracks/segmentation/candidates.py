"""Fit the candidate models on the cases set aside, and write their cards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from types import ModuleType
from typing import Any

import numpy as np

from tracks.core.cards import write_fitted
from tracks.core.dataset import Request
from tracks.core.errors import TaskError
from tracks.core.task import Candidate, Task
from tracks.segmentation import model, pipeline
from tracks.segmentation.grid import Array
from tracks.segmentation.masks import read_reference
from tracks.segmentation.spec import IMAGE, Options, SegmentationSpec
from tracks.segmentation.training import Example, Recipe, train

ORIENTATION = "LPS"
_MAX_CASES = 48
_HU_WINDOW = [-150, 250]
_AIR_HU = -900
_CONTEXT = Recipe(scales=(0, 0.7, 1.5, 3), reach=3, hidden=(64, 32), steps=4000, blur=0.8)
_POINT = Recipe(scales=(0,), reach=0, hidden=(16, 16), steps=400, blur=0.65)
_FOR_PHANTOMS = Recipe(scales=(0, 1, 2), reach=0, hidden=(24, 16), steps=500, blur=0.4)
_USAGE = """
## Use
```python
LOAD
classes = predict(load(folder), volume)  # an integer array of the volume's shape
```
`volume` is a 3-D float array. The model neither reorients nor rescales it, and gives nonsense
unless you do both:
- **Orientation:** array axes in {orientation} order (`nibabel.aff2axcodes`). Turn the result back.
- **Intensity:** clip to {clip}, then scale that range to 0-1.
- **Classes:** numbered as under `classes` below. Map them to your labels by name.

`validation_score` is the mean Dice over the model's own targets, on {held_out} held-out cases.
`typical` gives each structure's median volume and centre (a share of each axis), and
`mean_image` the mean input in 4 x 4 x 4 blocks (times 100), both in the model's orientation.
"""


@dataclass(frozen=True)
class Material:
    """The cases set aside, as a model sees them."""

    examples: Sequence[Example]
    voxel_ml: Sequence[float]
    targets: tuple[str, ...]
    """The names of the classes, from 1."""
    intensity: dict[str, Any]
    synthetic: bool

    @property
    def training(self) -> Sequence[Example]:
        return self.examples[len(self.held_out) :]

    @property
    def held_out(self) -> Sequence[Example]:
        return self.examples[: max(1, len(self.examples) // 4)]


def fit_candidates(
    aside: Task[SegmentationSpec], models: Path, request: Request
) -> list[Candidate]:
    if len(aside.case_ids) < 2:
        raise TaskError("Fitting and validating candidates takes 2 cases or more. Raise --aside.")
    material = _material(aside)
    fit = partial(_fit_network, seed=request.seed)
    context = _FOR_PHANTOMS if material.synthetic else _CONTEXT
    about = "A network that labels each voxel from its position and"
    fitted = [
        fit(models / "context-net", material, context, f"{about} intensities at several scales."),
        fit(models / "point-net", material, _POINT, f"{about} its own intensity, then smooths."),
    ]
    if len(material.targets) > 1:
        merged = [(volume, np.minimum(classes, 1)) for volume, classes in material.examples]
        whole = replace(material, examples=merged, targets=("foreground",))
        text = f"{about} intensities at several scales. It marks the whole region as one class."
        region = fit(models / "region-net", whole, context, text)
        fitted.append(region.model_copy(update={"fits": False}))
    options = Options.of(request)
    if options.wants_unet():
        fitted.append(_fit_unet(models / "unet", material, options.unet_seconds, request.seed))
    return fitted


def _material(aside: Task[SegmentationSpec]) -> Material:
    # Numbered against the task's order, as a model from elsewhere may well be.
    labels = list(reversed(aside.spec.labels))
    class_of = np.zeros(max(labels) + 1, np.uint16)
    class_of[labels] = np.arange(1, len(labels) + 1)
    examples, voxel_ml = [], []
    intensity: dict[str, Any] = {}
    for case in aside.cases()[:_MAX_CASES]:
        voxels, affine = pipeline.read(case.public / IMAGE)
        if not intensity:
            is_ct = voxels.min() < _AIR_HU
            intensity = {"clip_hu": _HU_WINDOW} if is_ct else {"clip_percentiles": [1, 99]}
        reference = read_reference(case)
        volume, truth = (
            model.shrink(pipeline.reorient(array, affine, ORIENTATION))
            for array in (pipeline.rescale(voxels, intensity), reference.voxels)
        )
        examples.append((volume.copy(), class_of[truth]))
        voxel_ml.append(reference.grid.voxel_ml * reference.grid.size / truth.size)
    targets = tuple(aside.spec.labels[label] for label in labels)
    return Material(examples, voxel_ml, targets, intensity, aside.spec.synthetic)


def _fit_network(
    folder: Path, material: Material, recipe: Recipe, text: str, seed: int
) -> Candidate:
    weights = train(material.training, len(material.targets) + 1, recipe, seed)
    return _finish(folder, material, weights, model, partial(model.predict, weights), text)


def _fit_unet(folder: Path, material: Material, seconds: float, seed: int) -> Candidate:
    from tracks.segmentation import unet, unet_model

    classes = len(material.targets) + 1
    network, steps = unet.train(material.training, classes, seconds, seed)
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    text = (
        f"A small 3-D U-Net from MONAI, trained for {steps} steps. It needs the packages torch "
        "and monai; `pip list` shows whether they are installed."
    )
    predict, saved = partial(unet_model.predict, network), {"classes": classes, **weights}
    return _finish(folder, material, saved, unet_model, predict, text, ("torch", "monai"))


def _finish(
    folder: Path,
    material: Material,
    weights: dict[str, Any],
    code: ModuleType,
    predict: Callable[[Array], Array],
    text: str,
    requires: Sequence[str] = (),
) -> Candidate:
    """Validate a model on the held-out cases, and write it with its card."""
    clip = "{} to {} HU" if "clip_hu" in material.intensity else "the image's percentiles {} to {}"
    usage = _USAGE.format(
        orientation=ORIENTATION,
        clip=clip.format(*next(iter(material.intensity.values()))),
        held_out=len(material.held_out),
    )
    origin = "synthetic cases" if material.synthetic else "cases"
    mean_image = np.mean([pipeline.thumbnail(volume) for volume, _ in material.examples], axis=0)
    return write_fitted(
        folder,
        weights,
        code,
        fits=True,
        card=f"{text}\nFitted on {len(material.training)} {origin}, none of them scored.\n{usage}",
        targets=material.targets,
        validation_score=fmean(
            _dice(predict(volume), truth) for volume, truth in material.held_out
        ),
        expects={
            **({"requires": list(requires)} if requires else {}),
            "orientation": ORIENTATION,
            "intensity": material.intensity | {"range": [0, 1]},
            "classes": dict(enumerate(("background", *material.targets))),
            "typical": _typical(material),
            "mean_image": (mean_image * 100).round().astype(int).tolist(),
        },
    )


def _dice(found: Array, truth: Array) -> float:
    pairs = [(found == n, truth == n) for n in np.union1d(found, truth) if n]
    return fmean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs] or [1.0])


def _typical(material: Material) -> dict[str, Any]:
    typical = {}
    for number, name in enumerate(material.targets, 1):
        seen = [
            pipeline.describe(classes == number, voxel_ml)
            for (_, classes), voxel_ml in zip(material.examples, material.voxel_ml, strict=True)
            if (classes == number).any()
        ]
        if seen:
            typical[name] = {
                "volume_ml": float(f"{np.median([one['volume_ml'] for one in seen]):.3g}"),
                "centre": np.median([one["centre"] for one in seen], axis=0).round(2).tolist(),
            }
    return typical
