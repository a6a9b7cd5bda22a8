"""Accuracy, and the figures that put it in context."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from tracks.core.base import CaseScore, TaskScore
from tracks.kit.answers.normalise import canonical, token_f1
from tracks.kit.answers.reading import choice, polarity, reference_polarity, stated, wordings
from tracks.kit.questions.files import Question, Reference


def score_answer(question: Question, reference: Reference, answer: str | None) -> CaseScore:
    wanted = reference.answer if question.options else canonical(reference.answer)
    polar = None if question.options else reference_polarity(reference.answer, question.text)
    overlap, read = 0.0, None
    if answer is None:
        correct = False
    elif question.options:
        correct = (read := choice(answer, question.options)) == wanted
    elif polar:
        correct = (read := polarity(answer, question.text)) == polar or canonical(answer) == wanted
    else:
        read = canonical(stated(answer))
        correct = wanted in map(canonical, (answer, *wordings(answer)))
        overlap = token_f1(stated(answer), reference.answer)
    closed = bool(question.options or polar) if reference.closed is None else reference.closed
    metrics = {
        "correct": correct,
        "closed": closed,
        "token_f1": 1.0 if correct else overlap,
        "_reference": polar or wanted,
    }
    why = _why(read, correct, "option" if question.options else "yes or no" if polar else None)
    return CaseScore(status="ok", score=float(correct), metrics=metrics, why=why)


def _why(read: str | None, correct: bool, asked_for: str | None) -> str:
    if correct:
        return "The answer matches the reference."
    if not read:
        return f"No {asked_for or 'answer'} could be read in the output."
    exact = "" if asked_for else " Only an exact match scores."
    return f"The answer was read as “{read[:80]}”, which is not the reference.{exact}"


def account(score: TaskScore) -> str:
    right = sum(case.score or 0.0 for case in score.cases.values())
    said = f"Accuracy: {right:,.0f} of {len(score.cases):,} answers are right."
    closed, opened = (score.metrics[f"{kind}_accuracy"] for kind in ("closed", "open"))
    if closed is None or opened is None:
        return said
    return f"{said} That is {100 * closed:.1f} on closed questions, and {100 * opened:.1f} on open."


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
