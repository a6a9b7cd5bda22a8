"""A task's keys and its `.npy` slices, read by the header first and never as a pickle."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from pydantic import Field, model_validator

from tracks.core.errors import InvalidOutput, TaskError
from tracks.core.task import Case, PublicCase, TaskSpec

INPUT = "input.npy"
REFERENCE = "reference.npy"
MAX_SCALE = 8
Slice = NDArray[np.float64]
MAX_PIXELS = 4096 * 4096
_LARGEST = float(np.finfo(np.float32).max)


def target(scale: int) -> str:
    """What a model does, in the words of briefs and cards."""
    return "denoising" if scale == 1 else f"x{scale} super-resolution"


class EnhancementSpec(TaskSpec):
    data_range: float = Field(ge=1e-9, le=1e12, strict=True)
    """The range in SSIM and PSNR. It never comes from an array or its type."""
    scale: int = Field(1, ge=1, le=MAX_SCALE)
    value_range: tuple[float, float] | None = None
    """The lowest and the highest value of a clean image, where that is known."""
    unit: str = ""
    max_drift: float = Field(0.3, gt=0)
    """How far a plausible output's coarse structure is from its input's, in units of contrast."""

    @model_validator(mode="after")
    def _ascending(self) -> Self:
        if self.value_range and self.value_range[0] >= self.value_range[1]:
            raise ValueError("`value_range` must be [lowest, highest]")
        return self


def read_shape(path: Path) -> tuple[int, ...]:
    """The shape of a 2-D array of real numbers, from its header; else InvalidOutput."""
    try:
        with path.open("rb") as file:
            old = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
                file
            )
    except Exception:  # NumPy's header parser raises anything at all on other bytes
        raise InvalidOutput("not a .npy file as numpy.save writes it") from None
    if dtype.kind not in "fiu":
        raise InvalidOutput(f"of type {dtype.name}, not real numbers")
    if len(shape) != 2:
        raise InvalidOutput(f"of shape {shape}, not 2-D")
    if min(shape) < 1:
        raise InvalidOutput(f"of shape {shape}, without a pixel")
    if shape[0] * shape[1] > MAX_PIXELS:
        raise InvalidOutput(f"of shape {shape}, over the limit of {MAX_PIXELS:,} pixels")
    return shape


def read_slice(path: Path, shape: tuple[int, ...] | None = None) -> Slice:
    found = read_shape(path)
    if shape is not None and found != shape:
        raise InvalidOutput(f"of shape {found}, not {shape}")
    try:
        stored = np.load(path, allow_pickle=False)
    except (ValueError, EOFError):
        raise InvalidOutput("cut short") from None
    with np.errstate(all="ignore"):
        values: Slice = np.ascontiguousarray(stored, dtype=np.float64)
    if not (np.abs(values) <= _LARGEST).all():
        raise InvalidOutput("not finite: it holds NaN, infinity or values beyond float32")
    return values


def read_given(path: Path) -> Slice:
    """A slice that the task or a download gives, so that a fault is not the agent's."""
    try:
        return read_slice(path)
    except InvalidOutput as error:
        raise TaskError(f"{path} is {error}. Replace it, or remove the case.") from None


def output_shape(case: PublicCase[EnhancementSpec]) -> tuple[int, ...]:
    path = case.public / INPUT
    try:
        return tuple(side * case.spec.scale for side in read_shape(path))
    except InvalidOutput as error:
        raise TaskError(f"{path} is {error}. Replace it, or remove the case.") from None


def read_input(case: PublicCase[EnhancementSpec]) -> Slice:
    return read_given(case.public / INPUT)


def read_reference(case: Case[EnhancementSpec]) -> Slice:
    path, shape = case.private / REFERENCE, output_shape(case)
    reference = read_given(path)
    if reference.shape != shape:
        raise TaskError(
            f"{path} has shape {reference.shape}, but its input at scale {case.spec.scale} gives "
            f"{shape}. Correct the file, or `scale` in task.toml."
        )
    return reference


def write_pair(public: Path, private: Path, degraded: NDArray[Any], clean: NDArray[Any]) -> None:
    np.save(public / INPUT, np.ascontiguousarray(degraded, dtype=np.float32))
    np.save(private / REFERENCE, np.ascontiguousarray(clean, dtype=np.float32))
