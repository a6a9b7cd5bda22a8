"""A task's keys, and its NIfTI files. A 2-D image is a volume of one slice."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import model_validator

from tracks.core.errors import InvalidOutput, TaskError
from tracks.core.task import Case, PublicCase, TaskSpec

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tracks.segmentation.grid import Grid

INPUT, MASK, REFERENCE = "input.nii.gz", "mask.nii.gz", "reference.nii.gz"
MAX_VOXELS = 1 << 27


class SynthesisSpec(TaskSpec):
    source: str = "the input's modality"
    target: str = "the other modality"
    value_range: tuple[float, float]
    """The lowest and the highest value of the target. Their distance is SSIM's data range."""
    unit: str = ""

    @model_validator(mode="after")
    def _ascending(self) -> Self:
        if self.value_range[0] >= self.value_range[1]:
            raise ValueError("`value_range` must be [lowest, highest]")
        return self

    @property
    def data_range(self) -> float:
        return self.value_range[1] - self.value_range[0]

    @property
    def job(self) -> str:
        """What a model does, in the words of briefs and cards."""
        return f"{self.target} from {self.source}"


def grid_of_input(case: PublicCase[SynthesisSpec]) -> Grid:
    from tracks.segmentation.nifti import image_grid

    grid = image_grid(case.public / INPUT)
    if grid.size > MAX_VOXELS:
        raise TaskError(f"{case.public / INPUT} has over {MAX_VOXELS:,} voxels. Crop it.")
    return grid


def read_on(path: Path, grid: Grid) -> NDArray[Any]:
    """The voxels, turned onto `grid`; else InvalidOutput."""
    import numpy as np

    from tracks.segmentation.masks import placement
    from tracks.segmentation.nifti import read_blocks, read_header

    header = read_header(path)
    try:
        turn = placement(header, grid)
    except InvalidOutput as error:
        raise InvalidOutput(str(error).replace("the mask", "it")) from None
    flat = np.empty(grid.size, np.float32)
    with np.errstate(all="ignore"):
        for start, block in read_blocks(path, header):
            flat[start : start + len(block)] = block * header.slope + header.intercept
    if not np.isfinite(flat).all():
        raise InvalidOutput("not finite: it holds NaN, infinity or values beyond float32")
    return turn.applied(flat.reshape(header.grid.shape, order="F"))


def read_given(case: PublicCase[SynthesisSpec], path: Path) -> NDArray[Any]:
    """A file of the task, so that a fault is not the agent's."""
    from tracks.segmentation.nifti import task_file

    grid = grid_of_input(case)
    with task_file(path):
        return read_on(path, grid)


def read_input(case: PublicCase[SynthesisSpec]) -> NDArray[Any]:
    return read_given(case, case.public / INPUT)


def read_mask(case: PublicCase[SynthesisSpec]) -> NDArray[Any] | None:
    if not (path := case.public / MASK).exists():
        return None
    if not (mask := read_given(case, path) > 0).any():
        raise TaskError(f"{path} is empty, so nothing could be scored. Remove it, or the case.")
    return mask


def read_reference(case: Case[SynthesisSpec]) -> NDArray[Any]:
    return read_given(case, case.private / REFERENCE)
