"""What the readers share: options, the scales of CT and MRI, and simulated tasks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tracks.core.errors import TaskError
from tracks.core.task import Frozen
from tracks.enhancement.arrays import MAX_PIXELS, MAX_SCALE, write_pair
from tracks.enhancement.simulate import degrade, describe
from tracks.kit.downloads import split_name

CT_RANGE = (-1024.0, 3072.0)
"""In HU. Scanners pad the corners with values below air, which the lower end makes air."""
MRI_RANGE = (0.0, 1000.0)
_MRI_PERCENTILE = 99.9
_NOISE = 50.0


class SimulationOptions(Frozen):
    scale: int = Field(1, ge=1, le=MAX_SCALE)
    noise: float | None = Field(None, ge=0)
    """A standard deviation, in the task's units. By default none where `scale` is above 1."""


@dataclass(frozen=True)
class Simulation:
    ct: bool
    scale: int
    noise: float
    seed: int

    @staticmethod
    def of(options: SimulationOptions, ct: bool, seed: int) -> Simulation:
        noise = options.noise
        if noise is None:
            noise = _NOISE if options.scale == 1 else 0.0
        if options.scale == 1 and not noise:
            raise TaskError("With noise=0 and scale=1 there is nothing to enhance. Raise one.")
        return Simulation(ct, options.scale, noise, seed)

    @property
    def fields(self) -> dict[str, Any]:
        (low, high), unit = (CT_RANGE, "HU") if self.ct else (MRI_RANGE, "")
        return {
            "data_range": high - low,
            "value_range": (low, high),
            "scale": self.scale,
            "unit": unit,
            "simulated": describe(self.scale, self.noise, unit),
        }

    def write(
        self, read: Callable[[], NDArray[Any]], origin: Path, public: Path, private: Path
    ) -> None:
        pixels = checked(read(), origin)
        if not self.ct:
            pixels = pixels * (MRI_RANGE[1] / max(np.percentile(pixels, _MRI_PERCENTILE), 1e-30))
        pixels = np.clip(pixels, *(CT_RANGE if self.ct else MRI_RANGE))
        if not np.ptp(pixels):
            raise TaskError(f"{origin} has a blank slice. Remove the file.")
        if min(pixels.shape) < 2 * self.scale:
            raise TaskError(f"{origin} is too small for scale {self.scale}. Remove it.")
        write_pair(public, private, *degrade(pixels, self.scale, self.noise, self.seed))


def top_folder(relative: Path) -> str:
    """What stands for the patient: the first part of the path that is not a split's folder."""
    return next((part for part in relative.parts[:-1] if not split_name(part)), relative.name)


def checked(pixels: NDArray[Any], origin: Path) -> NDArray[np.float64]:
    """One grey slice of a usable size."""
    if pixels.ndim == 3 and not np.ptp(pixels, axis=2).any():
        pixels = pixels[..., 0]
    if pixels.ndim != 2:
        raise TaskError(f"{origin} is in colour. Convert it to grey, or remove it.")
    if pixels.size > MAX_PIXELS:
        raise TaskError(f"{origin} has over {MAX_PIXELS:,} pixels. Cut it into tiles.")
    if not np.isfinite(pixels).all():
        raise TaskError(f"{origin} holds NaN or infinity. Replace those values, or remove it.")
    return pixels.astype(np.float64)
