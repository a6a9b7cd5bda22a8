"""Images with captions or reports, in CSV, JSON, JSONL or Parquet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.task import Keyword
from tracks.kit.table_images import copy_image, image_folders, image_identity
from tracks.kit.tables import (
    PATIENT_COLUMNS,
    Picture,
    Record,
    TableOptions,
    find_tables,
    read_records,
)
from tracks.kit.text import column_key
from tracks.report.files import tidy
from tracks.report.layouts.common import LeftOut, view_path, write_reference

_TEXT_COLUMNS = ("caption", "findings", "section_findings", "report", "text")


class Options(TableOptions):
    image_suffix: str = ""
    """Replaces the suffix of the names in the table."""
    text_column: str = ""
    study: Annotated[Literal["row", "folder"], Keyword] = "row"
    """`folder` makes one case of the rows whose images share a folder."""


@dataclass
class _Study:
    first: Record
    text: str
    views: list[tuple[Record, Picture]]


def _write(study: _Study, folders: Sequence[Path], public: Path, private: Path) -> None:
    for number, (record, image) in enumerate(study.views, 1):
        copy_image(record, image, folders, view_path(public, number))
    write_reference(private, study.text, f"{study.first.table}, {study.first.place}")


def _text(record: Record, columns: Sequence[str]) -> str:
    """From the first column that the row has, so that findings and reports are never mixed."""
    for column in columns:
        if column_key(column) in record.cells:
            return tidy(record.text(column))
    raise record.error(f"no `{columns[0]}`; another column can be named with --set text_column=")


def _with_suffix(image: Picture, suffix: str) -> Picture:
    if not isinstance(image, str) or not suffix:
        return image
    own = PurePosixPath(image).suffix  # the end of a name such as 1.2.840 is none
    return f"{image.removesuffix(own) if own[1:2].isalpha() else image}.{suffix.lstrip('.')}"


def _studies(
    request: Request, tables: Sequence[Path], options: Options, left_out: LeftOut
) -> dict[str, _Study]:
    columns = [options.text_column] if options.text_column else _TEXT_COLUMNS
    studies: dict[str, _Study] = {}
    for record in (record for table in tables for record in read_records(table, columns)):
        with request.guard(f"{record.table.name}, {record.place}"):
            text = _text(record, columns)
            if not any(map(str.isalnum, text)):
                left_out.add("rows without text", record.place)
                continue
            images = [
                _with_suffix(i, options.image_suffix) for i in record.images(options.image_column)
            ]
            name = image_identity(images[0]).replace("\\", "/")
            name = str(PurePosixPath(name).parent) if options.study == "folder" else name
            study = studies.setdefault(name, _Study(record, text, []))
            if study.views and options.study == "row":
                left_out.add("further captions of an image", record.place)
            elif study.text != text:
                raise record.error(
                    f"its text differs from that of {study.first.place}, in one study"
                )
            else:
                study.views += [(record, image) for image in images]
    return studies


def read(request: Request) -> Dataset:
    options, left_out = request.parse_options(Options), LeftOut()
    tables = find_tables(request.source, options.table, options.split)
    folders = {table: image_folders(request.source, table, options.images) for table in tables}
    samples = []
    for name, study in _studies(request, tables, options, left_out).items():
        record = study.first
        study.views.sort(key=lambda view: view[0].keyword("frontal_lateral") == "lateral")
        write = partial(_write, study, folders[record.table])
        test = record.in_split(options.split)
        samples.append(
            Sample(name, record.text(*PATIENT_COLUMNS) or name, record.table, write, test)
        )
    scored = sum(sample.test is not False for sample in samples)
    read = (
        f"Read {len(samples):,} studies from {tables[0].name}, of which {scored:,} can be scored."
    )
    return Dataset(samples, notes=[read, *left_out.notes()])
