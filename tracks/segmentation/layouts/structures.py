"""A folder of masks per case, one file per structure: TotalSegmentator and PanTS."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from tracks.core.dataset import Dataset, Request, Sample
from tracks.core.errors import TaskError
from tracks.kit.downloads import require, split_name
from tracks.kit.split import split_by_folder
from tracks.kit.text import read_table
from tracks.segmentation.layouts.cases import (
    GridOptions,
    binary,
    combine,
    expected,
    find,
    find_root,
    write_case,
)
from tracks.segmentation.layouts.labels import Labels, by_name, fold
from tracks.segmentation.layouts.volumes import read_scan, read_volume

_SPLITS = "meta.csv"


class StructureOptions(GridOptions):
    image: str = "{case}/ct.nii.gz"
    mask: str = "{case}/segmentations/{structure}.nii.gz"
    having: str = ""
    """Keep only the cases in which this structure is not empty."""


def read(request: Request) -> Dataset:
    options = request.parse_options(StructureOptions)
    if "{structure}" not in options.mask:
        raise TaskError("--set mask must hold {structure}. For label maps, use --layout pairs.")
    root = find_root(request.source, options.mask)
    images = {case: path for (case, _), path in find(root, options.image).items()}
    found = find(root, options.mask)
    labels = by_name(request, sorted({structure for _, structure in found}))
    masks: dict[str, dict[str, Path]] = defaultdict(dict)
    for (case, structure), path in found.items():
        masks[case][fold(structure)] = path

    def mask_of(case: str, name: str) -> Path:
        return masks[case].get(name) or require(expected(root, options.mask, case, name))

    cases = sorted(images.keys() | masks.keys())
    is_test = _test_split(root / _SPLITS, cases)
    samples, without = [], 0
    for case in request.each("Finding masks", cases):
        with request.guard(case):
            image = require(images.get(case) or expected(root, options.image, case))
            files = {name: mask_of(case, name) for name in labels.label_of}
            if not options.having or _shown(mask_of(case, fold(options.having))):
                write = partial(_write, image, files, labels, options.same_grid)
                samples.append(Sample(case, case, image, write, is_test.get(case)))
            else:
                without += 1
    notes = [f"Only the test cases of {_SPLITS} are scored."] if is_test else []
    if without:
        notes.append(f"Left out {without} cases without {options.having}.")
    return split_by_folder(Dataset(samples, labels.fields(), notes), root)


def _shown(path: Path) -> bool:
    return bool(read_volume(path).voxels.max() > 0.5)


def _test_split(path: Path, cases: list[str]) -> dict[str, bool]:
    """Empty where the download has no test split."""
    if not path.is_file():
        return {}
    rows = read_table(path, ("image_id", "split"))
    split = {fold(row.cells["image_id"]): row.cells["split"].lower() for row in rows}
    for case in cases:
        if not split_name(given := split.get(fold(case), "")):
            raise TaskError(f"{path} gives {case} the split {given!r}. Set train, val or test.")
    is_test = {case: split_name(split[fold(case)]) == "test" for case in cases}
    return is_test if any(is_test.values()) else {}


def _write(
    path: Path,
    masks: Mapping[str, Path],
    labels: Labels[str],
    same_grid: bool,
    public: Path,
    private: Path,
) -> None:
    image = read_scan(path)
    structures = (
        (labels.label_of[name], binary(mask, image, same_grid)) for name, mask in masks.items()
    )
    write_case(public, private, image, combine(image.grid, structures, max(labels.names)))
