"""Text questions in JSONL, JSON, Parquet or CSV: MedicalAgentsBench's files, or a user's own."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tracks.core.dataset import Dataset, Request, Sample, first_few
from tracks.core.errors import TaskError
from tracks.kit.questions.files import Question, Reference, wording, write_case
from tracks.kit.questions.rows import (
    AnswerOptions,
    own_id,
    read_answer,
    read_options,
    reference_of,
    repeated_id,
)
from tracks.kit.tables import Record, find_tables, read_records, unpacked

MAX_QUESTION = 200_000
"""In characters, with its context."""
_MAX_EXAMPLES = 1000
_CONTEXT_COLUMNS = ("context", "contexts", "passage", "abstract")
_IMAGE_COLUMNS = ("image", "images", "image_path", "image_1")
_DECISIONS = {"A": "yes", "B": "no", "C": "maybe"}


class Options(AnswerOptions):
    table: str = ""
    """A glob under the source."""
    split: str = "test"
    id_column: str = ""
    examples: str = ""
    """A table of solved questions, or `none`. By default, `train` or `dev` beside the questions."""


@dataclass(frozen=True)
class _Row:
    record: Record
    name: str
    question: Question
    reference: Reference
    test: bool | None


def read(request: Request) -> Dataset:
    options = request.parse_options(Options)
    tables = find_tables(request.source, options.table, options.split)
    records = [record for table in tables for record in read_records(table, ["question"])]
    names, notes = _names(records, options.id_column)
    rows = list(_rows(request, options, records, names))
    notes.insert(0, f"Read {len(rows):,} questions from {', '.join(t.name for t in tables)}.")
    if source := _example_table(options.examples, tables):
        solved = list(read_records(source, ["question"]))
        names = [f"{source.name}, {record.place}" for record in solved]
        rows += [replace(row, test=False) for row in _rows(request, options, solved, names)]
        notes.append(f"Examples come from {source.name}.")
    scored = Counter(wording(row.question) for row in rows if row.test is not False)
    if again := scored.total() - len(scored):
        notes.append(f"{again:,} questions repeat the words of another. Each is scored.")
    kept = [row for row in rows if row.test is not False or wording(row.question) not in scored]
    if leaked := len(rows) - len(kept):
        notes.append(f"{leaked:,} examples have the words of a scored question, and are left out.")
    if pictured := sum(any(record.cells.get(c) for c in _IMAGE_COLUMNS) for record in records):
        notes.append(f"{pictured:,} rows name an image, which no model is shown. See --track vqa.")
    spare = sum(row.test is False for row in kept)
    return Dataset(list(map(_sample, kept)), notes=notes, aside=min(spare, _MAX_EXAMPLES))


def _names(records: Sequence[Record], column: str) -> tuple[list[str], list[str]]:
    """Each row's own id, so that recorded answers can find it; and what was odd about them."""
    given = [own_id(record, column) for record in records]
    if column and records and not any(given):
        raise TaskError(f"{records[0].table} has no ids in `{column}`. Check --set id_column.")
    seen: Counter[str] = Counter()
    names, unnamed = [], "row-" * any(given)
    for place, name in enumerate(given):
        seen[name] += 1
        names.append(repeated_id(name, seen[name]) if name else f"{unnamed}{place}")
    notes = []
    if count := seen.pop("", 0):
        notes.append(f"{count:,} questions have no id, and are named by their place, from 0.")
    if twice := [name for name, count in seen.items() if count > 1]:
        second = repeated_id(twice[0], 2)
        notes.append(f"Ids that repeat: {first_few(twice)}. A second is named like {second}.")
    return names, notes


def _example_table(named: str, tables: Sequence[Path]) -> Path | None:
    first = tables[0]
    if named.strip().lower() == "none":
        return None
    if named:
        for path in (first.parent / named, Path(named).expanduser()):
            if path.is_file():
                return path
        raise TaskError(f"--set examples={named} is no file. Check the path.")
    beside = (first.with_name(f"{split}{first.suffix}") for split in ("train", "dev"))
    found = (path for path in beside if path.is_file() and path not in tables)
    return next(found, None) if first.stem.lower().startswith("test") else None


def _rows(
    request: Request, options: Options, records: Sequence[Record], names: Sequence[str]
) -> Iterator[_Row]:
    read = []
    for record, name in zip(records, names, strict=True):
        with request.guard(name):
            choices = read_options(record)
            question = Question(_text(record, choices), (), choices)
            reference = reference_of(record, read_answer(record, choices, options), choices)
            read.append(_Row(record, name, question, reference, record.in_split(options.split)))
    answers = {row.reference.answer.lower() for row in read if not row.question.options}
    # Unless it is offered, no model would think of `maybe`.
    decides = "maybe" in answers and answers <= set(_DECISIONS.values())
    for row in read:
        if decides and not row.question.options:
            reference = reference_of(row.record, row.reference.answer, _DECISIONS)
            row = replace(
                row, question=replace(row.question, options=_DECISIONS), reference=reference
            )
        yield row


def _text(record: Record, choices: Mapping[str, str]) -> str:
    question = _without_listed(record.required("question"), choices)
    text = "\n".join([*(part for part in _context(record) if part not in question), question])
    if len(text) > MAX_QUESTION:
        raise record.error(f"the question has over {MAX_QUESTION:,} characters")
    return text


def _context(record: Record) -> list[str]:
    column = next((name for name in _CONTEXT_COLUMNS if record.cells.get(name)), "")
    held = unpacked(record.cells.get(column))
    held = held.get("contexts") if isinstance(held, dict) and "contexts" in held else held
    if isinstance(held, list) and all(isinstance(part, str) for part in held):
        return [part.strip().encode(errors="replace").decode() for part in held]
    return [record.text(column)] if column else []


def _without_listed(question: str, choices: Mapping[str, str]) -> str:
    """MedXpertQA lists the options again in the question, where they could not be shuffled."""
    head, *listed = re.split(r"(?i)\s(?:answer choices|options):", question, maxsplit=1)
    spelt = "".join(f"{letter}{text}" for letter, text in choices.items())
    same = listed and re.sub(r"\W", "", listed[0]) == re.sub(r"\W", "", spelt)
    return head.strip() if same and head.strip() else question


def _sample(row: _Row) -> Sample:
    write = partial(write_case, question=row.question, reference=row.reference)
    return Sample(row.name, wording(row.question), row.record.table, write, row.test)
