"""Find the files of a download, by the same rules for every layout."""

from __future__ import annotations

import os
import re
from pathlib import Path

from tracks.core.errors import TaskError
from tracks.core.task import is_hidden, subfolders

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def files_under(folder: Path) -> list[Path]:
    """Every file of a download, sorted, without what editors and archivers hide in it."""
    if not folder.is_dir():
        raise TaskError(f"{folder} is not a folder. Give the unpacked download's folder.")
    found: list[Path] = []
    seen = set()
    for parent, subs, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            subs.clear()
            continue
        seen.add(real)
        subs[:] = sorted(name for name in subs if not is_hidden(name))
        found += [Path(parent, name) for name in names if not is_hidden(name)]
    return sorted(found)


def require(path: Path) -> Path:
    if not path.is_file():
        raise TaskError(f"{path} is missing. Complete the download, or remove that case.")
    return path


def split_name(name: str) -> str | None:
    """`train`, `val` or `test` for any usual spelling, such as `Validation` or `val2014`."""
    return _SPLITS.get(name.lower().rstrip("0123456789"))


def same_split(name: str, other: str) -> bool:
    """`test1` and `test2` are two splits, while `val` and `validation` are one."""
    return len({_SPLITS.get(word, word) for word in (name.lower(), other.lower())}) == 1


def patient_in(name: str, pattern: re.Pattern[str] | None) -> str:
    """What `--set patient` finds: its first group, or else the whole match."""
    if pattern is None:
        return name
    found = pattern.search(name)
    if not found or not (patient := found[1] if pattern.groups else found[0]):
        raise TaskError(f"The pattern of --set patient finds nothing in {name!r}. Correct it.")
    return patient


def staged_cases(source: Path) -> list[tuple[Path, Path]]:
    """The public and the private folder of each case that the AutoMedBench authors' code staged."""
    unpacked = [source / name for name in subfolders(source) if (source / name / "public").is_dir()]
    root = unpacked[0] if len(unpacked) == 1 and not (source / "public").is_dir() else source
    public, private = root / "public", root / "private"
    if (private / "masks").is_dir():  # as their stager of segmentation tasks has it
        private /= "masks"
    for side in (public, private):
        if not side.is_dir():
            raise TaskError(f"{side} is missing. Give a whole staged dataset as --source.")
    names = sorted({*subfolders(public), *subfolders(private)})
    return [(public / name, private / name) for name in names]
