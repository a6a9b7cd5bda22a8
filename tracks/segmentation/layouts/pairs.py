"""An image and a label map per case, found by two patterns: KiTS, FeTA, AeroPath, PANTHER."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from tracks.core.dataset import Dataset, Request
from tracks.core.errors import TaskError
from tracks.kit.downloads import patient_in
from tracks.kit.split import split_by_folder
from tracks.kit.text import read_text
from tracks.segmentation.layouts.cases import expected, find, find_root
from tracks.segmentation.layouts.maps import Legend, MapOptions, Mapped, read_maps

_KITS_LABELS = {1: "kidney", 2: "tumour"}
_KITS_FIRST_TEST = 210
"""KiTS19 published images, but no masks, for cases 210 to 299."""


class PairOptions(MapOptions):
    image: str = "images/{case}.nii.gz"
    mask: str = "labels/{case}.nii.gz"
    patient: re.Pattern[str] | None = None


class KitsOptions(PairOptions):
    image: str = "{case}/imaging.nii.gz"
    mask: str = "{case}/segmentation.nii.gz"


def read(request: Request) -> Dataset:
    return _read(request, request.parse_options(PairOptions), None, set())


def read_kits(request: Request) -> Dataset:
    legend = Legend(names=None if "labels" in request.fields else _KITS_LABELS)
    unlabelled = {f"case_{number:05}" for number in range(_KITS_FIRST_TEST, 300)}
    return _read(request, request.parse_options(KitsOptions), legend, unlabelled)


def _read(
    request: Request, options: PairOptions, legend: Legend | None, unlabelled: set[str]
) -> Dataset:
    root = find_root(request.source, options.image, options.mask)
    masks = {case: path for (case, _), path in find(root, options.mask).items()}
    taken = set(masks.values())
    images = {case: p for (case, _), p in find(root, options.image).items() if p not in taken}
    left_out = (images.keys() - masks.keys()) & unlabelled
    cases = [
        Mapped(
            case,
            [images.get(case) or expected(root, options.image, case)],
            masks.get(case) or expected(root, options.mask, case),
            patient_in(case, options.patient),
        )
        for case in sorted((images.keys() | masks.keys()) - left_out)
    ]
    dataset = read_maps(request, options, cases, legend or _legend(root))
    if left_out:
        note = f"Left out {len(left_out)} test cases, whose masks are not public."
        dataset = replace(dataset, notes=[note, *dataset.notes])
    return split_by_folder(dataset, root)


def _legend(root: Path) -> Legend:
    """labelme lists a name for each value from 0, and CVAT `name:r,g,b::`."""
    if (path := root / "class_names.txt").is_file() and _lines(path)[:1] == ["_background_"]:
        return Legend(path, dict(enumerate(_lines(path))))
    if not (path := root / "labelmap.txt").is_file():
        return Legend()
    try:
        rows = [line.rsplit(":", 3)[:2] for line in _lines(path) if not line.startswith("#")]
        background = [row for row in rows if row[0] == "background"] or [["background", "0,0,0"]]
        rows = background + [row for row in rows if row[0] != "background"]
        colours = [tuple(map(int, colour.split(","))) for _, colour in rows]
    except ValueError:
        raise TaskError(f"{path} needs lines of `name:r,g,b::`. Export it again.") from None
    return Legend(path, dict(enumerate(name for name, _ in rows)), colours)


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]
