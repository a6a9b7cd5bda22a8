"""Questions in JSONL, JSON, Parquet or CSV: open or multiple choice, images named or embedded."""

from __future__ import annotations

import re
import string

from tracks.dataset import Dataset, Request, Sample
from tracks.errors import TaskError
from tracks.tables import (
    PATIENT_COLUMNS,
    Record,
    TableOptions,
    find_tables,
    image_folders,
    image_identity,
    read_records,
)
from tracks.text import parse_json
from tracks.vqa.files import parse_options
from tracks.vqa.layouts.common import question_sample

_ANSWER_COLUMNS = ("answer", "correct_answer", "label", "gt_answer")
_OPTION_COLUMN = re.compile(r"(?:(?:option|opt?|choice|answer)_?)?([a-j])")
_NUMBERED_COLUMN = re.compile(r"(?:option|opt?|choice)_?(\d+)")


class Options(TableOptions):
    answer_column: str = ""
    first_option: int | None = None
    """The number of the first option, where answers are positions."""


def _without_letters(texts: list[str]) -> list[str]:
    """`A. liver`, `B. spleen` lose their letters, if every text starts with its own."""
    marks = [
        re.match(rf"\s*\(?{letter}[.:)]\s+(?=\S)", text)
        for letter, text in zip(string.ascii_uppercase, texts, strict=False)
    ]
    stripped = [mark.string[mark.end() :] for mark in marks if mark]
    return stripped if len(stripped) == len(texts) else texts


def _option_columns(record: Record) -> dict[str, str]:
    """Each letter's column. `option_1`, `option_2` are lettered in order."""
    numbered = filter(None, map(_NUMBERED_COLUMN.fullmatch, record.cells))
    ordered = (match[0] for match in sorted(numbered, key=lambda match: int(match[1])))
    columns = dict(zip(string.ascii_uppercase, ordered, strict=False))
    lettered = filter(None, map(_OPTION_COLUMN.fullmatch, record.cells))
    columns |= sorted((match[1].upper(), match[0]) for match in lettered)
    return columns if {"A", "B"} <= set(columns) else {}


def read_options(record: Record) -> dict[str, str]:
    given = record.cells.get("options") or record.cells.get("choices")
    if not given:
        given = {key: record.text(name) or None for key, name in _option_columns(record).items()}
    if isinstance(given, str):
        try:
            given = parse_json(given)
        except ValueError:
            raise record.error("`options` must be a JSON list or map") from None
    if isinstance(given, dict):  # Parquet gives every row the letters of the longest
        given = {letter: text for letter, text in given.items() if text is not None}
    elif isinstance(given, list) and all(isinstance(text, str) for text in given):
        given = _without_letters(given)
    try:
        return parse_options(given)
    except ValueError as error:
        raise record.error(str(error)) from None


def _answer(record: Record, choices: dict[str, str], options: Options) -> str:
    # An empty `answer` must not fall back on `label`, which may be something else.
    present = [column for column in _ANSWER_COLUMNS if column in record.cells][:1]
    columns = [options.answer_column] if options.answer_column else present or _ANSWER_COLUMNS
    answer = record.required(*columns)
    if choices and options.first_option is not None and re.fullmatch(r"\d+\.0", answer):
        answer = answer.removesuffix(".0")  # as pandas writes a column that has gaps
    if not choices or not answer.isdecimal() or answer in choices:
        return answer
    if options.first_option is None:
        # Beside numeric options, only a number that cannot be a position is surely a text.
        if answer in choices.values() and int(answer) > len(choices):
            return answer
        if answer in choices.values() and isinstance(record.cells.get("answer"), str):
            return answer
        raise TaskError(
            f"{record.table}, {record.place}: the answer {answer} may be a position. If so, pass "
            "--set first_option=0 or 1."
        )
    position = int(answer) - options.first_option
    if not 0 <= position < len(choices):
        raise record.error(f"there is no option number {answer}")
    return list(choices)[position]


def read(request: Request) -> Dataset:
    options = request.parse_options(Options)
    tables = find_tables(request.source, options.table, options.split)
    samples: list[Sample] = []
    for table in tables:
        folders = image_folders(request.source, table, options.images)
        for record in read_records(table, ["question"]):
            with request.guard(f"{table.name}, {record.place}"):
                images, choices = record.images(options.image_column), read_options(record)
                own_id = record.text("id", "question_id", "qid")
                samples.append(
                    question_sample(
                        record,
                        name=f"{len(samples) + 1:07} {own_id}".strip(),
                        patient=record.text(*PATIENT_COLUMNS) or image_identity(images[0]),
                        test=record.in_split(options.split),
                        answer=_answer(record, choices, options),
                        images=images,
                        folders=folders,
                        options=choices,
                    )
                )
    notes = [f"Read {len(samples):,} questions from {', '.join(table.name for table in tables)}."]
    if others := sum(sample.test is False for sample in samples):
        notes.append(f"{others:,} are not of the split {options.split!r}, and are never scored.")
    return Dataset(samples, notes=notes)
