"""YOLO: for each image a text file with lines of `class x y width height`, in fractions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml

from tracks.core.dataset import Dataset, Request
from tracks.core.errors import TaskError
from tracks.core.task import Keyword
from tracks.detection.boxes import Box
from tracks.detection.layouts.classes import Mark
from tracks.detection.layouts.common import Entry, Options, assemble, split_in
from tracks.detection.layouts.pairing import Images
from tracks.kit.downloads import split_name
from tracks.kit.images import SUFFIXES
from tracks.kit.text import parse_number, read_text

_MAX_BYTES = 16 << 20
_NAME_LISTS = ("classes.txt", "labels.txt", "class_names.txt")
_NOT_LABELS = re.compile(
    r"(classes|class_names|labels|readme|licen[cs]e|requirements|trainval)(\..*)?", re.I
)
Settings = Mapping[Path, Mapping[str, Any]]
"""The keys of each YAML file that names classes."""


class YoloOptions(Options):
    exif: Annotated[Literal["upright", "stored"] | None, Keyword] = "upright"


def read(request: Request) -> Dataset:
    options = request.parse_options(YoloOptions)
    images, entries = Images(request, options), []
    texts = [
        path
        for path in images.files
        if path.suffix.lower() == ".txt" and not _NOT_LABELS.fullmatch(path.stem)
    ]
    lists = {path for path in texts if not images.has(path.stem) and _lists_images(path)}
    if len(lists) == len(texts):
        return Dataset([])
    settings = {path: keys for path in images.files if (keys := _settings(path))}
    names, labels = _names(request, images.files, settings)
    for path in request.each("Reading labels", [path for path in texts if path not in lists]):
        if image := images.beside(path):
            with request.guard(images.name(image)):
                entries.append(Entry(image, path, _marks(path, names), fractions=True))
    if empty := [entry.origin for entry in entries if not entry.marks]:
        images.notes.append(f"Took {len(empty)} empty label files as normal, such as {empty[0]}.")
    # Pictures at the top of a download are figures, unless the data lies there too.
    folders = {path.parent for path in images.files} - {request.source}
    entries = images.complete(entries, folders | {entry.image.parent for entry in entries})
    entries = images.with_splits(entries, _splits(images, settings, sorted(lists)))
    return assemble(
        replace(request, labels=labels), options, entries, images.notes, [*names.values()]
    )


def _lists_images(path: Path) -> bool:
    """By its first line, or by its name where that line is no box."""
    first = read_text(path, _MAX_BYTES).strip().partition("\n")[0].strip().lower()
    named = split_in(path) and not re.search(r"\d", path.stem) and len(first.split()) < 5
    return first.endswith(SUFFIXES) or bool(named)


def _splits(images: Images, settings: Settings, lists: Sequence[Path]) -> dict[str, set[Path]]:
    """What the settings name: folders, or lists of images. Else the lists named for a split."""
    splits: dict[str, set[Path]] = {}
    used = set()
    for origin, keys in settings.items():
        for key, given in keys.items():
            for name in given if isinstance(given, list) else [given]:
                if not (split := split_name(key)) or not isinstance(name, str) or not name:
                    continue
                if (place := _locate(name, origin, str(keys.get("path", "")))) is None:
                    _absent(images, origin, split, name)
                    continue
                used.add(place)
                within = {path for path in images.files if path.is_relative_to(place)}
                splits.setdefault(split, set()).update(
                    within if place.is_dir() else images.listed(place, split)
                )
    named = set(splits)
    for path in lists:
        if (split := split_in(path)) and split not in named and path not in used:
            splits.setdefault(split, set()).update(images.listed(path, split))
    return splits


def _absent(images: Images, origin: Path, split: str, name: str) -> None:
    """Exports name all three folders, even those that they leave empty. A list is not lost so."""
    if split == "test" and name.lower().endswith(".txt"):
        raise TaskError(f"{origin} names {name} as its test split, which is missing. Add it.")
    images.notes.append(f"{origin} names {name} as its {split} split, which is not there.")


def _locate(name: str, origin: Path, root: str) -> Path | None:
    """Settings hold the paths of the machine that wrote them, so the front comes off bit by bit."""
    own, above = ([p for p in re.split(r"[/\\]", text) if p.strip(".")] for text in (name, root))
    parts = [*above, *own]
    for start in range(len(parts)):
        path = origin.parent.joinpath(*parts[start:])
        # `test/images` must not shrink to `images`, which may hold every split.
        if path.exists() and not any(map(split_name, parts[len(above) : start])):
            return path
    return None


def _settings(path: Path) -> Mapping[str, Any]:
    if path.suffix.lower() not in (".yaml", ".yml"):
        return {}
    try:
        # Every value stays text: a class may be called `no` or `010`.
        document = yaml.load(read_text(path, _MAX_BYTES), yaml.BaseLoader)
    except RecursionError:
        raise TaskError(f"{path} is not valid YAML: it is nested too deep. Correct it.") from None
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        raise TaskError(f"{path} is not valid YAML: {cause}. Correct it.") from None
    pairs = document.items() if isinstance(document, dict) else ()
    keys = {key.strip().lower(): value for key, value in pairs}
    if "names" in keys and "kpt_shape" in keys:  # their lines would pass for polygons
        raise TaskError(f"{path} describes key points. Export the labels as boxes.")
    # Ultralytics' record of a training run has `val: true`, and names no classes.
    return keys if {"names", "nc", "train", "test"} & keys.keys() else {}


def _names(
    request: Request, files: Sequence[Path], settings: Settings
) -> tuple[dict[int, str], tuple[str, ...]]:
    """The name of each class number, and what is left of `--labels` to choose among names."""
    keyed = [[part.strip() for part in label.split("=", 1)] for label in request.labels]
    if keyed and all(len(pair) == 2 and pair[0].isdecimal() for pair in keyed):
        return {int(key): name for key, name in keyed}, ()
    listed = {path: names for path in files if (names := _listed(path, settings))}
    if listed:
        (first, names), *others = listed.items()
        if other := next((path for path, theirs in others if theirs != names), None):
            raise TaskError(
                f"{first} and {other} name the classes differently. Remove one, or give --labels "
                "0=name,1=name."
            )
        return names, request.labels
    if keyed and all(len(pair) == 1 for pair in keyed):
        return dict(enumerate(pair[0] for pair in keyed)), ()
    raise TaskError(
        f"{request.source} has no data.yaml or classes.txt to name its classes. Give them in order "
        "as --labels name,name."
    )


def _listed(path: Path, settings: Settings) -> dict[int, str]:
    if path.name.lower() in _NAME_LISTS or path.suffix.lower() == ".names":
        lines = filter(None, map(str.strip, read_text(path, _MAX_BYTES).splitlines()))
        return dict(enumerate(lines))
    if isinstance(names := settings.get(path, {}).get("names", ""), str):
        return {}
    try:
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return dict(sorted((int(key), name.strip()) for key, name in pairs))
    except (ValueError, AttributeError) as error:
        raise TaskError(f"{path}: cannot read `names`: {error}. Correct it.") from None


def _marks(path: Path, names: Mapping[int, str]) -> list[Mark]:
    marks = []
    for count, line in enumerate(read_text(path, _MAX_BYTES).splitlines(), 1):
        if not (cells := line.split()):
            continue
        where = f"{path}, line {count}"
        index, *values = (parse_number(cell, where) for cell in cells)
        if not index.is_integer() or int(index) not in names:
            raise TaskError(f"{where}: the class {index:g} has no name. Name it in --labels.")
        if any(abs(value) > 1.05 for value in values):
            raise TaskError(f"{where}: YOLO's values are fractions from 0 to 1. Correct the line.")
        marks.append(Mark(Box(names[int(index)], *_corners(values, where))))
    return list(dict.fromkeys(marks))


def _corners(values: Sequence[float], where: str) -> tuple[float, float, float, float]:
    if len(values) == 4:
        x, y, width, height = values
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if len(values) >= 6 and len(values) % 2 == 0:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    raise TaskError(f"{where}: not `class x y width height`, nor a polygon. Correct the line.")
