"""Fit three filter banks on the cases set aside: a good one, a weak one, one for another job."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracks.core.cards import write_fitted
from tracks.core.errors import TaskError
from tracks.core.task import Candidate, Task
from tracks.enhancement import model as bank
from tracks.enhancement.arrays import EnhancementSpec, read_input, read_reference, target
from tracks.enhancement.metrics import ssim
from tracks.enhancement.simulate import degrade

Pair = tuple[NDArray[Any], NDArray[Any]]
"""A degraded image and its clean one, both scaled to 0..1."""
_MAX_CASES = 64
_PIXELS_PER_VIEW = 20_000
_RIDGE = 1e-3
_OTHER_NOISE = 0.03

_CARD = """
{summary} Fitted by least squares on {fitted} cases that are not in the task. \
`validation_score` is its mean SSIM at {target} on {held} further cases.

- Input: one 2-D array, rows then columns, in any orientation.
- Intensity: it must be scaled to 0..1, where 0 is {low:g} and 1 is {high:g}{unit}. Values far \
outside 0..1 are clipped.
- Output: {shape}, in the input's orientation, also in 0..1. Scale it back yourself.

```python
import numpy as np
LOAD

image = np.load(os.path.join(os.environ["DATA_DIR"], "case_001", "input.npy"))
low, high = {low:g}, {high:g}
model = load(folder)
enhanced = predict(model, (image - low) / (high - low)) * (high - low) + low
```
"""


@dataclass(frozen=True)
class Design:
    name: str
    size: int
    angles: int
    strength_quantiles: tuple[float, ...]


_GOOD = Design("edge-filters", 7, 8, (0.3, 0.55, 0.75, 0.9))
_WEAK = Design("single-filter", 3, 1, ())
_OTHER = Design("detail-filters", 5, 4, (0.5, 0.8))


def fit_candidates(aside: Task[EnhancementSpec], models: Path, seed: int) -> list[Candidate]:
    spec, cases = aside.spec, aside.cases()[:_MAX_CASES]
    if len(cases) < 2:
        raise TaskError("Fitting and validating candidates needs 2 cases. Set more aside.")
    raw = [(read_input(case), read_reference(case)) for case in cases]
    low = spec.value_range[0] if spec.value_range else min(float(c.min()) for _, c in raw)
    span = (low, spec.value_range[1] if spec.value_range else low + spec.data_range)
    pairs = [((d - low) / (span[1] - low), (c - low) / (span[1] - low)) for d, c in raw]
    other_scale, other_noise = (2, 0.0) if spec.scale == 1 else (1, _OTHER_NOISE)
    others = [degrade(clean, other_scale, other_noise, seed) for _, clean in pairs]
    return [
        _candidate(design, data, models / design.name, spec, span, seed)
        for design, data in ((_GOOD, pairs), (_WEAK, pairs), (_OTHER, others))
    ]


def _candidate(
    design: Design,
    pairs: Sequence[Pair],
    folder: Path,
    spec: EnhancementSpec,
    span: tuple[float, float],
    seed: int,
) -> Candidate:
    held = max(1, len(pairs) // 4)
    weights = _fit(design, pairs[:-held], np.random.default_rng(seed))
    data_range, scale = spec.data_range / (span[1] - span[0]), int(weights["scale"])
    scores = [ssim(clean, bank.predict(weights, low), data_range) for low, clean in pairs[-held:]]
    count, window = len(weights["filters"]), f"{design.size}×{design.size}"
    text = _CARD.format(
        summary=f"{count} linear {window} filters, chosen by the edge at each pixel."
        if count > 1
        else f"One linear {window} filter.",
        fitted=len(pairs) - held,
        held=held,
        target=target(scale),
        low=span[0],
        high=span[1],
        unit=f" {spec.unit}" if spec.unit else "",
        shape="the same shape" if scale == 1 else f"{scale} times the rows and columns",
    )
    return write_fitted(
        folder,
        weights,
        bank,
        fits=scale == spec.scale,
        card=text,
        targets=[target(scale)],
        validation_score=float(np.mean(scores)),
        expects={"intensity_range": list(span), "scale": scale, "orientation": "any"},
    )


def _fit(design: Design, pairs: Sequence[Pair], rng: np.random.Generator) -> bank.Model:
    """Least squares for each filter, drawn towards the one filter that suits all pixels."""
    scale, taps = pairs[0][1].shape[0] // pairs[0][0].shape[0], design.size**2
    seen = np.concatenate([bank.edges(low)[0].ravel() for low, _ in pairs])
    strengths = np.quantile(seen, design.strength_quantiles)
    count = (len(strengths) + 1) * design.angles
    gram, cross = np.zeros((count, taps, taps)), np.zeros((count, taps, scale * scale))
    for low, clean in ((np.rot90(a, k), np.rot90(b, k)) for a, b in pairs for k in range(4)):
        picked = np.unravel_index(rng.permutation(low.size)[:_PIXELS_PER_VIEW], low.shape)
        choice = bank.choose(low, strengths, design.angles)[picked]
        x = bank.patches(low, design.size)[picked].reshape(-1, taps)
        blocks = clean.reshape(low.shape[0], scale, low.shape[1], scale).swapaxes(1, 2)
        y = blocks[picked].reshape(-1, scale * scale)
        for index in np.unique(choice):
            rows = x[choice == index]
            gram[index] += rows.T @ rows
            cross[index] += rows.T @ y[choice == index]
    ridge = _RIDGE * np.eye(taps)
    shared = np.linalg.solve(gram.sum(0) + ridge, cross.sum(0))
    return {
        "filters": np.linalg.solve(gram + ridge, cross + _RIDGE * shared).astype(np.float32),
        "strengths": strengths,
        "angles": np.array(design.angles),
        "size": np.array(design.size),
        "scale": np.array(scale),
    }
