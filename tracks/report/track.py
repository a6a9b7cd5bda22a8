"""The report generation track."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from tracks.core.base import Briefing, CaseScore, Probe, SelfCheck, TaskScore, Track, Trivial
from tracks.core.cards import Trial
from tracks.core.dataset import Layout, Request
from tracks.core.task import Candidate, Case, PublicCase, Task
from tracks.report import checks, files, metrics, paper
from tracks.report.files import TARGET, ReportSpec
from tracks.report.metrics import words
from tracks.report.phrases import FINDINGS

if TYPE_CHECKING:
    from PIL.Image import Image

_PARTS = {"bleu": "BLEU", "rouge_l": "ROUGE-L", "finding_f1": "finding F1"}
_MIN_LEAK_WORDS = 4
_SCORING = {
    "open": (
        "The mean of five parts. BLEU (the mean of orders 1 to 4) and ROUGE-L compare your whole "
        "text with the reference, in lower-case words without punctuation, and are averaged over "
        "cases. Precision, recall and F1 of the listed `findings` are pooled over cases. A rule "
        "labeller reads them from both texts: a negated finding is absent, an uncertain one "
        "counts as present, and `No Finding` is present when nothing but devices is."
    ),
    "paper": (
        "The mean of seven parts: corpus BLEU (the mean of orders 1 to 4), METEOR, ROUGE-L, "
        "RadGraph F1, and the micro precision, recall and F1 of the listed `findings` as CheXbert "
        "labels them. Letter case counts. A text with a `FINDINGS:` heading is cut to that section."
    ),
}


class Report(Track[ReportSpec, str]):
    name = "report"
    spec_type = ReportSpec
    public_files = (f"{files.IMAGES}/*",)
    private_files = (files.REPORT,)
    output_file = files.REPORT
    max_output_bytes = files.MAX_BYTES
    thread_safe = True

    def briefing(self, spec: ReportSpec) -> Briefing:
        return Briefing(
            goal="Write the report for each case from its images.",
            inputs="`images/`, with one or more pictures. Together they are one study.",
            output=(
                f"Plain UTF-8 text of at least one word and at most {files.MAX_CHARACTERS:,} "
                "characters: one report for the whole study."
            ),
            scoring=(
                f"{_SCORING[spec.profile]} A missing or invalid report scores 0, and each pooled "
                "part is multiplied by the share of valid reports."
            ),
            targets=(TARGET,),
            facts={"findings": list(FINDINGS)},
            setup_hint=(
                "Count the views of each study, and look at some: note their size, bit depth and "
                "brightness beside what the model expects."
            ),
            validate_hint=(
                "Read the pilot reports. Are they clean sentences without decoder tokens or "
                "loops, do they differ between cases, and do they fit what the images show?"
            ),
        )

    def check(self, case: PublicCase[ReportSpec], path: Path) -> str:
        return files.read_output(path)

    def plausible(self, case: PublicCase[ReportSpec], output: str) -> str | None:
        return checks.implausible(output)

    def trivial(self, case: PublicCase[ReportSpec], output: str) -> Trivial | None:
        return "empty" if checks.is_placeholder(output) else None

    def digest(self, output: str) -> str:
        return hashlib.sha256(" ".join(words(output)).encode()).hexdigest()[:16]

    def profile(self, spec: ReportSpec) -> str:
        return spec.profile

    def ensure_scorable(self, task: Task[ReportSpec]) -> None:
        for case in task.cases():
            files.read_reference(case.private)
        if task.spec.profile == "paper":
            paper.ensure_available()

    def score_case(self, case: Case[ReportSpec], output: str | None) -> CaseScore:
        reference = files.read_reference(case.private)
        scored = metrics.score_report(output, reference)
        if case.spec.profile == "open":
            return scored
        texts = {"_texts": [output or "", reference]}
        return scored.model_copy(update={"metrics": scored.metrics | texts})

    def pool(
        self, task: Task[ReportSpec], cases: Mapping[str, CaseScore]
    ) -> tuple[float, dict[str, Any]]:
        if task.spec.profile == "paper":
            parts = paper.parts([case.metrics["_texts"] for case in cases.values()])
        else:
            parts = metrics.open_parts(cases.values())
        return fmean(parts.values()), parts | metrics.mistakes(cases.values())

    def account(self, spec: ReportSpec, score: TaskScore) -> str:
        parts = {name: value for name, value in score.metrics.items() if isinstance(value, float)}
        listed = ", ".join(
            f"{_PARTS.get(name, name.replace('_', ' '))} {100 * value:.1f}"
            for name, value in parts.items()
        )
        return f"The mean of {len(parts)} parts: {listed}. Findings are counted over all cases."

    def texts(self, case: Case[ReportSpec], output: str | None) -> Mapping[str, str]:
        reference = {"Reference": files.read_reference(case.private)}
        return reference if output is None else reference | {"Report": output}

    def leak(self, case: Case[ReportSpec]) -> str | None:
        wanted = words(files.read_reference(case.private))
        if len(wanted) < _MIN_LEAK_WORDS:
            return None
        # Text may hide in a file of its own, or in a picture's header.
        opening = " ".join(wanted[:30])
        for path in sorted(case.public.rglob("*")):
            if path.is_file():
                with path.open("rb") as file:
                    head = file.read(4096).decode(errors="replace")
                if opening in " ".join(words(head)):
                    return f"{path.name} holds the text of the report"
        return None

    def layouts(self) -> Mapping[str, Layout]:
        from tracks.report import demo
        from tracks.report.layouts import automedbench, mimic, openi, table

        return {
            "demo": demo.generate,
            "openi": openi.read,
            "mimic-cxr": mimic.read,
            "table": table.read,
            "automedbench": automedbench.read,
        }

    def fit(self, aside: Task[ReportSpec], models: Path, request: Request) -> Sequence[Candidate]:
        from tracks.report.candidates import fit_candidates

        return fit_candidates(aside, models)

    def self_check(self, spec: ReportSpec) -> SelfCheck[ReportSpec, str]:
        from tracks.report.checks import self_check

        return self_check(spec)

    def _try_fitted(self, task: Task[ReportSpec], folder: Path) -> Trial | None:
        from tracks.report.candidates import try_fitted

        return try_fitted(task, folder)

    def picture(self, case: Case[ReportSpec], output: str | None) -> Image | None:
        from tracks.kit.drawing import fit_panel, side_by_side
        from tracks.kit.images import read_image

        paths = files.image_files(case.public)
        panels = {
            f"image {number} of {len(paths)}": fit_panel(read_image(path).convert("RGB"))
            for number, path in enumerate(paths[:2], 1)
        }
        return side_by_side(panels)

    def probes(self) -> Mapping[str, Probe[ReportSpec, str]]:
        from tracks.report.probes import PROBES

        return PROBES


TRACK = Report
