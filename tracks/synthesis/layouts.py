"""Read pairs of files of the same name, or SynthRAD's folder for each patient."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.errors import TaskError
from tracks.core.task import Frozen
from tracks.enhancement.layouts.common import top_folder
from tracks.kit.downloads import files_under
from tracks.kit.images import SUFFIXES
from tracks.kit.split import split_by_folder
from tracks.segmentation.grid import Array, Volume, reorientation
from tracks.segmentation.layouts.volumes import as_grey, read_scan
from tracks.segmentation.nifti import grid_of, write_nifti
from tracks.synthesis.volumes import INPUT, MASK, REFERENCE

CT = {"target": "CT", "value_range": (-1024.0, 3000.0), "unit": "HU"}
_SUFFIXES = (".nii", ".mha", ".mhd", ".nrrd", ".npy", *SUFFIXES)
_AIR_HU = -900


class Options(Frozen):
    source: str = ""
    target: str = ""
    """The two modalities, as the brief names them."""
    low: float = 0
    high: float | None = None
    data_range: float | None = Field(None, gt=0)


class PairOptions(Options):
    input: str = "input"
    reference: str = "reference"
    mask: str = ""
    """By default `mask`, if there is such a folder."""


@dataclass(frozen=True)
class Pair:
    name: str
    patient: str
    given: Path
    wanted: Path
    mask: Path | None


def _read(path: Path) -> Volume:
    if path.suffix.lower() == ".npy":
        try:
            voxels = np.load(path, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError):
            raise TaskError(f"{path} is not a whole .npy file. Save it again.") from None
        if voxels.ndim not in (2, 3) or voxels.dtype.kind not in "fiub":
            raise TaskError(f"{path} is not an array of numbers with 2 or 3 axes. Convert it.")
        volume = Volume(np.atleast_3d(voxels), grid_of(voxels.shape, np.eye(4)))
    else:
        volume = read_scan(path)
    voxels = as_grey(volume.voxels)
    if voxels.ndim != 3 or not np.isfinite(voxels).all():
        raise TaskError(f"{path} has several channels, or NaN. Save one channel of finite values.")
    stored = (
        voxels if voxels.dtype.itemsize <= 2 and voxels.dtype.kind in "iu" else np.float32(voxels)
    )
    return Volume(np.asarray(stored), volume.grid)


def _on_grid(path: Path, image: Volume, origin: Path) -> Array:
    other = _read(path)
    if (turn := reorientation(other.grid, image.grid)) is None:
        raise TaskError(
            f"{path} does not lie on the grid of {origin} (shapes {other.grid.shape} and "
            f"{image.grid.shape}). Register and resample one to the other."
        )
    return turn.applied(other.voxels)


def _write(pair: Pair, public: Path, private: Path) -> None:
    image = _read(pair.given)
    write_nifti(public / INPUT, image.voxels, image.grid)
    write_nifti(private / REFERENCE, _on_grid(pair.wanted, image, pair.given), image.grid)
    if pair.mask:
        mask = _on_grid(pair.mask, image, pair.given) > 0
        write_nifti(public / MASK, mask.astype(np.uint8), image.grid)


def _range_of(path: Path) -> dict[str, Any]:
    voxels = _read(path).voxels
    if voxels.min() < _AIR_HU:
        return CT
    if voxels.dtype == np.uint8:
        return {"value_range": (0.0, 255.0)}
    raise TaskError(
        f"The range of values that {path} can have is unknown, and SSIM depends on it. Give it, "
        "such as --set low=0 --set high=1."
    )


def _dataset(
    request: Request, options: Options, pairs: list[Pair], known: dict[str, Any]
) -> Dataset:
    fields = known | {key: name for key in ("source", "target") if (name := getattr(options, key))}
    if options.high is not None or options.data_range:
        high = options.low + options.data_range if options.data_range else options.high
        fields["value_range"] = (options.low, high)
    if pairs and "value_range" not in fields.keys() | request.fields.keys():
        fields = _range_of(pairs[0].wanted) | fields
    samples = [Sample(p.name, p.patient, p.given, partial(_write, p)) for p in pairs]
    return split_by_folder(Dataset(samples, fields), request.source)


def _by_name(folder: Path) -> dict[str, Path]:
    """Each image under `folder`, by its path in lower case and without the suffix."""
    found: dict[str, Path] = {}
    for path in files_under(folder):
        name = path.relative_to(folder).as_posix().lower().removesuffix(".gz")
        key = name.rpartition(".")[0]
        if name.endswith(_SUFFIXES) and found.setdefault(key, path) != path:
            raise TaskError(f"{found[key]} and {path} have the same name. Keep one.")
    return found


def read_pairs(request: Request) -> Dataset:
    options, pairs = request.parse_options(PairOptions), []
    masked = options.mask or "mask" * (request.source / "mask").is_dir()
    folders = [request.source / name for name in (options.input, options.reference, masked) if name]
    for folder in folders:
        if not folder.is_dir():
            raise TaskError(
                f"{folder} is missing. Name the folders with --set input= and reference=."
            )
    sides = list(map(_by_name, folders))
    for key in sorted(sides[0].keys() | sides[1].keys()):
        with request.guard(key):
            for folder, side in zip(folders, sides, strict=True):
                if key not in side:
                    raise TaskError(
                        f"{folder} has no image named {key}. Add it, or remove its pair."
                    )
            mask = sides[2][key] if masked else None
            pairs.append(Pair(key, top_folder(Path(key)), sides[0][key], sides[1][key], mask))
    return _dataset(request, options, pairs, {})


def read_synthrad(request: Request) -> Dataset:
    """`mr` or `cbct`, with `ct` and `mask`, as .nii.gz (2023) or .mha (2025)."""
    options, files, pairs = request.parse_options(Options), _by_name(request.source), []
    kinds = {key.rpartition("/")[2] for key in files} & {"mr", "cbct"}
    if len(kinds) > 1:
        raise TaskError(f"{request.source} has both MR and CBCT. Give Task1 or Task2 as --source.")
    kind = min(kinds, default="mr")
    for key, path in files.items():
        if key.rpartition("/")[2] != kind:
            continue
        folder, name = key.removesuffix(kind), path.parent.name
        with request.guard(name):
            for other in ("ct", "mask"):
                if folder + other not in files:
                    raise TaskError(
                        f"{path.parent} has no {other}. Only SynthRAD's training sets have the CT."
                    )
            pairs.append(Pair(name, name, path, files[folder + "ct"], files[folder + "mask"]))
    return _dataset(request, options, pairs, CT | {"source": kind.upper()})
