"""A track whose cases are questions, with or without images."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tracks.core.base import CaseScore, SelfCheck, TaskScore, Track, Trivial
from tracks.core.errors import TaskError
from tracks.core.task import Case, PublicCase, Task, TaskSpec
from tracks.kit.answers.normalise import canonical
from tracks.kit.answers.reading import PROFILE, choice, polarity, stated
from tracks.kit.questions import checks, files, metrics
from tracks.kit.questions.files import Answer

_REVEALING_KEY = re.compile(r"^(?:(?:correct|gold|gt|true)_)?(?:answer|label)(?:_label|_text)?$")


class QuestionTrack(Track[TaskSpec, Answer]):
    public_files = (files.QUESTION,)
    private_files = (files.ANSWER,)
    output_file = files.ANSWER
    thread_safe = True
    keeps_examples = True

    def check(self, case: PublicCase[TaskSpec], path: Path) -> Answer:
        question, text = files.read_question(case.public), files.read_output(path)
        read = choice(text, question.options) if question.options else polarity(text, question.text)
        return Answer(text, read or canonical(stated(text)))

    def plausible(self, case: PublicCase[TaskSpec], output: Answer) -> str | None:
        return checks.implausible(files.read_question(case.public), output.text)

    def trivial(self, case: PublicCase[TaskSpec], output: Answer) -> Trivial | None:
        return checks.trivial(files.read_question(case.public), output.text)

    def digest(self, output: Answer) -> str:
        return hashlib.sha256(output.meaning.encode()).hexdigest()[:16]

    def profile(self, spec: TaskSpec) -> str:
        return PROFILE

    def ensure_scorable(self, task: Task[TaskSpec]) -> None:
        for case in task.cases():
            question = files.read_question(case.public)
            reference = files.read_reference(case.private, question)
            for key, held in question.others:
                if (
                    _REVEALING_KEY.match(key)
                    and metrics.score_answer(question, reference, held).score
                ):
                    raise TaskError(
                        f"{case.public / files.QUESTION} gives away its answer. Remove `{key}`."
                    )
            for name in question.images:
                if ".." in Path(name).parts or Path(name).is_absolute():
                    fault = "lies outside the case's folder"
                elif not (case.public / name).is_file():
                    fault = "is missing"
                else:
                    continue
                raise TaskError(
                    f"{case.public / files.QUESTION}: the image {name!r} {fault}. "
                    "Put it beside the question, or correct its name."
                )

    def score_case(self, case: Case[TaskSpec], output: Answer | None) -> CaseScore:
        question = files.read_question(case.public)
        reference = files.read_reference(case.private, question)
        return metrics.score_answer(question, reference, output.text if output else None)

    def pool(
        self, task: Task[TaskSpec], cases: Mapping[str, CaseScore]
    ) -> tuple[float, dict[str, Any]]:
        return metrics.pool(cases)

    def account(self, spec: TaskSpec, score: TaskScore) -> str:
        return metrics.account(score)

    def texts(self, case: Case[TaskSpec], output: Answer | None) -> Mapping[str, str]:
        question = files.read_question(case.public)
        options = (f"{key}. {text}" for key, text in question.options.items())
        return {
            "Question": "\n".join([question.text, *options]),
            "Reference": files.read_reference(case.private, question).answer,
            **({"Answer": output.text} if output else {}),
        }

    def leak(self, case: Case[TaskSpec]) -> str | None:
        question = files.read_question(case.public)
        reference = files.read_reference(case.private, question)
        ending = re.search(r"(?i)\banswer(?: is|:) *(\S.*)$", question.text)
        if ending and canonical(ending[1]) == canonical(reference.answer):
            return "the question ends with its answer"
        return None

    def self_check(self, spec: TaskSpec) -> SelfCheck[TaskSpec, Answer]:
        return checks.self_check(spec)
