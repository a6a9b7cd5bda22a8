"""What `prepare` measures of a task of questions."""

from __future__ import annotations

from collections import Counter
from statistics import fmean
from typing import Any

from tracks.base import SelfCheck
from tracks.task import Case, Task, TaskSpec
from tracks.vqa import files, metrics, plausibility


def self_check(spec: TaskSpec) -> SelfCheck[TaskSpec, Any]:
    return SelfCheck(spec, files.ANSWER, _extents, _blind_scores, "every answer is a placeholder")


def _extents(case: Case[TaskSpec], answer: Any) -> dict[str, tuple[float, ...]]:
    question = files.read_question(case.public)
    return {} if plausibility.trivial(question, answer.text) else {"the answer": ()}


def _blind_scores(task: Task[TaskSpec]) -> dict[str, float]:
    def read(case: Case[TaskSpec]) -> tuple[files.Question, files.Reference]:
        question = files.read_question(case.public)
        return question, files.read_reference(case.private, question)

    answers = Counter(read(case)[1].answer.lower() for case in task.cases())
    commonest = answers.most_common(1)[0][0]
    scores = (metrics.score_answer(*read(case), commonest).score or 0.0 for case in task.cases())
    return {f"the constant answer {commonest[:60]!r}": fmean(scores)}
