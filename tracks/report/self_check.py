"""What `prepare` measures of a task of reports, always by the `open` profile."""

from __future__ import annotations

from collections import Counter
from statistics import fmean

from tracks.base import SelfCheck
from tracks.report import files, metrics, plausibility
from tracks.report.overlap import words
from tracks.report.spec import ReportSpec
from tracks.task import Case, Task

_MAX_CASES = 200
"""For the blind score. The cases are shuffled, so the first are a random sample."""


def self_check(spec: ReportSpec) -> SelfCheck[ReportSpec, str]:
    light = spec.model_copy(update={"profile": "open"})  # `paper` needs models and minutes
    return SelfCheck(light, files.REPORT, _extents, _blind_scores, "every report is a placeholder")


def _extents(case: Case[ReportSpec], report: str) -> dict[str, tuple[float, ...]]:
    return {} if plausibility.is_placeholder(report) else {"the report": (len(words(report)),)}


def _blind_scores(task: Task[ReportSpec]) -> dict[str, float]:
    """The constant report is the one whose words are the commonest."""
    reports = [files.read_reference(case.private) for case in task.cases()[:_MAX_CASES]]
    if len(reports) < 2:
        return {}
    counts = Counter(word for report in reports for word in set(words(report)))
    typical = max(reports, key=lambda report: fmean([0, *map(counts.__getitem__, words(report))]))
    reports.remove(typical)
    parts = metrics.open_parts([metrics.score_report(typical, report) for report in reports])
    return {"one constant report": fmean(parts.values())}
