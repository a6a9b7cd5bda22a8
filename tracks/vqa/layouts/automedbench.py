"""The AutoMedBench authors' staged folders: `public/<id>/` and `private/<id>/answer.json`."""

from __future__ import annotations

from pathlib import Path

from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.errors import TaskError
from tracks.core.task import Frozen
from tracks.kit.downloads import staged_cases
from tracks.kit.questions.files import ANSWER, QUESTION
from tracks.kit.questions.rows import read_options
from tracks.kit.tables import Record
from tracks.kit.text import column_key, read_object
from tracks.vqa.layouts.common import question_sample


def _record(path: Path) -> Record:
    fields = read_object(path)
    return Record(path, "its object", {column_key(key): value for key, value in fields.items()})


def _sample(public: Path, private: Path) -> Sample:
    question, reference = _record(public / QUESTION), _record(private / ANSWER)
    if len({question.text("question_id"), reference.text("question_id")} - {""}) > 1:
        raise TaskError(f"{private / ANSWER} answers another question. Stage the data again.")
    options = read_options(question)
    columns = ("answer_label", "answer_text") if options else ("answer_text",)
    # A staged path may be absolute, and from the machine that staged it.
    names = [str(name) for name in question.images()]
    images = [Path(name).name if Path(name).is_absolute() else name for name in names]
    return question_sample(
        question,
        name=public.name,
        patient=question.text("source_img_name") or public.name,
        test=None,
        answer=reference.required(*columns),
        images=images,
        folders=[public, public / "images"],
        options=options,
    )


def read(request: Request) -> Dataset:
    request.parse_options(Frozen)
    samples = []
    for public, private in staged_cases(request.source):
        with request.guard(public.name):
            samples.append(_sample(public, private))
    return Dataset(samples)
