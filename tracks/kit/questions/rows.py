"""The options and the answer in a table's row, however its columns hold them."""

from __future__ import annotations

import re
import string
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

from tracks.core.errors import TaskError
from tracks.core.task import Frozen
from tracks.kit.questions.files import MAX_ANSWER, Reference, parse_options, reference_letter
from tracks.kit.tables import Record, unpacked
from tracks.kit.text import column_key

ID_COLUMNS = ("realidx", "id", "question_id", "qid", "case", "case_id", "pubid", "idx", "index")
_ANSWER_TYPES = {"closed": True, "open": False}
_ANSWER_COLUMNS = ("answer", "correct_answer", "label", "gt_answer", "final_decision")
_OPTION_COLUMN = re.compile(r"(?:(?:option|opt?|choice|answer)_?)?([a-j])")
_NUMBERED_COLUMN = re.compile(r"(?:option|opt?|choice)_?(\d+)")


class AnswerOptions(Frozen):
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


def read_answer(record: Record, choices: dict[str, str], options: AnswerOptions) -> str:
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


def reference_of(record: Record, answer: str, choices: dict[str, str]) -> Reference:
    if len(answer) > MAX_ANSWER:
        raise record.error(f"the answer has over {MAX_ANSWER:,} characters")
    try:
        answer = reference_letter(answer, choices) if choices else answer
    except ValueError as error:
        raise record.error(str(error)) from None
    return Reference(answer, _ANSWER_TYPES.get(record.keyword("answer_type")))


def own_id(record: Record, column: str = "") -> str:
    """Empty if the row has none. pandas writes 7 as 7.0 in a column that has gaps."""
    present = [name for name in ID_COLUMNS if name in record.cells][:1]
    return re.sub(r"^(\d+)\.0$", r"\1", record.text(*([column] if column else present)))


def repeated_id(name: str, occurrence: int) -> str:
    return name if occurrence == 1 else f"{name}__{occurrence}"
