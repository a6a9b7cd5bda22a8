"""Fit three small candidates on the questions set aside."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracks.core.cards import Trial, read_expects, write_fitted
from tracks.core.errors import TaskError
from tracks.core.task import Candidate, Case, Task, TaskSpec
from tracks.kit.answers.normalise import canonical
from tracks.kit.questions.files import TARGET, read_question, read_reference
from tracks.vqa import model, pipeline

_RIDGE = 0.02
_HELD_OUT_ONE_IN = 4
_THUMBNAIL = 128
_CARD = """{about} It is a toy for trying the harness, fitted on {count} questions that are not
scored, and has no clinical use. `validation_score` is its accuracy at predicting its `targets` on
{held} of those, left out of a trial fit together with their images.

Input: one 2-D grey image of any size, as floats. Black is {low} and white is {high}. Row 0 is the
**{first_row}** row of the picture as it is meant to be viewed; columns run from left to right.

Output: text between the special tokens `<s>` and `</s>`, which are not part of the answer. Given
`options`, the text is the position of the chosen one, counted from 0, and not its letter.

```python
LOAD

model = load(folder)  # `image` is an array as above, and `question` the question's text
raw = predict(model, image, question)  # "<s> yes </s>"
raw = predict(model, image, question, ["first text", "second text"])  # "<s> 1 </s>"
```
"""


@dataclass(frozen=True)
class _Example:
    image: NDArray[Any]
    question: str
    options: tuple[str, ...]
    answer: str


@dataclass(frozen=True)
class _Recipe:
    name: str
    about: str
    grid: int
    intensity_range: tuple[int, int]
    first_row: str
    target: str = TARGET


_RECIPES = (
    _Recipe("alder", "Answers from coarse statistics of the whole image.", 1, (0, 1), "top"),
    _Recipe("birch", "Answers from statistics of 16 parts of the image.", 4, (-1, 1), "bottom"),
    _Recipe(
        "cedar", "Tells closed questions from open ones.", 1, (0, 1), "top", target="question type"
    ),
)


def _example(case: Case[TaskSpec]) -> _Example | None:
    question = read_question(case.public)
    if not question.images:
        return None
    answer = read_reference(case.private, question).answer
    fixes = {"apply_exif": True, "rescale_deep": True}
    image = pipeline.read_grey(case.public / question.images[0], fixes)
    step = max(1, min(image.shape) // _THUMBNAIL)
    text = " ".join(question.options.get(answer, answer).lower().split())
    small = image[::step, ::step].astype(np.float32)
    return _Example(small, question.text, tuple(question.options.values()), text)


def _as_question_type(example: _Example) -> _Example:
    closed = example.options or example.answer in ("yes", "no")
    return replace(example, options=(), answer="closed" if closed else "open")


def _fit(examples: Sequence[_Example], grid: int) -> model.Model:
    """For each question, a ridge regression from the image to each answer that it had."""
    groups: dict[str, list[_Example]] = defaultdict(list)
    for example in examples:
        groups[" ".join(model.words(example.question))].append(example)
    weights, biases, answers, owners = [], [], [], []
    for index, group in enumerate(groups.values()):
        seen = sorted({example.answer for example in group})
        x = np.array([model.features(example.image, grid) for example in group])
        y = np.array([[example.answer == answer for answer in seen] for example in group], float)
        centred = x - x.mean(0)
        gram = centred.T @ centred + _RIDGE * len(group) * np.eye(x.shape[1])
        solved = np.linalg.solve(gram, centred.T @ (y - y.mean(0))).T
        weights.append(solved)
        biases.append(y.mean(0) - solved @ x.mean(0))
        answers += seen
        owners += [index] * len(seen)
    return {
        "grid": np.array(grid),
        "questions": np.array(list(groups)),
        "answers": np.array(answers),
        "question_of_row": np.array(owners),
        "weights": np.concatenate(weights),
        "bias": np.concatenate(biases),
    }


def _is_right(fitted: model.Model, example: _Example, card: dict[str, Any]) -> bool:
    return _answer(fitted, example, card) == canonical(example.answer)


def _answer(fitted: model.Model, example: _Example, card: dict[str, Any]) -> str:
    raw = model.predict(fitted, example.image, example.question, example.options)
    answer = pipeline.decoded(raw, card)
    return canonical(example.options[int(answer)] if example.options else answer)


def _held_out(examples: Sequence[_Example]) -> list[bool]:
    """Questions about one image stay on one side."""
    digests = [hashlib.sha256(example.image.tobytes()).digest() for example in examples]
    held = set(list(dict.fromkeys(digests))[::_HELD_OUT_ONE_IN])
    return [digest in held for digest in digests]


def _candidate(
    recipe: _Recipe, examples: Sequence[_Example], held: Sequence[bool], folder: Path
) -> Candidate:
    expects = {
        "intensity_range": recipe.intensity_range,
        "first_row": recipe.first_row,
        "special_tokens": ["<s>", "</s>"],
        "first_option": 0,
    }
    examples = [replace(e, image=pipeline.as_expected(e.image, expects)) for e in examples]
    if recipe.target != TARGET:
        examples = [_as_question_type(example) for example in examples]
    pairs = list(zip(examples, held, strict=True))
    trial = _fit([example for example, out in pairs if not out], recipe.grid)
    score = fmean(_is_right(trial, example, expects) for example, out in pairs if out)
    low, high = recipe.intensity_range
    text = _CARD.format(**vars(recipe), count=len(examples), held=sum(held), low=low, high=high)
    return write_fitted(
        folder,
        _fit(examples, recipe.grid),
        model,
        fits=recipe.target == TARGET,
        card=text,
        targets=[recipe.target],
        validation_score=score,
        expects=expects,
    )


def fit_candidates(aside: Task[TaskSpec], models: Path) -> list[Candidate]:
    examples = [example for case in aside.cases() if (example := _example(case))]
    held = _held_out(examples)
    if all(held):
        raise TaskError("Fitting needs questions about two images or more. Raise --aside.")
    return [_candidate(recipe, examples, held, models / recipe.name) for recipe in _RECIPES]


def try_fitted(task: Task[TaskSpec], folder: Path) -> Trial | None:
    weights, expects = model.load(folder), read_expects(folder)
    given, wanted = [], []
    for example in filter(None, map(_example, task.cases())):
        shown = replace(example, image=pipeline.as_expected(example.image, expects))
        given.append(_answer(weights, shown, expects))
        wanted.append(canonical(example.answer))
    if not wanted:
        return None
    right = fmean(answer == reference for answer, reference in zip(given, wanted, strict=True))
    return Trial(right, max(Counter(wanted).values()) / len(wanted), len(set(given)))
