"""The AutoMedBench authors' staged folders, `public/` and `private/`."""

from __future__ import annotations

from pathlib import Path

from tracks.core.dataset import Dataset, Request
from tracks.core.errors import TaskError
from tracks.detection.boxes import BOXES, CORNERS, IMAGE, Box
from tracks.detection.layouts.classes import Mark
from tracks.detection.layouts.common import Entry, MergeOptions, assemble, stated_size
from tracks.kit.downloads import require, staged_cases
from tracks.kit.text import fold_keys, parse_number, read_object


class StagedOptions(MergeOptions):
    merge: bool | None = None
    """Whether to merge overlapping boxes. By default only VinDr's, which several readers drew."""


def read(request: Request) -> Dataset:
    options = request.parse_options(StagedOptions)
    cases = staged_cases(request.source)
    entries = []
    for public, private in cases:
        with request.guard(public.name):
            entries.append(_entry(require(public / IMAGE), require(private / BOXES)))
    merge = options.merge
    if merge is None:
        merge = any(public.name.upper().startswith("VINDR") for public, _ in cases) or all(
            mark.box.label.lower() == "abnormality" for entry in entries for mark in entry.marks
        )
    if not merge:  # crowded cells overlap, and each is an object of its own
        return assemble(request, options.model_copy(update={"merge_iou": 1.0}), entries, [])
    note = "Overlapping boxes of a class were merged as one lesion; --set merge=false keeps them."
    return assemble(request, options, entries, [note])


def _entry(image: Path, path: Path) -> Entry:
    document = read_object(path)
    try:
        marks = []
        for box in map(fold_keys, document["boxes"]):
            x1, y1, x2, y2 = (parse_number(box[corner], str(path)) for corner in CORNERS)
            marks.append(Mark(Box(box["class"].strip(), x1, y1, x2, y2)))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise TaskError(
            f'{path} needs "boxes", each with class, x1, y1, x2 and y2. Stage the case again.'
        ) from None
    return Entry(image, path, marks, stated_size(document.get, path))
