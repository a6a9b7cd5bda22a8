"""COCO: a JSON file with `images`, `annotations` and `categories`, or one for each split."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from tracks.core.dataset import Dataset, Request
from tracks.core.errors import TaskError
from tracks.core.task import Keyword
from tracks.detection.boxes import Box
from tracks.detection.layouts.classes import Mark, upright
from tracks.detection.layouts.common import (
    Entry,
    Options,
    assemble,
    split_in,
    stated_size,
)
from tracks.detection.layouts.pairing import Images
from tracks.kit.split import folder_split
from tracks.kit.text import parse_number, read_json


class CocoOptions(Options):
    annotations: str | None = None
    """The end of the JSON file's path, where the download has several."""
    level: int | None = None
    """Reads `categories_N` and `category_id_N`, as DENTEX names its levels."""
    iscrowd: Annotated[Literal["object", "crowd"] | None, Keyword] = None
    """What `iscrowd: 1` marks. CVAT sets it on every painted mask."""


def read(request: Request) -> Dataset:
    options = request.parse_options(CocoOptions)
    source, wanted = request.source, options.annotations
    if source.is_file():
        beside = source.parent.name.lower() == "annotations"
        source, wanted = source.absolute().parents[1 if beside else 0], source.name
    request = replace(request, source=source)
    images = Images(request, options)
    entries: list[Entry] = []
    classes: list[str] = []
    for path, split in _annotation_files(images.files, source, wanted).items():
        try:
            document = read_json(path)
            own = _entries(request, options, images, path, document)
            classes += _classes(document[f"categories{_suffix(options)}"], path)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise TaskError(f"{path} is not in COCO's format: {cause}. Correct it.") from None
        entries += [replace(entry, splits=frozenset([split]) if split else None) for entry in own]
    return assemble(request, options, entries, images.notes, classes)


def _suffix(options: CocoOptions) -> str:
    return "" if options.level is None else f"_{options.level}"


def _annotation_files(
    files: Sequence[Path], source: Path, wanted: str | None
) -> Mapping[Path, str | None]:
    """One file, or one for each split."""
    ending = f"/{wanted}".lower() if wanted else ".json"
    found = [path for path in files if f"/{path.as_posix()}".lower().endswith(ending)]
    if not found:
        raise TaskError(f"{source} holds no {wanted or 'JSON file'}. Complete the download.")
    # Captions and key points lie beside the boxes in COCO's own download.
    boxes = [path for path in found if path.name.lower().startswith("instances_")] or found
    if len(boxes) == 1:
        return {boxes[0]: None}
    splits = {path: split_in(path) or folder_split(path, source) for path in boxes}
    if len(set(splits.values()) - {None}) == len(boxes):
        return splits
    shown = ", ".join(path.relative_to(source).as_posix() for path in found[:6])
    raise TaskError(f"{source} has several JSON files. Choose with --set annotations=: {shown}.")


def _classes(categories: Sequence[Mapping[str, Any]], path: Path) -> list[str]:
    """Without the parents, which Roboflow lists too. One that has boxes is found by them."""
    parents = {c.get("supercategory") for c in categories if c.get("supercategory") != c["name"]}
    return [_name(category, path) for category in categories if category["name"] not in parents]


def _entries(
    request: Request, options: CocoOptions, images: Images, path: Path, document: Any
) -> list[Entry]:
    """The file lists its images, normal ones too, so other images are no sign of a loss."""
    categories = _by_id(document[f"categories{_suffix(options)}"], path)
    names = {key: _name(category, path) for key, category in categories.items()}
    pictures = _by_id(document["images"], path)
    items: dict[str, list[Any]] = {key: [] for key in pictures}
    for item in document["annotations"]:
        _named(items, item["image_id"], path).append(item)
    crowds = _means_crowds(options, document, path, images.notes)
    entries = []
    for key in request.each(f"Reading {path.name}", list(pictures)):
        if image := images.claim(pictures[key]["file_name"], path):
            with request.guard(images.name(image)):
                column = f"category_id{_suffix(options)}"
                marks = [_mark(i, _named(names, i[column], path), crowds, path) for i in items[key]]
                entries.append(Entry(image, path, marks, stated_size(pictures[key].get, path)))
    return entries


def _means_crowds(options: CocoOptions, document: Any, path: Path, notes: list[str]) -> bool:
    """Whether `iscrowd` has COCO's meaning. CVAT is told by two keys that only it writes so."""
    items = document["annotations"]
    flagged = [item for item in items if int(item.get("iscrowd") or 0)]
    if options.iscrowd or not flagged:
        return options.iscrowd == "crowd"
    painted = (
        any("attributes" in item for item in flagged)
        or all(picture.get("date_captured") == 0 for picture in document["images"])
        or len(flagged) == len(items)
    )
    notes.append(
        f"Took the {len(flagged)} annotations with iscrowd 1 in {path.name} as "
        + (
            "objects, since CVAT marks every painted mask so; --set iscrowd=crowd undoes that."
            if painted
            else "crowds, which need not be found. If each is one object, --set iscrowd=object."
        )
    )
    return not painted


def _by_id(items: Sequence[Mapping[str, Any]], path: Path) -> dict[str, Mapping[str, Any]]:
    keyed = {str(item["id"]): item for item in items}
    if len(keyed) < len(items):
        raise TaskError(f"{path} gives one id to two images or categories. Number them anew.")
    return keyed


def _name(category: Mapping[str, Any], path: Path) -> str:
    if category["name"] in (None, ""):
        raise TaskError(f"{path}: the category {category['id']!r} has no name. Give it one.")
    return str(category["name"])


def _named(items: Mapping[str, Any], key: object, path: Path) -> Any:
    if str(key) not in items:
        raise TaskError(f"{path}: an annotation refers to the unlisted id {key!r}. Correct it.")
    return items[str(key)]


def _mark(item: Mapping[str, Any], name: str, crowds: bool, path: Path) -> Mark:
    where = f"{path}, annotation {item.get('id')!r}"
    if not isinstance(item.get("bbox"), list) or len(item["bbox"]) != 4:
        raise TaskError(f"{where}: `bbox` is not [x, y, width, height]. Correct it.")
    x, y, width, height = (parse_number(value, where) for value in item["bbox"])
    crowd = crowds and int(item.get("iscrowd") or 0)
    box = Box(name, x, y, x + width, y + height, ignore="crowd" if crowd else "")
    attributes = item.get("attributes")
    turn = attributes.get("rotation") if isinstance(attributes, dict) else 0
    return Mark(upright(box, parse_number(turn or 0, where)))
