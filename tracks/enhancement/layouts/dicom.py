"""DICOM slices in any tree of folders. The degraded inputs are simulated."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import NDArray

from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.errors import TaskError
from tracks.core.task import Keyword
from tracks.enhancement.layouts.common import CT_RANGE, Simulation, SimulationOptions, top_folder
from tracks.kit.downloads import files_under
from tracks.kit.images import dicom_header, is_dicom, read_pixels
from tracks.kit.split import split_by_folder

if TYPE_CHECKING:
    from pydicom import Dataset as Header


class DicomOptions(SimulationOptions):
    modality: Annotated[str | None, Keyword] = None
    """DICOM's code, such as `ct` or `mr`, where the download has several."""


def read(request: Request) -> Dataset:
    options = request.parse_options(DicomOptions)
    slices: dict[Path, tuple[str, str]] = {}
    skipped: dict[str, list[Path]] = {}
    seen: set[str] = set()
    for path in request.each("Reading headers", files_under(request.source)):
        with request.guard(path.relative_to(request.source).as_posix()):
            header = dicom_header(path) if is_dicom(path) else None
            if reason := _unusable(header, path, options, seen):
                skipped.setdefault(reason, []).append(path)
            elif header is not None:
                slices[path] = _modality(header), patient_of(header, path, request.source)
    modalities = sorted({modality for modality, _ in slices.values()})
    if len(modalities) > 1:
        raise TaskError(
            f"{request.source} mixes {' and '.join(modalities)}. Choose with --set modality=."
        )
    simulation = Simulation.of(options, modalities == ["ct"], request.seed)
    samples = [
        Sample(
            path.relative_to(request.source).as_posix(),
            patient,
            path,
            partial(simulation.write, partial(read_slice, path), path),
        )
        for path, (_, patient) in slices.items()
    ]
    notes = [
        f"Left out {len(paths)} files {why}, such as {paths[0]}." for why, paths in skipped.items()
    ]
    return split_by_folder(Dataset(samples, simulation.fields, notes), request.source)


def _modality(header: Header) -> str:
    return str(header.get("Modality", "")).strip().lower()


def _unusable(header: Header | None, path: Path, options: DicomOptions, seen: set[str]) -> str:
    if header is None:
        return "that are not DICOM"
    if "Rows" not in header:
        kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
        if not kind or "Image" in kind.name or not kind.keyword:
            raise TaskError(
                f"{path} is cut short or is not DICOM. Download it again, or remove it."
            )
        return "that hold no image"
    if options.modality not in (None, _modality(header)):
        return "of another modality"
    if "LOCALIZER" in header.get("ImageType", ()) or header.get("SamplesPerPixel", 1) > 1:
        return "that are localisers or in colour"
    if "Secondary Capture" in getattr(header.get("SOPClassUID"), "name", ""):
        return "that are screen captures"
    if str(header.get("BurnedInAnnotation", "")).upper() == "YES":
        return "with burned-in text"
    if (uid := str(header.get("SOPInstanceUID") or path)) in seen:
        return "that repeat another's SOP Instance UID"
    seen.add(uid)
    return ""


def patient_of(header: Header, path: Path, source: Path) -> str:
    """Where the id was blanked, the top folder stands for the patient."""
    return str(header.get("PatientID") or "").strip() or top_folder(path.relative_to(source))


def read_slice(path: Path) -> NDArray[Any]:
    """In its own units. In CT, padding becomes air."""
    pixels, header = read_pixels(path), dicom_header(path)
    if _modality(header) != "ct":
        return pixels
    pixels = np.maximum(pixels.astype(np.float32), CT_RANGE[0])
    if isinstance(padding := header.get("PixelPaddingValue"), int):
        stored = padding, header.get("PixelPaddingRangeLimit", padding)
        slope, intercept = header.get("RescaleSlope") or 1, header.get("RescaleIntercept") or 0
        low, high = sorted(value * float(slope) + float(intercept) for value in stored)
        # A padding value that tissue has too, as where it is wrongly 0 HU, must not punch holes.
        if low > CT_RANGE[1] - 2:
            pixels[(pixels >= low) & (pixels <= high)] = CT_RANGE[0]
    return pixels
