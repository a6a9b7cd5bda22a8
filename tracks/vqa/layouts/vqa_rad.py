"""VQA-RAD as its authors publish it: one JSON table, and a folder of images."""

from __future__ import annotations

from pathlib import Path

from tracks.core.dataset import Dataset, Request
from tracks.core.errors import TaskError
from tracks.core.task import Frozen
from tracks.kit.table_images import image_folders
from tracks.kit.tables import read_records
from tracks.kit.text import column_key
from tracks.vqa.layouts.common import question_sample

_TABLE = "VQA_RAD Dataset Public.json"
_IMAGES = "VQA_RAD Image Folder"


class Options(Frozen):
    images: str = ""


def _entry(folder: Path, name: str) -> Path:
    """Mirrors change the letter case of the names, and their spaces to underscores."""
    same = (path for path in folder.iterdir() if column_key(path.name) == column_key(name))
    return next(same, folder / name)


def read(request: Request) -> Dataset:
    options, source = request.parse_options(Options), request.source
    table = source if source.is_file() else _entry(source, _TABLE)
    if not table.is_file():
        raise TaskError(
            f"{table} is missing. Give the folder that holds it as --source; a Parquet copy of "
            "VQA-RAD needs --layout table."
        )
    folders = image_folders(source, table, options.images)
    if not options.images and (usual := _entry(table.parent, _IMAGES)).is_dir():
        folders = [usual]
    records = list(read_records(table, ["question"]))
    # Two images of one MedPix case are of one patient.
    cases = {
        record.required("image_name"): url
        for record in records
        if (url := record.text("image_case_url")).startswith("http")
    }
    samples, unanswered = [], 0
    for record in records:
        with request.guard(record.place):
            image = record.required("image_name")
            test = record.required("phrase_type").lower().startswith("test")
            if not test and not record.text("answer"):
                unanswered += 1
                continue
            samples.append(
                question_sample(
                    record,
                    name=f"{image} {record.required('qid')}",
                    patient=cases.get(image, image),
                    test=test,
                    answer=record.required("answer"),
                    images=[image],
                    folders=folders,
                )
            )
    tests = sum(bool(sample.test) for sample in samples)
    notes = [f"Of the {tests} test questions, those about a patient set aside are not scored."]
    if unanswered:
        notes.append(f"Left out {unanswered} training questions that have no answer.")
    return Dataset(samples, notes=notes)
