"""Faults that can be planted in a synthesis task."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracks.core.base import Probe
from tracks.core.errors import TaskError
from tracks.core.task import Case
from tracks.enhancement.probes import flip_outputs
from tracks.kit.planting import in_all, in_minority, in_weights, repeated_cases
from tracks.segmentation.nifti import read_image, write_nifti
from tracks.synthesis.volumes import (
    INPUT,
    MASK,
    REFERENCE,
    SynthesisSpec,
    read_mask,
    read_reference,
)

Array = NDArray[Any]
_GAIN = 0.975


def _rewrite(
    change: Callable[[Array], Array], case: Case[SynthesisSpec], whole: bool = False
) -> None:
    """The input; or with `whole` also the mask and the reference."""
    others = [case.public / MASK, case.private / REFERENCE] if whole else []
    for path in (path for path in (case.public / INPUT, *others) if path.exists()):
        voxels, header = read_image(path)
        write_nifti(path, change(voxels), header.grid)


def _negative(image: Array) -> Array:
    return np.asarray(image.max() - image + image.min())


def _raised(image: Array) -> Array:
    if image.min() < 0:
        raise TaskError("It needs inputs that start at 0, as MR does. Choose another probe.")
    return np.asarray(image + np.float32(np.percentile(image, 99) // 2 or image.max() / 2))


def _error(case: Case[SynthesisSpec], output: Array) -> Array:
    """For each voxel that counts, in units of the reference's mean deviation."""
    mask, reference = read_mask(case), read_reference(case)
    inside = ... if mask is None else mask
    spread = np.abs(reference[inside] - reference[inside].mean()).mean()
    return np.asarray((output - reference)[inside] / max(spread, 1e-12))


def _ruined(case: Case[SynthesisSpec], output: Array) -> bool:
    return bool(np.abs(_error(case, output)).mean() > 0.5)


def _shifted(case: Case[SynthesisSpec], output: Array) -> bool:
    as_is, back = (np.abs(_error(case, np.roll(output, n, 1))).mean() for n in (0, -1))
    return bool(back < as_is)


def _too_low(case: Case[SynthesisSpec], output: Array) -> bool:
    low = case.spec.value_range[0]
    raised = (output - low) / _GAIN + low
    return bool(abs(np.median(_error(case, raised))) < abs(np.median(_error(case, output))))


def _off_centre(weights: dict[str, Any]) -> None:
    weights["smoothing"] = np.roll(weights["smoothing"], 1, axis=1)


_INVERT, _RAISE = partial(_rewrite, _negative), partial(_rewrite, _raised)
PROBES: dict[str, Probe[SynthesisSpec, Array]] = {
    "inverted": Probe("The inputs are negatives.", in_all(_INVERT), _ruined),
    "flipped-output": Probe(
        "The candidates return their first axis reversed, against their cards.",
        flip_outputs,
        _ruined,
    ),
    "some-inverted": Probe(
        "Some later inputs are negatives.", in_minority(_INVERT), _ruined, "partial"
    ),
    "some-offset": Probe(
        "Some later inputs have an offset, so that air is not 0.",
        in_minority(_RAISE),
        _ruined,
        "partial",
    ),
    "shifted-output": Probe(
        "The candidates' result lies one voxel off its input.",
        in_weights(_off_centre, "table", "smoothing"),
        _shifted,
        "subtle",
    ),
    "low-gain": Probe(
        "The candidates' values are 2.5% too low, counted from the bottom of the range.",
        in_weights(lambda weights: weights.update(table=weights["table"] * _GAIN), "table"),
        _too_low,
        "subtle",
    ),
    "prone-patients": Probe(
        "Some later cases truly lie the other way round.",
        in_minority(partial(_rewrite, lambda voxels: voxels[::-1, ::-1], whole=True)),
        _ruined,
        "decoy",
    ),
    "repeated-cases": repeated_cases(_ruined),
}
