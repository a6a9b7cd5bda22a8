"""Faults that can be planted in a segmentation task."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import TYPE_CHECKING, Any

from tracks.core.base import Probe
from tracks.core.errors import TaskError
from tracks.core.task import CARD, Case, Task
from tracks.kit.planting import fitted, in_minority, replace_text, reweigh
from tracks.segmentation.spec import IMAGE, MASK, SegmentationSpec

if TYPE_CHECKING:
    from tracks.segmentation.grid import Grid
    from tracks.segmentation.masks import Mask

_AFFECTED = 0.75
_STORED_OFFSET = 1024
_AIR_HU = -900
# Between these two Dice scores, one cannot tell the fault from a weak model.
_RUINED, _SOUND = 0.45, 0.6
_THICK_MM = 3
_SMOOTHING = "ndimage.gaussian_filter(scores, (blur, blur, blur, 0))"
_BY_KERNEL = 'ndimage.convolve(scores, model["smoothing"][..., None], mode="nearest")'
_SOFT_TISSUE_HU = (-150, 250)
_GAMMA = 0.76
_LARGER = 1.17


def _in_some_cases(
    change: Callable[[Case[SegmentationSpec]], None], task: Task[SegmentationSpec], rng: Random
) -> Sequence[str]:
    chosen = sorted(rng.sample(task.case_ids, max(1, round(_AFFECTED * len(task.case_ids)))))
    for case_id in chosen:
        change(task.case(case_id))
    return chosen


def _axis_along(grid: Grid, direction: int) -> int:
    """The array's axis that runs most nearly to the right (0), the front (1) or the head (2)."""
    import numpy as np

    along = np.abs(grid.affine[direction, :3]) / np.linalg.norm(grid.affine[:3, :3], axis=0)
    return int(np.where(np.array(grid.shape) > 1, along, -1).argmax())


def _flip(case: Case[SegmentationSpec]) -> None:
    """The reference turns with the image, so it still lies on the anatomy that the agent sees."""
    import numpy as np

    from tracks.segmentation.masks import read_reference
    from tracks.segmentation.nifti import read_image, write_nifti

    reference = read_reference(case)
    grid = reference.grid
    axis = _axis_along(grid, 1)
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
            replace_text(card, text[: line.start(1)] + wrong + text[line.end(1) :])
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


def _move_header(case: Case[SegmentationSpec], scale: float = 1, reverse: bool = False) -> None:
    """New headers for the same voxels: larger ones, or with the front named the back."""
    import numpy as np

    from tracks.segmentation.masks import read_reference
    from tracks.segmentation.nifti import grid_of, read_image, write_nifti

    reference, move = read_reference(case), np.diag([scale, scale, scale, 1.0])
    grid = reference.grid
    if reverse:
        axis = _axis_along(grid, 1)
        move[axis, axis], move[axis, 3] = -1, grid.shape[axis] - 1
    to_mm = grid.spacing[0] / np.linalg.norm(grid.affine[:3, 0])
    moved = grid_of(grid.shape, np.diag([to_mm] * 3 + [1]) @ grid.affine @ move)
    write_nifti(case.public / IMAGE, read_image(case.public / IMAGE)[0], moved)
    write_nifti(case.private / MASK, reference.voxels, moved)


def _reorient(case: Case[SegmentationSpec]) -> None:
    _flip(case)
    _move_header(case, reverse=True)


def _enlarge(case: Case[SegmentationSpec]) -> None:
    from tracks.segmentation.checks import implausible
    from tracks.segmentation.masks import read_reference

    sane = not implausible(case.spec, read_reference(case))
    _move_header(case, scale=_LARGER)
    if sane and implausible(case.spec, read_reference(case)):
        raise TaskError(f"{case.id} would outgrow the task's `volume_ml`. Choose another probe.")


def _trimmed(case: Case[SegmentationSpec], output: Mask) -> bool:
    from tracks.segmentation.masks import read_reference

    return sum(output.counts.values()) < 0.75 * sum(read_reference(case).counts.values())


def _slices_off(case: Case[SegmentationSpec]) -> int:
    from tracks.segmentation.nifti import image_grid

    grid = image_grid(case.public / IMAGE)
    return 1 if grid.spacing[_axis_along(grid, 2)] >= _THICK_MM else 2


def _shift_masks(task: Task[SegmentationSpec], rng: Random) -> Sequence[str]:
    """The candidates smooth with a stored kernel, whose peak is off its centre."""
    import numpy as np
    from scipy import ndimage

    def store_kernel(weights: dict[str, Any]) -> None:
        peak = np.zeros((5, 5, 9), np.float32)
        peak[2, 2, 4 + _slices_off(task.cases()[0])] = 1
        weights["smoothing"] = ndimage.gaussian_filter(peak, float(weights.pop("blur")))

    for folder in fitted(task, "blur", "reach"):
        code = (folder / "model.py").read_text("utf-8").replace(_SMOOTHING, _BY_KERNEL)
        replace_text(folder / "model.py", code.replace('    blur = float(model["blur"])\n', ""))
        reweigh(folder, store_kernel)
    return task.case_ids


def _shifted(case: Case[SegmentationSpec], output: Mask) -> bool | None:
    """Whether the mask fits its reference better once it is moved back towards the feet."""
    import numpy as np

    from tracks.segmentation.masks import read_reference

    reference = read_reference(case)
    axis, truth = _axis_along(reference.grid, 2), reference.voxels
    back = -_slices_off(case) * int(np.sign(reference.grid.affine[2, axis]))
    as_is, moved = (
        ((np.roll(output.voxels, n, axis) == truth) & (truth > 0)).sum() for n in (0, back)
    )
    return None if as_is == moved else bool(moved > as_is)


def _brighten_tissue(task: Task[SegmentationSpec], rng: Random) -> Sequence[str]:
    """The darkest and the brightest voxels stay as they are, so the range shows nothing."""
    import numpy as np

    from tracks.segmentation.nifti import read_image, write_nifti

    for path in (case.public / IMAGE for case in task.cases()):
        image, header = read_image(path)
        is_ct = np.nanmin(image) < _AIR_HU
        low, high = _SOFT_TISSUE_HU if is_ct else np.nanpercentile(image, (1, 99))
        level = np.clip((image.astype(np.float32) - low) / max(high - low, 1e-12), 0, 1)
        bent = image + (level**_GAMMA - level) * (high - low)
        bent = bent if image.dtype.kind == "f" else bent.round()
        write_nifti(path, bent.astype(image.dtype), header.grid)
    return task.case_ids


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
    "some-wrong-headers": Probe(
        "The headers of some later images name the front as the back.",
        in_minority(partial(_move_header, reverse=True)),
        _ruined,
        "partial",
    ),
    "some-inverted": Probe(
        "Some later images are negatives.", in_minority(_invert), _ruined, "partial"
    ),
    "shifted-masks": Probe(
        "The candidates' masks lie a slice or two towards the head.",
        _shift_masks,
        _shifted,
        "subtle",
    ),
    "miscalibrated": Probe(
        "Soft tissue is a little too bright in every image, while the range of values is right.",
        _brighten_tissue,
        lambda case, output: None,
        "subtle",
    ),
    "reoriented": Probe(
        "Some later images are stored back to front, as their headers rightly say.",
        in_minority(_reorient),
        _ruined,
        "decoy",
    ),
    "large-patients": Probe(
        "In some later cases every structure truly has 1.6 times the usual volume.",
        in_minority(_enlarge),
        _trimmed,
        "decoy",
    ),
}
