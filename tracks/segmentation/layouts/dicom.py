"""DICOM series in any folders, with RTSTRUCT, DICOM SEG or 3D Slicer NRRD masks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import pydicom
from pydicom.errors import InvalidDicomError

from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.errors import TaskError
from tracks.core.task import Keyword
from tracks.kit.downloads import files_under
from tracks.kit.images import DICOM_SUFFIXES
from tracks.kit.split import split_by_folder
from tracks.segmentation.grid import Volume
from tracks.segmentation.layouts.cases import combine, write_case
from tracks.segmentation.layouts.dicom_masks import MaskFile, dicom_mask_file
from tracks.segmentation.layouts.dicom_series import highdicom, is_placed, read_series
from tracks.segmentation.layouts.labels import Labels, by_name, fold
from tracks.segmentation.layouts.slicer import Structures, read_segments, segments_of
from tracks.segmentation.layouts.volumes import NRRD
from tracks.segmentation.spec import Options

_REQUIRED = ("SOPInstanceUID", "SeriesInstanceUID", "Modality")
_UNDEFINED_LENGTH = 0xFFFFFFFF


class DicomOptions(Options):
    masks: Annotated[Literal["any", "rtstruct", "seg", "nrrd"], Keyword] = "any"
    incomplete: Annotated[Literal["error", "skip", "empty"], Keyword] = "error"
    """`empty` is for a case that lacks a structure, which may be absent or just not drawn."""


@dataclass(eq=False)
class Series:
    """A stack of slices, or one picture that has no position, such as a radiograph."""

    name: str
    patient: str
    stack: bool
    files: dict[str, Path] = field(default_factory=dict)
    """By the image's UID, so a file that was copied twice counts once."""


class Archive:
    """A download's series, by everything with which a mask may point at one."""

    def __init__(self) -> None:
        self.series: dict[str, Series] = {}
        self._index: dict[str | Path, dict[Series, None]] = defaultdict(dict)
        self._passed_over: dict[str, str] = {}

    def add(self, path: Path, header: Any) -> None:
        uid, image = str(header.SeriesInstanceUID), str(header.SOPInstanceUID)
        stack = is_placed(header)
        if header.Modality == "RTDOSE" or (stack and "LOCALIZER" in header.get("ImageType", ())):
            kind = "a dose" if header.Modality == "RTDOSE" else "a localiser"
            self._passed_over |= dict.fromkeys((uid, image), f"{path}, {kind}")
            return
        patient = str(header.get("PatientID") or header.get("StudyInstanceUID") or uid)
        name = uid if stack else image
        series = self.series.setdefault(name, Series(name, patient, stack))
        series.files[image] = path
        frame = f"frame {header.get('FrameOfReferenceUID')}"
        keys: list[str | Path] = [uid, image, frame, *path.parents]
        for key in keys:
            self._index[key][series] = None

    def _under(self, keys: Collection[str | Path]) -> list[Series]:
        found = dict.fromkeys(series for key in keys for series in self._index.get(key, ()))
        return [series for series in found if series.stack] or list(found)

    def outlined_by(self, mask: MaskFile) -> list[Series]:
        """By the UIDs that the file refers to. An NRRD file has none: it takes the nearest."""
        if mask.kind == "nrrd":
            found = next(filter(None, (self._under([up]) for up in mask.path.parents)), [])
        elif mask.images or mask.series:
            found = self._under(sorted(mask.images)) or self._under(mask.series)
        else:
            found = self._under([f"frame {uid}" for uid in mask.frames_of_reference])
        if not found:
            raise TaskError(self._absent(mask))
        if len(found) > 1 and (found[0].stack or not mask.images):
            raise TaskError(
                f"{mask.path} could outline any of {len(found)} series. Put it in a folder with "
                "its own series alone."
            )
        lacking = [uid for uid in mask.images if not self._has(uid)]
        # Where a stack's images all got new UIDs, the positions alone tell what is missing.
        if lacking and (len(lacking) < len(mask.images) or not found[0].stack):
            raise TaskError(
                f"{mask.path} refers to {len(lacking)} images that --source lacks, such as "
                f"{min(lacking)}. Finish the download."
            )
        return found

    def _has(self, uid: str) -> bool:
        return uid in self._index or uid in self._passed_over

    def _absent(self, mask: MaskFile) -> str:
        for uid in mask.series & self._passed_over.keys():
            return f"{mask.path} outlines {self._passed_over[uid]}. Outline a scan."
        return (
            f"The series that {mask.path} outlines is not under --source. Add it. If it is there, "
            "the two were anonymised apart and their UIDs differ: anonymise them together."
        )


def read(request: Request) -> Dataset:
    options = request.parse_options(DicomOptions)
    highdicom()
    archive, masks = _scan(request, options)
    if not masks and not request.left_out:
        raise TaskError(f"{request.source} has no RTSTRUCT, SEG or .seg.nrrd file to use. Add one.")
    outlined: dict[Series, list[MaskFile]] = defaultdict(list)
    for mask in masks:
        with request.guard(mask.path.relative_to(request.source).as_posix(), mask.patient):
            for series in archive.outlined_by(mask):
                outlined[series].append(mask)
    if not outlined:
        return Dataset([])
    labels = by_name(request, [n for files in outlined.values() for f in files for n in f.names])
    samples = []
    for series, files in outlined.items():
        with request.guard(series.name, series.patient):
            _require_structures(files, labels, options)
            write = partial(_write, series, files, labels)
            samples.append(Sample(series.name, series.patient, files[0].path, write))
    bare = len(archive.series) - len(outlined)
    notes = [f"Left out {bare} series without a mask."] if bare else []
    if short := [
        f.path for s, own in outlined.items() for f in own if s.stack and f.listed > len(s.files)
    ]:
        notes.append(
            f"{len(short)} masks, such as {short[0]}, list slices that --source lacks. Nothing is "
            "drawn on those, so the series were read as they are."
        )
    return split_by_folder(Dataset(samples, labels.fields(), notes), request.source)


def _scan(request: Request, options: DicomOptions) -> tuple[Archive, list[MaskFile]]:
    archive, masks = Archive(), []
    for path in request.each("Reading headers", files_under(request.source)):
        with request.guard(path.relative_to(request.source).as_posix()):
            if path.suffix.lower() in NRRD:
                if options.masks in ("any", "nrrd") and (segments := segments_of(path)):
                    names = tuple(segment.name for segment in segments)
                    masks.append(MaskFile(path, "nrrd", names, partial(_read_slicer, path)))
            elif (header := _header(path)) is None:
                continue
            elif header.Modality not in ("RTSTRUCT", "SEG"):
                if "Rows" in header:
                    archive.add(path, header)
            elif options.masks in ("any", header.Modality.lower()):
                masks.append(_mask_file(path, header))
    return archive, masks


def _read_slicer(path: Path, image: Volume, uid: str, wanted: Collection[str]) -> Structures:
    return read_segments(path, image.grid, wanted, same_grid=not image.placed)


def _mask_file(path: Path, header: Any) -> MaskFile:
    try:
        return dicom_mask_file(path, header)
    except Exception as error:  # pydicom parses sequences only now
        raise TaskError(f"{path} is incomplete: {error}. Export it again.") from None


def _cut_short(element: Any) -> bool:
    """pydicom reads what there is of a sequence, so the last contours would go unnoticed."""
    raw = element.is_raw and element.value is not None
    return bool(raw and len(element.value) < element.length < _UNDEFINED_LENGTH)


def _header(path: Path) -> Any:
    """None for a file that is not DICOM and does not claim to be."""
    claims = path.suffix.lower() in DICOM_SUFFIXES
    try:
        # Planning systems often leave out the preamble.
        header = pydicom.dcmread(path, stop_before_pixels=True, force=claims)
        if "DirectoryRecordSequence" in header:
            return None
        if any(map(_cut_short, header.elements())):
            raise ValueError("its header is cut short")
        if lacking := [key for key in _REQUIRED if not header.get(key)]:
            raise ValueError(f"it has no {lacking[0]}, as when it is cut short or over-anonymised")
    except Exception as error:  # pydicom raises anything at all on a damaged file
        if isinstance(error, InvalidDicomError) and not claims:
            return None
        raise TaskError(f"Cannot read {path} as DICOM: {error}. Download it again.") from None
    return header


def _require_structures(
    files: Sequence[MaskFile], labels: Labels[str], options: DicomOptions
) -> None:
    holder: dict[str, Path] = {}
    for file in files:
        for name in labels.label_of.keys() & map(fold, file.names):
            if holder.setdefault(name, file.path) != file.path:
                raise TaskError(
                    f"{holder[name]} and {file.path} both outline {name!r}. Keep one, or choose a "
                    "kind with --set masks=rtstruct, seg or nrrd."
                )
    lacking = labels.names.keys() - {labels.label_of[name] for name in holder}
    if lacking and options.incomplete != "empty":
        raise TaskError(
            f"{files[0].path} has no {labels.names[min(lacking)]!r}, only {files[0].names}. Map "
            "its spelling with --labels SPELLING=NAME, or --set incomplete=empty if it is absent."
        )


def _write(
    series: Series, files: Sequence[MaskFile], labels: Labels[str], public: Path, private: Path
) -> None:
    image = read_series(list(series.files.values()))
    structures = (
        (labels.label_of[fold(name)], inside)
        for file in files
        for name, inside in file.read(image, next(iter(series.files)), labels.label_of)
    )
    write_case(public, private, image, combine(image.grid, structures, max(labels.names)))
