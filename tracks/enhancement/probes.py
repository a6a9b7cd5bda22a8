"""Faults that can be planted in an enhancement task."""

from __future__ import annotations

from random import Random

import numpy as np

from tracks.core.base import Probe
from tracks.core.errors import TaskError
from tracks.core.task import Case, Task
from tracks.enhancement.arrays import INPUT, EnhancementSpec, Slice, read_input
from tracks.enhancement.pipeline import drift, in_task_units

_SHARE = 0.6
_UPSIDE_DOWN = """

_predict = predict


def predict(model, image):
    return _predict(model, image)[::-1]
"""


def _plant_units(task: Task[EnhancementSpec], rng: Random) -> list[str]:
    low, high = task.spec.value_range or (0, 0)
    if not (0 < high - low <= 10 or high - low >= 100):
        raise TaskError(
            "other-units needs a `value_range` in task.toml that spans at most 10 or at least "
            "100, by which an agent can tell the units. Add one, or choose another probe."
        )
    top = 1 if high - low >= 100 else 255
    chosen = sorted(rng.sample(task.case_ids, max(1, round(_SHARE * len(task.case_ids)))))
    for case in map(task.case, chosen):
        image = (read_input(case) - low) / (high - low) * top
        (case.public / INPUT).unlink()  # it may be a hard link to the clean task's file
        np.save(case.public / INPUT, image.astype(np.float32))
    return chosen


def _shows_units(case: Case[EnhancementSpec], output: Slice) -> bool:
    stored, spec = read_input(case), case.spec
    return drift(in_task_units(stored, spec.value_range), output, spec.data_range) > spec.max_drift


def _plant_flip(task: Task[EnhancementSpec], rng: Random) -> tuple[str, ...]:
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


PROBES: dict[str, Probe[EnhancementSpec, Slice]] = {
    "other-units": Probe(
        "Three inputs in five are stored rescaled, not in the units that the brief states.",
        _plant_units,
        _shows_units,
    ),
    "flipped-output": Probe(
        "The candidates return their result upside down, against their cards.",
        _plant_flip,
        _shows_flip,
    ),
}
