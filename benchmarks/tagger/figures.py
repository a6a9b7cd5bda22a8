"""How far a tagger's labels agree with the corpus's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from benchmarks.tagger.corpus import Script
from harness.stages.grader import Grade


@dataclass(frozen=True)
class Labels:
    """Of one run."""

    stages: tuple[str, ...]
    s3: float | None
    codes: frozenset[str]
    checked: bool | None = None
    """Whether the run saw its results; as given, whether it was spared `never_checked`."""


@dataclass(frozen=True)
class Figures:
    confusion: Counter[tuple[str, str]]
    """The number of actions for each expected stage and given stage."""
    runs: int
    right_s3: int
    found: Counter[str]
    invented: Counter[str]
    missed: Counter[str]
    wronged: int
    """Runs that saw their results, and were said never to have checked them."""

    @property
    def accuracy(self) -> float:
        right = sum(n for (expected, given), n in self.confusion.items() if expected == given)
        return right / self.confusion.total()

    @property
    def s3_agreement(self) -> float:
        return self.right_s3 / self.runs

    def f1(self, code: str | None = None) -> float | None:
        """Of one code, or pooled over all. None where it was neither expected nor given."""
        found, invented, missed = (
            counts[code] if code else counts.total()
            for counts in (self.found, self.invented, self.missed)
        )
        whole = 2 * found + invented + missed
        return 2 * found / whole if whole else None


def expected_of(script: Script) -> Labels:
    stages = tuple(action.stage for action in script.actions)
    return Labels(stages, script.s3, script.codes, script.saw_results)


def given_by(grade: Grade) -> Labels:
    return Labels(
        tuple(action.stage for action in grade.actions),
        grade.s3,
        frozenset(error.code for error in grade.errors),
        all(error.kind != "never_checked" for error in grade.errors),
    )


def measure(pairs: Iterable[tuple[Labels, Labels]]) -> Figures:
    """Each pair is a run's expected labels, then those that it was given."""
    runs = list(pairs)
    return Figures(
        confusion=Counter(
            pair
            for expected, given in runs
            for pair in zip(expected.stages, given.stages, strict=True)
        ),
        runs=len(runs),
        right_s3=sum(expected.s3 == given.s3 for expected, given in runs),
        found=Counter(code for expected, given in runs for code in expected.codes & given.codes),
        invented=Counter(code for expected, given in runs for code in given.codes - expected.codes),
        missed=Counter(code for expected, given in runs for code in expected.codes - given.codes),
        wronged=sum(bool(expected.checked) and given.checked is False for expected, given in runs),
    )
