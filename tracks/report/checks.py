"""What is checked without scoring: whether an output is sane, and whether a new task is."""

from __future__ import annotations

import re
from collections import Counter
from statistics import fmean

from tracks.core.base import SelfCheck
from tracks.core.task import Case, Task
from tracks.kit.text import has_special_tokens
from tracks.report import files, metrics
from tracks.report.files import ReportSpec
from tracks.report.metrics import words

_PLACEHOLDER = re.compile(
    r"(?:n a|na|none|null|nan|unknown|error|findings|report)$|todo\b|placeholder\b|dummy\b"
    r"|lorem ipsum|traceback most recent"
)
_LOOP_LENGTH = 4
_MIN_LOOP_WORDS = 24
_MIN_DISTINCT_SHARE = 0.4
_MAX_CASES = 200
"""For the blind score. The cases are shuffled, so the first are a random sample."""


def is_placeholder(report: str) -> bool:
    return _PLACEHOLDER.match(" ".join(words(report))) is not None


def implausible(report: str) -> str | None:
    found = words(report)
    if has_special_tokens(report):
        return "the report holds a decoder's special tokens"
    if is_placeholder(report):
        return "the report is a placeholder"
    if all(map(str.isdigit, found)):
        return "the report holds only numbers"
    if re.match(r"""[\[{]+\s*["']""", report):
        return "the report is a printed list or JSON, not text"
    runs = list(zip(*(found[start:] for start in range(_LOOP_LENGTH)), strict=False))
    if len(found) >= _MIN_LOOP_WORDS and len(set(runs)) < _MIN_DISTINCT_SHARE * len(runs):
        return "the report repeats itself in a loop"
    return None


def self_check(spec: ReportSpec) -> SelfCheck[ReportSpec, str]:
    light = spec.model_copy(update={"profile": "open"})  # `paper` needs models and minutes
    return SelfCheck(light, files.REPORT, _extents, _blind_scores, "every report is a placeholder")


def _extents(case: Case[ReportSpec], report: str) -> dict[str, tuple[float, ...]]:
    return {} if is_placeholder(report) else {"the report": (len(words(report)),)}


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
