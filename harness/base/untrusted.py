"""Text from agents and data sets stays text, in a terminal and in a spreadsheet."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Sequence

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """The text, without the codes that would drive a terminal."""
    return _CONTROL.sub("\ufffd", str(text).replace("\r\n", "\n"))


def csv_text(lines: Iterable[Sequence[object]]) -> str:
    """The first line is the header.

    All other text is quoted, so that a spreadsheet that splits at semicolons finds no new cell.
    """
    text = io.StringIO()
    rows = iter(lines)
    csv.writer(text).writerow(next(rows))
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula; an apostrophe keeps it text."""
    if isinstance(value, float):
        return round(value, 6)
    if isinstance(value, str) and (value[:1].isspace() or value.startswith(tuple("=+-@"))):
        return f"'{value}"
    return value
