"""SLAKE: `test.json`, perhaps `train.json`, and `imgs/<case>/source.jpg`."""

from __future__ import annotations

from typing import Annotated, Literal

from tracks.core.dataset import Dataset, Request
from tracks.core.task import Frozen, Keyword
from tracks.kit.table_images import image_folders
from tracks.kit.tables import find_tables, read_records
from tracks.vqa.layouts.common import question_sample


class Options(Frozen):
    language: Annotated[Literal["en", "zh"], Keyword] = "en"
    images: str = ""


def read(request: Request) -> Dataset:
    options = request.parse_options(Options)
    test = find_tables(request.source, "**/test.json", "test")[0]
    train = [path for path in [test.with_name("train.json")] if path.is_file() and path != test]
    folders = image_folders(request.source, test, options.images)
    samples = []
    for table, record in ((t, r) for t in (test, *train) for r in read_records(t, ["question"])):
        with request.guard(f"{table.name}, {record.place}"):
            wanted = record.required("q_lang") and record.keyword("q_lang") == options.language
            # Only a test question must have an answer.
            if wanted and (table == test or record.text("answer")):
                sample = question_sample(
                    record,
                    name=f"{table.stem} {record.required('qid')}",
                    patient=record.required("img_name"),
                    test=table == test,
                    answer=record.required("answer"),
                    images=[record.required("img_name")],
                    folders=folders,
                )
                samples.append(sample)
    return Dataset(samples, notes=[f"Only questions with q_lang = {options.language} were read."])
