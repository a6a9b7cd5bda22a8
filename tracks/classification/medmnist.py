"""Read one of MedMNIST's `.npz` files. Its test split is scored, and `train` can be set aside."""

from __future__ import annotations

import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tracks.classification.labels import PICTURE, VOLUME
from tracks.classification.layouts import Entry, assemble
from tracks.core.dataset import Dataset, Request
from tracks.core.errors import TaskError
from tracks.core.task import Frozen
from tracks.kit.downloads import files_under
from tracks.segmentation.nifti import grid_of, write_nifti

MAX_BYTES = 8 << 30
"""Of one array, inflated. It is read whole, and only if a case of its split is used."""


class Options(Frozen):
    split: str = "test"


def _find(source: Path) -> Path:
    found = [source] if source.is_file() else [p for p in files_under(source) if p.suffix == ".npz"]
    if len(found) != 1:
        raise TaskError(f"{source} holds {len(found)} .npz files. Give one of them as --source.")
    return found[0]


def _array(path: Path, key: str) -> NDArray[Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo(f"{key}.npy").file_size > MAX_BYTES:
                raise TaskError(
                    f"{key} of {path} is over {MAX_BYTES >> 30} GiB. Take a smaller size."
                )
            with archive.open(f"{key}.npy") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
    except KeyError:
        raise TaskError(f"{path} has no {key}. Give a file of MedMNIST.") from None
    except TaskError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy each have their own
        raise TaskError(f"{path} is no whole .npz file ({error}). Download it again.") from None


def _save(
    path: Path, images: Callable[[], NDArray[Any]], count: int, row: int, public: Path
) -> None:
    stack = images()
    if len(stack) != count or stack.dtype != np.uint8 or stack.ndim not in (3, 4):
        raise TaskError(
            f"{path} has {stack.dtype} images of shape {stack.shape} for {count:,} labels. Each "
            "label needs one 8-bit image or volume."
        )
    image = stack[row]
    if image.ndim == 3 and image.shape[2] not in (1, 3):
        write_nifti(public / VOLUME, image, grid_of(image.shape, np.eye(4)))
    else:
        Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image).save(public / PICTURE)


def read(request: Request) -> Dataset:
    """Its classes are numbers. `--labels` names them: in order, or as `0=normal,1=pneumonia`."""
    path, scored = _find(request.source), request.parse_options(Options).split.strip().lower()
    entries, width, highest = [], 1, 0
    for split in dict.fromkeys((scored, "train")):
        labels = _array(path, f"{split}_labels")
        if labels.dtype.kind not in "iub" or not labels.size:
            raise TaskError(
                f"{split}_labels of {path} are not whole numbers. Give a file of MedMNIST."
            )
        labels = labels.reshape(len(labels), -1).astype(int)
        width, highest = labels.shape[1], max(highest, int(labels.max()))
        images = cache(partial(_array, path, f"{split}_images"))
        for row, marks in enumerate(labels):
            named = [str(n) for n in (np.flatnonzero(marks) if width > 1 else marks)]
            name, save = f"{split}-{row:06}", partial(_save, path, images, len(labels), row)
            entries.append(Entry(name, name, path, named, save, split == scored))
    known = [str(n) for n in range(width if width > 1 else highest + 1)]
    if request.labels and not any("=" in label or label.isdigit() for label in request.labels):
        if len(request.labels) != len(known):
            raise TaskError(f"{path} has {len(known)} classes. Give --labels as many names.")
        request = replace(request, labels=tuple(map("{}={}".format, known, request.labels)))
    return assemble(request, entries, width > 1, known)
