"""Read a download's image files into arrays with a grid, each with its format's usual library."""

from __future__ import annotations

import math
import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from tracks.core.errors import TaskError, load_extra
from tracks.kit.images import DICOM_SUFFIXES, is_turned
from tracks.kit.text import parse_number, read_object
from tracks.segmentation.grid import LPS_TO_RAS, Array, Grid, Volume
from tracks.segmentation.layouts.dicom_series import read_series
from tracks.segmentation.nifti import MAX_VOXELS, grid_of, read_image

PICTURES = (".png", ".bmp", ".jpg", ".jpeg", ".tif", ".tiff")
NRRD = (".nrrd", ".nhdr")
_META_HEADER = re.compile(rb"(?s).*?ElementDataFile *=([^\n]*)\n?")
_MAX_HEADER = 1 << 20


def read_volume(path: Path) -> Volume:
    reader = _READERS.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if reader is None:
        raise TaskError(f"{path} is not one of {', '.join(_READERS)}. Convert it to NIfTI.")
    try:
        volume = reader(path)
    except TaskError:
        raise
    except Exception as error:  # image libraries raise anything at all on a damaged file
        raise _unreadable(path, error) from None
    if not volume.grid.regular:
        raise TaskError(f"{path} has a singular affine. Repair its header.")
    return volume


def _unreadable(path: Path, error: Exception) -> TaskError:
    cause = str(error).strip().rpartition("\n")[2] or type(error).__name__  # ITK ends with it
    return TaskError(f"Cannot read {path}: {cause.rstrip('.')}. Repair it, or download it again.")


def read_scan(path: Path) -> Volume:
    """An image. A palette's indices are a mask's labels, but are no intensities."""
    volume = read_volume(path)
    if volume.palette is not None:
        return replace(volume, voxels=as_grey(volume.palette[volume.voxels]), palette=None)
    if not volume.placed and volume.grid.shape[2] > 1:
        raise TaskError(
            f"{path} has several pages, but no spacing. Write it as nnU-Net does, into "
            f'{_spacing_files(path)[-1].name} beside it: {{"spacing": [pages, rows, columns]}}.'
        )
    return volume


def as_grey(voxels: Array) -> Array:
    """Grey that was saved as RGB, as one channel."""
    grey = voxels.shape[3:] == (3,) and (voxels == voxels[..., :1]).all()
    return voxels[..., 0] if grey else voxels


def _limit(path: Path, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_VOXELS:
        raise TaskError(f"{path} is over the limit of {MAX_VOXELS:,} voxels. Crop it.")


def _nifti(path: Path) -> Volume:
    voxels, header = read_image(path)
    return Volume(voxels, header.grid)


def _dicom(path: Path) -> Volume:
    return read_series([path])


def _picture(path: Path) -> Volume:
    if is_turned(path):
        raise TaskError(f"{path} is turned by an EXIF tag. Save it as its mask was drawn.")
    with Image.open(path) as picture:
        _limit(path, (*picture.size, getattr(picture, "n_frames", 1)))
        colours = picture.getpalette() if picture.mode == "P" else None
        # The further frames of a camera's JPEG are previews.
        frames = ImageSequence.Iterator(picture) if picture.format == "TIFF" else [picture]
        pages = np.stack([np.asarray(frame) for frame in frames])
    palette = np.array(colours, np.uint8).reshape(-1, 3) if colours else None
    return replace(_pages(path, pages), palette=palette)


def _tiff(path: Path) -> Volume:
    """By tifffile, as nnU-Net does, since Pillow lacks most types of number."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        first, count = tiff.pages.first, len(tiff.pages)
        if first.colormap is not None or first.compression not in tifffile.TIFF.DECOMPRESSORS:
            return _picture(path)
        if len(set(tiff.series[0].axes) - set("YXS")) > 1:
            raise TaskError(f"{path} has the axes {tiff.series[0].axes}. Save each channel apart.")
        _limit(path, (count, *first.shape))
        pages = tiff.asarray(key=range(count)).reshape(count, *first.shape)
        if first.axes == "SYX":  # tifffile stores a stack of three or four pages as colours
            stack = count == 1 and any(file.is_file() for file in _spacing_files(path))
            pages = pages[0] if stack else np.moveaxis(pages, 1, -1)
    return _pages(path, pages)


def _spacing_files(path: Path) -> list[Path]:
    """nnU-Net leaves the channel's number out of an image's."""
    return [path.with_name(f"{s}.json") for s in (path.stem, re.sub(r"_\d{4}$", "", path.stem))]


def _pages(path: Path, pages: Array) -> Volume:
    """From pages, rows, columns and perhaps colours. Without a spacing, a pixel counts as 1 mm."""
    if pages.shape[3:] in ((2,), (4,)) and (pages[..., -1] == 255).all():  # an opaque alpha
        pages = pages[..., 0] if pages.shape[3] == 2 else pages[..., :3]
    voxels, spacing = pages.swapaxes(0, 2), [1.0] * 3
    stated = next(filter(Path.is_file, _spacing_files(path)), None) if len(pages) > 1 else None
    if stated:
        given = read_object(stated).get("spacing")
        spacing = [parse_number(n, str(stated)) for n in given] if isinstance(given, list) else []
        if len(spacing) != 3 or min(spacing) <= 0:
            raise TaskError(f'{stated} needs {{"spacing": [pages, rows, columns]}}, each above 0.')
    grid = grid_of(voxels.shape, LPS_TO_RAS @ np.diag([*spacing[::-1], 1]))
    return Volume(voxels, grid, raster=True, placed=bool(stated))


def _within_folder(path: Path, name: str) -> Path:
    """The file of a detached header's voxels, which must not be any file of this machine."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise TaskError(f"{path} takes its voxels from outside its folder. Put them beside it.")
    return path.parent / name


def _meta_image(path: Path) -> Volume:
    sitk = load_extra("SimpleITK", "dicom", f"Reading {path.name}")
    with path.open("rb") as file:
        header = _META_HEADER.match(file.read(_MAX_HEADER))
    if header is None:
        raise TaskError(f"{path} has no MetaImage header. Download it again.")
    name = os.fsdecode(header[1]).strip()
    data, start = (
        (path, header.end()) if name.upper() == "LOCAL" else (_within_folder(path, name), 0)
    )
    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size, count = reader.GetSize(), reader.GetNumberOfComponents()
    _limit(path, (*size, count))
    if re.search(rb"(?im)^CompressedData *= *t", header[0]):
        # Where inflating fails, ITK returns whatever its memory held, without an error.
        dtype = sitk.GetArrayFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype
        order = ">" if re.search(rb"(?im)ByteOrderMSB *= *t", header[0]) else "<"
        inflater, length = zlib.decompressobj(47), math.prod(size) * count * dtype.itemsize
        raw = inflater.decompress(memoryview(data.read_bytes())[start:], length + 1)
        if not inflater.eof or len(raw) != length:
            raise ValueError("its voxels are cut short, or do not fit its header")
        stored = np.frombuffer(raw, dtype.newbyteorder(order)).astype(dtype, copy=False)
    else:
        stored = sitk.GetArrayFromImage(reader.Execute())
    directions = np.reshape(reader.GetDirection(), (len(size), -1)) * reader.GetSpacing()
    grid = grid_of(size, LPS_TO_RAS @ _affine(directions[:3, :3], reader.GetOrigin()[:3]))
    # A voxel's components come first, and any fourth axis last.
    voxels = stored.reshape(-1, *grid.shape[::-1], count).transpose(3, 2, 1, 0, 4)
    return _channels_last(voxels, grid)


def nrrd_header(path: Path) -> dict[str, Any]:
    nrrd = load_extra("nrrd", "dicom", f"Reading {path.name}")
    try:
        with path.open("rb") as file:
            # Given bytes, pynrrd drops each letter of a segment's name that is not ASCII.
            header: dict[str, Any] = nrrd.read_header(raw.decode(errors="replace") for raw in file)
    except Exception as error:
        raise _unreadable(path, error) from None
    return header


def _nrrd(path: Path) -> Volume:
    header = nrrd_header(path)
    sizes = header["sizes"]
    _limit(path, tuple(sizes.tolist()))
    _within_folder(path, header.get("data file") or header.get("datafile") or "")
    if "space directions" in header:
        directions = np.asarray(header["space directions"], float)
        spatial = np.isfinite(directions).all(axis=1)
        directions = directions[spatial].T
    else:
        spatial = np.isin(header.get("kinds", ["domain"] * len(sizes)), ("domain", "space"))
        spacings = np.nan_to_num(header.get("spacings", np.ones(len(sizes))), nan=1)
        directions = np.diag(spacings[spatial])
    spatial[np.flatnonzero(spatial)[3:]] = False
    affine = _affine(directions[:3, :3], header.get("space origin", (0, 0, 0))[:3])
    # A file that names no space is in LPS, as ITK reads it.
    space = str(header.get("space", "lps")).lower()
    code = "".join(word[0] for word in space.split("-")) if "-" in space else space
    to_ras = {"ras": np.eye(4), "las": np.diag([-1.0, 1, 1, 1])}.get(code[:3], LPS_TO_RAS)
    grid = grid_of(tuple(sizes[spatial].tolist()), to_ras @ affine)
    stored = load_extra("nrrd", "dicom", "").read(str(path))[0]
    return _channels_last(stored.transpose(np.argsort(~spatial, kind="stable")), grid)


def _affine(directions: Array, origin: Sequence[float]) -> Array:
    """From a column for each axis. An image of two axes gets a third, of 1 mm."""
    affine = np.eye(4)
    rows, columns = directions.shape
    affine[:rows, :columns], affine[: len(origin), 3] = directions, origin
    if (rows, columns) == (3, 2):
        normal = np.cross(*directions.T)
        affine[:3, 2] = normal / np.linalg.norm(normal)
    return affine


def _channels_last(voxels: Array, grid: Grid) -> Volume:
    voxels = voxels.reshape(*grid.shape, -1)
    return Volume(
        voxels if voxels.shape[3] > 1 else voxels[..., 0], grid, raster=grid.shape[2] == 1
    )


_READERS = {
    ".nii": _nifti,
    **dict.fromkeys((".mha", ".mhd"), _meta_image),
    **dict.fromkeys(NRRD, _nrrd),
    **dict.fromkeys(PICTURES, _picture),
    **dict.fromkeys((".tif", ".tiff"), _tiff),
    **dict.fromkeys(DICOM_SUFFIXES, _dicom),
}
