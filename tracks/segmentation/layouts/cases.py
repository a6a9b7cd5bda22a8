"""Find a download's cases by a pattern such as `{case}/imaging.nii.gz`, and write each."""

from __future__ import annotations

import glob
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tracks.core.errors import TaskError
from tracks.core.task import is_hidden, subfolders
from tracks.segmentation.grid import Array, Grid, Volume, reorientation
from tracks.segmentation.layouts.volumes import as_grey, read_scan, read_volume
from tracks.segmentation.nifti import write_nifti
from tracks.segmentation.spec import IMAGE, MASK, Options

_TOKEN = re.compile(r"(\{case\}|\{structure\}|\*)")
_NIFTI = ".nii.gz"
Key = tuple[str, str]
"""A case, and a structure where the pattern has one."""
WHOLE_WITHIN = 0.25
"""Wide enough for labels stored with a scale factor."""


def find(root: Path, pattern: str) -> dict[Key, Path]:
    """Letter case is ignored, `.nii.gz` also finds `.nii`, and hidden files are passed over."""
    if "{case}" not in pattern or pattern.startswith("/") or ".." in Path(pattern).parts:
        raise TaskError(f"The pattern {pattern!r} must lie under --source, and hold {{case}}.")
    wide, exact = _translate(pattern)
    found: dict[Key, Path] = {}
    for path in sorted(root.glob(wide)):
        relative = path.relative_to(root)
        match = exact.fullmatch(relative.as_posix())
        if not match or any(map(is_hidden, relative.parts)):
            continue
        key = (match["case"], match.groupdict().get("structure", ""))
        if found.setdefault(key, path) != path:
            raise TaskError(f"{found[key]} and {path} both match {pattern}. Keep one.")
    return found


def _translate(pattern: str) -> tuple[str, re.Pattern[str]]:
    """A glob that finds the files, and an expression that reads their names."""
    nifti = pattern.lower().endswith(_NIFTI)
    wide, exact = "", ""
    for part in _TOKEN.split(pattern[:-3] if nifti else pattern):
        name = part.strip("{}")
        if not _TOKEN.fullmatch(part):
            either = (f"[{c.lower()}{c.upper()}]" if c.isalpha() else glob.escape(c) for c in part)
            wide, exact = wide + "".join(either), exact + re.escape(part)
            continue
        wide = wide.removesuffix("*") + "*"
        if part == "*":
            exact += "[^/]*"
        else:
            exact += f"(?P={name})" if f"(?P<{name}>" in exact else f"(?P<{name}>[^/]+)"
    ending = (r"(?:\.gz)?", "*") if nifti else ("", "")
    return wide + ending[1], re.compile(exact + ending[0], re.IGNORECASE)


def find_root(source: Path, *patterns: str) -> Path:
    """`source`, or its one subfolder that holds the dataset, as after unpacking an archive."""

    def holds(folder: Path) -> bool:
        return any(next(folder.glob(_translate(pattern)[0]), None) for pattern in patterns)

    if holds(source):
        return source
    inner = [source / name for name in subfolders(source) if holds(source / name)]
    if len(inner) != 1:
        raise TaskError(
            f"{source} holds no {patterns[0]}. Give the folder that does as --source"
            + (f", such as {inner[0]}." if inner else ".")
            + " If your files are named otherwise, --set the patterns `image` and `mask`."
            * ("{case}" in patterns[0])
        )
    return inner[0]


def expected(root: Path, pattern: str, case: str, structure: str = "") -> Path:
    """Where a file that was not found should lie."""
    return root / pattern.replace("{case}", case).replace("{structure}", structure)


class GridOptions(Options):
    same_grid: bool = False
    """Take a mask of the image's shape voxel for voxel, whatever its header says."""


def read_onto(
    path: Path, image: Volume, same_grid: bool, read: Callable[[Path], Volume] = read_volume
) -> Array:
    """The file's voxels, flipped and swapped onto the image's grid."""
    volume, grid = read(path), image.grid
    voxels = as_grey(volume.voxels)
    if voxels.ndim > 3:
        raise TaskError(f"{path} has colours or layers. Save it with one number for each voxel.")
    if (same_grid or (image.raster and not volume.placed)) and volume.grid.shape == grid.shape:
        return voxels
    turn = reorientation(volume.grid, grid)
    if turn is None:
        raise TaskError(
            f"{path} (shape {volume.grid.shape}) is not on its image's grid (shape {grid.shape}). "
            "Resample it, or if only its header is wrong, give --set same_grid=true."
        )
    flipped = np.flip(voxels, tuple(np.flatnonzero(turn.flips).tolist()))
    return np.moveaxis(flipped, (0, 1, 2), turn.axes)


def read_channels(paths: Sequence[Path], same_grid: bool) -> Volume:
    first = read_scan(paths[0])
    if len(paths) == 1:
        return first
    others = [read_onto(path, first, same_grid, read_scan) for path in paths[1:]]
    return replace(first, voxels=np.stack([as_grey(first.voxels), *others], axis=-1))


def combine(grid: Grid, structures: Iterable[tuple[int, Array]], top: int) -> Array:
    """One label map of boolean masks. Where they overlap, the smaller structure keeps the voxel."""
    mask = np.zeros(grid.shape, np.min_scalar_type(top), order="F")
    sizes = np.zeros(top + 1)
    for label, inside in structures:
        index = np.flatnonzero(inside.ravel(order="F"))
        sizes[label] += len(index)
        flat = mask.reshape(-1, order="F")
        held = flat[index]
        flat[index[(held == 0) | (sizes[held] >= sizes[label])]] = label
    return mask


def binary(path: Path, image: Volume, same_grid: bool) -> Array:
    """A file that holds one structure, as 1 or as any other single value."""
    values = read_onto(path, image, same_grid)
    inside: Array = ~(np.abs(values) <= WHOLE_WITHIN) if values.dtype.kind == "f" else values != 0
    held = values[inside].astype(np.float32)
    if len(held) and not np.ptp(held) <= WHOLE_WITHIN:
        raise TaskError(f"{path} holds several values, so it is not one structure. Check the file.")
    return inside


def write_case(public: Path, private: Path, image: Volume, mask: Array) -> None:
    write_nifti(public / IMAGE, _compact(image.voxels), image.grid)
    write_nifti(private / MASK, mask, image.grid)


def _compact(voxels: Array) -> Array:
    """CT is often stored as floats. As int16 it loses nothing, and loads far quicker."""
    if voxels.dtype.kind == "b":
        return voxels.astype(np.uint8)
    if voxels.dtype == np.float16:  # NIfTI lacks it
        voxels = voxels.astype(np.float32)
    if voxels.dtype.itemsize > 2:
        with np.errstate(invalid="ignore"):
            small = voxels.astype(np.int16)
        if np.array_equal(small, voxels):
            return small
    return voxels
