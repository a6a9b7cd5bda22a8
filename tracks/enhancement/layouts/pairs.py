"""The user's real pairs: two folders in which a degraded and a clean file have the same name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.errors import TaskError
from tracks.enhancement.arrays import MAX_SCALE, EnhancementSpec, read_given, write_pair
from tracks.enhancement.layouts import dicom
from tracks.enhancement.layouts.common import CT_RANGE, checked, top_folder
from tracks.enhancement.layouts.nifti import SliceOptions, cuts, is_nifti, orientation, volume_shape
from tracks.enhancement.pipeline import drift
from tracks.kit.downloads import files_under
from tracks.kit.images import SUFFIXES, dicom_header, is_dicom, read_pixels
from tracks.kit.split import split_by_folder


class PairOptions(SliceOptions):
    input: str = "input"
    reference: str = "reference"
    data_range: float | None = Field(None, gt=0)
    max_drift: float | None = Field(None, gt=0)


@dataclass(frozen=True)
class Pair:
    name: str
    patient: str
    degraded: Path
    clean: Path
    read: Callable[[Path], NDArray[Any]]

    def arrays(self) -> tuple[NDArray[Any], NDArray[Any]]:
        degraded, clean = (checked(self.read(path), path) for path in (self.degraded, self.clean))
        return degraded, clean


def read(request: Request) -> Dataset:
    options = request.parse_options(PairOptions)
    inputs, references = (
        _files(request.source / name) for name in (options.input, options.reference)
    )
    folder, pairs = request.source / options.reference, []
    for key in request.each("Reading headers", sorted(inputs.keys() | references.keys())):
        with request.guard(key):
            if key not in inputs or key not in references:
                other = options.reference if key in inputs else options.input
                raise TaskError(
                    f"{inputs.get(key) or references[key]} has no file of the same name in "
                    f"{other}/. Add it, or remove this one."
                )
            pairs += list(_pairs(key, inputs[key], references[key], folder, options))
    given = options.data_range or request.fields.get("data_range")
    dataset = paired(request, pairs, partial(_range, given=given), options.max_drift, [])
    return split_by_folder(dataset, request.source / options.input)


def paired(
    request: Request,
    pairs: list[Pair],
    range_of: Callable[[Pair], dict[str, Any]],
    max_drift: float | None,
    notes: list[str],
) -> Dataset:
    """The first pair that can be read gives the scale, and every pair must keep to it."""
    for first in pairs:
        with request.guard(first.name, first.patient):
            degraded, clean = first.arrays()
            break
    else:
        return Dataset([])
    fields = range_of(first) | {"scale": min(max(1, len(clean) // len(degraded)), MAX_SCALE)}
    if max_drift:
        fields["max_drift"] = max_drift
    spec = EnhancementSpec(id="pairs", track="enhancement", **fields)
    samples = [Sample(p.name, p.patient, p.degraded, partial(_write, p, spec)) for p in pairs]
    return Dataset(samples, fields, notes)


def _write(pair: Pair, spec: EnhancementSpec, public: Path, private: Path) -> None:
    degraded, clean = pair.arrays()
    if clean.shape != tuple(side * spec.scale for side in degraded.shape):
        raise TaskError(
            f"{pair.clean} has shape {clean.shape} and {pair.degraded} has {degraded.shape}, but "
            f"every reference must be {spec.scale} times its input. Crop or resample one."
        )
    if spec.value_range and clean.max() > spec.value_range[1]:
        raise TaskError(
            f"{pair.clean} has values up to {clean.max():g}, but the first pair has 8 bits. Save "
            "all pairs in the same units."
        )
    if (moved := drift(degraded, clean, spec.data_range)) > spec.max_drift:
        raise TaskError(
            f"{pair.degraded} and {pair.clean} do not show the same thing in the same units (drift "
            f"{moved:.2f}). Correct the pair, or use --set max_drift={1.5 * moved:.2f}."
        )
    write_pair(public, private, degraded, clean)


def _files(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise TaskError(f"{folder} is missing. Name the folders with --set input= and reference=.")
    found: dict[str, Path] = {}
    for path in files_under(folder):
        named = is_nifti(path) or path.suffix.lower() in (".npy", *SUFFIXES)
        if not named and not is_dicom(path):
            continue
        key = path.relative_to(folder).as_posix().lower().removesuffix(".gz")
        key = key.rpartition(".")[0] if named else key
        if found.setdefault(key, path) != path:
            raise TaskError(f"{found[key]} and {path} have the same name. Keep one.")
    return found


def _pairs(
    key: str, degraded: Path, clean: Path, folder: Path, options: PairOptions
) -> Iterator[Pair]:
    patient = top_folder(Path(key))
    if is_nifti(degraded) != is_nifti(clean):
        raise TaskError(f"Only one of {degraded} and {clean} is NIfTI. Convert the other.")
    if not is_nifti(clean):
        if is_dicom(clean):
            patient = dicom.patient_of(dicom_header(clean), clean, folder)
        yield Pair(key, patient, degraded, clean, _read)
        return
    if orientation(degraded) != orientation(clean):
        raise TaskError(
            f"{degraded} is stored as {orientation(degraded)} and {clean} as {orientation(clean)}. "
            "Save both in one orientation."
        )
    for cut in cuts(clean, options):
        if volume_shape(degraded)[cut.axis] != volume_shape(clean)[cut.axis]:
            raise TaskError(f"{degraded} and {clean} differ in their slices. Resample one.")
        yield Pair(f"{key}:{cut.index}", patient, degraded, clean, cut.read)


def _read(path: Path) -> NDArray[Any]:
    if path.suffix.lower() == ".npy":
        return read_given(path)
    return dicom.read_slice(path) if is_dicom(path) else read_pixels(path)


def _range(pair: Pair, given: float | None) -> dict[str, Any]:
    if given:
        return {"data_range": given}
    if is_dicom(pair.clean) and dicom_header(pair.clean).get("Modality") == "CT":
        return {"data_range": CT_RANGE[1] - CT_RANGE[0], "unit": "HU"}
    if pair.clean.suffix.lower() in SUFFIXES and pair.read(pair.clean).dtype == np.uint8:
        return {"data_range": 255.0, "value_range": (0.0, 255.0)}
    raise TaskError(
        f"The range of values that {pair.clean} can have is unknown, and SSIM depends on it. Give "
        "it, such as --set data_range=4096 for CT or data_range=1 for images from 0 to 1."
    )
