"""nnU-Net's raw format, versions 1 and 2: a file per channel, `<case>_0000` and so on."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from tracks.core.dataset import Dataset, Request
from tracks.core.errors import TaskError
from tracks.segmentation.layouts.cases import expected, find
from tracks.segmentation.layouts.decathlon import channel_names, check_count, read_index
from tracks.segmentation.layouts.maps import Legend, MapOptions, Mapped, read_maps
from tracks.segmentation.layouts.volumes import PICTURES


def read(request: Request) -> Dataset:
    options = request.parse_options(MapOptions)
    path, index = read_index(request.source)
    legend = Legend(path, {} if request.labels else _by_value(path, index["labels"]))
    root, ending = path.parent, str(index.get("file_ending", ".nii.gz")).strip()
    channels = channel_names(path, index)
    has_test = bool(find(root, "labelsTs/{case}" + ending))
    cases = []
    for part in ("Tr", "Ts") if has_test else ("Tr",):
        patterns = [f"images{part}/{{case}}_{n:04}{ending}" for n in range(len(channels) or 1)]
        if unnamed := find(root, f"images{part}/{{case}}_{len(patterns):04}{ending}"):
            raise TaskError(
                f"{min(unnamed.values())} is a channel that {path} lacks. Add it there."
            )
        if ending.lower() in PICTURES and not find(root, patterns[-1]):  # colours share one file
            patterns = patterns[:1]
        found = {p: find(root, p) for p in (*patterns, f"labels{part}/{{case}}{ending}")}
        keys = sorted(set().union(*found.values()))
        for key in keys:
            *images, mask = (
                files.get(key) or expected(root, p, *key) for p, files in found.items()
            )
            test = part == "Ts" if has_test else None
            cases.append(Mapped(key[0], images, mask, test=test))
        if part == "Tr":
            with request.guard(path.name):
                check_count(path, index, len(keys))
    notes = ["Only the cases of labelsTs are scored."] if has_test else []
    dataset = read_maps(request, options, cases, legend)
    fields = {**dataset.fields, "channels": channels}
    return replace(dataset, fields=fields, notes=[*notes, *dataset.notes])


def _by_value(path: Path, labels: dict[str, Any]) -> dict[Any, Any]:
    """Version 1 maps values to names, and version 2 names to values."""
    if all(key.strip().isdecimal() and isinstance(name, str) for key, name in labels.items()):
        return labels
    values = [v[0] if isinstance(v, list) and len(v) == 1 else v for v in labels.values()]
    if "ignore" in labels:
        raise TaskError(f"{path} has an `ignore` label. Scoring needs fully labelled cases.")
    if any(isinstance(v, list | dict) for v in values) or len(set(values)) < len(values):
        raise TaskError(
            f"{path} has overlapping regions, and a task has one label per voxel. Name each value "
            "of the masks: --labels 1=oedema,2=core."
        )
    return dict(zip(values, labels, strict=True))
