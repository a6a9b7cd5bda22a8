"""The track of text questions. A model is asked directly, so there is no sandbox."""

from __future__ import annotations

from collections.abc import Mapping

from tracks.core.base import Briefing, CaseScore
from tracks.core.dataset import Layout
from tracks.core.task import Case, TaskSpec
from tracks.kit.questions.files import TARGET, Answer
from tracks.kit.questions.track import QuestionTrack


class Qa(QuestionTrack):
    name = "qa"
    stages = ("inference", "submit")
    tools = ()
    thread_safe = False  # its files are too small to gain by it

    def briefing(self, spec: TaskSpec) -> Briefing:
        return Briefing(
            goal="Answer each medical question.",
            inputs="`question.json`, with `question` and, for multiple choice, `options`.",
            output='A JSON object such as `{"answer": "B"}`.',
            scoring="The share of questions answered right. A hedge or no answer scores 0.",
            targets=(TARGET,),
        )

    def score_case(self, case: Case[TaskSpec], output: Answer | None) -> CaseScore:
        """With the reference, which no picture shows here."""
        scored = super().score_case(case, output)
        shown = {} if case.spec.restricted else {"reference": scored.metrics["_reference"]}
        return scored.model_copy(update={"metrics": scored.metrics | shown})

    def layouts(self) -> Mapping[str, Layout]:
        from tracks.qa import demo, table

        return {"demo": demo.generate, "table": table.read}


TRACK = Qa
