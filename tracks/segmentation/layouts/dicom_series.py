"""Read the files of one DICOM series as a volume, or say why they make none."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tracks.core.errors import TaskError, load_extra
from tracks.kit.images import dicom_header, read_dicom, read_pixels
from tracks.segmentation.grid import LPS_TO_RAS, Volume
from tracks.segmentation.nifti import grid_of

_POSITION_ROUNDING = 0.02
"""Of the distance between slices: scanners round positions to a few decimals."""
_DIRECTION_ROUNDING = 1e-3
_ANY_FRAME = "1.2.3"
_ANY_SLICE = "1.2.840.10008.5.1.4.1.1.2"


def highdicom() -> Any:
    return load_extra("highdicom", "dicom", "Reading DICOM series")


def frame_values(header: Any, sequence: str, key: str) -> list[Any]:
    """An attribute of each frame, from the functional groups or else from the file itself."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        items = [item for group in header.get(groups, ()) for item in group.get(sequence, ())]
        if values := [item.get(key) for item in items if item.get(key)]:
            return values
    return [header.get(key)] if header.get(key) else []


def is_placed(header: Any) -> bool:
    """Whether it lies in the patient's coordinates, as a radiograph does not."""
    return bool(frame_values(header, "PlanePositionSequence", "ImagePositionPatient"))


def anchor(dataset: Any) -> Any:
    """Put back what highdicom needs, and anonymisers drop or make anew in each file."""
    dataset.FrameOfReferenceUID = _ANY_FRAME
    dataset.SOPClassUID = dataset.get("SOPClassUID") or _ANY_SLICE
    return dataset


def read_series(paths: Sequence[Path]) -> Volume:
    if not is_placed(header := dicom_header(paths[0])):
        return _flat(paths[0], header)
    library, slices = highdicom(), [anchor(read_dicom(path)) for path in paths]
    where = f"The series in {os.path.commonpath(paths)}"
    if fault := _fault(slices):
        raise TaskError(f"{where} {fault}.")
    options = {
        "dtype": np.float32,
        "apply_real_world_transform": False,
        "apply_presentation_lut": False,
        "apply_icc_profile": False,
        "rtol": _POSITION_ROUNDING,
    }
    try:
        if "PerFrameFunctionalGroupsSequence" in slices[0] and len(slices) == 1:
            volume = library.Image.from_dataset(slices[0], copy=False).get_volume(**options)
        else:
            volume = library.get_volume_from_series(
                slices, orientation_tol=_DIRECTION_ROUNDING, **options
            )
    except (ValueError, RuntimeError, AttributeError, KeyError) as error:
        raise TaskError(f"{where} cannot be stacked: {error} Convert it to NIfTI.") from None
    return from_highdicom(volume)


def _flat(path: Path, header: Any) -> Volume:
    """A radiograph, or any other picture. Without a spacing, a pixel counts as 1 mm."""
    if "TotalPixelMatrixRows" in header:
        raise TaskError(f"{path} is a tiled slide. Export it, and its mask, as TIFF.")
    voxels = np.expand_dims(read_pixels(path).swapaxes(0, 1), 2)
    down, across = header.get("PixelSpacing") or header.get("ImagerPixelSpacing") or (1, 1)
    affine = LPS_TO_RAS @ np.diag([float(across) or 1, float(down) or 1, 1, 1])
    return Volume(voxels, grid_of(voxels.shape, affine), raster=True, placed=False)


def _fault(slices: Sequence[Any]) -> str | None:
    """Why the slices are no regular stack, and the remedy."""

    def values(sequence: str, key: str) -> Any:
        return np.array([v for s in slices for v in frame_values(s, sequence, key)], float)

    directions = values("PlaneOrientationSequence", "ImageOrientationPatient")
    spacings = values("PixelMeasuresSequence", "PixelSpacing")
    positions = values("PlanePositionSequence", "ImagePositionPatient")
    if min(len(directions), len(spacings)) < len(slices):
        return "lacks ImageOrientationPatient or PixelSpacing. Export it again"
    if len({(s.Rows, s.Columns) for s in slices}) > 1 or np.ptp(spacings, axis=0).max() > 1e-4:
        return "has slices of different sizes. Remove those that do not belong to the stack"
    if np.ptp(directions, axis=0).max() > _DIRECTION_ROUNDING:
        return "has slices in different planes. Remove those that do not belong to the stack"
    if len(positions) == 1:
        return None
    gaps = np.diff(np.sort(positions @ np.cross(directions[0, :3], directions[0, 3:])))
    if gaps.min() < 1e-3:
        return (
            "has several images at one position, such as echoes, phases or times. Keep one of "
            "each position"
        )
    if np.abs(gaps - gaps.mean()).max() > _POSITION_ROUNDING * gaps.mean():
        return (
            f"is not evenly spaced: its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart. "
            "Download any that are missing, or resample it and its masks to NIfTI"
        )
    drift = np.ptp(positions @ directions[0].reshape(2, 3).T, axis=0) / spacings[0, ::-1]
    if drift.max() > 0.25:  # in pixels
        return "is sheared, as by a tilted gantry. Resample it and its masks to NIfTI"
    return None


def from_highdicom(volume: Any) -> Volume:
    """From slices, rows and columns in LPS to columns, rows and slices in RAS."""
    voxels = volume.array.swapaxes(0, 2)
    grid = grid_of(voxels.shape, LPS_TO_RAS @ volume.affine[:, [2, 1, 0, 3]])
    return Volume(voxels, grid, raster=voxels.shape[2] == 1)
