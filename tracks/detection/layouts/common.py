"""What all readers share: options, splits, naming classes, and writing a case."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Annotated, Literal

from PIL import Image
from pydantic import Field

from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.errors import TaskError
from tracks.core.task import Frozen, Keyword
from tracks.detection.boxes import BOXES, IMAGE, Box, class_key, write_references
from tracks.detection.layouts.classes import Mark, merge_readers, name_classes
from tracks.kit.downloads import patient_in, split_name
from tracks.kit.images import is_turned, read_pixels, to_8bit
from tracks.kit.split import folder_split
from tracks.kit.text import parse_number

_OVERHANG = 0.05
"""Labelling tools let a box reach over the edge. Beyond this share it is for another image."""


class Options(Frozen):
    split: Annotated[str | None, Keyword] = None
    """The part to score, or `all`. By default `test` where there is one."""
    patient: re.Pattern[str] | None = None
    """Finds the patient in an image's path: its first group, or else the whole match."""
    positives: int | None = Field(None, ge=0)
    negatives: int | None = Field(None, ge=0)
    images: str = ""
    """The folder of the images, where others under `--source` have the same names."""
    unlabelled: Annotated[Literal["error", "skip", "normal"], Keyword] = "error"
    exif: Annotated[Literal["upright", "stored"] | None, Keyword] = None


class MergeOptions(Options):
    merge_iou: float = Field(0.3, gt=0, le=1)
    min_readers: int = Field(1, ge=1)


@dataclass(frozen=True)
class Entry:
    """One image with its boxes, as a layout gives them."""

    image: Path
    origin: Path
    """The file that holds the boxes."""
    marks: Sequence[Mark] = ()
    size: tuple[float, float] | None = None
    """The width and height that `origin` states."""
    fractions: bool = False
    splits: frozenset[str] | None = None
    """Those that the download puts it in. With None, its folder's name decides."""


def stated_size(cell: Callable[[str], object], where: object) -> tuple[float, float]:
    """An annotation's `width` and `height`, each 0 where it is not stated."""
    width, height = (parse_number(cell(side) or 0, str(where)) for side in ("width", "height"))
    return width, height


def split_in(path: Path) -> str | None:
    """The split in a name such as `instances_val2017.json` or `autosplit_test.txt`."""
    return next(filter(None, map(split_name, reversed(re.split(r"[_.-]", path.stem)))), None)


def assemble(
    request: Request,
    options: Options,
    entries: Sequence[Entry],
    notes: Sequence[str],
    declared: Sequence[str] = (),
) -> Dataset:
    """`declared` lists the classes that the layout names, whether or not a box has them."""
    if not entries:
        return Dataset([])
    notes, root = list(notes), request.source if request.source.is_dir() else request.source.parent
    found = [mark.box.label for entry in entries for mark in entry.marks]
    names = name_classes(request.labels, declared, found, request.source, notes)
    kept = []
    described = Counter(entry.image for entry in entries)
    for entry in entries:
        with request.guard(entry.image.relative_to(root).as_posix()):
            if described[entry.image] > 1:
                first, second, *_ = (e.origin for e in entries if e.image == entry.image)
                raise TaskError(
                    f"{first} and {second} both describe {entry.image}. Remove one, or add the "
                    "image that is missing."
                )
            kept.append(_cleaned(entry, names, options, notes))
    if not kept:
        return Dataset([])
    scored = _scored(kept, options, root, request.seed, notes)
    samples = []
    for entry in kept:
        name = entry.image.relative_to(root).as_posix()
        write = partial(_write, entry, options)
        patient = patient_in(name, options.patient)
        samples.append(Sample(name, patient, entry.origin, write, entry.image in scored))
    if len(notes) > 12:
        notes = [*notes[:10], f"... and {len(notes) - 11} more.", notes[-1]]
    return Dataset(samples, {"classes": list(dict.fromkeys(names.values()))}, notes)


def _cleaned(entry: Entry, names: dict[str, str], options: Options, notes: list[str]) -> Entry:
    marks = []
    for mark in entry.marks:
        box = mark.box
        if box.x2 < box.x1 or box.y2 < box.y1:
            raise TaskError(
                f"{entry.origin}: a box of {entry.image.name} ends before it begins: {box[1:5]}. "
                "Correct it."
            )
        if not box.area:
            notes.append(f"Left out a box without area in {entry.origin} ({entry.image.name}).")
        elif name := names.get(class_key(box.label)):
            marks.append(mark._replace(box=box._replace(label=name)))
    if isinstance(options, MergeOptions):
        marks = merge_readers(marks, options.merge_iou, options.min_readers)
    return replace(entry, marks=marks)


def _scored(
    entries: Sequence[Entry], options: Options, root: Path, seed: int, notes: list[str]
) -> set[Path]:
    splits = [
        {folder_split(e.image, root) or ""} if e.splits is None else e.splits for e in entries
    ]
    known = sorted({split for own in splits for split in own if split})
    wanted = options.split or ("test" if "test" in known else "all")
    wanted = split_name(wanted) or wanted
    chosen = [e for e, own in zip(entries, splits, strict=True) if wanted in ("all", *own)]
    if not chosen:
        choices = ", ".join(["all", *known])
        raise TaskError(f"{root} has no split {wanted!r}. Use --set split= with one of: {choices}.")
    if not options.split and wanted == "all" and len(known) > 1:
        notes.append(
            f"There is no test split, so {' and '.join(known)} are scored alike; --set split= "
            "chooses one."
        )
    if len(chosen) < len(entries):
        notes.append(
            f"Only the {wanted} split is scored ({len(chosen)} of {len(entries)} images); "
            "--set split=all scores any."
        )
    Random(seed).shuffle(chosen)
    positives, negatives = [e for e in chosen if e.marks], [e for e in chosen if not e.marks]
    return {e.image for e in positives[: options.positives] + negatives[: options.negatives]}


def _write(entry: Entry, options: Options, public: Path, private: Path) -> None:
    if options.exif is None and is_turned(entry.image):
        raise TaskError(
            f"{entry.image} is turned by an EXIF tag, which only some labelling tools apply. Say "
            "on which view the boxes were drawn: --set exif=upright, or exif=stored."
        )
    image = Image.fromarray(to_8bit(read_pixels(entry.image, upright=options.exif != "stored")))
    if entry.size and all(entry.size) and entry.size != image.size:
        raise TaskError(
            f"{entry.origin} is for an image of {entry.size[0]:g}×{entry.size[1]:g}, but "
            f"{entry.image} is {image.width}×{image.height}. Use the images that were labelled."
        )
    image.save(public / IMAGE, compress_level=3)
    write_references(
        private / BOXES, [_placed(mark.box, entry, image.size) for mark in entry.marks]
    )


def _placed(box: Box, entry: Entry, size: tuple[int, int]) -> Box:
    sides = size * 2
    corners = list(box[1:5])
    if entry.fractions:
        corners = [round(value * side, 6) for value, side in zip(corners, sides, strict=True)]
    x1, y1, x2, y2 = inside = [min(max(v, 0.0), s) for v, s in zip(corners, sides, strict=True)]
    far = any(abs(a - b) > _OVERHANG * s for a, b, s in zip(corners, inside, sides, strict=True))
    if far or x1 >= x2 or y1 >= y2 or max(x2, y2) <= 1:
        raise TaskError(
            f"{entry.origin}: the box {tuple(round(v, 2) for v in corners)} does not fit "
            f"{entry.image} ({size[0]}×{size[1]} pixels). Correct the box or its units, or use the "
            "images that were labelled."
        )
    return box._replace(x1=x1, y1=y1, x2=x2, y2=y2)
