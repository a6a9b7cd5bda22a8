"""Questions in JSONL, JSON, Parquet or CSV: open or multiple choice, images named or embedded."""

from __future__ import annotations

from dataclasses import replace

from tracks.core.dataset import Dataset, Request, Sample
from tracks.kit.questions.rows import AnswerOptions, read_answer, read_options
from tracks.kit.table_images import image_folders, image_identity
from tracks.kit.tables import (
    PATIENT_COLUMNS,
    Record,
    TableOptions,
    find_tables,
    read_records,
)
from tracks.vqa.layouts.common import question_sample


class Options(TableOptions, AnswerOptions):
    pass


def _as_vlmevalkit(records: list[Record]) -> list[Record]:
    """In its tables, `image` may be the `index` of the row that holds it, and a `hint` leads."""
    if not records or not {"index", "image"} <= records[0].cells.keys():
        return records
    images = {str(record.cells.get("index")): record.cells.get("image") for record in records}

    def whole(record: Record) -> Record:
        cells = dict(record.cells)
        cells["image"] = images.get(str(cells.get("image"))[:64], cells.get("image"))
        if cells.get("hint") and cells.get("question"):
            cells["question"] = f"Hint: {cells['hint']}\n{cells['question']}"
        return replace(record, cells=cells)

    return list(map(whole, records))


def read(request: Request) -> Dataset:
    options = request.parse_options(Options)
    tables = find_tables(request.source, options.table, options.split)
    samples: list[Sample] = []
    for table in tables:
        folders = image_folders(request.source, table, options.images)
        for record in _as_vlmevalkit(list(read_records(table, ["question"]))):
            with request.guard(f"{table.name}, {record.place}"):
                images, choices = record.images(options.image_column), read_options(record)
                own_id = record.text("id", "question_id", "qid")
                samples.append(
                    question_sample(
                        record,
                        name=f"{len(samples) + 1:07} {own_id}".strip(),
                        patient=record.text(*PATIENT_COLUMNS) or image_identity(images[0]),
                        test=record.in_split(options.split),
                        answer=read_answer(record, choices, options),
                        images=images,
                        folders=folders,
                        options=choices,
                    )
                )
    notes = [f"Read {len(samples):,} questions from {', '.join(table.name for table in tables)}."]
    if others := sum(sample.test is False for sample in samples):
        notes.append(f"{others:,} are not of the split {options.split!r}, and are never scored.")
    return Dataset(samples, notes=notes)
