"""Balanced accuracy, macro F1 and macro AUROC, as scikit-learn defines them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracks.classification.labels import ClassificationSpec, Labels


def auroc(truth: NDArray[Any], chances: NDArray[Any]) -> float:
    """The chance that a positive case ranks above a negative one. A tie counts half."""
    negatives = np.sort(chances[~truth])
    below = sum(np.searchsorted(negatives, chances[truth], side) for side in ("left", "right"))
    return float(np.mean(below) / 2 / len(negatives))


def _row(spec: ClassificationSpec, wanted: Sequence[str], output: Labels | None) -> list[Any]:
    """For each class: whether it is there, whether it was named, and its probability."""
    truth = np.isin(spec.classes, wanted)
    if output is None:  # as wrong as can be, so that leaving out a case never pays
        return [truth, ~truth & spec.multi_label, np.where(truth, -1, 2)]
    named = np.isin(spec.classes, output.labels)
    return [truth, named, list(output.probabilities.values()) or named]


def measure(
    spec: ClassificationSpec, cases: Sequence[tuple[Sequence[str], Labels | None]]
) -> dict[str, Any]:
    """Of each case's reference and output."""
    rows = np.array([_row(spec, wanted, output) for wanted, output in cases], dtype=float)
    truth, named, chances = rows[:, 0] > 0, rows[:, 1] > 0, rows[:, 2]
    recall, balanced, f1, areas = {}, [], [], []
    for name, there, said, chance in zip(spec.classes, truth.T, named.T, chances.T, strict=True):
        sides = [side for side in (there, ~there) if side.any()]
        if there.any():
            recall[name] = float(said[there].mean())
        if len(sides) == 2:
            areas.append(auroc(there, chance))
        if spec.multi_label or there.any() or said.any():
            f1.append(2 * (there & said).sum() / max(there.sum() + said.sum(), 1))
        balanced.append(fmean((said == there)[side].mean() for side in sides))
    return {
        "balanced_accuracy": fmean(balanced if spec.multi_label else recall.values()),
        "auroc": fmean(areas) if areas else None,
        "macro_f1": fmean(f1),
        "accuracy": float((truth == named).all(axis=1).mean()),
        "recall": recall,
    }


def constant_score(
    spec: ClassificationSpec, references: Sequence[Sequence[str]]
) -> Mapping[str, float]:
    """The score of the commonest reference, given for every case."""
    labels = Labels(Counter(map(tuple, references)).most_common(1)[0][0])
    found = measure(spec, [(wanted, labels) for wanted in references])
    return {"the commonest label for all": found["balanced_accuracy"]}
