"""Rows of CSV, JSON, JSONL and Parquet tables."""

from __future__ import annotations

import ast
import base64
import errno
import hashlib
import os
import re
import tempfile
import unicodedata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tracks.core.errors import TaskError, load_extra
from tracks.core.task import Frozen, is_hidden
from tracks.kit.downloads import same_split, split_name
from tracks.kit.text import column_key, parse_json, read_table, read_text, shallow

MAX_PARQUET_BYTES = 8 << 30
"""Of one file, inflated. Its embedded images pass through a temporary file."""
PATIENT_COLUMNS = ("patient", "patient_id", "subject_id", "deid_patient_id", "video_id")
_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv")
_NOT_TABLES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_IMAGE_COLUMN = re.compile(
    r"(?:image|img)s?(?:_(?:name|path|file)s?)?|file_?name|image_?(\d+)|figure_(?:name|path)"
)
# No file name is this long. A shorter text counts only if it opens as a JPEG, a PNG or a GIF does.
_BASE64 = re.compile(
    r"(?:data:image/[\w.+-]+;base64,|(?=/9j/|iVBORw0K|R0lGOD|[\w+/\n]{256}))([A-Za-z0-9+/\n]+)=*"
)
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_SHARD = re.compile(r"(.*-)(\d{5})(-of-(\d{5}))")


class TableOptions(Frozen):
    """The `--set` options of every layout named `table`."""

    table: str = ""
    """A glob under the source."""
    split: str = "test"
    images: str = ""
    image_column: str = ""


def unpacked(cell: Any) -> Any:
    """A list or a map that a cell holds as JSON, or as Python or NumPy print it; else the cell."""
    if not isinstance(cell, str) or not (text := cell.strip()).startswith(("[", "{", "(")):
        return cell
    with suppress(ValueError):
        return parse_json(text)
    if re.fullmatch(rf"\[(?:\s*(?:{_QUOTED}))+\s*\]", text):  # Python would join these into one
        text = f"[{','.join(re.findall(_QUOTED, text))}]"
    with suppress(ValueError, SyntaxError, TypeError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of LaTeX's backslashes
        value = shallow(lambda: ast.literal_eval(text))
        if isinstance(value, list | tuple | dict):
            return list(value) if isinstance(value, tuple) else value
    return cell


class Embedded:
    """A file that a cell held. It waits in `spool`, so that a large table needs little memory."""

    def __init__(self, content: bytes, spool: IO[bytes]) -> None:
        self.digest = hashlib.sha256(content).hexdigest()
        self._spool, self._start, self._size = spool, spool.tell(), len(content)
        spool.write(content)
        spool.flush()

    def __bytes__(self) -> bytes:
        return os.pread(self._spool.fileno(), self._size, self._start)


Picture = str | bytes | Embedded
"""A file's name, or its content."""


@dataclass(frozen=True)
class Record:
    """One row. Keys are the `column_key` of each heading."""

    table: Path
    place: str
    cells: Mapping[str, Any]
    headings: Sequence[str] = ()
    """As they were written."""

    def error(self, cause: str) -> TaskError:
        return TaskError(f"{self.table}, {self.place}: {cause}. Correct or remove that row.")

    def text(self, *columns: str) -> str:
        """The first of these cells that is not empty, as text."""
        for column in map(column_key, columns):
            value = self.cells.get(column)
            if isinstance(value, bool):
                return "yes" if value else "no"
            if isinstance(value, list | dict | Embedded):
                raise self.error(f"`{column}` must be one text or number")
            if value is not None and value == value and (text := str(value).strip()):  # not NaN
                return text.encode(errors="replace").decode()
        return ""

    def keyword(self, column: str) -> str:
        """A cell such as `Test.` or `CLOSED `, in plain lower case."""
        return unicodedata.normalize("NFKC", self.text(column)).lower().strip(" .")

    def in_split(self, wanted: str) -> bool | None:
        """None for a row that names no split."""
        return same_split(split, wanted) if (split := self.keyword("split")) else None

    def required(self, *columns: str) -> str:
        if text := self.text(*columns):
            return text
        raise self.error(f"no `{'` or `'.join(columns)}`")

    def images(self, column: str = "") -> list[Picture]:
        """File names or embedded files, from `column` or from every column named like an image."""
        found = ((key, _IMAGE_COLUMN.fullmatch(key)) for key in self.cells)
        named = sorted((int(match[1] or -1), key) for key, match in found if match)
        numbered = [key for number, key in named if number >= 0]
        # `image` and `image_name` describe the same picture; `image_1` and `image_2` do not.
        choices = [[column_key(column)]] if column else [numbered, *([key] for _, key in named)]
        for keys in choices:
            if images := [image for key in keys for image in self._images(self.cells.get(key))]:
                return images
        raise self.error(f"no image in `{column or 'image'}`")

    def _images(self, value: Any) -> Iterator[Picture]:
        value = unpacked(value)
        if isinstance(value, list):
            yield from (image for item in value for image in self._images(item))
        elif isinstance(value, dict):
            held = (value.get(key) for key in ("bytes", "path", "image_path", "file_name"))
            yield from self._images(next(filter(None, held), None))
        elif isinstance(value, Embedded):
            yield value
        elif value is not None and (name := str(value).strip()):
            try:
                coded = _BASE64.fullmatch(name)
                yield base64.b64decode(f"{coded[1]}==") if coded else name
            except ValueError:
                raise self.error("its image in base64 is cut short") from None


def find_tables(source: Path, pattern: str, split: str) -> list[Path]:
    """`source` itself, or its tables that match `pattern`, or else those named for `split`."""
    if source.is_file():
        return [source]
    if Path(pattern).is_absolute():
        raise TaskError(f"--set table={pattern} must be relative to --source. Shorten it.")
    try:
        found = list(source.glob(pattern or "**/*"))
    except (ValueError, IndexError):
        raise TaskError(f"--set table={pattern} is not a glob. Write it as **/*.csv.") from None
    tables = sorted(
        path
        for path in found
        if path.suffix.lower() in _SUFFIXES and path.name not in _NOT_TABLES
        if not any(map(is_hidden, path.relative_to(source).parts))
    )
    if not tables:
        wanted = pattern or "JSON, JSONL, Parquet or CSV table"
        raise TaskError(
            f"{source} holds no {wanted}. Check --source, or name one with --set table=."
        )
    if not pattern:
        tables = [table for table in tables if _named_for(split, table)] or tables
        kinds = {(t.parent, m[1] if (m := _SHARD.match(t.name)) else t.name) for t in tables}
        if len(kinds) > 1:
            names = ", ".join(str(table.relative_to(source)) for table in tables[:4])
            raise TaskError(
                f"{source} holds several tables ({names}). Choose with --set table=GLOB."
            )
    _require_all_shards(tables)
    return tables


def _named_for(split: str, table: Path) -> bool:
    return any(same_split(word, split) for word in re.split(r"[\W_]", table.stem))


def _require_all_shards(tables: Sequence[Path]) -> None:
    for table in tables:
        shard = _SHARD.match(table.name)
        for number in range(int(shard[4])) if shard else ():
            assert shard is not None
            stem = f"{shard[1]}{number:05}{shard[3]}"
            if not any(path.name.startswith(stem) for path in table.parent.iterdir()):
                raise TaskError(f"{table.parent / stem}{table.suffix} is missing. Download it.")


def read_records(path: Path, columns: Sequence[str]) -> Iterator[Record]:
    """The rows of a table that must have one of `columns`. Its suffix gives its format."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        rows = _parquet_rows(path)
    elif suffix in (".json", ".jsonl", ".ndjson"):
        rows = _json_rows(path, columns)
    else:
        rows = _delimited_rows(path, columns)
    for place, row in rows:
        if not isinstance(row, dict):
            raise Record(path, place, {}).error("not an object with named columns")
        cells = {column_key(str(key)): value for key, value in row.items()}
        record = Record(path, place, cells, [str(key).strip() for key in row])
        if len(record.cells) < len(row):
            raise record.error("a column is given twice, in two spellings")
        yield record


def _json_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[str, Any]]:
    text = read_text(path)
    try:
        document = parse_json(text)
    except ValueError as error:  # either suffix is used for either form
        if re.match(r"\s*(?:\[|\{\s*\n)", text) or "\n" not in text.strip():
            raise TaskError(f"{path} is {error}. Repair or fetch it again.") from None
        return _json_lines(path, text)
    keys = set(map(column_key, columns))
    return (
        iter([("line 1", document)]) if _is_row(document, keys) else _entries(path, document, keys)
    )


def _is_row(value: Any, columns: set[str]) -> bool:
    return isinstance(value, dict) and not columns.isdisjoint(map(column_key, value))


def _rows_of(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, list):
        value = dict(enumerate(value, 1))
    return [(f"entry {key}", row) for key, row in value.items()] if isinstance(value, dict) else []


def _entries(path: Path, document: Any, columns: set[str]) -> Iterator[tuple[str, Any]]:
    """Of a list of rows, or of an object that holds them by id, by split, or under one key."""

    def has_rows(value: Any) -> bool:
        return any(_is_row(row, columns) for _, row in _rows_of(value))

    if isinstance(document, list) or has_rows(document):
        yield from _rows_of(document)
        return
    held = document.items() if isinstance(document, dict) else ()
    parts = {key: _rows_of(value) for key, value in held if has_rows(value)}
    if not parts:
        raise TaskError(f"{path} holds no rows with `{'` or `'.join(sorted(columns))}`. Check it.")
    for key, rows in parts.items():
        for place, row in rows:
            if isinstance(row, dict) and (len(parts) > 1 or split_name(key.strip())):
                row = row if _is_row(row, {"split"}) else row | {"split": key}
            yield f"{place} of {key}", row


def _json_lines(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield f"line {number}", parse_json(line.lstrip("\ufeff"))
        except ValueError as error:
            raise TaskError(
                f"{path}, line {number} is {error}. The file must be one list of "
                "objects, or one object per line. Repair it, or download it again."
            ) from None


def _delimited_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[str, Any]]:
    errors = []
    for column in columns:
        try:
            rows = read_table(path, [column_key(column)])
        except TaskError as error:
            if "no header row" not in str(error):
                raise
            errors.append(error)
        else:
            written = {column_key(heading): heading for row in rows[:1] for heading in row.headings}
            return ((f"line {r.line}", {written[k]: v for k, v in r.cells.items()}) for r in rows)
    raise errors[0]


def _parquet_rows(path: Path) -> Iterator[tuple[str, Any]]:
    pyarrow = load_extra("pyarrow", "parquet", f"Reading {path}")
    load_extra("pyarrow.parquet", "parquet", f"Reading {path}")
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(group.total_byte_size for group in groups) > MAX_PARQUET_BYTES:
                raise TaskError(f"{path} inflates to over {MAX_PARQUET_BYTES >> 30} GiB. Split it.")
            batches = (
                batch
                for group in range(file.num_row_groups)  # or it reads ahead through the file
                for batch in file.iter_batches(16, [group], use_threads=False)
            )
            spool = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as its images)
            rows = (_spooled(row, spool) for batch in batches for row in batch.to_pylist())
            yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except (pyarrow.ArrowException, OSError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise TaskError(
            f"{path} is not a whole Parquet file ({error}). Download it again; a Git clone needs "
            "`git lfs pull`."
        ) from None


def _spooled(value: Any, spool: IO[bytes]) -> Any:
    if isinstance(value, dict):
        return {key: _spooled(item, spool) for key, item in value.items()}
    if isinstance(value, list):
        return [_spooled(item, spool) for item in value]
    return (Embedded(value, spool) if value else None) if isinstance(value, bytes) else value
