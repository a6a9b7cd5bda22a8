"""A case's metrics, per label and averaged, and their means over a task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, maximum_bipartite_matching

from tracks.core.base import CaseScore
from tracks.segmentation.grid import Array, Grid
from tracks.segmentation.masks import Mask, runs_of, tally
from tracks.segmentation.spec import SegmentationSpec
from tracks.segmentation.surfaces import Outline, outlines, surface_metrics

MIN_IOU = 0.1
_NAMED = 8
METRICS = ("dice", "nsd", "hd95", "lesion_f1")


def lesion_f1(output: Outline, reference: Outline, grid: Grid) -> float:
    """Lesions are 26-connected, and are matched one to one where their IoU is 0.1 or more."""
    (n_found, found), (n_true, true) = _lesions(output, grid), _lesions(reference, grid)
    i, j = _overlapping(output.starts, output.ends, reference)
    first = np.maximum(output.starts[i], reference.starts[j])
    common = np.minimum(output.ends[i], reference.ends[j]) - first + 1
    pairs = coo_array((common, (found[i], true[j])), shape=(n_found, n_true))
    pairs.sum_duplicates()
    union = _sizes(output, found)[pairs.row] + _sizes(reference, true)[pairs.col] - pairs.data
    pairs.data = pairs.data / union >= MIN_IOU
    pairs.eliminate_zeros()
    hits = int((maximum_bipartite_matching(pairs.tocsr()) >= 0).sum())
    return 2 * hits / (n_found + n_true)


def _sizes(outline: Outline, lesion: Array) -> Array:
    return np.bincount(lesion, outline.ends - outline.starts + 1)


def _lesions(outline: Outline, grid: Grid) -> tuple[int, Array]:
    """The number of lesions, and the lesion of each run."""
    x, y, z = grid.coordinates(outline.starts)
    # Widened by a voxel at each end, to touch diagonally, but kept inside the row.
    starts = outline.starts.astype(np.int64) - (x > 0)
    ends = outline.ends.astype(np.int64) + (outline.ends % grid.shape[0] < grid.shape[0] - 1)
    links = []
    for dy, dz in ((1, 0), (-1, 1), (0, 1), (1, 1)):
        inside = np.flatnonzero((y + dy >= 0) & (y + dy < grid.shape[1]) & (z + dz < grid.shape[2]))
        shift = dy * grid.strides[1] + dz * grid.strides[2]
        i, j = _overlapping(starts[inside] + shift, ends[inside] + shift, outline)
        links.append(np.stack([inside[i], j], dtype=np.int32))
    edges = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(len(x), len(x)))
    count, lesion = connected_components(graph, directed=False)
    return int(count), lesion


def _overlapping(starts: Array, ends: Array, other: Outline) -> tuple[Array, Array]:
    """The pairs of a given run and a run of `other` that share a voxel."""
    first = np.searchsorted(other.ends, starts)
    counts = np.searchsorted(other.starts, ends, side="right") - first
    given = np.repeat(np.arange(len(starts)), counts)
    return given, np.arange(len(given)) - (np.cumsum(counts) - counts - first)[given]


def dice_by_label(output: Mask, reference: Mask) -> dict[int, float]:
    """A label that is absent from both masks is left out."""
    common: Counter[int] = Counter()
    for part in reference.blocks():
        labels = reference.flat[part]
        common.update(tally(*runs_of(labels * (output.flat[part] == labels))))
    sizes = Counter(output.counts) + Counter(reference.counts)
    return {label: 2 * common[label] / sizes[label] for label in sorted(sizes)}


def mean_dice(output: Mask, reference: Mask) -> float:
    return fmean(dice_by_label(output, reference).values() or [1.0])


def score_case(spec: SegmentationSpec, output: Mask | None, reference: Mask) -> CaseScore:
    miss = {"dice": 0.0, "nsd": 0.0, "hd95": reference.grid.diagonal, "lesion_f1": 0.0}
    notes: dict[str, Any] = {}
    if output is None:
        by_label, overall = dict.fromkeys(reference.counts, miss), miss
    else:
        dice = dice_by_label(output, reference)
        measured = _measure(output, reference, spec.nsd_tolerance)
        if measured is None:
            measured, notes = {}, {"surface_over_limit": True}
        by_label = {label: miss | measured.get(label, {}) | {"dice": dice[label]} for label in dice}
        overall = _average(by_label, spec)
    named = {spec.labels[label]: values for label, values in by_label.items()}
    metrics = {**overall, "labels": named, **notes}
    return CaseScore(status="ok", score=overall["dice"], metrics=metrics, why=by_name(named))


def by_name(labels: Mapping[str, Mapping[str, float]]) -> str:
    """Dice by label, the worst first."""
    worst = sorted(labels, key=lambda name: labels[name]["dice"])[:_NAMED]
    parts = ", ".join(f"{name} {100 * labels[name]['dice']:.1f}" for name in worst)
    more = f", and {len(labels) - _NAMED} better labels" * (len(labels) > _NAMED)
    return f"Dice: {parts}{more}." if labels else "The mask is empty, and so is the reference."


def _measure(output: Mask, reference: Mask, tolerance: float) -> dict[int, dict[str, float]] | None:
    found, true = outlines(output), outlines(reference)
    if found is None or true is None:
        return None
    grid, measured = reference.grid, {}
    for label in found.keys() & true.keys():
        nsd, hd95 = surface_metrics(found[label].surface, true[label].surface, grid, tolerance)
        f1 = lesion_f1(found[label], true[label], grid)
        measured[label] = {"nsd": nsd, "hd95": hd95, "lesion_f1": f1}
    return measured


def _average(by_label: Mapping[int, Mapping[str, float]], spec: SegmentationSpec) -> dict[str, Any]:
    """Lesion F1 is None where neither mask has a lesion."""
    if not by_label:
        return {"dice": 1.0, "nsd": 1.0, "hd95": 0.0, "lesion_f1": None}
    lesions = (by_label[label] for label in spec.lesion_labels or spec.labels if label in by_label)
    return _means(by_label.values()) | {"lesion_f1": _means(lesions)["lesion_f1"]}


def _means(rows: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    listed = list(rows)
    known = {name: [row[name] for row in listed if row[name] is not None] for name in METRICS}
    return {name: fmean(values) if values else None for name, values in known.items()}


def pool(spec: SegmentationSpec, cases: Mapping[str, CaseScore]) -> tuple[float, dict[str, Any]]:
    """One missing or invalid case zeroes the task score; the metrics still show the rest."""
    means = _means(case.metrics for case in cases.values())
    by_label = {}
    for name in spec.labels.values():
        rows = [c.metrics["labels"][name] for c in cases.values() if name in c.metrics["labels"]]
        if rows:
            by_label[name] = _means(rows)
    complete = all(case.status == "ok" for case in cases.values())
    return means["dice"] if complete else 0.0, {**means, "labels": by_label}
