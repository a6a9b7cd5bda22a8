"""Made-up ward notes, and a question about each. They test reading, and no medical knowledge."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from random import Random

from tracks.core.dataset import Dataset, Request, Sample
from tracks.kit.questions.files import Question, Reference, write_case

SCORED = 20
EXAMPLES = 60
_DRUGS = ("amoxicillin", "furosemide", "heparin", "insulin", "metoprolol", "omeprazole")
_TESTS = {"potassium": (3.5, 5.0), "calcium": (2.2, 2.6), "glucose": (4.0, 7.8)}
_LEVELS = ("Below the range", "Within the range", "Above the range")


def _drug(rng: Random) -> tuple[str, list[str], str]:
    stopped, started, *others = rng.sample(_DRUGS, 4)
    note = rng.choice((f"Was on {stopped}, now changed to {started}.", f"Started on {started}."))
    options = rng.sample([stopped, started, *others], 4)
    return f"{note} Which drug is given now?", options, started


def _level(rng: Random) -> tuple[str, list[str], str]:
    (name, (low, high)), level = rng.choice(sorted(_TESTS.items())), rng.randrange(3)
    value = (low - rng.uniform(0.3, 0.9), (low + high) / 2, high + rng.uniform(0.3, 2))[level]
    note = f"The {name} is {value:.1f} mmol/L, and the laboratory's range is {low} to {high}."
    return f"{note} Where does the result lie?", list(_LEVELS), _LEVELS[level]


def generate(request: Request) -> Dataset:
    rng, samples = Random(request.seed), []
    for number in range(1, SCORED + EXAMPLES + 1):
        text, options, right = (_level if number % 3 == 0 else _drug)(rng)
        opening = f"Bed {number}, aged {rng.randrange(20, 90)}."
        question = Question(f"{opening} {text}", (), dict(zip("ABCD", options, strict=False)))
        reference = Reference("ABCD"[options.index(right)])
        write = partial(write_case, question=question, reference=reference)
        samples.append(Sample(f"q{number:02}", opening, Path("demo"), write, number <= SCORED))
    return Dataset(samples, aside=EXAMPLES)
