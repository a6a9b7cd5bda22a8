"""Find and copy the images that a table's cells name or hold."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath

from tracks.core.errors import TaskError
from tracks.kit.tables import Embedded, Picture, Record

_MAX_NAME, _MAX_PATH = 255, 1000
_IMAGE_FOLDERS = ("", "images", "imgs")


def image_identity(image: Picture) -> str:
    if isinstance(image, Embedded):
        return image.digest
    return image if isinstance(image, str) else hashlib.sha256(image).hexdigest()


def image_folders(source: Path, table: Path, given: str) -> list[Path]:
    """Where a table's file names are looked up: in `given`, or else near the table."""
    root = source if source.is_dir() else source.parent
    if given:
        return [root / Path(given).expanduser()]
    return [near / name for near in dict.fromkeys((table.parent, root)) for name in _IMAGE_FOLDERS]


def copy_image(record: Record, image: Picture, folders: Sequence[Path], dest: Path) -> None:
    """Save a row's image as `dest`, without its metadata."""
    from tracks.kit.images import copy_clean

    if isinstance(image, str):
        copy_clean(locate(record, image, folders), dest)
        return
    with tempfile.NamedTemporaryFile() as file:
        file.write(bytes(image))
        file.flush()
        try:
            copy_clean(Path(file.name), dest)
        except TaskError:
            raise record.error("its embedded image cannot be read") from None


def locate(record: Record, name: str, folders: Sequence[Path]) -> Path:
    relative = PurePosixPath(name.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts:
        raise record.error(f"the image {name!r} must be named relative to the folder of images")
    if len(name) > _MAX_PATH or any(len(part) > _MAX_NAME for part in relative.parts):
        raise record.error(f"the image {name[:60]!r}… is neither a file's name nor base64")
    for folder in folders:
        if (folder / relative).is_file():
            return folder / relative
    for folder in filter(Path.is_dir, (folder / relative.parent for folder in folders)):
        same = _by_name(folder, folder.stat().st_mtime_ns).get(relative.name.lower(), [])
        if len(same) == 1:
            return same[0]
        if same:
            raise record.error(f"the image {name!r} may be {same[0].name} or {same[1].name}")
    raise TaskError(
        f"{record.table}, {record.place} names the image {name!r}, which is not in {folders[0]}. "
        "Unpack or download it, or give its folder with --set images=DIR."
    )


@lru_cache(maxsize=8)
def _by_name(folder: Path, changed: int) -> dict[str, list[Path]]:
    """By a name in lower case, its files: `a.dcm.png` goes by `a.dcm` and `a` too, if none else."""
    from tracks.kit.images import SUFFIXES

    whole: dict[str, list[Path]] = {}
    short: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        name = PurePosixPath(path.name.lower())
        if not path.is_file():
            continue
        whole.setdefault(name.name, []).append(path)
        while name.suffix in SUFFIXES:
            name = name.with_suffix("")
            short.setdefault(name.name, []).append(path)
    return short | whole
