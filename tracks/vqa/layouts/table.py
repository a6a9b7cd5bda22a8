"""Questions in JSONL, JSON, Parquet or CSV: open or multiple choice, images named or embedded."""

from __future__ import annotations

import re
import string
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.errors import TaskError
from tracks.kit.table_images import image_folders, image_identity
from tracks.kit.tables import (
    PATIENT_COLUMNS,
    Record,
    TableOptions,
    find_tables,
    read_records,
    unpacked,
)
from tracks.kit.text import column_key
from tracks.vqa.files import parse_options
from tracks.vqa.layouts.common import question_sample

_ANSWER_COLUMNS = ("answer", "correct_answer", "label", "gt_answer")
_OPTION_COLUMN = re.compile(r"(?:(?:option|opt?|choice|answer)_?)?([a-j])")
_NUMBERED_COLUMN = re.compile(r"(?:option|opt?|choice)_?(\d+)")


class Options(TableOptions):
    answer_column: str = ""
    first_option: int | None = None
    """The number of the first option, where answers are positions."""


def _lettered(text: str) -> list[str] | None:
    """The options of one cell such as `A. liver B. spleen`, each with its letter."""
    starts: list[int] = []
    for mark in re.finditer(r"(?<![^\s,;|])\(?([A-Z])[.:)]", text):
        if mark[1] == chr(ord("A") + len(starts)):
            starts.append(mark.start())
    if len(starts) < 2 or text[: starts[0]].strip():
        return None
    return [text[a:b].strip(" \n,;|") for a, b in pairwise([*starts, len(text)])]


def _by_letter(items: list[Any]) -> Any:
    """Options such as `{"letter": "A", "content": "liver"}` as a map; any others as they are."""
    for letter, text in product(("letter", "label", "key"), ("content", "text", "value")):
        if all(isinstance(item, dict) and {letter, text} <= item.keys() for item in items):
            found = {str(item[letter]): item[text] for item in items}
            return found if len(found) == len(items) else items
    return items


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
    given = unpacked(given)
    if isinstance(given, str) and not (given := _lettered(given)):
        raise record.error("`options` must be a list, a map, or texts lettered from A")
    if isinstance(given, dict):  # Parquet gives every row the letters of the longest
        given = {letter: text for letter, text in given.items() if text is not None}
    elif isinstance(given, list):
        given = _by_letter(given)
    try:
        return parse_options(given)
    except ValueError as error:
        raise record.error(str(error)) from None


def _answer(record: Record, choices: dict[str, str], options: Options) -> str:
    # An empty `answer` must not fall back on `label`, which may be something else.
    present = [column for column in _ANSWER_COLUMNS if column in record.cells][:1]
    columns = [options.answer_column] if options.answer_column else present or _ANSWER_COLUMNS
    letter = "" if options.answer_column else record.text("answer_label", "answer_idx")
    if letter.isalpha() and letter.upper() in choices:  # two options may have one text
        return letter.upper()
    listed = unpacked(record.cells.get(column_key(columns[0])))
    if isinstance(listed, list) and listed and all(isinstance(one, str) for one in listed):
        if len(listed) > 1:
            raise record.error(f"`{columns[0]}` must be one text or number, not {len(listed)}")
        record = replace(record, cells={column_key(columns[0]): listed[0]})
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
