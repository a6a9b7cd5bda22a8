"""Find the image that an annotation, or a line of a split's list, means."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from tracks.core.dataset import Request
from tracks.core.errors import TaskError
from tracks.detection.layouts.common import Entry, Options, split_in
from tracks.kit.downloads import files_under, split_name
from tracks.kit.images import SUFFIXES
from tracks.kit.split import folder_split
from tracks.kit.text import read_text

_DRAWN_OVER = re.compile(r".*visuali[sz]ations?|segmentation(class|object).*", re.IGNORECASE)
"""Folders of labelme, CVAT and VOC whose pictures show the answer, under the images' names."""
_USUAL_FOLDERS = {"images", "jpegimages"}
_FEW = 8


class Images:
    """A download's images, found by name, and the account of those that lack a partner."""

    def __init__(self, request: Request, options: Options) -> None:
        self.files = files_under(request.source)
        self.notes: list[str] = []
        self._request, self._options = request, options
        self._claimed: set[Path] = set()
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._by_folder: dict[tuple[str, str], list[Path]] = defaultdict(list)
        if not (within := request.source / options.images).is_dir():
            raise TaskError(f"{within} is not a folder. Correct --set images=.")
        for path in self.files:
            if path.suffix.lower() not in SUFFIXES or not path.is_relative_to(within):
                continue
            if not any(map(_DRAWN_OVER.fullmatch, path.relative_to(within).parts[:-1])):
                self._by_stem[path.stem.lower()].append(path)
                for folder in {*self.name(path).lower().split("/")[:-1]}:
                    self._by_folder[folder, path.stem.lower()].append(path)

    def name(self, path: Path) -> str:
        return path.relative_to(self._request.source).as_posix()

    def has(self, stem: str) -> bool:
        return stem.lower() in self._by_stem

    def beside(self, annotation: Path) -> Path | None:
        """The image that is named like this file: `a.dcm.png` or else `a.dcm`, for `a.dcm.xml`."""
        stem = annotation.stem
        return self.claim(stem, annotation, stem.lower() if self.has(stem) else None)

    def claim(self, name: str, origin: Path, stem: str | None = None) -> Path | None:
        """The image for which `origin` has boxes; None if that case is left out."""
        with self._request.guard(name):
            self._claimed.add(image := self._find(name, origin, stem))
            return image
        return None

    def listed(self, path: Path, split: str | None = None) -> set[Path]:
        """The images of a list. Those of a `split` that is not to be scored may be absent."""
        wanted = self._options.split or "test"
        needed = split in (None, split_name(wanted) or wanted)
        found = set()
        for name in filter(None, map(str.strip, read_text(path).splitlines())):
            with self._request.guard(name) if needed else suppress(TaskError):
                found.add(self._find(name, path, name.lower() if self.has(name) else None))
        return found

    def _find(self, name: str, origin: Path, stem: str | None) -> Path:
        """`name` may lack its folders or its suffix, or lead to another machine's folders."""
        given = Path(name.strip().replace("\\", "/").lower())
        stem = stem or (
            given.stem if given.suffix in SUFFIXES and self.has(given.stem) else given.name
        )
        # An image that is missing from one split is not its namesake in another.
        split = split_name(given.parent.name)
        found = [
            path
            for path in self._candidates(stem, (*given.parts, *origin.parts, origin.stem))
            if not split or split_name(path.parent.name) in (None, split)
        ]
        if not found:
            raise TaskError(
                f"{origin} names the image {name!r}, which is missing. Complete the download."
            )
        ranked = sorted((_nearness(path, given, origin), path) for path in found)
        if len(ranked) > 1 and ranked[-1][0] == ranked[-2][0]:
            raise TaskError(
                f"{origin} could mean {ranked[-2][1]} or {ranked[-1][1]}. Remove one, or name the "
                "folder of the images with --set images=."
            )
        return ranked[-1][1]

    def _candidates(self, stem: str, folders: Iterable[str]) -> Iterable[Path]:
        """Where every patient's folder has an `image.png`, only the near ones are compared."""
        found = self._by_stem.get(stem, [])
        if len(found) <= _FEW:
            return found
        groups = (self._by_folder.get((folder.lower(), stem), []) for folder in folders)
        return {path for group in groups if len(group) <= _FEW for path in group} or found

    def complete(
        self, entries: Sequence[Entry], within: Iterable[Path] | None = None
    ) -> list[Entry]:
        """`entries`, and what `unlabelled` makes of the other images, in all or in some folders."""
        folders = set(within or ())
        others = sorted(
            path
            for paths in self._by_stem.values()
            for path in paths
            if path not in self._claimed and (within is None or path.parent in folders)
        )
        if not others or not entries:
            return list(entries)
        if self._options.unlabelled == "normal":
            self.notes.append(f"Took {len(others)} images without an annotation as normal.")
            return [*entries, *(Entry(path, path) for path in others)]
        if self._options.unlabelled == "skip":
            self.notes.append(f"Left out {len(others)} images without an annotation.")
            return list(entries)
        for path in others:
            self._request.reject(
                self.name(path),
                f"{path} has no annotation ({len(others)} such images). Complete the download; or "
                "use --set unlabelled=normal if they show nothing, or unlabelled=skip.",
            )
        return list(entries)

    def with_splits(self, entries: Sequence[Entry], declared: dict[str, set[Path]]) -> list[Entry]:
        """A folder's name counts only for an image, and a split, that no list names."""
        placed = []
        for entry in entries:
            splits = {split for split, images in declared.items() if entry.image in images}
            by_folder = {folder_split(entry.image, self._request.source) or ""} - {"", *declared}
            placed.append(replace(entry, splits=frozenset(splits or by_folder)))
        if "test" in declared and not any("test" in (entry.splits or ()) for entry in placed):
            self.notes.append("The download names a test split, but no image is in it.")
        return placed


def _nearness(image: Path, given: Path, origin: Path) -> tuple[int, ...]:
    folders = [part.lower() for part in image.parts[:-1]]
    pairs = zip(reversed(folders), reversed(given.parts[:-1]), strict=False)
    beside = {part.lower() for part in origin.parent.parts}
    # `instances_val.json` is for `val/`, and CVAT's `instances_Site A.json` for `Site A/`.
    beside |= {origin.stem.lower().removeprefix("instances_"), split_name(origin.stem) or ""}
    return (
        len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))),
        len(beside & set(folders)),
        image.parent == origin.parent,
        split_in(origin) is not None and split_in(origin) == split_name(image.parent.name),
        image.name.lower() == given.name,
        len(_USUAL_FOLDERS & set(folders)),
    )
