"""Cases that have one file for all their labels: a label map, or a Slicer segmentation."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.errors import TaskError
from tracks.kit.downloads import require
from tracks.segmentation.grid import Array, Volume
from tracks.segmentation.layouts.cases import (
    WHOLE_WITHIN,
    GridOptions,
    combine,
    read_channels,
    read_onto,
    write_case,
)
from tracks.segmentation.layouts.labels import Labels, by_name, by_value, fold
from tracks.segmentation.layouts.slicer import Segment, read_segments, segments_of
from tracks.segmentation.layouts.volumes import read_volume


def _listed(value: object) -> object:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [value] if isinstance(value, int) else value


class MapOptions(GridOptions):
    ignore: Annotated[tuple[int, ...], BeforeValidator(_listed)] = ()
    """Values of the masks that become background."""


@dataclass(frozen=True)
class Mapped:
    name: str
    images: Sequence[Path]
    mask: Path
    patient: str = ""
    test: bool | None = None


@dataclass(frozen=True)
class Legend:
    """What the download itself says of its masks' values."""

    origin: Path | None = None
    names: Mapping[Any, Any] | None = None
    colours: Sequence[tuple[int, ...]] = ()
    """Of each value in turn, for masks that are saved as RGB."""


def read_maps(
    request: Request, options: MapOptions, cases: Sequence[Mapped], legend: Legend
) -> Dataset:
    segments: dict[str, list[Segment]] = {}
    for case in request.each("Reading headers", cases):
        with request.guard(case.name, case.patient):
            for path in (*case.images, case.mask):
                require(path)
            segments[case.name] = segments_of(case.mask)
    if not segments:
        return Dataset([])
    named = {case.mask: segments[case.name] for case in cases if segments.get(case.name)}
    keys = [key.strip() for key, _, _ in (entry.rpartition("=") for entry in request.labels)]
    given = request.labels or legend.names or request.fields.get("labels")
    numbered = given and all(key.isdecimal() for key in keys if key)
    if all(segments.values()) and not numbered:
        by_segment = by_name(request, [s.name for own in named.values() for s in own])
        labels = Labels[int](by_segment.names, {})
    else:
        labels = by_value(request, legend.names, legend.origin)
        by_segment = _segment_labels(named, labels, options.ignore)
    samples = []
    for case in (case for case in cases if case.name in segments):
        read: Callable[[Path, Volume], Array] = (
            partial(_from_segments, by_segment, options)
            if case.mask in named
            else partial(_from_values, labels, options, legend.colours)
        )
        write = partial(_write, case, options, read)
        samples.append(Sample(case.name, case.patient or case.name, case.mask, write, case.test))
    return Dataset(samples, labels.fields(), _segment_notes(named, by_segment))


def _segment_labels(
    files: Mapping[Path, Sequence[Segment]], labels: Labels[int], ignore: Sequence[int]
) -> Labels[str]:
    """By the segments' names. Values follow the order of drawing, so they are the last resort."""
    label_of = {fold(name): label for label, name in labels.names.items()}
    places: dict[str, dict[tuple[int, int], Path]] = defaultdict(dict)
    for path, segments in files.items():
        for name, layer, value in segments:
            places[fold(name)].setdefault((layer, value), path)
    if label_of.keys() <= places.keys():
        return Labels(labels.names, label_of)
    holders = Counter(place for own in places.values() for place in own)
    found = {}
    for name, own in places.items():
        (layer, value), path = next(iter(own.items()))
        if name in label_of:
            found[name] = label_of[name]
        elif value not in ignore:
            steady = not layer and len(own) == holders[layer, value] == 1
            label = labels.label_of.get(value) if steady else None
            if label is None or fold(labels.names[label]) in places:
                raise TaskError(
                    f"{path} has the segment {name!r}, which is none of "
                    f"{', '.join(labels.names.values())}, and its value does not say which. Give "
                    f"--labels as SEGMENT=NAME, from: {', '.join(map(repr, places))[:600]}."
                )
            found[name] = label
    return Labels(labels.names, found)


def _segment_notes(files: Mapping[Path, Sequence[Segment]], labels: Labels[str]) -> list[str]:
    held = [{fold(segment.name) for segment in segments} for segments in files.values()]
    counts = Counter(label for names in held for label in {labels.label_of.get(n) for n in names})
    notes = [
        f"{len(held) - counts[label]} of {len(held)} masks have no segment for {name!r}, and count "
        "as free of it."
        for label, name in labels.names.items()
        if counts[label] < len(held)
    ]
    if unused := sorted(set().union(*held) - labels.label_of.keys()):
        notes.append(f"Left out the segments {', '.join(map(repr, unused))[:600]}.")
    return notes


def _write(
    case: Mapped,
    options: MapOptions,
    read: Callable[[Path, Volume], Array],
    public: Path,
    private: Path,
) -> None:
    image = read_channels(case.images, options.same_grid)
    write_case(public, private, image, read(case.mask, image))


def _from_segments(labels: Labels[str], options: MapOptions, path: Path, image: Volume) -> Array:
    same_grid = options.same_grid or not image.placed
    segments = read_segments(path, image.grid, labels.label_of, same_grid)
    structures = ((labels.label_of[fold(name)], inside) for name, inside in segments)
    return combine(image.grid, structures, max(labels.names))


def _from_values(
    labels: Labels[int],
    options: MapOptions,
    colours: Sequence[tuple[int, ...]],
    path: Path,
    image: Volume,
) -> Array:
    read = partial(_read_colours, colours) if colours else read_volume
    values = read_onto(path, image, options.same_grid, read)
    inside = values != 0
    found, where = np.unique(values[inside], return_inverse=True)
    label_of = {0: 0, **labels.label_of, **dict.fromkeys(options.ignore, 0)}
    for value in found.tolist():
        if not np.isfinite(value) or abs(value - round(value)) > WHOLE_WITHIN:
            raise TaskError(f"{path} holds {value:g}, so it is not a label map. Check the file.")
        if round(value) not in label_of:
            raise TaskError(
                f"{path} holds the value {value:g}, which has no label. Name it in --labels, or "
                f"make it background with --set ignore={value:g}."
            )
    mask = np.zeros(values.shape, np.min_scalar_type(max(labels.names)))
    mask[inside] = np.array([label_of[round(v)] for v in found.tolist()], mask.dtype)[where]
    return mask


def _read_colours(colours: Sequence[tuple[int, ...]], path: Path) -> Volume:
    volume = read_volume(path)
    if volume.voxels.shape[3:] != (3,):
        return volume
    values = np.full(volume.grid.shape, -1, np.int32)
    for value, colour in enumerate(colours):
        values[(volume.voxels == colour).all(axis=-1)] = value
    if (values < 0).any():
        colour = tuple(volume.voxels[values < 0][0].tolist())
        raise TaskError(f"{path} has the colour {colour}, which labelmap.txt lacks. Add it there.")
    return Volume(values, volume.grid, raster=True, placed=volume.placed)
