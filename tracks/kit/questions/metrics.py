"""Accuracy, and the figures that put it in context."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from tracks.core.base import CaseScore
from tracks.kit.answers.normalise import canonical, token_f1
from tracks.kit.answers.reading import choice, polarity, reference_polarity, stated, wordings
from tracks.kit.questions.files import Question, Reference


def score_answer(question: Question, reference: Reference, answer: str | None) -> CaseScore:
    wanted = reference.answer if question.options else canonical(reference.answer)
    polar = None if question.options else reference_polarity(reference.answer, question.text)
    overlap = 0.0
    if answer is None:
        correct = False
    elif question.options:
        correct = choice(answer, question.options) == wanted
    elif polar:
        correct = polarity(answer, question.text) == polar or canonical(answer) == wanted
    else:
        correct = wanted in map(canonical, (answer, *wordings(answer)))
        overlap = token_f1(stated(answer), reference.answer)
    closed = bool(question.options or polar) if reference.closed is None else reference.closed
    metrics = {
        "correct": correct,
        "closed": closed,
        "token_f1": 1.0 if correct else overlap,
        "_reference": polar or wanted,
    }
    return CaseScore(status="ok", score=float(correct), metrics=metrics)


def _mean(cases: Sequence[Mapping[str, Any]], name: str) -> float | None:
    return fmean(case[name] for case in cases) if cases else None


def pool(scores: Mapping[str, CaseScore]) -> tuple[float, dict[str, Any]]:
    cases = [score.metrics for score in scores.values()]
    closed = [case for case in cases if case["closed"]]
    opened = [case for case in cases if not case["closed"]]
    accuracy = fmean(case["correct"] for case in cases)
    commonest = max(Counter(case["_reference"] for case in cases).values())
    return accuracy, {
        "accuracy": accuracy,
        "closed_accuracy": _mean(closed, "correct"),
        "open_accuracy": _mean(opened, "correct"),
        "token_f1": _mean(cases, "token_f1"),
        "open_token_f1": _mean(opened, "token_f1"),
        "majority_score": commonest / len(cases),
        "closed_questions": len(closed),
        "open_questions": len(opened),
    }
