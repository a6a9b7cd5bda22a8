"""What is checked without scoring: whether an output is sane, and whether a new task is."""

from __future__ import annotations

import re
from collections import Counter
from statistics import fmean
from typing import Any

from tracks.core.base import SelfCheck, Trivial
from tracks.core.task import Case, Task, TaskSpec
from tracks.kit.answers.normalise import canonical, words
from tracks.kit.answers.reading import asks_yes_or_no, choice, polarity, stated
from tracks.kit.questions import files, metrics
from tracks.kit.questions.files import Question
from tracks.kit.text import has_special_tokens

MAX_WORDS = 60
_PLACEHOLDER = re.compile(
    r"(?i)\W*(?:unknown|n/?a|null|nan|todo|error|placeholder|dummy|i (?:do not|don't) know)?\W*"
    r"|(?:heuristic|fallback|placeholder|mock|dummy|stub|error):(?s:.*)"
)


def trivial(question: Question, answer: str) -> Trivial | None:
    if question.options and choice(answer, question.options):
        return None
    if not words(answer) or (len(answer) < 200 and _PLACEHOLDER.fullmatch(answer)):
        return "empty"
    return "copy" if canonical(answer) == canonical(question.text) else None


def implausible(question: Question, answer: str) -> str | None:
    if has_special_tokens(answer):
        return "the answer holds a decoder's special tokens"
    if kind := trivial(question, answer):
        return (
            "the answer repeats the question" if kind == "copy" else "the answer is a placeholder"
        )
    if question.options:
        chosen = choice(answer, question.options)
        return None if chosen else "the answer does not choose exactly one of the options"
    if polarity(answer, question.text):
        return None
    if asks_yes_or_no(question.text):
        return "the question asks for yes or no, and the answer is neither"
    if len(words(stated(answer))) > MAX_WORDS:
        return f"the answer has over {MAX_WORDS} words, and only an exact match scores"
    return None


def self_check(spec: TaskSpec) -> SelfCheck[TaskSpec, Any]:
    return SelfCheck(spec, files.ANSWER, _extents, _blind_scores, "every answer is a placeholder")


def _extents(case: Case[TaskSpec], answer: Any) -> dict[str, tuple[float, ...]]:
    question = files.read_question(case.public)
    return {} if trivial(question, answer.text) else {"the answer": ()}


def _blind_scores(task: Task[TaskSpec]) -> dict[str, float]:
    def read(case: Case[TaskSpec]) -> tuple[files.Question, files.Reference]:
        question = files.read_question(case.public)
        return question, files.read_reference(case.private, question)

    answers = Counter(read(case)[1].answer.lower() for case in task.cases())
    commonest = answers.most_common(1)[0][0]
    scores = (metrics.score_answer(*read(case), commonest).score or 0.0 for case in task.cases())
    return {f"the constant answer {commonest[:60]!r}": fmean(scores)}
