"""A question as a model is shown it, and the solved ones that may serve as examples."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

from harness.base.errors import UserError
from harness.base.hashing import short_hash
from harness.observe.viewing import as_png, data_url
from tracks.core.errors import InvalidOutput, TaskError
from tracks.core.task import Task
from tracks.kit.answers.reading import asks_yes_or_no
from tracks.kit.questions import files, metrics
from tracks.kit.questions.files import Question, Reference

_NAMES_OTHERS = re.compile(
    r"(?i:\b(?:of|the|all) (?:above|below)\b|\b(?:options?|choices?) [a-j]\b)"
    r"|\b[A-J](?:,| and| or| ?[&+]) ?[A-J]\b|^(?i:both|all|none|neither)\W*$"
)


@dataclass(frozen=True)
class Item:
    id: str
    question: Question
    folder: Path
    """Where its images lie."""
    reference: Reference | None = None
    """Only an example has one."""

    @property
    def text(self) -> str:
        return files.as_text(self.question)

    @property
    def form(self) -> str:
        """What an answer to it looks like."""
        if self.question.options:
            return "the letter of one option"
        return "yes or no" if asks_yes_or_no(self.question.text) else "a few words"

    @property
    def closing(self) -> str:
        return f'Finish with a line that starts "Answer:" and gives {self.form}.'

    def read(self, reply: str) -> str | None:
        """What the reply commits to. It is the reader by which answers are scored."""
        return files.meaning(self.question, reply)

    def is_right(self, reply: str) -> bool:
        assert self.reference is not None
        return bool(metrics.score_answer(self.question, self.reference, reply or None).score)

    def images(self) -> list[str]:
        """As data URLs."""
        try:
            paths = (self.folder / name for name in self.question.images)
            return [data_url(as_png(path.read_bytes())[0]) for path in paths]
        except (InvalidOutput, OSError) as error:
            raise TaskError(f"An image in {self.folder} cannot be shown: {error}.") from None

    def shuffled(self, rng: Random) -> tuple[Item, dict[str, str]]:
        """With its options in another order; and for each new letter, the old one."""
        options = self.question.options
        order = list(options)
        listed = re.search(r"(?s)\bA[.)] .*\bB[.)] ", self.question.text)
        if not listed and not any(map(_NAMES_OTHERS.search, options.values())):
            rng.shuffle(order)
        back = dict(zip(options, order, strict=True))
        moved = replace(self.question, options={new: options[old] for new, old in back.items()})
        return replace(self, question=moved), back

    @cached_property
    def identity(self) -> str:
        """Equal for two that have the same words and the same images."""
        paths = (self.folder / name for name in self.question.images)
        pictures = (short_hash(path.read_bytes().decode("latin-1")) for path in paths)
        return " ".join([files.wording(self.question), *pictures])


def items_of(task: Task[Any]) -> list[Item]:
    return [Item(c.id, files.read_question(c.public), c.public) for c in task.cases()]


def examples_for(scored: Sequence[Item], source: Task[Any]) -> list[Item]:
    """The cases of `source` with their references, but for any that is also a scored one."""
    taken = {item.identity for item in scored}
    found = [
        replace(item, reference=files.read_reference(source.private / item.id, item.question))
        for item in items_of(source)
        if item.identity not in taken
    ]
    if not found:
        raise UserError(f"Every question of {source.root} is also scored, so none is an example.")
    return found


class Neighbours:
    """Ranks examples by the cosine of their TF-IDF words."""

    def __init__(self, examples: Sequence[Item]) -> None:
        self._examples = examples
        counts = Counter(word for one in examples for word in set(_words(one)))
        self._rarity = {word: math.log(1 + len(examples) / n) for word, n in counts.items()}
        self._holders: dict[str, list[tuple[int, float]]] = defaultdict(list)
        for place, example in enumerate(examples):
            for word, weight in self._weights(example):
                self._holders[word].append((place, weight))

    def of(self, item: Item) -> list[Item]:
        """All examples, the nearest first."""
        likeness = [0.0] * len(self._examples)
        for word, weight in self._weights(item):
            for place, own in self._holders[word]:
                likeness[place] += weight * own
        order = sorted(range(len(likeness)), key=lambda place: -likeness[place])
        return [self._examples[place] for place in order]

    def _weights(self, item: Item) -> Iterable[tuple[str, float]]:
        counts = Counter(word for word in _words(item) if word in self._rarity)
        raw = {word: count * self._rarity[word] for word, count in counts.items()}
        length = math.hypot(*raw.values())
        return ((word, weight / length) for word, weight in raw.items())


def _words(item: Item) -> list[str]:
    return files.wording(item.question).split()
