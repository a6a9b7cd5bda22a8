"""The two kinds of DICOM file that outline structures: RTSTRUCT and SEG."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from tracks.core.errors import TaskError
from tracks.kit.images import require_decoder
from tracks.segmentation.grid import LPS_TO_RAS, Array, Volume
from tracks.segmentation.layouts.contours import fill, is_traced
from tracks.segmentation.layouts.dicom_series import anchor, from_highdicom, highdicom, is_placed
from tracks.segmentation.layouts.labels import fold
from tracks.segmentation.layouts.slicer import ON_VOXEL, Structures, paste

_XOR = "CLOSEDPLANAR_XOR"
_CLOSED = ("CLOSED_PLANAR", _XOR)
_FARTHEST = 1e6
"""In pixels. It bounds the work for one edge."""


@dataclass(frozen=True)
class MaskFile:
    path: Path
    kind: str
    names: tuple[str, ...]
    read: Callable[[Volume, str, Collection[str]], Structures]
    """Given the image, its first file's UID and the folded names that are wanted."""
    series: frozenset[str] = frozenset()
    images: frozenset[str] = frozenset()
    """Those that are drawn on, which must be there."""
    frames_of_reference: frozenset[str] = frozenset()
    patient: str = ""
    listed: int = 0
    """How many images the series had when it was outlined."""


def dicom_mask_file(path: Path, header: Any) -> MaskFile:
    if header.Modality == "RTSTRUCT":
        frames = header.get("ReferencedFrameOfReferenceSequence", ())
        studies = _items(frames, "RTReferencedStudySequence")
        series = _items(studies, "RTReferencedSeriesSequence")
        regions = _contoured(header)
        contours = [contour for _, closed in regions for contour in closed]
        listed, drawn = (_items(items, "ContourImageSequence") for items in (series, contours))
        names, read = [name for name, _ in regions], _read_contours
    else:
        frames, series = [header], header.get("ReferencedSeriesSequence", ())
        listed, drawn = _items(series, "ReferencedInstanceSequence"), _sources(header)
        names, read = list(_segments(header).values()), _read_segments
    return MaskFile(
        path,
        header.Modality.lower(),
        tuple(names),
        partial(read, path),
        _uids(series, "SeriesInstanceUID"),
        _uids(drawn or listed, "ReferencedSOPInstanceUID"),
        _uids(frames, "FrameOfReferenceUID"),
        str(header.get("PatientID", "")),
        len(_uids(listed, "ReferencedSOPInstanceUID")),
    )


def _items(parents: Any, sequence: str) -> list[Any]:
    return [item for parent in parents for item in parent.get(sequence) or ()]


def _uids(items: Any, key: str) -> frozenset[str]:
    return frozenset(str(item.get(key)) for item in items if item.get(key))


def _sources(dataset: Any) -> list[Any]:
    frames = dataset.get("PerFrameFunctionalGroupsSequence", ())
    return _items(_items(frames, "DerivationImageSequence"), "SourceImageSequence")


def _contoured(dataset: Any) -> list[tuple[str, list[Any]]]:
    """The regions that have closed contours; the others are points, or were never drawn."""
    listed = dataset.get("StructureSetROISequence", ())
    names = {roi.ROINumber: str(roi.get("ROIName") or "") for roi in listed}
    regions = []
    for roi in dataset.get("ROIContourSequence", ()):
        contours = _items([roi], "ContourSequence")
        if closed := [c for c in contours if c.ContourGeometricType in _CLOSED]:
            number = roi.ReferencedROINumber
            regions.append((names[number] or f"region {number}", closed))
    return regions


def _read_contours(path: Path, image: Volume, uid: str, wanted: Collection[str]) -> Structures:
    if not image.placed:
        raise TaskError(f"{path} has contours in mm, but its image has no position. Export a SEG.")
    dataset, grid = pydicom.dcmread(path, force=True), image.grid
    to_voxels = np.linalg.inv(grid.affine) @ LPS_TO_RAS
    regions = _contoured(dataset)

    def in_voxels(contours: Sequence[Any]) -> list[Array]:
        drawn = [np.array(c.ContourData, float).reshape(-1, 3) for c in contours if c.ContourData]
        return [points @ to_voxels[:3, :3].T + to_voxels[:3, 3] for points in drawn]

    ratio = grid.spacing[0] / grid.spacing[1]
    if dataset.get("ManufacturerModelName") == "rt-utils" and abs(ratio - 1) > 1e-6:
        # Up to 1.2.7 it exchanges a pixel's two sides. It always traces, which tells the versions.
        undo = np.diag([ratio, 1 / ratio, 1, 1])
        outlines = (points for _, contours in regions for points in in_voxels(contours))
        if all(is_traced(points[:, :2] @ undo[:2, :2]) for points in outlines):
            to_voxels = undo @ to_voxels
    for name, contours in regions:
        if fold(name) not in wanted:
            continue
        planes = defaultdict(list)
        for points in in_voxels(contours):
            plane = round(points[:, 2].mean()) if np.abs(points).max() < _FARTHEST else -1
            if np.abs(points[:, 2] - plane).max() > ON_VOXEL or not 0 <= plane < grid.shape[2]:
                raise TaskError(
                    f"{path}: a contour of {name!r} lies on no slice of its series. Download any "
                    "slices that are missing, or export the structures on this series."
                )
            planes[plane].append(points[:, :2])
        xor = any(contour.ContourGeometricType == _XOR for contour in contours)
        inside = np.zeros(grid.shape, bool, order="F")
        for plane, closed in planes.items():
            inside[:, :, plane] = fill(closed, grid.shape[:2], xor)
        yield name, inside


def _segments(dataset: Any) -> dict[int, str]:
    """In a label map, segment 0 is the background, unless another is named as the padding."""
    background = dataset.get("PixelPaddingValue", 0)
    labels = {int(s.SegmentNumber): s.get("SegmentLabel") for s in dataset.SegmentSequence}
    return {n: str(label or f"segment {n}") for n, label in labels.items() if n != background}


def _read_segments(path: Path, image: Volume, uid: str, wanted: Collection[str]) -> Structures:
    try:
        dataset = pydicom.dcmread(path, force=True)
        require_decoder(dataset, path)
        by_position = image.placed and is_placed(dataset)
        if by_position:
            shared = anchor(dataset).SharedFunctionalGroupsSequence
            for measures in _items(shared, "PixelMeasuresSequence"):
                # Or the gaps between the slices that hold a segment would set the spacing.
                measures.SpacingBetweenSlices = round(image.grid.spacing[2], 6)
        dataset = highdicom().seg.Segmentation.from_dataset(dataset, copy=False)
        for number, name in _segments(dataset).items():
            if fold(name) in wanted and by_position:
                part = from_highdicom(dataset.get_volume(segment_numbers=[number], rtol=0.05))
                yield name, paste(Volume(part.voxels[..., 0] >= 0.5, part.grid), image.grid, path)
            elif fold(name) in wanted:
                yield name, _on_picture(path, dataset, number, image, uid)
    except (ValueError, RuntimeError, AttributeError, KeyError) as error:
        raise TaskError(f"Cannot read the segments of {path}: {error}. Export it again.") from None


def _on_picture(path: Path, dataset: Any, number: int, image: Volume, uid: str) -> Array:
    if (dataset.Columns, dataset.Rows, 1) != image.grid.shape:
        raise TaskError(f"{path} has no position, nor its image's size. Export it on that image.")
    frames = dataset.get_pixels_by_source_instance(
        [uid],
        segment_numbers=[number],
        ignore_spatial_locations=True,
        assert_missing_frames_are_empty=True,
    )
    inside: Array = frames[..., 0].T >= 0.5
    return inside
