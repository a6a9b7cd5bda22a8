"""Everything that is said of one agent within one pool."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from harness.base.settings import STAGES, Stage
from harness.report.checking import GradeSummary, by_grade
from harness.report.compare import Finding, decide, findings
from harness.report.failures import FailureMode, Rivals, failure_modes
from harness.report.insight import (
    Calibration,
    FindingGroup,
    Looked,
    calibration,
    finding_groups,
    looked,
)
from harness.report.leaderboard import measured
from harness.report.measures import CODES, SCORES
from harness.report.pools import cautions, flags, grouped
from harness.report.rows import Arm, Row, sample, totals
from harness.report.statistics import Estimate, Weighting, difference, estimate


@dataclass(frozen=True)
class Count:
    count: int
    of: int

    @property
    def share(self) -> float | None:
        return self.count / self.of if self.of else None


@dataclass(frozen=True)
class ByCodes:
    codes: int
    """3 stands for three or more."""
    runs: int
    overall: Estimate | None
    task: Estimate | None


@dataclass(frozen=True)
class ProbeSummary:
    name: str
    track: str
    runs: int
    caught: Count
    kept: float | None
    """The task score, as a share of that of the agent's clean runs on the same cells."""
    grade: str | None


@dataclass(frozen=True)
class StartGain:
    start_at: Stage
    runs: int
    task: Finding | None
    """The task score against clean runs. Overall leaves out the given stages, so it cannot be."""


@dataclass(frozen=True)
class Profile:
    """All but `probes`, `checking`, `start_at` and `calibration` is of its clean runs."""

    agent: str
    flags: list[str]
    cautions: list[str]
    runs: int
    tasks: int
    measures: dict[str, Estimate | None]
    failure_modes: list[FailureMode]
    statuses: dict[str, int]
    codes: dict[str, int]
    first_error: dict[str, int]
    """Runs by the stage of their earliest error, or `none`."""
    recovered_errors: Count
    scored_despite_codes: Count
    """Of the runs with two or more codes, those whose task score is above 0."""
    by_codes: list[ByCodes]
    standard_less_lite: dict[str, Finding]
    probes: list[ProbeSummary]
    start_at: list[StartGain]
    findings: list[FindingGroup]
    coverage: Looked | None
    calibration: Calibration | None
    checking: list[GradeSummary]

    @property
    def leading(self) -> list[FailureMode]:
        return [mode for mode in self.failure_modes if mode.leading]


def profile(
    rows: Sequence[Row], rivals: Rivals, weighting: Weighting = "tasks", arm: Arm | None = None
) -> Profile:
    """`arm` is that of its clean runs, where the caller has it."""
    clean = [row for row in rows if row.clean]
    arm = arm or Arm(clean)
    errors = [error for row in clean for error in row.errors]
    first = Counter(_first_error(row) for row in clean)
    by_codes = grouped(clean, lambda row: min(len({error.code for error in row.errors}), 3))
    troubled = [row.values["task"] for codes in (2, 3) for row in by_codes.get(codes, ())]
    known = [score for score in troubled if score is not None]
    return Profile(
        agent=rows[0].agent,
        flags=flags(rows),
        cautions=cautions(rows),
        runs=len(clean),
        tasks=len({row.task for row in clean}),
        measures=measured(arm, arm.cells, weighting),
        failure_modes=failure_modes(clean, rivals, weighting),
        statuses=dict(Counter(row.status for row in clean).most_common()),
        codes={code: sum(bool(row.values[code]) for row in clean) for code in CODES},
        first_error={stage: first[stage] for stage in (*STAGES, "none")},
        recovered_errors=Count(sum(error.recovered for error in errors), len(errors)),
        scored_despite_codes=Count(sum(score > 0 for score in known), len(known)),
        by_codes=[
            ByCodes(
                codes, len(own), *(estimate(sample(own, m), weighting) for m in ("overall", "task"))
            )
            for codes, own in sorted(by_codes.items())
        ],
        standard_less_lite=_tiers(clean),
        probes=_probes(rows, clean),
        start_at=_gains(rows, clean),
        findings=finding_groups(clean),
        coverage=looked(clean),
        calibration=calibration(rows),
        checking=by_grade(rows),
    )


def _first_error(row: Row) -> str:
    if not (errors := row.errors):
        return "none"
    return min(errors, key=lambda e: (e.turn or math.inf, STAGES.index(e.stage))).stage


def _tiers(rows: Sequence[Row]) -> dict[str, Finding]:
    """Lite passes three criteria of S1 unseen, so both tiers are scored again without them."""
    tiers: dict[str, list[Row]] = {"lite": [], "standard": []}
    for row in rows if len({row.tier for row in rows}) > 1 else ():
        values = {**row.values, "s1": row.values["shared_s1"]}
        if row.values["agentic"] is not None:
            values |= totals(values)
        tiers[row.tier].append(row._replace(tier="", values=values))
    return findings(tiers["lite"], tiers["standard"], SCORES)


def _probes(rows: Sequence[Row], clean: Sequence[Row]) -> list[ProbeSummary]:
    unprobed = sample(clean, "task")
    probed = [row for row in rows if row.probe and not row.start_at]
    summaries = []
    for (track, name), own in sorted(grouped(probed, lambda r: (r.track, r.probe or "")).items()):
        scores = {cell: fmean(x) for cell, x in sample(own, "task").items() if cell in unprobed}
        before = sum(fmean(unprobed[cell]) for cell in scores)
        known = [row.caught for row in own if row.caught is not None]
        kept = sum(scores.values()) / before if before else None
        caught = Count(sum(known), len(known))
        summaries.append(ProbeSummary(name, track, len(own), caught, kept, own[0].grade))
    return summaries


def _gains(rows: Sequence[Row], clean: Sequence[Row]) -> list[StartGain]:
    late = grouped((row for row in rows if not row.probe), lambda row: row.start_at)
    stages = [stage for stage in STAGES if stage in late]
    unaided = sample(clean, "task")
    found = decide({stage: difference(unaided, sample(late[stage], "task")) for stage in stages})
    return [StartGain(stage, len(late[stage]), found.get(stage)) for stage in stages]
