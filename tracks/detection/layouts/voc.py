"""Pascal VOC: one XML file for each image, and optional lists under `ImageSets/Main`."""

from __future__ import annotations

from pathlib import Path
from xml.etree.ElementTree import Element

from tracks.core.dataset import Dataset, Request
from tracks.core.errors import TaskError
from tracks.detection.boxes import Box
from tracks.detection.layouts.classes import Mark, upright
from tracks.detection.layouts.common import Entry, Options, assemble, stated_size
from tracks.detection.layouts.pairing import Images
from tracks.kit.downloads import split_name
from tracks.kit.text import parse_number, read_text, read_xml

_DIFFICULT = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class VocOptions(Options):
    one_based: bool = False
    """Whether corners count whole pixels from 1, as in the original VOC data."""


def read(request: Request) -> Dataset:
    options = request.parse_options(VocOptions)
    images, entries = Images(request, options), []
    files = [path for path in images.files if path.suffix.lower() == ".xml"]
    for path in request.each("Reading annotations", files):
        # The name inside the file goes stale when files are renamed; the file's own does not.
        image = images.beside(path) if images.has(path.stem) else None
        with request.guard(images.name(image) if image else path.stem):
            root = read_xml(path)
            if root.tag != "annotation":
                images.notes.append(f"Left out {path}, which is not a Pascal VOC annotation.")
            elif image := image or images.beside(path):
                marks = [_mark(node, path, options) for node in root.findall("object")]
                sides = {node.tag: (node.text or "").strip() for node in root.findall("size/*")}
                entries.append(Entry(image, path, marks, stated_size(sides.get, path)))
    splits = _splits(images)
    entries = images.complete(entries, {entry.image.parent for entry in entries})
    entries = images.with_splits(entries, splits)
    return assemble(request, options, entries, images.notes, _declared(images.files))


def _mark(node: Element, path: Path, options: VocOptions) -> Mark:
    name, difficult = (node.findtext(tag, "").strip() for tag in ("name", "difficult"))
    if not name or difficult.lower() not in _DIFFICULT:
        raise TaskError(
            f"{path}: an <object> lacks its <name>, or <difficult> is not 0 or 1. Fix it."
        )
    x1, y1, x2, y2 = (
        parse_number(node.findtext(f"bndbox/{tag}", ""), f"{path}, <{tag}>")
        for tag in ("xmin", "ymin", "xmax", "ymax")
    )
    box = Box(name, x1 - options.one_based, y1 - options.one_based, x2, y2)
    for attribute in node.findall("attributes/attribute"):
        if attribute.findtext("name") == "rotation":
            box = upright(box, parse_number(attribute.findtext("value"), f"{path}, rotation"))
    return Mark(box._replace(ignore="difficult") if _DIFFICULT[difficult.lower()] else box)


def _splits(images: Images) -> dict[str, set[Path]]:
    splits: dict[str, set[Path]] = {}
    for path in images.files:
        split = split_name(path.stem)
        if split and [part.lower() for part in path.parts[-3:-1]] == ["imagesets", "main"]:
            splits.setdefault(split, set()).update(images.listed(path))
    return splits


def _declared(files: list[Path]) -> list[str]:
    """labelme lists the classes as they are, and CVAT as `name:colour:parts:actions`."""
    names = []
    for path in files:
        if path.name.lower() in ("class_names.txt", "labelmap.txt"):
            lines = (line for line in read_text(path).splitlines() if not line.startswith("#"))
            fields = 3 if path.stem.lower() == "labelmap" else 0
            names += [line.rsplit(":", fields)[0] for line in lines if line.strip()]
    return names
