"""Each trip exports a few random images with boxes, and returns how many came back changed."""

import contextlib
import io
import json
import os
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import Image

from benchmarks.round_trips.common import prepared

CLASSES = ("cyst", "solid mass", "no", "010")
_STEMS = ("scan_{}", "{}.dcm", "IMG {}.v2", "{}")
_DIGITS = 0.002
"""In pixels. YOLO's fractions have six digits."""


@dataclass(frozen=True)
class Drawn:
    name: str
    split: str
    pixels: np.ndarray
    boxes: list
    """Each is the class's number, x1, y1, x2 and y2."""


def random_images(rng, whole=False) -> list[Drawn]:
    """Two to test, the first with at least one box, and two to train on."""
    images, stem = [], rng.choice(_STEMS)
    for number, split in enumerate(("test", "test", "train", "val")):
        size = rng.integers(30, 200, 2)
        boxes = []
        for _ in range(rng.integers(number == 0, 5)):
            low = rng.uniform(0, size - 6)
            corners = np.round([*low, *rng.uniform(low + 4, size)], 0 if whole else 2)
            boxes.append((int(rng.integers(len(CLASSES))), *corners.tolist()))
        pixels = rng.integers(0, 255, (size[1], size[0], 3), np.uint8)
        images.append(Drawn(stem.format(number), split, pixels, boxes))
    return images


def changed(scored, source: Path, layout: str, **options) -> int:
    """Boxes that differ, are lost or need not be found, and images or classes that differ."""
    task, cases = prepared(source, "detection", layout, **options)
    found = {Path(name).stem: case for name, case in cases.items()}
    wrong = len(found.keys() ^ {image.name for image in scored}) + (task.spec.classes != CLASSES)
    for image in (image for image in scored if image.name in found):
        boxes = json.loads((found[image.name].private / "boxes.json").read_text())["boxes"]
        wrong += abs(len(boxes) - len(image.boxes))
        for label, *corners in image.boxes:
            wanted = dict(zip(("x1", "y1", "x2", "y2"), corners, strict=True))
            wrong += not any(
                box.keys() == {"class", *wanted}
                and box["class"] == CLASSES[label]
                and all(abs(box[key] - value) <= _DIGITS for key, value in wanted.items())
                for box in boxes
            )
    return wrong


def datumaro(form, layout, rng, source):
    """CVAT exports through Datumaro. In COCO, some of the objects are painted masks."""
    import datumaro as dm

    painted = form == "coco_instances"
    images, items = random_images(rng, whole=painted), []
    for image in images:
        shapes = []
        for number, (label, x1, y1, x2, y2) in enumerate(image.boxes, 1):
            keys = {"id": number, "label": label, "attributes": {"occluded": False}}
            if painted and rng.integers(2):
                inside = np.zeros(image.pixels.shape[:2], bool)
                inside[int(y1) : int(y2), int(x1) : int(x2)] = True
                keys["attributes"]["is_crowd"] = True
                shapes.append(dm.Mask(inside, **keys))
            else:
                shapes.append(dm.Bbox(x1, y1, x2 - x1, y2 - y1, **keys))
        media = dm.Image.from_numpy(image.pixels, ext=".png")
        items.append(
            dm.DatasetItem(image.name, subset=image.split, media=media, annotations=shapes)
        )
    dataset = dm.Dataset.from_iterable(items, categories=list(CLASSES))
    extra = {"label_map": "source"} if layout == "voc" else {}
    dataset.export(str(source), form, save_media=True, **extra)
    return changed(images[:2], source, layout, unlabelled="normal")  # VOC: no box, no file


def ultralytics(rng, source):
    """Its converter writes the labels, and `autosplit` the lists."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0")
    os.environ.setdefault("YOLO_CONFIG_DIR", tempfile.gettempdir())
    from ultralytics.data.converter import convert_coco
    from ultralytics.data.split import autosplit

    images = sorted(random_images(rng), key=lambda image: image.name)
    for image in images:
        image.boxes.append((0, 1.0, 2.0, 8.5, 9.5))  # it writes no file for an image without one
    coco = {
        "images": [
            {"id": n, "file_name": f"{i.name}.png"}
            | dict(zip(("height", "width"), i.pixels.shape, strict=False))
            for n, i in enumerate(images)
        ],
        "annotations": [
            {"image_id": n, "category_id": label + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for n, image in enumerate(images)
            for label, x1, y1, x2, y2 in image.boxes
        ],
    }
    (source.parent / "all.json").write_text(json.dumps(coco))
    with contextlib.redirect_stdout(io.StringIO()):
        convert_coco(str(source.parent), str(source), cls91to80=False)
        (source / "images/all").mkdir(parents=True, exist_ok=True)
        for image in images:
            Image.fromarray(image.pixels).save(source / f"images/all/{image.name}.png")
        autosplit(source / "images", (0.3, 0.2, 0.5))
    keys = {"names": dict(enumerate(CLASSES))}
    if rng.integers(2):
        keys |= {"path": "/home/someone/data", "test": "autosplit_test.txt"}
    (source / "data.yaml").write_text(yaml.safe_dump(keys))
    listed = {Path(line).stem for line in (source / "autosplit_test.txt").read_text().splitlines()}
    return changed([image for image in images if image.name in listed], source, "yolo")


def labelme(rng, source):
    """In the form of its example script `labelme2voc.py`, which its package leaves out."""
    images = random_images(rng)
    for folder in ("JPEGImages", "Annotations", "AnnotationsVisualization"):
        (source / folder).mkdir(parents=True)
    (source / "class_names.txt").write_text("\n".join(("_background_", *CLASSES)))
    for image in images:
        Image.fromarray(image.pixels).save(source / f"JPEGImages/{image.name}.jpg")
        Image.new("RGB", (9, 9)).save(source / f"AnnotationsVisualization/{image.name}.jpg")
        root = ElementTree.Element("annotation")
        sides = zip(("height", "width", "depth"), image.pixels.shape, strict=True)
        _children(ElementTree.SubElement(root, "size"), sides)
        for label, *corners in image.boxes:
            node = ElementTree.SubElement(root, "object")
            _children(node, (("name", CLASSES[label]), ("difficult", "")))
            tags = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
            _children(ElementTree.SubElement(node, "bndbox"), tags)
        ElementTree.ElementTree(root).write(source / f"Annotations/{image.name}.xml")
    return changed(images, source, "voc")


def _children(parent, pairs):
    for tag, value in pairs:
        ElementTree.SubElement(parent, tag).text = str(value)


TRIPS = {
    "coco-datumaro": partial(datumaro, "coco_instances", "coco"),
    "voc-datumaro": partial(datumaro, "voc", "voc"),
    "yolo-datumaro": partial(datumaro, "yolo", "yolo"),
    "ultralytics-datumaro": partial(datumaro, "yolo_ultralytics", "yolo"),
    "yolo-ultralytics": ultralytics,
    "voc-labelme": labelme,
}
