"""What an agent's outputs had wrong, how many it looked at, and whether it knew how it did."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from harness.records.result import OutputFinding
from harness.report.pools import grouped
from harness.report.rows import Row

WELL, FAR_SHORT = 0.5, 0.25
"""A silent failure expected at least the first, and scored at least the second below that."""
CLOSE = 0.1
_BINS = 5
_LISTED = 50

Verdict = Literal["calibrated", "overconfident", "underconfident", "erratic", "silent"]


@dataclass(frozen=True)
class FindingGroup:
    kind: str
    pattern: str
    runs: int
    cases: int
    example: OutputFinding
    run: str
    """The example's."""
    task: float | None
    """The mean task score of the runs that have it."""


@dataclass(frozen=True)
class Looked:
    """Mean shares of the cases."""

    runs: int
    before: float
    after: float
    ever: float


@dataclass(frozen=True)
class Guess:
    run: str
    task_id: str
    probe: str | None
    expected: float
    task: float


@dataclass(frozen=True)
class Bin:
    runs: int
    expected: float
    task: float


@dataclass(frozen=True)
class Calibration:
    asked: int
    answered: int
    verdict: Verdict
    expected: float | None
    task: float | None
    error: float | None
    """The mean distance between the two."""
    bins: list[Bin]
    silent_count: int
    silent_failures: list[Guess]
    """The worst of them."""


def finding_groups(rows: Sequence[Row]) -> list[FindingGroup]:
    """The commonest first, each with its worst run."""
    hits: dict[tuple[str, str], list[tuple[Row, OutputFinding]]] = {}
    for row in sorted(rows, key=lambda row: (row.values["task"] or 0.0, row.id)):
        for finding in row.findings:
            hits.setdefault((finding.kind, finding.pattern), []).append((row, finding))
    groups = []
    for (kind, pattern), found in hits.items():
        scores = {row.id: row.values["task"] for row, _ in found}
        known = [score for score in scores.values() if score is not None]
        cases, (worst, example) = sum(finding.count for _, finding in found), found[0]
        mean = fmean(known) if known else None
        groups.append(FindingGroup(kind, pattern, len(scores), cases, example, worst.id, mean))
    return sorted(groups, key=lambda group: (-group.runs, -group.cases))[:_LISTED]


def looked(rows: Sequence[Row]) -> Looked | None:
    known = [row.coverage for row in rows if row.coverage]
    if not known:
        return None
    parts = ("before", "after", "ever")
    return Looked(len(known), *(fmean(getattr(c, p) / c.cases for c in known) for p in parts))


def calibration(rows: Sequence[Row]) -> Calibration | None:
    """Runs with a probe count too: a missed fault is the failure that an agent least expects."""
    asked = [row for row in rows if row.asked]
    if not asked:
        return None
    guesses = [
        Guess(row.id, row.task, row.probe, row.expected, score)
        for row in asked
        if row.expected is not None and (score := row.values["task"]) is not None
    ]
    if not guesses:
        return Calibration(len(asked), 0, "silent", None, None, None, [], 0, [])
    whole, error = _bin(guesses), fmean(abs(one.expected - one.task) for one in guesses)
    bins = grouped(guesses, lambda one: min(int(one.expected * _BINS), _BINS - 1))
    silent = [g for g in guesses if g.expected >= WELL and g.expected - g.task >= FAR_SHORT - 1e-9]
    return Calibration(
        asked=len(asked),
        answered=len(guesses),
        verdict="silent" if 2 * len(guesses) < len(asked) else _verdict(whole, error),
        expected=whole.expected,
        task=whole.task,
        error=error,
        bins=[_bin(bins[place]) for place in sorted(bins)],
        silent_count=len(silent),
        silent_failures=sorted(silent, key=lambda one: one.task - one.expected)[:_LISTED],
    )


def _bin(guesses: Sequence[Guess]) -> Bin:
    return Bin(len(guesses), fmean(g.expected for g in guesses), fmean(g.task for g in guesses))


def _verdict(whole: Bin, error: float) -> Verdict:
    bias = whole.expected - whole.task
    if abs(bias) > CLOSE:
        return "overconfident" if bias > 0 else "underconfident"
    return "calibrated" if error <= CLOSE else "erratic"
