"""The Medical Segmentation Decathlon: `dataset.json`, `imagesTr/` and `labelsTr/`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from tracks.core.dataset import Dataset, Request
from tracks.core.errors import TaskError
from tracks.kit.text import fold_keys, read_object
from tracks.segmentation.layouts.cases import find_root
from tracks.segmentation.layouts.maps import Legend, MapOptions, Mapped, read_maps

INDEX = "dataset.json"


def read_index(source: Path) -> tuple[Path, dict[str, Any]]:
    """`dataset.json` and its keys, in lower case."""
    path = source if source.is_file() else find_root(source, INDEX) / INDEX
    index = read_object(path)
    if not isinstance(index.get("labels"), dict):
        raise TaskError(f"{path} has no table `labels`. Check --source and --layout.")
    return path, index


def channel_names(path: Path, index: dict[str, Any]) -> list[str]:
    names = index.get("channel_names") or index.get("modality") or {}
    if not isinstance(names, dict) or not all(
        key.strip().isdecimal() and isinstance(name, str) for key, name in names.items()
    ):
        raise TaskError(f'{path}: write the channels as {{"0": "CT"}}.')
    return [names[key].strip() for key in sorted(names, key=int)]


def check_count(path: Path, index: dict[str, Any], found: int) -> None:
    if str(stated := index.get("numtraining", found)).strip().removesuffix(".0") != str(found):
        raise TaskError(
            f"{path} gives numTraining as {stated}, but there are {found} cases. Finish the "
            "download, or correct the number."
        )


def _paths(path: Path, place: str, entry: object) -> tuple[Path, Path]:
    """Of one case's image and its mask."""
    try:
        fields = fold_keys(entry)
        image, mask = (fields[key].strip().replace("\\", "/") for key in ("image", "label"))
    except (ValueError, KeyError, AttributeError):
        raise TaskError(f"{path}: {place} needs an `image` and a `label`.") from None
    return path.parent / image, path.parent / mask


def read(request: Request) -> Dataset:
    options = request.parse_options(MapOptions)
    path, index = read_index(request.source)
    if not isinstance(index.get("training"), list):
        raise TaskError(f"{path} has no list `training`. For nnU-Net's form, use --layout nnunet.")
    # The challenge's own `test` lists images alone. MONAI's data lists may add their labels.
    tests = index["test"] if isinstance(index.get("test"), list) else []
    tests = tests if all(isinstance(e, dict) and e.get("label") for e in tests) else []
    cases = []
    for part, entries in (("training", index["training"]), ("test", tests)):
        for number, entry in enumerate(entries, 1):
            image, mask = _paths(path, f"{part} case {number}", entry)
            name = image.name.removesuffix(".gz").rpartition(".")[0]
            cases.append(Mapped(name, [image], mask, test=part == "test" if tests else None))
    check_count(path, index, len(index["training"]))
    dataset = read_maps(request, options, cases, Legend(path, index["labels"]))
    notes = [f"Only the cases under `test` in {path.name} are scored."] if tests else []
    fields = {**dataset.fields, "channels": channel_names(path, index)}
    return replace(dataset, fields=fields, notes=[*notes, *dataset.notes])
