"""The AutoMedBench authors' staged folders, with the ranges in `private/ground_truth.csv`."""

from __future__ import annotations

from pathlib import Path

from pydantic import Field

from tracks.core.dataset import Dataset, Request
from tracks.core.errors import TaskError
from tracks.core.task import Frozen
from tracks.enhancement.arrays import INPUT, REFERENCE, read_given
from tracks.enhancement.layouts.pairs import Pair, paired
from tracks.kit.downloads import require, staged_cases
from tracks.kit.text import parse_number, read_table


class StagedOptions(Frozen):
    data_range: float | None = Field(None, gt=0)
    max_drift: float | None = Field(None, gt=0)


def read(request: Request) -> Dataset:
    options = request.parse_options(StagedOptions)
    cases = staged_cases(request.source)
    if not cases:
        return Dataset([])
    pairs = []
    for own, hidden in cases:
        with request.guard(own.name):
            files = require(own / INPUT), require(hidden / REFERENCE)
            pairs.append(Pair(own.name, own.name, *files, read_given))
    public, private = (folder.parent for folder in cases[0])
    table = private / "ground_truth.csv"
    ranges = _ranges(table) if table.is_file() else {}
    known = {own.name.lower() for own, _ in cases}
    for name in ranges:
        if name.lower() not in known:
            with request.guard(name):
                require(public / name / INPUT)
    stated = set(ranges.values())
    single = next(iter(stated)) if len(stated) == 1 else None
    data_range = options.data_range or single or request.fields.get("data_range")
    if not data_range:
        raise TaskError(f"{table} gives no single data_range. Choose one with --set data_range=.")
    notes = []
    if data_range != single:
        notes.append(
            f"Every case is scored with the range {data_range:g}, which is not from {table}. "
            "The authors' scorer takes a range for each case, so its SSIM will differ."
        )
    return paired(request, pairs, lambda _: {"data_range": data_range}, options.max_drift, notes)


def _ranges(table: Path) -> dict[str, float]:
    ranges = {}
    for row in read_table(table, ("patient_id", "data_range")):
        where = f"{table}, line {row.line}"
        if (value := parse_number(row.cells["data_range"], where)) <= 0:
            raise TaskError(f"{where}: data_range is not above 0. Correct it.")
        ranges[row.cells["patient_id"]] = value
    return ranges
