"""The visual question answering track."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tracks.core.base import Briefing, Probe
from tracks.core.cards import Trial
from tracks.core.dataset import Layout, Request
from tracks.core.task import Candidate, Case, Task, TaskSpec
from tracks.kit.questions import files
from tracks.kit.questions.files import TARGET, Answer
from tracks.kit.questions.track import QuestionTrack

if TYPE_CHECKING:
    from PIL.Image import Image


class Vqa(QuestionTrack):
    name = "vqa"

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

    def _try_fitted(self, task: Task[TaskSpec], folder: Path) -> Trial | None:
        from tracks.vqa.candidates import try_fitted

        return try_fitted(task, folder)

    def picture(self, case: Case[TaskSpec], output: Answer | None) -> Image | None:
        from tracks.vqa.picture import picture

        return picture(case)

    def probes(self) -> Mapping[str, Probe[TaskSpec, Answer]]:
        from tracks.vqa.probes import PROBES

        return PROBES


TRACK = Vqa
