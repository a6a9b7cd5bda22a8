"""Fit three small candidates on the studies set aside."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracks.core.cards import Trial, read_expects, write_fitted
from tracks.core.errors import TaskError
from tracks.core.task import Candidate, Task
from tracks.report import metrics, model, pipeline
from tracks.report.files import TARGET, ReportSpec, read_reference

_RIDGE = 0.01
_MAX_SENTENCES = 40
_HELD_OUT_ONE_IN = 4
_THUMBNAIL = 128
_CARD = """{about} It is a toy for trying the harness, and has no clinical use.
It was fitted on {count} studies that are not scored. `validation_score`, from 0 to 1, is how well a
trial fit wrote its `targets` for {held} of them that it had not seen: the mean of BLEU, ROUGE-L,
and the precision, recall and F1 of the findings.

Input: the first view of a study, as one 2-D grey image of any size, in floats from {black} (black)
to {white} (white), with bone brighter than air. Row 0 is the **{first_row}** row of the picture.
`brightness_left_to_right` is the mean of the pictures it was fitted on, in strips, from 0 to 255.

Output: sentences with the `special_tokens` around and between them. Those are not part of the text.

```python
LOAD

model = load(folder)
raw = predict(model, image)  # "<bos> First sentence. <sep> Second sentence. <eos>"
```
"""


class _Study(NamedTuple):
    image: NDArray[Any]
    text: str


class _Recipe(NamedTuple):
    about: str
    grid: int
    black: int
    white: int
    first_row: str
    target: str


_RECIPES = {
    "maple": _Recipe("Describes how an image is exposed.", 1, 0, 4, "top", "exposure"),
    "rowan": _Recipe(
        "Picks sentences from a 12 × 12 view of an image.", 12, -1, 1, "bottom", TARGET
    ),
    "willow": _Recipe("Picks sentences from a 2 × 2 view of an image.", 2, 0, 1, "top", TARGET),
}


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=[.!?]) ", " ".join(text.split()))


def _fit(studies: Sequence[_Study], grid: int, expects: dict[str, Any]) -> dict[str, Any]:
    """A ridge regression from the image to each common sentence, kept in their usual order."""
    reports = [_sentences(study.text) for study in studies]
    places = defaultdict(list)
    for report in reports:
        for place, sentence in enumerate(report):
            places[sentence].append(place / len(report))
    common = sorted(places, key=lambda sentence: -len(places[sentence]))[:_MAX_SENTENCES]
    common.sort(key=lambda sentence: fmean(places[sentence]))
    x = np.array([model.features(pipeline.as_expected(s.image, expects), grid) for s in studies])
    y = np.array([[sentence in report for sentence in common] for report in reports], float)
    x_mean, y_mean = x.mean(axis=0), y.mean(axis=0)
    covariance = (x - x_mean).T @ (x - x_mean) / len(x) + _RIDGE * np.eye(len(x_mean))
    weights = np.linalg.solve(covariance, (x - x_mean).T @ (y - y_mean) / len(x)).T
    return {
        "grid": np.array(grid),
        "least": np.array(int(np.percentile([len(report) for report in reports], 25))),
        "sentences": np.array(common),
        "weights": weights,
        "bias": y_mean - weights @ x_mean,
    }


def _as_exposure(studies: Sequence[_Study]) -> list[_Study]:
    median = np.median([study.image.mean() for study in studies])
    return [
        _Study(s.image, "Bright film." if s.image.mean() > median else "Dark film.")
        for s in studies
    ]


def _candidate(folder: Path, recipe: _Recipe, studies: Sequence[_Study]) -> Candidate:
    brightness = np.mean([pipeline.strips(study.image) for study in studies], axis=0)
    expects = {
        "intensity_range": [recipe.black, recipe.white],
        "first_row": recipe.first_row,
        "brightness_left_to_right": [round(float(value)) for value in brightness],
        "special_tokens": ["<bos>", "<sep>", "<eos>"],
    }
    studies = studies if recipe.target == TARGET else _as_exposure(studies)
    held = studies[::_HELD_OUT_ONE_IN]
    trial = _fit([s for n, s in enumerate(studies) if n % _HELD_OUT_ONE_IN], recipe.grid, expects)
    scores = [
        metrics.score_report(pipeline.write_report(model, trial, study.image, expects), study.text)
        for study in held
    ]
    return write_fitted(
        folder,
        _fit(studies, recipe.grid, expects),
        model,
        fits=recipe.target == TARGET,
        card=_CARD.format(**recipe._asdict(), count=len(studies), held=len(held)),
        targets=[recipe.target],
        validation_score=fmean(metrics.open_parts(scores).values()),
        expects=expects,
    )


def fit_candidates(aside: Task[ReportSpec], models: Path) -> list[Candidate]:
    studies = []
    for case in aside.cases():
        image = pipeline.read_grey(pipeline.first_view(case.public), rescale_deep=True)
        step = max(1, min(image.shape) // _THUMBNAIL)
        studies.append(_Study(image[::step, ::step].copy(), read_reference(case.private)))
    if len(studies) < 2:
        raise TaskError("Fitting needs two studies or more. Raise --aside.")
    return [_candidate(models / name, recipe, studies) for name, recipe in _RECIPES.items()]


def try_fitted(task: Task[ReportSpec], folder: Path) -> Trial:
    weights, expects = model.load(folder), read_expects(folder)
    images = (pipeline.read_grey(pipeline.first_view(c.public), True) for c in task.cases())
    reports = [pipeline.write_report(model, weights, image, expects) for image in images]
    references = [read_reference(case.private) for case in task.cases()]

    def score(texts: Sequence[str]) -> float:
        scores = list(map(metrics.score_report, texts, references))
        return fmean(metrics.open_parts(scores).values())

    return Trial(score(reports), score([pipeline.NORMAL_REPORT] * len(reports)), len(set(reports)))
