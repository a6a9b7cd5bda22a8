"""VinDr: a CSV table with one row for each box that a reader drew."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from tracks.core.dataset import Dataset, Request
from tracks.core.errors import TaskError
from tracks.detection.boxes import Box, class_key
from tracks.detection.layouts.classes import Mark
from tracks.detection.layouts.common import (
    Entry,
    MergeOptions,
    assemble,
    stated_size,
)
from tracks.detection.layouts.pairing import Images
from tracks.kit.downloads import split_name
from tracks.kit.text import Row, parse_number, read_table

_TABLE = re.compile(r"(?:annotations_)?(train|val|test)\.csv|annotations\.csv", re.I)
_CORNERS = ("x_min", "y_min", "x_max", "y_max")
_NORMAL = "no finding"


def read(request: Request) -> Dataset:
    options = request.parse_options(MergeOptions)
    images = Images(request, options)
    tables = {path: found[1] for path in images.files if (found := _TABLE.fullmatch(path.name))}
    if not tables:
        raise TaskError(
            f"{request.source} has no annotations_test.csv, annotations_train.csv, test.csv or "
            "train.csv. Complete the download."
        )
    # Only the scored split is read, so that nobody need download the other.
    splits = {path: split_name(name or "") for path, name in tables.items()}
    wanted = split_name(options.split or "test")
    chosen = [path for path in tables if wanted and splits[path] == wanted] or list(tables)
    if len(chosen) < len(tables):
        images.notes.append(f"Only {chosen[0].name} was read; --set split= chooses another.")
    entries = [entry for path in chosen for entry in _entries(request, path, splits[path], images)]
    others = {entry.image.parent for entry in entries} if len(chosen) == len(tables) else set()
    own = {
        e.image.parent for e in entries if split_name(e.image.parent.name) in (e.splits or [None])
    }
    return assemble(request, options, images.complete(entries, others | own), images.notes)


def _entries(request: Request, path: Path, split: str | None, images: Images) -> list[Entry]:
    rows: dict[str, list[Row]] = defaultdict(list)
    for row in read_table(path, ("image_id", "class_name", *_CORNERS)):
        if not row.cells["image_id"]:
            raise TaskError(f"{path}, line {row.line}: image_id is empty. Fill it in.")
        rows[row.cells["image_id"].lower()].append(row)
    entries = []
    splits = frozenset([split]) if split else None
    for name, own in rows.items():
        if image := images.claim(name, path):
            with request.guard(images.name(image)):
                drawn = [row for row in own if class_key(row.cells["class_name"]) != _NORMAL]
                marks = [_mark(row, path) for row in drawn]
                size = stated_size(own[0].cells.get, f"{path}, line {own[0].line}")
                entries.append(Entry(image, path, marks, size, splits=splits))
    return entries


def _mark(row: Row, path: Path) -> Mark:
    if not row.cells["class_name"]:
        raise TaskError(f"{path}, line {row.line}: class_name is empty. Fill it in.")
    x1, y1, x2, y2 = (
        parse_number(row.cells[key], f"{path}, line {row.line}, {key}") for key in _CORNERS
    )
    name, reader = row.cells["class_name"], row.cells.get("rad_id", "").lower()
    return Mark(Box(name, x1, y1, x2, y2), reader or None, class_key(name))
