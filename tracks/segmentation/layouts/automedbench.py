"""The `public/` and `private/` folders that the AutoMedBench authors' scripts stage."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np

from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.errors import TaskError
from tracks.kit.downloads import require, staged_cases
from tracks.segmentation.layouts.cases import binary, write_case
from tracks.segmentation.layouts.labels import by_value
from tracks.segmentation.layouts.maps import Legend, MapOptions, Mapped, read_maps
from tracks.segmentation.layouts.volumes import read_volume

_ORGAN_AND_LESION = {1: "organ", 2: "lesion"}
_MAP = "dseg.nii.gz"


def read(request: Request) -> Dataset:
    options = request.parse_options(MapOptions)
    cases = staged_cases(request.source)
    if any((private / _MAP).exists() for _, private in cases):
        maps = [Mapped(own.name, [own / "t2w.nii.gz"], hidden / _MAP) for own, hidden in cases]
        return read_maps(request, options, maps, Legend())
    labels = by_value(request, None if "labels" in request.fields else _ORGAN_AND_LESION)
    if list(labels.names) != [1, 2]:
        raise TaskError(
            f"{request.source} holds an organ and a lesion. Give two --labels, in that order."
        )
    samples = []
    for public, private in cases:
        with request.guard(public.name):
            image = require(public / "ct.nii.gz")
            organ, lesion = (require(private / f"{name}.nii.gz") for name in ("organ", "lesion"))
            write = partial(_write, image, organ, lesion, options.same_grid)
            samples.append(Sample(public.name, public.name, image, write))
    note = "The authors' organ includes the lesion. Here a voxel has one label, so it does not."
    return Dataset(samples, labels.fields() | {"lesions": [2]}, [note])


def _write(
    path: Path, organ: Path, lesion: Path, same_grid: bool, public: Path, private: Path
) -> None:
    image = read_volume(path)
    mask = binary(organ, image, same_grid).astype(np.uint8)
    mask[binary(lesion, image, same_grid)] = 2
    write_case(public, private, image, mask)
