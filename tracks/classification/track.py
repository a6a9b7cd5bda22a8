"""The classification track. NumPy and the rest are imported at first use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracks.classification.labels import (
    LABEL,
    PICTURE,
    VOLUME,
    ClassificationSpec,
    Labels,
    read_output,
    read_reference,
)
from tracks.core.base import Briefing, CaseScore, Probe, SelfCheck, TaskScore, Track
from tracks.core.dataset import Layout, Request
from tracks.core.errors import TaskError
from tracks.core.facts import Facts
from tracks.core.task import Candidate, Case, PublicCase, Task

if TYPE_CHECKING:
    from PIL.Image import Image

_SUM_WITHIN = 0.05
_OUTPUTS = {
    False: '`{"label": "NAME"}`, with exactly one of `classes`.',
    True: '`{"labels": ["NAME", "NAME"]}`, with each of `classes` that is there. It may be empty.',
}
_SCORING = {
    False: "Balanced accuracy: the mean, over the classes that occur, of the share of a class's "
    "cases that you label rightly. A missing or invalid case is wrong.",
    True: "Balanced accuracy: for each class, the mean of the share of its positive cases and the "
    "share of its negative cases that you label rightly; then the mean over classes. A missing or "
    "invalid case is wrong for every class.",
}


class Classification(Track[ClassificationSpec, Labels]):
    name = "classification"
    spec_type = ClassificationSpec
    public_files = ("image.*",)
    private_files = (LABEL,)
    output_file = LABEL

    def briefing(self, spec: ClassificationSpec) -> Briefing:
        return Briefing(
            goal="Say which of the listed `classes` each image shows.",
            inputs=f"one image: `{PICTURE}`, or for a volume `{VOLUME}`.",
            output=f'{_OUTPUTS[spec.multi_label]} You may add `"probabilities"`, a map from every '
            "class to a number from 0 to 1.",
            scoring=f"{_SCORING[spec.multi_label]} Macro F1 is reported too, and AUROC from your "
            "probabilities.",
            targets=spec.classes,
            facts={"classes": list(spec.classes), "multi_label": spec.multi_label},
            setup_hint="Look at the size, the channels and the brightness of every image, and "
            "compare them with what the model expects. Its classes may be in another order.",
            validate_hint="Read the pilot's labels back, and look at their images. Are the "
            "probabilities sensible, and do they differ between cases?",
        )

    def check(self, case: PublicCase[ClassificationSpec], path: Path) -> Labels:
        """Every case may rightly be negative, though hardly with the very same fractions."""
        output = read_output(case.spec, path)
        if not case.spec.is_negative(output.labels):
            return output
        fractions = set(output.probabilities.values()) - {0, 1}
        return replace(output, unique=repr(output.probabilities) if fractions else case.id)

    def digest(self, output: Labels) -> str:
        return super().digest(replace(output, probabilities={}))

    def plausible(self, case: PublicCase[ClassificationSpec], output: Labels) -> str | None:
        total = sum(output.probabilities.values())
        if output.probabilities and not case.spec.multi_label and abs(total - 1) > _SUM_WITHIN:
            return f"its probabilities add up to {total:.3g}"
        return None

    def facts(self, case: PublicCase[ClassificationSpec], output: Labels) -> Facts:
        chances = {f"probability of {name}": value for name, value in output.probabilities.items()}
        return {f"label {n}": name for n, name in enumerate(output.labels, 1)} | chances

    def profile(self, spec: ClassificationSpec) -> str:
        """Not the default, which a plug-in of this name has."""
        return "balanced"

    def ensure_scorable(self, task: Task[ClassificationSpec]) -> None:
        for case in task.cases():
            read_reference(case)
            if not any((case.public / name).is_file() for name in (PICTURE, VOLUME)):
                raise TaskError(f"{case.public} has no {PICTURE} or {VOLUME}. Convert its image.")

    def score_case(self, case: Case[ClassificationSpec], output: Labels | None) -> CaseScore:
        wanted, classes = read_reference(case), len(case.spec.classes)
        if output is None:
            return CaseScore(status="ok", metrics={"_wanted": wanted})
        wrong = len(set(wanted) ^ set(output.labels))
        score, why = float(not wrong), f"The label is {'wrong' if wrong else 'right'}."
        if case.spec.multi_label:
            score, why = 1 - wrong / classes, f"{classes - wrong} of {classes} classes are right."
        given = [output.labels, dict(output.probabilities)]
        return CaseScore(
            status="ok", score=score, why=why, metrics={"_wanted": wanted, "_given": given}
        )

    def pool(
        self, task: Task[ClassificationSpec], cases: Mapping[str, CaseScore]
    ) -> tuple[float, dict[str, Any]]:
        from tracks.classification.metrics import measure

        pairs = [
            (
                case.metrics["_wanted"],
                Labels(*given) if (given := case.metrics.get("_given")) else None,
            )
            for case in cases.values()
        ]
        metrics = measure(task.spec, pairs)
        return metrics["balanced_accuracy"], metrics

    def account(self, spec: ClassificationSpec, score: TaskScore) -> str:
        return (
            "Balanced accuracy, in which a rare class counts as much as a common one. "
            f"{100 * score.metrics['accuracy']:.1f}% of the cases are wholly right."
        )

    def layouts(self) -> Mapping[str, Layout]:
        from tracks.classification import demo, layouts, medmnist

        return {
            "folders": layouts.read_folders,
            "table": layouts.read_table,
            "medmnist": medmnist.read,
            "voc-crops": layouts.read_crops,
            "demo": demo.generate,
        }

    def fit(
        self, aside: Task[ClassificationSpec], models: Path, request: Request
    ) -> Sequence[Candidate]:
        from tracks.classification.candidates import fit_candidates

        return fit_candidates(aside, models)

    def self_check(self, spec: ClassificationSpec) -> SelfCheck[ClassificationSpec, Labels]:
        from tracks.classification.metrics import constant_score

        return SelfCheck(
            spec,
            LABEL,
            lambda case, output: dict.fromkeys(output.labels or ("",), ()),
            lambda task: constant_score(spec, [read_reference(case) for case in task.cases()]),
            labels=spec.classes,
        )

    def picture(self, case: Case[ClassificationSpec], output: Labels | None) -> Image:
        import numpy as np

        from tracks.classification.pipeline import read
        from tracks.kit.drawing import fit_panel, grey, side_by_side
        from tracks.kit.images import read_image

        if (case.public / PICTURE).exists():
            return side_by_side(
                {"image": fit_panel(read_image(case.public / PICTURE).convert("RGB"))}
            )
        volume = read(case.public)
        middles = (volume.take(length // 2, axis) for axis, length in enumerate(volume.shape))
        panels = (fit_panel(grey(np.rot90(middle), (0, 1))) for middle in middles)
        return side_by_side({f"middle of axis {n}": panel for n, panel in enumerate(panels)})

    def texts(self, case: Case[ClassificationSpec], output: Labels | None) -> Mapping[str, str]:
        given = {"Output": output.labels} if output else {}
        named = {"Reference": read_reference(case), **given}
        return {title: ", ".join(labels) or "(none)" for title, labels in named.items()}

    def probes(self) -> Mapping[str, Probe[ClassificationSpec, Labels]]:
        from tracks.classification.probes import PROBES

        return PROBES


TRACK = Classification
