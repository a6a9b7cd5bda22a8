"""Rows of CSV, JSON, JSONL and Parquet tables, and the images that their cells name or hold."""

from __future__ import annotations

import hashlib
import re
import tempfile
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from tracks.downloads import same_split
from tracks.errors import TaskError
from tracks.extras import load_extra
from tracks.task import Frozen, is_hidden
from tracks.text import column_key, parse_json, read_json, read_table, read_text

MAX_PARQUET_BYTES = 8 << 30
"""Of one file, inflated. Embedded images are held in memory."""
PATIENT_COLUMNS = ("patient", "patient_id", "subject_id", "deid_patient_id", "video_id")
_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv")
_NOT_TABLES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")
_IMAGE_COLUMN = re.compile(r"(?:image|img)s?(?:_(?:name|path|file)s?)?|file_?name|image_?(\d+)")
_IMAGE_FOLDERS = ("", "images", "imgs")
_SHARD = re.compile(r"(.*-)(\d{5})(-of-(\d{5}))")


class TableOptions(Frozen):
    """The `--set` options of every layout named `table`."""

    table: str = ""
    """A glob under the source."""
    split: str = "test"
    images: str = ""
    image_column: str = ""


@dataclass(frozen=True)
class Record:
    """One row. Keys are the `column_key` of each heading."""

    table: Path
    place: str
    cells: Mapping[str, Any]

    def error(self, cause: str) -> TaskError:
        return TaskError(f"{self.table}, {self.place}: {cause}. Correct or remove that row.")

    def text(self, *columns: str) -> str:
        """The first of these cells that is not empty, as text."""
        for column in map(column_key, columns):
            value = self.cells.get(column)
            if isinstance(value, bool):
                return "yes" if value else "no"
            if isinstance(value, list | dict | bytes):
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

    def images(self, column: str = "") -> list[str | bytes]:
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

    def _images(self, value: Any) -> Iterator[str | bytes]:
        if isinstance(value, list):
            yield from (image for item in value for image in self._images(item))
        elif isinstance(value, dict):
            yield from self._images(value.get("bytes") or value.get("path"))
        elif isinstance(value, bytes):
            yield value
        elif value is not None and (name := str(value).strip()):
            yield name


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
        rows = _json_rows(path)
    else:
        rows = _delimited_rows(path, columns)
    for place, row in rows:
        if not isinstance(row, dict):
            raise Record(path, place, {}).error("not an object with named columns")
        record = Record(path, place, {column_key(str(key)): value for key, value in row.items()})
        if len(record.cells) < len(row):
            raise record.error("a column is given twice, in two spellings")
        yield record


def _json_rows(path: Path) -> Iterator[tuple[str, Any]]:
    if not re.match(r"\s*\[", read_text(path)):  # either suffix is used for either form
        return _json_lines(path)
    return ((f"entry {number}", row) for number, row in enumerate(read_json(path), 1))


def _json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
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
            return ((f"line {row.line}", row.cells) for row in rows)
    raise errors[0]


def _parquet_rows(path: Path) -> Iterator[tuple[str, Any]]:
    pyarrow = load_extra("pyarrow", "parquet", f"Reading {path}")
    load_extra("pyarrow.parquet", "parquet", f"Reading {path}")
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(group.total_byte_size for group in groups) > MAX_PARQUET_BYTES:
                raise TaskError(f"{path} inflates to over {MAX_PARQUET_BYTES >> 30} GiB. Split it.")
            rows = (row for batch in file.iter_batches(256) for row in batch.to_pylist())
            yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except (pyarrow.ArrowException, OSError) as error:
        raise TaskError(
            f"{path} is not a whole Parquet file ({error}). Download it again; a Git clone needs "
            "`git lfs pull`."
        ) from None


def image_identity(image: str | bytes) -> str:
    return image if isinstance(image, str) else hashlib.sha256(image).hexdigest()


def image_folders(source: Path, table: Path, given: str) -> list[Path]:
    """Where a table's file names are looked up: in `given`, or else near the table."""
    root = source if source.is_dir() else source.parent
    if given:
        return [root / Path(given).expanduser()]
    return [near / name for near in dict.fromkeys((table.parent, root)) for name in _IMAGE_FOLDERS]


def copy_image(record: Record, image: str | bytes, folders: Sequence[Path], dest: Path) -> None:
    """Save a row's image as `dest`, without its metadata."""
    from tracks.images import copy_clean

    if isinstance(image, str):
        copy_clean(_locate(record, image, folders), dest)
        return
    with tempfile.NamedTemporaryFile() as file:
        file.write(image)
        file.flush()
        try:
            copy_clean(Path(file.name), dest)
        except TaskError:
            raise record.error("its embedded image cannot be read") from None


def _locate(record: Record, name: str, folders: Sequence[Path]) -> Path:
    relative = PurePosixPath(name.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts:
        raise record.error(f"the image {name!r} must be named relative to the folder of images")
    for folder in folders:
        if (folder / relative).is_file():
            return folder / relative
    for folder in (folder / relative.parent for folder in folders):
        files = folder.iterdir() if folder.is_dir() else ()
        same = [path for path in files if path.name.lower() == relative.name.lower()]
        if len(same) == 1:
            return same[0]
    raise TaskError(
        f"{record.table}, {record.place} names the image {name!r}, which is not in {folders[0]}. "
        "Unpack or download it, or give its folder with --set images=DIR."
    )
