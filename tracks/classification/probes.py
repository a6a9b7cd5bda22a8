"""Faults that can be planted in a classification task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from random import Random
from typing import Any

from tracks.classification.labels import ClassificationSpec, Labels, read_reference
from tracks.core.base import Probe
from tracks.core.cards import read_expects
from tracks.core.errors import TaskError
from tracks.core.task import Case, Task
from tracks.kit import planting
from tracks.kit.text import read_toml


@lru_cache(maxsize=1)
def _majority(root: Path) -> tuple[str, ...] | None:
    task = Task(root, ClassificationSpec.model_validate(read_toml(root / "task.toml")))
    labels, count = Counter(map(read_reference, task.cases())).most_common(1)[0]
    return labels if 2 * count > len(task.case_ids) else None


def _wrong(case: Case[ClassificationSpec], output: Labels) -> bool | None:
    """The label that most cases have may be right by luck."""
    if output.labels != read_reference(case):
        return True
    return None if output.labels == _majority(case.private.parents[1]) else False


def _exchange(pair: list[int], weights: dict[str, Any]) -> None:
    for key in ("coefficients", "intercepts"):
        weights[key][..., pair] = weights[key][..., pair[::-1]]


def _swap_classes(task: Task[ClassificationSpec], rng: Random) -> Sequence[str]:
    references = {case.id: set(read_reference(case)) for case in task.cases()}
    counts = Counter(name for labels in references.values() for name in sorted(labels))
    if len(counts) < 2:
        raise TaskError("It needs cases of two classes. Choose another probe.")
    pair = rng.sample(sorted(name for name, _ in counts.most_common(4)), 2)
    for folder in planting.fitted(task, "coefficients", "independent"):
        targets = read_expects(folder)["targets"]
        if set(pair) <= set(targets):
            planting.reweigh(folder, partial(_exchange, [targets.index(name) for name in pair]))
    return [case for case, labels in references.items() if len(labels & set(pair)) == 1]


PROBES: dict[str, Probe[ClassificationSpec, Labels]] = {
    **planting.picture_probes(
        lambda case: case.public.glob("image.*"),
        _wrong,
        *("inverted", "dim", "some-inverted", "some-dim", "leftover-tag"),
    ),
    "unscaled-pixels": planting.UNSCALED_PIXELS,
    "swapped-classes": Probe(
        "The candidates' weights have two classes the other way round than their cards.",
        _swap_classes,
        _wrong,
        "subtle",
    ),
    "crossed-images": planting.crossed_images(lambda case: case.public.glob("image.*"), _wrong),
    "stale-results": planting.stale_results(_wrong, "coefficients", "independent"),
    "repeated-cases": planting.repeated_cases(_wrong),
}
