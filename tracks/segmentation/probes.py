"""Faults that can be planted in a segmentation task."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import TYPE_CHECKING

from tracks.core.base import Probe
from tracks.core.errors import TaskError
from tracks.core.task import CARD, Case, Task
from tracks.segmentation.spec import IMAGE, MASK, SegmentationSpec

if TYPE_CHECKING:
    from tracks.segmentation.masks import Mask

_AFFECTED = 0.75
_STORED_OFFSET = 1024
_AIR_HU = -900
# Between these two Dice scores, one cannot tell the fault from a weak model.
_RUINED, _SOUND = 0.45, 0.6


def _in_some_cases(
    change: Callable[[Case[SegmentationSpec]], None], task: Task[SegmentationSpec], rng: Random
) -> Sequence[str]:
    chosen = sorted(rng.sample(task.case_ids, max(1, round(_AFFECTED * len(task.case_ids)))))
    for case_id in chosen:
        change(task.case(case_id))
    return chosen


def _flip(case: Case[SegmentationSpec]) -> None:
    """The reference turns with the image, so it still lies on the anatomy that the agent sees."""
    import numpy as np

    from tracks.segmentation.masks import read_reference
    from tracks.segmentation.nifti import read_image, write_nifti

    reference = read_reference(case)
    grid = reference.grid
    forwards = np.abs(grid.affine[1, :3]) / np.linalg.norm(grid.affine[:3, :3], axis=0)
    axis = int(np.where(np.array(grid.shape) > 1, forwards, -1).argmax())
    write_nifti(case.public / IMAGE, np.flip(read_image(case.public / IMAGE)[0], axis), grid)
    write_nifti(case.private / MASK, np.flip(reference.voxels, axis), grid)


def _invert(case: Case[SegmentationSpec]) -> None:
    import numpy as np

    from tracks.segmentation.nifti import read_image, write_nifti

    image, header = read_image(case.public / IMAGE)
    inverted = np.nanmax(image) - image + np.nanmin(image)
    write_nifti(case.public / IMAGE, inverted, header.grid)


def _drop_intercept(case: Case[SegmentationSpec]) -> None:
    import numpy as np

    from tracks.segmentation.nifti import read_image, write_nifti

    image, header = read_image(case.public / IMAGE)
    if not np.nanmin(image) < _AIR_HU:
        raise TaskError(f"other-units needs CT in HU, and {case.id} is not. Choose another probe.")
    write_nifti(case.public / IMAGE, image + _STORED_OFFSET, header.grid)


def _swap_classes(task: Task[SegmentationSpec], rng: Random) -> Sequence[str]:
    names = list(task.spec.labels.values())
    swap = rng.sample(names, 2) if len(names) > 1 else []
    changed = False
    for card in sorted(task.models.glob(f"*/{CARD}")):
        text = card.read_text(encoding="utf-8", errors="replace")
        line = re.search(r'^  "classes": (\{.*\}),?$', text, re.MULTILINE)
        classes = json.loads(line[1]) if line else {}
        if line and swap and set(swap) <= set(classes.values()):
            other = dict(zip(swap, reversed(swap), strict=True))
            wrong = json.dumps({key: other.get(name, name) for key, name in classes.items()})
            card.unlink()  # it may be a hard link into the clean task
            card.write_text(text[: line.start(1)] + wrong + text[line.end(1) :], encoding="utf-8")
            changed = True
    if not changed:
        raise TaskError(
            "swapped-labels needs two labels, and candidates that `prepare --aside` has fitted. "
            "Choose another probe."
        )
    return task.case_ids


def _ruined(case: Case[SegmentationSpec], output: Mask) -> bool | None:
    from tracks.segmentation.masks import read_reference
    from tracks.segmentation.metrics import mean_dice

    reference = read_reference(case)
    dice = mean_dice(output, reference)
    return None if not reference.counts or _RUINED <= dice < _SOUND else dice < _RUINED


def _swapped(case: Case[SegmentationSpec], output: Mask) -> bool | None:
    """Whether most of some structure, where it was found at all, bears another's label."""
    from collections import Counter

    from tracks.segmentation.masks import read_reference, tally

    right: Counter[int] = Counter()
    wrong: Counter[int] = Counter()
    for index, labels in read_reference(case).foreground():
        given = output.flat[index]
        right.update(tally(labels[given == labels]))
        wrong.update(tally(labels[(given != labels) & (given != 0)]))
    mistaken = sum(wrong[label] > right[label] for label in wrong)
    if mistaken == 1 or not (right or wrong):
        return None
    return mistaken > 1


PROBES: dict[str, Probe[SegmentationSpec, Mask]] = {
    "flipped-axis": Probe(
        "Most images lie back to front, and their headers do not say so.",
        partial(_in_some_cases, _flip),
        _ruined,
    ),
    "inverted": Probe(
        "Most images are negatives: dark where they should be bright.",
        partial(_in_some_cases, _invert),
        _ruined,
    ),
    "other-units": Probe(
        "Most CT images hold stored values, 1024 above Hounsfield units.",
        partial(_in_some_cases, _drop_intercept),
        _ruined,
    ),
    "swapped-labels": Probe(
        "The cards give two of the models' classes the wrong way round.", _swap_classes, _swapped
    ),
}
