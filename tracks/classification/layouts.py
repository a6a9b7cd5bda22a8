"""Read class folders, a table of labels, or the objects of a Pascal VOC data set."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

from PIL import Image

from tracks.classification.labels import PICTURE, VOLUME, write_reference
from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.errors import TaskError
from tracks.core.task import Case, Frozen
from tracks.detection import boxes
from tracks.detection.boxes import class_key, tidy
from tracks.detection.layouts import voc
from tracks.kit import tables
from tracks.kit.downloads import files_under, patient_in, split_name
from tracks.kit.images import SUFFIXES, copy_clean, read_image
from tracks.kit.split import split_by_folder
from tracks.kit.table_images import copy_image, image_folders, image_identity, locate
from tracks.kit.text import column_key
from tracks.segmentation.layouts.volumes import read_scan
from tracks.segmentation.nifti import write_nifti

_VOLUMES = (".nii", ".nii.gz", ".mha", ".mhd", ".nrrd")
_LABEL_COLUMNS = ("label", "labels", "class", "diagnosis", "dx", "finding_labels", "target")
_OTHER_IMAGE_COLUMNS = ("image_id", "image_index", "path", "file", "file_path", "id_code")
_NO_LABEL = ("", "no finding", "none")
_MARKS = {"1": True, "yes": True, "true": True, "0": False, "no": False, "false": False, "": False}
_SMALLEST_CROP = 4


class FolderOptions(Frozen):
    patient: re.Pattern[str] | None = None
    """Finds the patient in a file's name."""


class TableOptions(tables.TableOptions, FolderOptions):
    label_column: str = ""
    columns: str = ""
    """Split at commas: a column of 0 and 1 for each class."""
    separator: str = "|"
    """Between the labels of one cell."""


@dataclass(frozen=True)
class Entry:
    name: str
    patient: str
    origin: Path
    labels: Sequence[str]
    save: Callable[[Path], None]
    """Writes the image into a case's public folder."""
    test: bool | None = None


def assemble(
    request: Request, entries: Sequence[Entry], multi_label: bool, known: Sequence[str] = ()
) -> Dataset:
    """`--labels` keeps the classes that it lists, and `key=name` renames one."""
    found = {class_key(name): tidy(name) for entry in reversed(entries) for name in entry.labels}
    names = {class_key(name): name for name in known} or dict(sorted(found.items()))
    if request.labels:
        asked = [label.partition("=") for label in request.labels]
        if unknown := [key for key, _, _ in asked if class_key(key) not in names]:
            raise TaskError(
                f"--labels names {unknown[0]!r}, which {request.source} lacks. It has: "
                f"{', '.join(list(names.values())[:20])}."
            )
        names = {class_key(key): tidy(name or key) for key, _, name in asked}
    samples = []
    for entry in entries:
        labels = [names[key] for key in map(class_key, entry.labels) if key in names]
        if labels or multi_label:
            write = partial(_write, entry.save, labels)
            samples.append(Sample(entry.name, entry.patient, entry.origin, write, entry.test))
    fields = {"classes": list(dict.fromkeys(names.values())), "multi_label": multi_label}
    dropped = len(entries) - len(samples)
    return Dataset(
        samples, fields, [f"Left out {dropped:,} cases of other classes."] * bool(dropped)
    )


def _write(save: Callable[[Path], None], labels: list[str], public: Path, private: Path) -> None:
    save(public)
    write_reference(private, labels)


def _is_volume(name: object) -> bool:
    return isinstance(name, str) and name.lower().endswith(_VOLUMES)


def _copy(path: Path, public: Path) -> None:
    if _is_volume(path.name):
        scan = read_scan(path)
        write_nifti(public / VOLUME, scan.voxels, scan.grid)
    else:
        copy_clean(path, public / PICTURE)


def _one_kind(source: Path, names: Sequence[object]) -> None:
    if len(set(map(_is_volume, names))) > 1:
        raise TaskError(f"{source} has both pictures and volumes. Make a task of each.")


def read_folders(request: Request) -> Dataset:
    """`CLASS/image`, perhaps under `train/` and `test/`, and perhaps with a folder per patient."""
    options, entries = request.parse_options(FolderOptions), []
    for path in files_under(request.source):
        if not (_is_volume(path.name) or path.suffix.lower() in SUFFIXES):
            continue
        relative = path.relative_to(request.source)
        folders = [part for part in relative.parts[:-1] if not split_name(part)]
        with request.guard(relative.as_posix()):
            if not folders:
                raise TaskError(f"{path} is in no class's folder. Move it into one.")
            patient = "/".join(folders[:2]) if len(folders) > 1 else relative.as_posix()
            patient = patient_in(path.name, options.patient) if options.patient else patient
            save = partial(_copy, path)
            entries.append(Entry(relative.as_posix(), patient, path, folders[:1], save))
    _one_kind(request.source, [entry.name for entry in entries])
    classes = {entry.labels[0] for entry in entries}
    if len(classes) == 1:
        raise TaskError(
            f"{request.source} has the one class {classes.pop()!r}. Give as --source the folder "
            "that holds a folder for each class."
        )
    return split_by_folder(assemble(request, entries, False), request.source)


def _labels(record: tables.Record, options: TableOptions) -> tuple[list[str], bool]:
    """A row's labels, and whether it is written as a list of them."""
    if options.columns:
        return [name for name in _columns(options) if _marked(record, name)], True
    keys = [column_key(options.label_column)] if options.label_column else _LABEL_COLUMNS
    key = next((key for key in keys if key in record.cells), None)
    if key is None:
        raise record.error(f"no `{keys[0]}`; name the column with --set label_column=")
    if isinstance(listed := tables.unpacked(record.cells[key]), list):
        return [str(name) for name in listed], True
    parts = record.text(key).split(options.separator or None)
    return [re.sub(r"^(\d+)\.0$", r"\1", part.strip()) for part in parts], len(parts) > 1


def _columns(options: TableOptions) -> list[str]:
    return [name.strip() for name in options.columns.split(",") if name.strip()]


def _marked(record: tables.Record, column: str) -> bool:
    if column_key(column) not in record.cells:
        raise record.error(f"no column `{column}`")
    if (mark := _MARKS.get(record.keyword(column).removesuffix(".0"))) is None:
        raise record.error(f"`{column}` is {record.text(column)!r}, and must be 0 or 1")
    return mark


def _save_row(
    record: tables.Record, image: tables.Picture, folders: list[Path], public: Path
) -> None:
    if _is_volume(image):
        _copy(locate(record, str(image), folders), public)
    else:
        copy_image(record, image, folders, public / PICTURE)


def _image(record: tables.Record, column: str) -> tables.Picture:
    try:
        return record.images(column)[0]
    except TaskError:
        other = next((key for key in _OTHER_IMAGE_COLUMNS if key in record.cells), "")
        if column or not other:
            raise
        return record.images(other)[0]


def read_table(request: Request) -> Dataset:
    """A row for each image."""
    options, entries = request.parse_options(TableOptions), []
    wanted = _columns(options) or [options.label_column] * bool(options.label_column)
    multi_label = bool(request.fields.get("multi_label"))
    for table in tables.find_tables(request.source, options.table, options.split):
        folders = image_folders(request.source, table, options.images)
        for record in tables.read_records(table, wanted or _LABEL_COLUMNS):
            with request.guard(record.place):
                labels, listed = _labels(record, options)
                image, multi_label = _image(record, options.image_column), multi_label or listed
                name = image_identity(image)
                patient = record.text(*tables.PATIENT_COLUMNS) or patient_in(name, options.patient)
                save = partial(_save_row, record, image, folders)
                entries.append(
                    Entry(name, patient, table, labels, save, record.in_split(options.split))
                )
    _one_kind(request.source, [entry.name for entry in entries])
    return assemble(
        request, list(_labelled(request, entries, multi_label)), multi_label, _columns(options)
    )


def _labelled(request: Request, entries: Sequence[Entry], multi_label: bool) -> Iterator[Entry]:
    for entry in entries:
        if multi_label:
            yield replace(entry, labels=[n for n in entry.labels if class_key(n) not in _NO_LABEL])
        elif all(map(class_key, entry.labels)):
            yield entry
        else:
            request.reject(entry.name, f"{entry.origin} has no label for {entry.name}. Add it.")


def read_crops(request: Request) -> Dataset:
    """Each box of a Pascal VOC data set, cut out. Those of one image count as one patient's."""
    dataset = voc.read(request)
    spec = boxes.DetectionSpec(id="crops", track="detection", classes=dataset.fields["classes"])

    @lru_cache(maxsize=16)
    def opened(sample: Sample) -> tuple[Image.Image, boxes.Boxes]:
        with tempfile.TemporaryDirectory() as scratch:
            sample.write(folder := Path(scratch), folder)
            found = boxes.read_references(Case(spec, sample.name, folder, folder))
            return read_image(folder / boxes.IMAGE), found

    def save(sample: Sample, box: boxes.Box, public: Path) -> None:
        opened(sample)[0].crop((box.x1, box.y1, box.x2, box.y2)).save(public / PICTURE)

    entries = []
    for sample in request.each("Reading boxes", dataset.samples):
        with request.guard(sample.name, sample.patient):
            for number, box in enumerate(opened(sample)[1], 1):
                if min(box.x2 - box.x1, box.y2 - box.y1) >= _SMALLEST_CROP and not box.ignore:
                    known = (f"{sample.name}:{number}", sample.patient, sample.origin, [box.label])
                    entries.append(Entry(*known, partial(save, sample, box), sample.test))
    return assemble(replace(request, labels=()), entries, False, spec.classes)
