"""Read PNG, JPEG, TIFF, BMP and DICOM pictures, and save them without their metadata."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from tracks.core.errors import MissingExtra, TaskError, install_command

if TYPE_CHECKING:
    from pydicom import Dataset

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", *DICOM_SUFFIXES)
MAX_PIXELS = 80_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP")
_DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "I;16N", "F")
_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)
_JPEG_QUALITY = 95


def is_dicom(path: Path) -> bool:
    """By content, since DICOM files often have no suffix, or a UID's last number as one."""
    with _blaming(path), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM" or path.suffix.lower() in DICOM_SUFFIXES


def read_pixels(path: Path, upright: bool = True) -> NDArray[Any]:
    """The upright picture in its own units: (rows, columns), or with a last axis for RGB.

    DICOM's rescale is applied, so CT is in Hounsfield units. MONOCHROME1 is inverted, so that
    a higher value is always brighter. With `upright` off, EXIF's orientation is not applied.
    """
    with _blaming(path):
        return _dicom_pixels(path) if is_dicom(path) else _picture_pixels(path, upright)


def image_size(path: Path) -> tuple[int, int]:
    """Width and height of the upright picture."""
    with _blaming(path):
        if is_dicom(path):
            header = dicom_header(path)
            return int(header.Columns), int(header.Rows)
        with _open(path) as image:
            return image.size[::-1] if _orientation(image) in _QUARTER_TURNS else image.size


def is_turned(path: Path) -> bool:
    """Whether EXIF says to turn or mirror the stored pixels."""
    if is_dicom(path):
        return False
    with _blaming(path), _open(path) as image:
        return _orientation(image) in range(2, 9)


def to_8bit(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """8-bit pixels as they are; deeper ones stretched from their minimum to their maximum."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    return np.rint((values - low) * (255 / (high - low or 1))).astype(np.uint8)


def read_image(path: Path) -> Image.Image:
    """The upright 8-bit picture, grey or RGB, with no metadata."""
    return Image.fromarray(to_8bit(read_pixels(path)))


def copy_clean(source: Path, dest: Path) -> None:
    """Save any supported picture as an 8-bit PNG or JPEG, by `dest`'s suffix, pixels only."""
    image = read_image(source)
    if dest.suffix.lower() == ".png":
        image.save(dest, "PNG", compress_level=3)
    elif dest.suffix.lower() in (".jpg", ".jpeg"):
        image.save(dest, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
    else:
        raise TaskError(f"Cannot write {dest}. Name it .png or .jpg.")


def dicom_header(path: Path) -> Dataset:
    import pydicom

    with _blaming(path):
        return pydicom.dcmread(path, stop_before_pixels=True, force=True)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # remarks on tags that are dropped anyway
            yield
    except TaskError:
        raise
    except Exception as error:  # decoders raise anything at all on a damaged file
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        if isinstance(error, UnidentifiedImageError):
            cause = "it is not PNG, JPEG, TIFF, BMP or DICOM"
        raise TaskError(
            f"Cannot read the image {path}: {cause}. Repair it, or download it again."
        ) from None


def _limit(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise TaskError(
            f"{path} has {width:,} × {height:,} pixels, and the limit is {MAX_PIXELS:,}. "
            "Scale it down, or cut it into tiles."
        )


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    # Given a path, Pillow maps a plain TIFF into memory, and garbles one that is turned.
    with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
        _limit(path, *image.size)
        yield image


def _orientation(image: Image.Image) -> int:
    # Pillow turns a TIFF by itself, and would decode a whole PNG in search of a late EXIF chunk.
    if image.format == "TIFF" or (image.format == "PNG" and "exif" not in image.info):
        return 1
    return int(image.getexif().get(_ORIENTATION, 1))


def _picture_pixels(path: Path, upright: bool) -> NDArray[Any]:
    with _open(path) as stored:
        if stored.format == "TIFF" and getattr(stored, "n_frames", 1) > 1:
            raise TaskError(f"{path} has several pages. Save each as its own file.")
        image = ImageOps.exif_transpose(stored) if upright and _orientation(stored) != 1 else stored
        assert image is not None
        if image.mode in _DEEP_MODES:
            return np.array(image)
        grey = image.mode in ("1", "L", "LA")
        if image.has_transparency_data:  # what is transparent stays hidden
            black = Image.new("RGBA", image.size, "black")
            image = Image.alpha_composite(black, image.convert("RGBA"))
        return np.array(image.convert("L" if grey else "RGB"))


def require_decoder(data: Dataset, path: Path) -> None:
    """A missing codec is not damage."""
    import pydicom
    from pydicom.pixels.decoders.base import get_decoder

    if "TransferSyntaxUID" not in data.file_meta:  # old files have no preamble
        data.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    syntax = data.file_meta.TransferSyntaxUID
    try:
        plugins = get_decoder(syntax).available_plugins
    except NotImplementedError:
        raise TaskError(
            f"{path} is stored as {syntax.name}, which pydicom cannot decode. Export it "
            "uncompressed."
        ) from None
    # Pillow decodes JPEG of 8 bits only.
    deep = syntax == pydicom.uid.JPEGExtended12Bit and data.get("BitsStored") != 8
    if syntax.is_compressed and not set(plugins) - ({"pillow"} if deep else set()):
        raise MissingExtra(
            f"{path} is compressed as {syntax.name}, for which no decoder is installed. Run "
            f"{install_command('dicom')}."
        )


def read_dicom(path: Path) -> Dataset:
    """With its pixels decoded, so that any error names this file."""
    import pydicom

    with _blaming(path):
        data = pydicom.dcmread(path, force=True)
        require_decoder(data, path)
        data.pixel_array  # noqa: B018
        return data


def _dicom_pixels(path: Path) -> NDArray[Any]:
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

    header = dicom_header(path)
    if "Rows" not in header or "Columns" not in header:
        raise TaskError(f"{path} is not a DICOM image. Remove it, or download it again.")
    _limit(path, int(header.Columns), int(header.Rows))
    if int(header.get("NumberOfFrames") or 1) > 1:
        raise TaskError(f"{path} has several frames. Save each as its own file.")
    data = read_dicom(path)
    pixels: NDArray[Any] = data.pixel_array
    kind = data.get("PhotometricInterpretation")
    if kind == "PALETTE COLOR":
        return np.asarray(apply_color_lut(pixels, data))
    if pixels.ndim == 3:
        return pixels
    if (data.get("RescaleSlope") or 1, data.get("RescaleIntercept") or 0) != (1, 0) or data.get(
        "ModalityLUTSequence"
    ):
        pixels = apply_modality_lut(pixels, data).astype(np.float32)
    if kind == "MONOCHROME1":
        return np.asarray(pixels.max() - pixels + pixels.min())
    return pixels
