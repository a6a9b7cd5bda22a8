"""The track: what a valid output is, and what it scores."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from medstage import (
    Briefing,
    Candidate,
    Case,
    CaseScore,
    Dataset,
    InvalidOutput,
    PublicCase,
    Request,
    Task,
    TaskSpec,
    Track,
)


class Spec(TaskSpec):
    classes: tuple[str, ...]


def read_label(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig").strip()


class Classification(Track[Spec, str]):
    name = "triage"
    spec_type = Spec
    public_files = ("image.png",)
    private_files = ("label.txt",)
    output_file = "label.txt"

    def briefing(self, spec: Spec) -> Briefing:
        return Briefing(
            goal="Give each image one of the listed `classes`.",
            inputs="`image.png` is one grey image.",
            output="It holds the name of one class, and nothing else.",
            scoring="It is the share of cases that have the right class.",
            targets=spec.classes,
            facts={"classes": spec.classes},
        )

    def check(self, case: PublicCase[Spec], path: Path) -> str:
        if (label := read_label(path)) not in case.spec.classes:
            raise InvalidOutput(f"{label[:40]!r} is not a class")
        return label

    def score_case(self, case: Case[Spec], output: str | None) -> CaseScore:
        return CaseScore(status="ok", score=float(output == read_label(case.private / "label.txt")))

    # The rest is optional: readers for `prepare`, and a candidate model for the agent.

    def layouts(self) -> Mapping[str, Callable[[Request], Dataset]]:
        from medstage_classification import data

        return {"demo": data.generate, "folders": data.read_folders}

    def fit(self, aside: Task[Spec], models: Path, request: Request) -> Sequence[Candidate]:
        from medstage_classification import fitting

        return [fitting.nearest_mean(aside, models / "nearest-mean")]
