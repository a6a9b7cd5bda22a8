"""Read a NIfTI file that nobody vouches for: its header first, then its voxels in blocks."""

from __future__ import annotations

import gzip
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from zlib_ng import gzip_ng, zlib_ng

from tracks.core.errors import InvalidOutput, TaskError
from tracks.segmentation.grid import Array, Grid, Reorientation, reorientation

MAX_VOXELS = 1 << 31
_MAX_PADDING = 16 << 20
"""Bytes allowed before the voxels, for extensions, and again after them."""
_BLOCK_BYTES = 1 << 19
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}


@dataclass(frozen=True, eq=False)
class Header:
    grid: Grid
    shape: tuple[int, ...]
    """As stored, with any channels."""
    dtype: np.dtype[Any]
    slope: float
    intercept: float
    offset: int

    @property
    def channels(self) -> int:
        return math.prod(self.shape[3:])


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedIOBase]:
    """Inflates by the content, since tools also write plain data under a `.gz` name."""
    try:
        with path.open("rb") as file:
            if file.peek(2)[:2] != b"\x1f\x8b":
                yield file
                return
            with gzip_ng.GzipNGFile(fileobj=file) as inflated:  # five times as quick as gzip
                yield inflated
    except (EOFError, zlib_ng.error, gzip.BadGzipFile):  # type: ignore[misc]  # its stub errs
        raise InvalidOutput("the gzip data is cut short or damaged") from None


@contextmanager
def task_file(path: Path) -> Iterator[None]:
    """A fault in a file of the task, or of a download, is the user's and not the agent's."""
    try:
        yield
    except (InvalidOutput, OSError) as error:
        raise TaskError(f"{path}: {error}. Repair the file, or download it again.") from None


def read_header(path: Path) -> Header:
    with _opened(path) as file:
        raw = file.read(544)
    fields: Any
    if len(raw) >= 348 and raw[344:347] == b"n+1":
        fields = nib.Nifti1Header(raw[:348], check=False)
    elif len(raw) >= 540 and raw[4:7] == b"n+2":
        fields = nib.Nifti2Header(raw[:540], check=False)
    else:
        raise InvalidOutput("not a NIfTI file")
    try:
        with np.errstate(all="ignore"):
            return _parse(fields)
    except (nib.spatialimages.HeaderDataError, KeyError, ValueError, OverflowError) as error:
        raise InvalidOutput(f"a damaged NIfTI header ({error})") from None


def _parse(fields: Any) -> Header:
    shape = tuple(int(n) for n in fields.get_data_shape())
    if not 2 <= len(shape) == fields["dim"][0] or min(shape) < 1:
        raise ValueError(f"shape {shape}")
    if math.prod(shape[:3]) > MAX_VOXELS:
        raise InvalidOutput(f"shape {shape} is over the limit of {MAX_VOXELS:,} voxels")
    offset = max(int(fields.get_data_offset()), fields.single_vox_offset)
    if offset > _MAX_PADDING:
        raise ValueError(f"voxels begin at byte {offset:,}")
    slope, intercept = fields.get_slope_inter()
    grid = _grid(fields, (*shape, 1)[:3])
    return Header(grid, shape, fields.get_data_dtype(), slope or 1.0, intercept or 0.0, offset)


def _grid(fields: Any, shape: tuple[int, ...]) -> Grid:
    # The repairs that nibabel makes on loading, so that we see the affine that an agent sees.
    sizes = np.abs(fields["pixdim"][1:4].astype(float))
    sizes[sizes == 0] = 1
    fields["pixdim"][:4] = [-1 if fields["pixdim"][0] == -1 else 1, *sizes]
    affine = np.array(fields.get_best_affine(), dtype=float)
    if shape[2] == 1 and not affine[:3, 2].any():
        affine[:3, 2] = np.cross(affine[:3, 0], affine[:3, 1])
    lengths = np.linalg.norm(affine[:3, :3], axis=0)
    # An oblique affine rounds 1 mm to 1.0000001, which would move voxels across NSD's tolerance.
    spacing = np.where(np.isclose(sizes, lengths, rtol=1e-4, atol=0), sizes, lengths)
    spacing *= _MM_PER_UNIT.get(int(fields["xyzt_units"]) & 7, 1.0)
    grid = Grid(shape, affine, tuple(spacing.tolist()))
    return replace(grid, qform=_second_affine(fields, grid), sform_code=int(fields["sform_code"]))


def _second_affine(fields: Any, grid: Grid) -> Array | None:
    if not (fields["qform_code"] and fields["sform_code"]):
        return None
    try:
        other = replace(grid, affine=np.array(fields.get_qform(), dtype=float))
    except ValueError:  # no rotation; nothing reads such a qform
        return None
    if not other.regular or np.allclose(other.affine, grid.affine, rtol=0, atol=1e-5):
        return None
    # With a qform that mirrors the sform, a mirrored mask could mean either.
    return other.affine if reorientation(other, grid) in (None, Reorientation()) else None


def image_grid(path: Path) -> Grid:
    """The grid of a task's image or reference."""
    with task_file(path):
        grid = read_header(path).grid
        if not grid.regular:
            raise InvalidOutput("its affine is singular or not finite")
    return grid


def read_blocks(path: Path, header: Header) -> Iterator[tuple[int, Array]]:
    """The stored values with the flat index of each block's first. Memory stays small."""
    width = header.dtype.itemsize
    total, step = header.grid.size * header.channels, _BLOCK_BYTES // width
    if path.stat().st_size > 1.01 * total * width + 2 * _MAX_PADDING:
        raise InvalidOutput("the file is far larger than its header says")
    with _opened(path) as file:
        file.read(header.offset)
        for start in range(0, total, step):
            wanted = min(step, total - start) * width
            raw = file.read(wanted)
            if len(raw) < wanted:
                raise InvalidOutput("the file ends before its last voxel")
            yield start, np.frombuffer(raw, header.dtype)
        # Reading to the end also verifies gzip's checksum.
        if file.read(1) and len(file.read(_MAX_PADDING)) == _MAX_PADDING:
            raise InvalidOutput("the file is far larger than its header says")


def read_image(path: Path) -> tuple[Array, Header]:
    """A task's image, with three axes or, for several channels, four."""
    with task_file(path):
        header = read_header(path)
        if header.dtype.kind not in "iuf":
            raise InvalidOutput("its voxels are colours or complex numbers; save one per channel")
        scaled = (header.slope, header.intercept) != (1, 0)
        dtype = np.dtype(np.float32) if scaled else header.dtype.newbyteorder("=")
        flat = np.empty(header.grid.size * header.channels, dtype)
        for start, block in read_blocks(path, header):
            values = block * header.slope + header.intercept if scaled else block
            flat[start : start + len(block)] = values
    shape = header.grid.shape + ((header.channels,) if header.channels > 1 else ())
    return flat.reshape(shape, order="F"), header


def write_nifti(path: Path, voxels: Array, grid: Grid) -> None:
    """A new header, so no name, date or extension of the source comes along."""
    to_mm = 10.0 ** round(math.log10(grid.spacing[0] / np.linalg.norm(grid.affine[:3, 0])))
    scale = np.array([[to_mm]] * 3 + [[1.0]])
    image = nib.Nifti1Image(voxels, grid.affine * scale, dtype=voxels.dtype)
    directions = grid.affine[:3, :3] / np.linalg.norm(grid.affine[:3, :3], axis=0)
    if grid.qform is not None:
        image.set_sform(grid.affine * scale, grid.sform_code)
        image.set_qform(grid.qform * scale, 1)
    elif not np.allclose(directions.T @ directions, np.eye(3), rtol=0, atol=1e-5):
        image.set_qform(grid.affine * scale, 1)  # the nearest without shear, which ITK needs
    image.header.set_xyzt_units("mm")
    path.unlink(missing_ok=True)  # it may be a hard link into another task
    nib.save(image, path)


def grid_of(shape: tuple[int, ...], affine: Array) -> Grid:
    """For an affine in mm that maps to RAS."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    return Grid((*shape, 1)[:3], np.asarray(affine, dtype=float), tuple(spacing.tolist()))
