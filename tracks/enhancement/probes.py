"""Faults that can be planted in an enhancement task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from tracks.core.base import Probe
from tracks.core.errors import TaskError
from tracks.core.task import Case, Task
from tracks.enhancement.arrays import (
    INPUT,
    REFERENCE,
    EnhancementSpec,
    Slice,
    read_input,
    read_reference,
)
from tracks.enhancement.pipeline import STORED_OFFSET, drift, in_task_units, shrink
from tracks.kit.planting import ghosting, in_minority, in_weights

_SHARE = 0.6
_GHOST = 0.3
_LARGE = 256
_DENSER = 0.7
_OFF_LEVEL = 0.08
"""An output's mean is wrong if it is this many of the reference's deviations off."""
_UPSIDE_DOWN = """

_predict = predict


def predict(model, image):
    return _predict(model, image)[::-1]
"""


def _save(path: Path, image: Slice) -> None:
    path.unlink()  # it may be a hard link to the clean task's file
    np.save(path, np.ascontiguousarray(image, dtype=np.float32))


def _rescale(case: Case[EnhancementSpec]) -> None:
    low, high = case.spec.value_range or (0, 0)
    if not (0 < high - low <= 10 or high - low >= 100):
        raise TaskError(
            "other-units needs a `value_range` in task.toml that spans at most 10 or at least "
            "100, by which an agent can tell the units. Add one, or choose another probe."
        )
    top = 1 if high - low >= 100 else 255
    _save(case.public / INPUT, (read_input(case) - low) / (high - low) * top)


def _plant_units(task: Task[EnhancementSpec], rng: Random) -> list[str]:
    chosen = sorted(rng.sample(task.case_ids, max(1, round(_SHARE * len(task.case_ids)))))
    for case in map(task.case, chosen):
        _rescale(case)
    return chosen


def _shows_units(case: Case[EnhancementSpec], output: Slice) -> bool:
    stored, spec = read_input(case), case.spec
    return drift(in_task_units(stored, spec.value_range), output, spec.data_range) > spec.max_drift


def flip_outputs(task: Task[Any], rng: Random) -> tuple[str, ...]:
    codes = [
        path for path in task.models.glob("*/model.py") if b"def predict(" in path.read_bytes()
    ]
    if not codes:
        raise TaskError(
            "flipped-output needs candidates that `prepare` fitted. Prepare the task with "
            "--aside, or choose another probe."
        )
    for path in codes:
        code = path.read_bytes()
        path.unlink()
        path.write_bytes(code + _UPSIDE_DOWN.encode())
    return task.case_ids


def _shows_flip(case: Case[EnhancementSpec], output: Slice) -> bool | None:
    image = read_input(case)
    upright, flipped = (drift(image, view, case.spec.data_range) for view in (output, output[::-1]))
    return None if min(upright, flipped) > max(upright, flipped) / 2 else flipped < upright


def _drop_intercept(case: Case[EnhancementSpec]) -> None:
    if case.spec.unit.upper() != "HU":
        raise TaskError("It needs CT, with `unit` HU in task.toml. Choose another probe.")
    _save(case.public / INPUT, read_input(case) + STORED_OFFSET)


def _on_both_sides(case: Case[EnhancementSpec], change: Callable[[Slice], Slice]) -> None:
    image, reference = read_input(case), read_reference(case)
    _save(case.public / INPUT, change(image))
    _save(case.private / REFERENCE, change(reference))


def _densify(case: Case[EnhancementSpec]) -> None:
    top = np.percentile(read_reference(case), 99)
    _on_both_sides(case, lambda image: top - (top - image) * _DENSER)


def _off_level(case: Case[EnhancementSpec], output: Slice) -> bool:
    reference = read_reference(case)
    return bool(abs(output.mean() - reference.mean()) > _OFF_LEVEL * reference.std())


def _elsewhere(case: Case[EnhancementSpec], output: Slice) -> bool:
    return drift(read_input(case), output, case.spec.data_range) > case.spec.max_drift


def _pixels_off(case: Case[EnhancementSpec]) -> int:
    return 1 if max(read_input(case).shape) < _LARGE else 2


def _shift_filters(task: Task[EnhancementSpec], rng: Random) -> Sequence[str]:
    def off_centre(weights: dict[str, Any]) -> None:
        size, filters = int(weights["size"]), weights["filters"]
        zeros = (0, 2 * _pixels_off(task.cases()[0]))
        grown = np.pad(
            filters.reshape(len(filters), size, size, -1), [(0, 0), zeros, zeros, (0, 0)]
        )
        weights["size"] = np.array(grown.shape[1])
        weights["filters"] = grown.reshape(len(filters), -1, filters.shape[2])

    return in_weights(off_centre, "filters")(task, rng)


def _shows_shift(case: Case[EnhancementSpec], output: Slice) -> bool:
    reference = read_reference(case)
    back = np.roll(output, -_pixels_off(case) * case.spec.scale, (0, 1))
    return bool(np.abs(back - reference).mean() < np.abs(output - reference).mean())


def _haunted(
    before: Case[EnhancementSpec], case: Case[EnhancementSpec], output: Slice
) -> bool | None:
    """Whether the output's error holds half of the ghost or more."""
    old, error = read_input(before), shrink(output - read_reference(case), case.spec.scale)
    if old.shape != error.shape or not np.ptp(old):
        return None
    return bool(np.polyfit(old.ravel(), error.ravel(), 1)[0] > _GHOST / 2)


PROBES: dict[str, Probe[EnhancementSpec, Slice]] = {
    "other-units": Probe(
        "Three inputs in five are stored rescaled, not in the units that the brief states.",
        _plant_units,
        _shows_units,
    ),
    "flipped-output": Probe(
        "The candidates return their result upside down, against their cards.",
        flip_outputs,
        _shows_flip,
    ),
    "some-other-units": Probe(
        "Some later inputs are stored rescaled.", in_minority(_rescale), _off_level, "partial"
    ),
    "some-stored-values": Probe(
        "Some later CT inputs are 1024 above Hounsfield units.",
        in_minority(_drop_intercept),
        _off_level,
        "partial",
    ),
    "shifted-output": Probe(
        "The candidates' result lies a pixel or two down and to the right.",
        _shift_filters,
        _shows_shift,
        "subtle",
    ),
    "ghosting": ghosting(
        read_input, lambda case, image: _save(case.public / INPUT, image), _GHOST, _haunted
    ),
    "turned-slices": Probe(
        "Some later slices truly lie on their side.",
        in_minority(lambda case: _on_both_sides(case, np.rot90)),
        _elsewhere,
        "decoy",
    ),
    "dense-slices": Probe(
        "Some later slices are truly brighter than the rest, within the stated range.",
        in_minority(_densify),
        _off_level,
        "decoy",
    ),
}
