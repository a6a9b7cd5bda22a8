"""Fit tables on the cases set aside: a good one, a weak one, and one for the other direction."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy import ndimage

from tracks.core.cards import write_fitted
from tracks.core.errors import TaskError
from tracks.core.task import Candidate, Task
from tracks.synthesis import model, pipeline
from tracks.synthesis.metrics import measure
from tracks.synthesis.volumes import SynthesisSpec, read_input, read_mask, read_reference

Example = tuple[model.Array, model.Array, model.Array]
"""The scaled input, its target in 0..1, and the voxels that count."""
_MAX_CASES = 16
_MAX_SIDE = 128
_FINE, _COARSE = (32, 16), (4, 1)
_CARD = """A table of {rows} × {columns} values, looked up by each voxel's intensity and that of its
surroundings. It is a toy for trying the harness, and has no clinical use. It was fitted on {count}
cases that are not scored. `validation_score` is its mean SSIM at {job} on {held} further cases.

- Input: an array with three axes, in any orientation. If it has negative values, subtract the
  least. Then divide it by its 99th percentile. `input_deciles` are those of such an array.
- Output: the same shape, from 0 to 1 of `output_range`. Scale it back yourself. `output_median` is
  the usual median of the result, inside the mask if there is one.

```python
LOAD

low, high = {low:g}, {high:g}
synthetic = predict(load(folder), image) * (high - low) + low
```
"""


def _fit(examples: Sequence[Example], shape: tuple[int, int]) -> model.Model:
    """Each cell's mean target. An empty cell takes the nearest one's."""
    sums, counts = np.zeros(shape), np.zeros(shape)
    for image, target, _ in examples:
        cells = model.cells(image, shape)
        np.add.at(sums, cells, target)
        np.add.at(counts, cells, 1)
    nearest = ndimage.distance_transform_edt(counts == 0, return_indices=True)[1]
    peak = np.pad(np.ones((1, 1, 1), np.float32), 2)
    table = (sums / np.maximum(counts, 1))[tuple(nearest)].astype(np.float32)
    return {"table": table, "smoothing": ndimage.gaussian_filter(peak, 0.3)}


def _candidate(
    folder: Path, examples: Sequence[Example], shape: tuple[int, int], spec: SynthesisSpec
) -> Candidate:
    held = max(1, len(examples) // 4)
    weights, (low, high) = _fit(examples[held:], shape), spec.value_range
    made = [(model.predict(weights, image), target, mask) for image, target, mask in examples]
    scores = [measure(target, one, mask, (0, 1))["ssim"] for one, target, mask in made[:held]]
    middle = float(np.median([np.median(one[mask]) for one, _, mask in made]))
    deciles = np.median([pipeline.deciles(image) for image, _, _ in examples], axis=0)
    counts = {"rows": shape[0], "columns": shape[1], "count": len(examples) - held, "held": held}
    return write_fitted(
        folder,
        weights,
        model,
        fits=True,
        card=_CARD.format(**counts, job=spec.job, low=low, high=high),
        targets=[spec.job],
        validation_score=fmean(scores),
        expects={
            "input_deciles": deciles.astype(float).round(3).tolist(),
            "output_range": [low, high],
            "output_median": float(f"{low + middle * (high - low):.4g}"),
        },
    )


def fit_candidates(aside: Task[SynthesisSpec], models: Path) -> list[Candidate]:
    spec, examples = aside.spec, []
    for case in aside.cases()[:_MAX_CASES]:
        image, mask = pipeline.scaled(read_input(case)), read_mask(case)
        target = np.clip((read_reference(case) - spec.value_range[0]) / spec.data_range, 0, 1)
        every = tuple(slice(None, None, -(-side // _MAX_SIDE)) for side in image.shape)
        counted = np.ones(image.shape, bool) if mask is None or not mask[every].any() else mask
        examples.append((image[every].copy(), target[every].copy(), counted[every].copy()))
    if len(examples) < 2:
        raise TaskError("Fitting and validating candidates needs 2 cases. Set more aside.")
    back = [(pipeline.scaled(target), image.clip(0, 1), mask) for image, target, mask in examples]
    turned = {"source": spec.target, "target": spec.source, "value_range": (0, 1)}
    other = _candidate(models / "return-table", back, _FINE, spec.model_copy(update=turned))
    return [
        _candidate(models / "context-table", examples, _FINE, spec),
        _candidate(models / "step-table", examples, _COARSE, spec),
        other.model_copy(update={"fits": False}),
    ]
