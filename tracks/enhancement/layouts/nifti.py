"""NIfTI volumes, loose or as the Decathlon lays them out. The degraded inputs are simulated."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import nibabel as nib
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.errors import TaskError
from tracks.core.task import Frozen, Keyword
from tracks.enhancement.layouts.common import Simulation, SimulationOptions, top_folder
from tracks.kit.downloads import files_under
from tracks.kit.split import split_by_folder
from tracks.kit.text import read_object

_MAX_VOXELS = 1 << 30
_BELOW_ANY_MRI = -500
_MASK_VALUES = 8


class SliceOptions(Frozen):
    slices: int = Field(3, ge=1)
    """How many to take from each volume, evenly spread."""
    axis: int | None = Field(None, ge=0, le=2)
    """By default the axis of the thickest voxels, or else the last."""
    channel: int | None = Field(None, ge=0)


class NiftiOptions(SimulationOptions, SliceOptions):
    modality: Annotated[Literal["ct", "mri"] | None, Keyword] = None


@dataclass(frozen=True)
class Cut:
    """One slice of a volume."""

    axis: int
    index: int
    channel: int

    def read(self, path: Path) -> NDArray[Any]:
        image = _load(path)
        try:
            voxels = np.asanyarray(image.dataobj)  # whole, so that a file cut short is noticed
        except Exception as error:
            raise _damaged(path, error) from None
        volume = voxels.reshape(*(*voxels.shape, 1)[:3], -1)[..., self.channel]
        return np.asarray(np.rot90(volume.take(self.index, self.axis)))


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def _damaged(path: Path, error: Exception) -> TaskError:
    return TaskError(f"Cannot read {path}: {' '.join(str(error).split())}. Download it again.")


def _load(path: Path) -> Any:
    try:
        image: Any = nib.load(path)
    except Exception as error:  # nibabel raises anything at all on a damaged file
        raise _damaged(path, error) from None
    if math.prod(image.shape) > _MAX_VOXELS:
        raise TaskError(f"{path} has over {_MAX_VOXELS:,} voxels. Crop it.")
    return image


def volume_shape(path: Path) -> tuple[int, ...]:
    return (*_load(path).shape, 1)[:3]


def orientation(path: Path) -> str:
    """Such as `RAS`."""
    return "".join(code or "?" for code in nib.aff2axcodes(_load(path).affine))


def cuts(path: Path, options: SliceOptions) -> list[Cut]:
    image = _load(path)
    shape, channels = (*image.shape, 1)[:3], math.prod(image.shape[3:])
    if (options.channel or 0) >= channels or (channels > 1 and options.channel is None):
        raise TaskError(f"{path} has {channels} channels. Choose one, from 0, with --set channel=.")
    axis = options.axis
    if axis is None:
        sizes = (*image.header.get_zooms(), 1)[:3]
        axis = max(range(3), key=lambda a: (shape[a] == 1, round(sizes[a], 2), a))
    steps = range(1, options.slices + 1)
    indices = sorted({step * shape[axis] // (options.slices + 1) for step in steps})
    return [Cut(axis, index, options.channel or 0) for index in indices]


def read(request: Request) -> Dataset:
    options, source = request.parse_options(NiftiOptions), request.source
    volumes, modality = _volumes(request, options)
    simulation = Simulation.of(options, (options.modality or modality) == "ct", request.seed)
    samples = []
    for path in request.each("Reading headers", volumes):
        name, patient = path.relative_to(source).as_posix(), _patient(path, source)
        with request.guard(name, patient):
            for cut in cuts(path, options):
                write = partial(simulation.write, partial(_slice, cut, path, simulation.ct), path)
                samples.append(Sample(f"{name}:{cut.index}", patient, path, write))
    return split_by_folder(Dataset(samples, simulation.fields), source)


def _patient(path: Path, source: Path) -> str:
    top = top_folder(path.relative_to(source))
    return path.name if top.lower().startswith("images") else top


def _volumes(request: Request, options: NiftiOptions) -> tuple[list[Path], str]:
    """The images, without a Decathlon's masks, and the modality that the download states."""
    source = request.source
    found = [path for path in files_under(source) if is_nifti(path)]
    listing = source / "dataset.json"
    images = [p for p in found if p.parent.name.lower() in ("imagestr", "imagests")] or found
    if not listing.is_file():
        return images, ""
    document = read_object(listing)
    try:
        listed = [source / item["image"] for item in document.get("training", ())]
        named = document.get("modality") or document.get("channel_names") or {}
        modality = str(named.get(str(options.channel or 0), "")).strip().lower()
    except (KeyError, TypeError, AttributeError):
        raise TaskError(f"{listing} is not a Decathlon's dataset.json. Fetch it again.") from None
    for path in (path for path in listed if not path.is_file()):
        cause = f"{path} is listed in {listing} but missing. Complete the download."
        request.reject(path.name, cause)
    return images, modality


def _slice(cut: Cut, path: Path, ct: bool) -> NDArray[Any]:
    pixels = cut.read(path)
    if not ct and pixels.min() < _BELOW_ANY_MRI:
        raise TaskError(
            f"{path} has values down to {pixels.min():g}. If CT, use --set modality=ct."
        )
    if 1 < len(np.unique(pixels)) <= _MASK_VALUES:
        raise TaskError(f"{path} looks like a mask. Give a --source that holds images alone.")
    return pixels
