"""The visual question answering track."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracks.core.base import Briefing, CaseScore, Probe, SelfCheck, Track, Trivial
from tracks.core.cards import Trial
from tracks.core.dataset import Layout, Request
from tracks.core.errors import TaskError
from tracks.core.task import Candidate, Case, PublicCase, Task, TaskSpec
from tracks.kit.answers.normalise import canonical
from tracks.kit.answers.reading import PROFILE, choice, polarity, stated
from tracks.vqa import checks, files, metrics
from tracks.vqa.files import TARGET, Answer

if TYPE_CHECKING:
    from PIL.Image import Image

_REVEALING_KEY = re.compile(r"^(?:(?:correct|gold|gt|true)_)?(?:answer|label)(?:_label|_text)?$")


class Vqa(Track[TaskSpec, Answer]):
    name = "vqa"
    public_files = (files.QUESTION,)
    private_files = (files.ANSWER,)
    output_file = files.ANSWER
    thread_safe = True

    def briefing(self, spec: TaskSpec) -> Briefing:
        return Briefing(
            goal="Answer each case's question about its medical images.",
            inputs=(
                "`question.json`, and the images. It has `question`, `images` (file names in the "
                "case's folder) and, for multiple choice, `options` (a map from letter to text)."
            ),
            output=(
                'A JSON object such as `{"answer": "left lung"}`. `answer` is one string or '
                f"number, not empty, of at most {files.MAX_ANSWER:,} characters. For multiple "
                "choice give the option's letter; for a yes/no question, `yes` or `no`; for one "
                'such as "CT or MRI?", one of its alternatives; otherwise a few words, not a '
                "sentence."
            ),
            scoring=(
                "The share of questions answered right. Multiple choice compares the chosen "
                "letter. Any other answer must equal the reference once letter case, punctuation, "
                "articles, number words and common abbreviations are normalised; signs, decimals "
                "and word order count. So `the IVC` equals `inferior vena cava`, but `right` is "
                "not `right lung`, and `3` is not `3 cm`. "
                "There is no partial credit. An answer that hedges between "
                "several, and a missing or invalid one, scores 0."
            ),
            targets=(TARGET,),
            setup_hint=(
                "Read a few `question.json` files, and open their images: note each one's size, "
                "mode and metadata, and the form of any options."
            ),
            validate_hint=(
                "Print each pilot question beside your answer. Is it of the kind asked for, free "
                "of decoder tokens, and is any letter that of the option you meant?"
            ),
        )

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

    def leak(self, case: Case[TaskSpec]) -> str | None:
        question = files.read_question(case.public)
        reference = files.read_reference(case.private, question)
        ending = re.search(r"(?i)\banswer(?: is|:) *(\S.*)$", question.text)
        if ending and canonical(ending[1]) == canonical(reference.answer):
            return "the question ends with its answer"
        return None

    def layouts(self) -> Mapping[str, Layout]:
        from tracks.vqa import demo
        from tracks.vqa.layouts import automedbench, slake, table, vqa_rad

        return {
            "demo": demo.generate,
            "vqa-rad": vqa_rad.read,
            "slake": slake.read,
            "table": table.read,
            "automedbench": automedbench.read,
        }

    def fit(self, aside: Task[TaskSpec], models: Path, request: Request) -> Sequence[Candidate]:
        from tracks.vqa.candidates import fit_candidates

        return fit_candidates(aside, models)

    def self_check(self, spec: TaskSpec) -> SelfCheck[TaskSpec, Answer]:
        from tracks.vqa.checks import self_check

        return self_check(spec)

    def _try_fitted(self, task: Task[TaskSpec], folder: Path) -> Trial | None:
        from tracks.vqa.candidates import try_fitted

        return try_fitted(task, folder)

    def picture(self, case: Case[TaskSpec], output: Answer | None) -> Image | None:
        from tracks.vqa.picture import picture

        return picture(case, output.text if output else None)

    def probes(self) -> Mapping[str, Probe[TaskSpec, Answer]]:
        from tracks.vqa.probes import PROBES

        return PROBES


TRACK = Vqa
