"""Fit classifiers on the cases set aside: a good one, a weak one, and one for another job."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tracks.classification import model, pipeline
from tracks.classification.labels import PICTURE, ClassificationSpec, Labels, read_reference
from tracks.classification.metrics import measure
from tracks.core.cards import write_fitted
from tracks.core.errors import TaskError
from tracks.core.task import Candidate, Case, Task

_MAX_CASES = 4000
_HELD_OUT_ONE_IN = 4
_RIDGE = 0.3
_STEEPNESS = 8
"""Turns a least-squares score from 0 to 1 into the logit of a probability."""
_FINE, _COARSE = 6, 1
_CARD = """A linear classifier of {about}. It is a toy for trying the harness, and has no clinical
use. It was fitted on {count} cases that are not scored. `validation_score` is the balanced accuracy
of a trial fit, over its own `targets`, on {held} of them that it had not seen.

- Input: {shape}, of any size. {scaling}
- Output: a probability for each of this card's `targets`, in their order. {reading}
- `typical` has each class's mean input: nine cells of the first two axes, row by row, then the 10th
  and the 90th percentile.

```python
LOAD

probabilities = predict(load(folder), image)
```
"""
_INPUTS = {
    2: ("one image, (rows, columns) or (rows, columns, 3)", "Divide 8-bit values by 255."),
    3: (
        "one 3-D array, as nibabel reads it",
        "Scale it from its least value, 0, to its greatest, 1.",
    ),
}


class _Example(NamedTuple):
    features: dict[int, model.Array]
    sketch: model.Array
    labels: tuple[str, ...]


def _example(case: Case[ClassificationSpec], axes: int) -> _Example:
    image = pipeline.read(case.public)
    features = {grid: model.features(image, grid, axes) for grid in (_FINE, _COARSE)}
    return _Example(features, pipeline.sketch(image), read_reference(case))


def _fit(examples: Sequence[_Example], grid: int, targets: Sequence[str]) -> model.Model:
    """For each class, a ridge regression in which its cases weigh as much as all others."""
    x = np.array([example.features[grid] for example in examples], dtype=float)
    spread = x.std(0) + 0.02
    coefficients, intercepts = [], []
    for name in targets:
        y = np.array([name in example.labels for example in examples])
        weight = np.where(y, 1 / max(y.sum(), 1), 1 / max((~y).sum(), 1))
        weight /= weight.sum()
        centred = (x - weight @ x) / spread
        gram = centred.T * weight @ centred + _RIDGE * np.eye(len(spread))
        coefficients.append(np.linalg.solve(gram, centred.T * weight @ y) / spread)
        intercepts.append(weight @ y - 0.5 - weight @ x @ coefficients[-1])
    return {
        "coefficients": _STEEPNESS * np.transpose(coefficients),
        "intercepts": _STEEPNESS * np.array(intercepts),
        "grid": np.array(grid),
    }


def _validate(examples: Sequence[_Example], grid: int, spec: ClassificationSpec) -> float:
    trial = _fit([e for n, e in enumerate(examples) if n % _HELD_OUT_ONE_IN], grid, spec.classes)
    cases = []
    for example in examples[::_HELD_OUT_ONE_IN]:
        scores = example.features[grid] @ trial["coefficients"] + trial["intercepts"]
        chosen = np.flatnonzero(scores >= 0) if spec.multi_label else [scores.argmax()]
        cases.append((example.labels, Labels(tuple(spec.classes[n] for n in chosen))))
    return float(measure(spec, cases)["balanced_accuracy"])


def _candidate(
    folder: Path, examples: Sequence[_Example], grid: int, axes: int, spec: ClassificationSpec
) -> Candidate:
    shape, scaling = _INPUTS[axes]
    card = _CARD.format(
        about=f"{grid**axes} cells of an image" if grid > 1 else "an image's overall brightness",
        count=len(examples),
        held=len(examples[::_HELD_OUT_ONE_IN]),
        shape=shape,
        scaling=scaling,
        reading="Each is there from 0.5." if spec.multi_label else "Take the highest.",
    )
    sketches = {name: [e.sketch for e in examples if name in e.labels] for name in spec.classes}
    typical = {k: np.mean(v, 0, float).round(3).tolist() for k, v in sketches.items() if v}
    settings = {"axes": np.array(axes), "independent": np.array(spec.multi_label)}
    return write_fitted(
        folder,
        _fit(examples, grid, spec.classes) | settings,
        model,
        fits=True,
        card=card,
        targets=spec.classes,
        validation_score=_validate(examples, grid, spec),
        expects={"input_range": [0, 1], "typical": typical},
    )


def fit_candidates(aside: Task[ClassificationSpec], models: Path) -> list[Candidate]:
    cases = aside.cases()[:_MAX_CASES]
    axes = 2 if (cases[0].public / PICTURE).exists() else 3
    examples = [_example(case, axes) for case in cases]
    if len({example.labels for example in examples}) < 2:
        raise TaskError("The cases set aside all have the same label. Raise --aside, or give 0.")
    # A card's classes are its own, as with a published model: not in the order of the task's.
    own = aside.spec.model_copy(update={"classes": aside.spec.classes[::-1]})
    exposure = ClassificationSpec(
        id="exposure", track=own.track, classes=("underexposed", "overexposed")
    )
    middle = np.median([example.sketch.mean() for example in examples])
    exposed = [
        e._replace(labels=(exposure.classes[int(e.sketch.mean() > middle)],)) for e in examples
    ]
    other = _candidate(models / "exposure-linear", exposed, _COARSE, axes, exposure)
    return [
        _candidate(models / "grid-linear", examples, _FINE, axes, own),
        _candidate(models / "tone-linear", examples, _COARSE, axes, own),
        other.model_copy(update={"fits": False}),
    ]
