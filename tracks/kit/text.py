"""Read text files as people save them: any BOM, line ending, separator or letter case."""

from __future__ import annotations

import csv
import io
import json
import logging
import math
import re
import tomllib
from codecs import lookup
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tracks.core.errors import TaskError

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

ValueT = TypeVar("ValueT")
MAX_TEXT_BYTES = 1 << 30
MAX_TOML_BYTES = 4 << 20
MAX_XML_BYTES = 16 << 20
MAX_DEPTH = 100
"""Of nested lists and tables. Libraries that walk them recurse."""
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 20
_LAST_ROW = "\ue000"
"""Added to a table's end, where a quote that is never closed swallows it."""
_SPECIAL_TOKEN = re.compile(
    r"</?(?:s|[be]os|pad|unk|image|\w+_of_\w+)>|<\|\w+\|>|\[(?:/?INST|CLS|SEP|PAD|[BE]OS)\]"
)
_UNICODE = ("utf-8", "utf-16", "utf-32")
_log = logging.getLogger("medstage")


@dataclass(frozen=True)
class Encodings:
    """How the files that are not Unicode are read, and which they were."""

    named: str | None
    """None lets the library guess."""
    taken: dict[Path, str] = field(default_factory=dict)

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _encodings.set(self)
        try:
            yield
        finally:
            _encodings.reset(token)

    def notes(self) -> Iterator[str]:
        for encoding in dict.fromkeys(self.taken.values()):
            first, *more = sorted(path for path, own in self.taken.items() if own == encoding)
            files = f"{first} and {len(more):,} more files" if more else first
            guessed = not self.named and not encoding.startswith(_UNICODE)
            doubt = " That is a guess: if it is wrong, name it, as in --set encoding=cp1250."
            yield f"Read {files} as {encoding}, not UTF-8.{doubt * guessed}"


# No score may rest on a guess, so outside `prepare` there is one encoding beside Unicode's.
_SETTLED = Encodings("windows-1252")
_encodings = ContextVar("encodings", default=_SETTLED)


def _decoded(raw: bytes, named: str | None) -> tuple[str, str]:
    """The text, and its encoding: that of its BOM, else UTF-8, else the named or a guessed one."""
    if raw.isascii():  # nothing to decide, and each scoring process is spared the import
        return _with_line_feeds(raw.decode()), "utf-8"
    from bs4.dammit import UnicodeDammit

    read = UnicodeDammit(raw, user_encodings=["utf-8", named or "utf-8"])
    text, taken = read.unicode_markup, (read.original_encoding or "utf-8").lower()
    expected = not named or taken.startswith(_UNICODE) or lookup(taken) == lookup(named)
    if text is None or (text and read.contains_replacement_characters) or not expected:
        raise ValueError(f"binary data, or text that is not UTF-8{f' or {named}' * bool(named)}")
    return _with_line_feeds(text.lstrip("\ufeff")), taken


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode(raw: bytes) -> str:
    """The text of an output, or ValueError. Lines end in a line feed."""
    return _decoded(raw, _SETTLED.named)[0]


def without_colour(text: str) -> str:
    """Without the escape codes that stay in text copied from a terminal."""
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def has_special_tokens(text: str) -> bool:
    """Whether a language model's markers, such as `</s>`, were left in the text."""
    return _SPECIAL_TOKEN.search(text) is not None


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    encodings = _encodings.get()
    try:
        if (size := path.stat().st_size) > limit:
            raise TaskError(f"{path} has {size:,} bytes, and the limit is {limit:,}. Split it.")
        text, taken = _decoded(path.read_bytes(), encodings.named)
    except OSError as error:
        raise TaskError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise TaskError(f"{path} holds {error}. Save it as UTF-8.") from None
    if taken != "utf-8" and path not in encodings.taken:
        encodings.taken[path] = taken
        if encodings is _SETTLED and not taken.startswith(_UNICODE):
            _log.warning("Read %s as %s. If that is wrong, save it as UTF-8.", path, taken)
    return text


def shallow(parse: Callable[[], ValueT]) -> ValueT:
    """What `parse` returns. Raises ValueError if that is nested too deep."""
    with suppress(RecursionError):
        value = parse()
        level: list[Any] = [[value]]
        for _ in range(MAX_DEPTH + 1):
            held = (node.values() if isinstance(node, dict) else node for node in level)
            if not (level := [x for items in held for x in items if isinstance(x, dict | list)]):
                return value
    raise ValueError(f"it is nested over {MAX_DEPTH} deep")


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    for key, value in pairs if len(fields) < len(pairs) else ():
        if fields[key] is not value and fields[key] != value:
            raise ValueError(f"the key {key[:60]!r} is given twice")
    return fields


def parse_json(text: str) -> Any:
    """Raises ValueError, also where a key has two values, of which `json` would keep the last."""
    try:
        return shallow(lambda: json.loads(text, object_pairs_hook=_unambiguous))
    except ValueError as error:
        raise ValueError(f"not valid JSON: {error}") from None


def fold_keys(value: object) -> dict[str, Any]:
    """A JSON object with its own keys in lower case. Raises ValueError for anything else."""
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    return _unambiguous([(key.strip().lower(), item) for key, item in value.items()])


def read_json(path: Path) -> Any:
    try:
        return parse_json(read_text(path))
    except ValueError as error:
        raise TaskError(f"{path} is {error}. Repair or fetch it again.") from None


def read_object(path: Path) -> dict[str, Any]:
    """A file of one JSON object, with its own keys in lower case."""
    try:
        return fold_keys(read_json(path))
    except ValueError as error:
        raise TaskError(f"{path}: {error}. Repair or fetch it again.") from None


def read_xml(path: Path) -> Element:
    """Tags are in lower case, without their namespace. Entities are refused."""
    from defusedxml import ElementTree

    text = re.sub(r"^\s*<\?xml[^>]*>", "", read_text(path, MAX_XML_BYTES))  # it is decoded now
    try:
        root: Element = ElementTree.fromstring(text)
    except (SyntaxError, ValueError) as error:
        raise TaskError(f"{path} is not valid XML: {error}. Repair or fetch it again.") from None
    for node in root.iter():
        node.tag = node.tag.rpartition("}")[2].lower()
    return root


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return shallow(lambda: tomllib.loads(read_text(path, MAX_TOML_BYTES)))
    except ValueError as error:
        raise TaskError(f"{path} is not valid TOML: {error}. Correct it.") from None


def parse_number(text: object, where: str) -> float:
    """A decimal comma is read, unless it might separate thousands."""
    written = str(text).strip()
    if re.fullmatch(r"-?\d+,\d+", written) and not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", written):
        written = written.replace(",", ".")
    try:
        value = float(written)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise TaskError(f"{where}: {written[:40]!r} is not a plain number. Write it as 1234.5.")
    return value


@dataclass(frozen=True)
class Row:
    """One row of a table. Keys are the `column_key` of each heading; values are stripped."""

    line: int
    cells: dict[str, str]
    headings: Sequence[str] = field(default=(), compare=False)
    """As they were written."""


def column_key(heading: str) -> str:
    """`Image ID` and `image-id` both give `image_id`."""
    return "_".join(heading.replace("-", " ").lower().split())


def read_table(path: Path, required: Sequence[str]) -> list[Row]:
    """Read a delimited table whose header, below any title rows, has the `required` columns."""
    text = f"{read_text(path)}\n{_LAST_ROW}"
    csv.field_size_limit(MAX_TEXT_BYTES)
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        for _, cells in zip(range(_HEADER_WITHIN_ROWS), reader, strict=False):
            header = [column_key(cell) for cell in cells]
            if set(required) <= set(header):
                return _rows(path, cells, [(reader.line_num, cells) for cells in reader])
    raise TaskError(f"{path} has no header row with the columns {', '.join(required)}. Add one.")


def _rows(path: Path, headings: list[str], lines: Sequence[tuple[int, list[str]]]) -> list[Row]:
    header = [column_key(heading) for heading in headings]
    if twice := next((key for key, count in Counter(header).items() if key and count > 1), None):
        raise TaskError(f"{path} has two columns named {twice}. Rename or remove one.")
    if not lines or lines[-1][1] != [_LAST_ROW]:
        where = f"after line {lines[-2][0]}" if len(lines) > 1 else "at its start"
        raise TaskError(f"{path} has a quote {where} that is never closed. Is the file cut short?")
    rows = ((line, _cells(path, header, line, raw)) for line, raw in lines[:-1])
    return [Row(line, cells, headings) for line, cells in rows if cells is not None]


def _cells(path: Path, header: list[str], line: int, raw: list[str]) -> dict[str, str] | None:
    cells = [cell.strip() for cell in raw]
    if not any(cells) or [column_key(cell) for cell in cells] == header:
        return None
    if any(cells[len(header) :]):
        raise TaskError(
            f"{path}, line {line}: {len(cells)} cells under {len(header)} columns. "
            "Quote each cell that holds the separator."
        )
    cells += [""] * (len(header) - len(cells))
    return dict(zip(header, cells, strict=False))
