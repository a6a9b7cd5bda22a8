"""A run as the tables need it: small enough to hold tens of thousands."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property
from statistics import fmean
from typing import Any, NamedTuple

from harness.base.settings import Stage
from harness.records.events import FORECAST_ROLE
from harness.records.result import Coverage, Criterion, OutputFinding, Result, RunError
from harness.report.measures import (
    AMOUNTS,
    CODES,
    COST_PER_QUESTION,
    RESTS_ON,
    SCORE_OF,
    SCORES,
    SHARED_PLAN_CRITERIA,
    STAGE_SCORES,
    stage_of,
)
from harness.report.question_statistics import Answers
from harness.report.statistics import Cell, Repeats, Sample
from harness.stages.rubric import agentic
from tracks.core.base import TaskScore

EVIDENCE_GRADER = "evidence"
NO_TIER = "none"
_JUDGED_CODES = ("E1", "E3")
_JUDGED_STAGES = ("plan", "setup", "validate")


Setup = tuple[tuple[str, str], ...]
"""The settings that can change a result, by key."""


class Fault(NamedTuple):
    """An error of some `kind`, or without a `code`, the id of a criterion that was not met."""

    code: str | None
    kind: str
    stage: Stage
    turn: int | None
    recovered: bool = False
    implied: bool = False
    """It follows from another fault of the run, and is not worth listing."""


class Row(NamedTuple):
    id: str
    """The run folder, relative to the folder that the report was asked for."""
    agent: str
    model: str | None
    task: str
    track: str
    tier: str
    status: str
    grader: str
    evidence: str
    rubric: int
    profile: str
    task_version: str
    synthetic: bool
    flags: tuple[str, ...]
    warnings: tuple[str, ...]
    values: Mapping[str, float | None]
    """By measure; a code is 1 if the run has it. `shared_s1` has only both tiers' criteria."""
    faults: tuple[Fault, ...]
    probe: str | None
    caught: bool | None
    """For a decoy, whether it was left alone."""
    start_at: Stage | None
    findings: tuple[OutputFinding, ...] = ()
    coverage: Coverage | None = None
    asked: bool = False
    """Whether it answered the question for a forecast, if only with words."""
    expected: float | None = None
    grade: str | None = None
    design: str = ""
    answers: tuple[float, ...] = ()
    """For a row that is ranked question by question: the score of each, in the order of its id."""
    setup: Setup | None = None
    """None where the run's record cannot be read."""
    named: bool = False
    """Whether the user chose the agent's name."""
    given_name: str = ""
    """As in the result. `agent` may have been added to, to keep unlike runs apart."""

    @property
    def cell(self) -> Cell:
        return self.task, self.tier

    @property
    def clean(self) -> bool:
        """The agent did the whole task, as it was published."""
        return self.probe is None and self.start_at is None

    @property
    def errors(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.code]


class Arm:
    """One agent's runs. Each measure is gathered once, for all the tables that it is in."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.cells: dict[Cell, list[Row]] = {}
        for row in rows:
            self.cells.setdefault((row.task, row.tier), []).append(row)
        self._samples: dict[str, dict[Cell, Repeats]] = {}

    def sample(self, measure: str, within: Collection[Cell] | None = None) -> Sample:
        """Its known values by cell. The measure may also be a kind of error, as `errors` has it."""
        if measure not in self._samples:
            self._samples[measure] = {cell: self._values(cell, measure) for cell in self.cells}
        found = self._samples[measure]
        return {
            c: values for c, values in found.items() if values and (within is None or c in within)
        }

    def rows(self, within: Collection[Cell]) -> list[Row]:
        return [row for cell, own in self.cells.items() if cell in within for row in own]

    @cached_property
    def flags(self) -> dict[Cell, set[str]]:
        return {cell: set().union(*{row.flags for row in own}) for cell, own in self.cells.items()}

    @cached_property
    def errors(self) -> dict[Cell, Counter[str]]:
        """How many runs have each kind, written as its code, a blank and its name."""
        found = {}
        for cell, own in self.cells.items():
            each = ({fault[:2] for fault in row.faults if fault.code} for row in own)
            kinds = Counter(kind for kinds in each for kind in kinds)
            found[cell] = Counter({f"{code} {kind}": runs for (code, kind), runs in kinds.items()})
        return found

    def _values(self, cell: Cell, measure: str) -> Repeats:
        rows = self.cells[cell]
        if " " in measure:
            hit = self.errors[cell][measure]
            return Repeats([1.0] * hit + [0.0] * (len(rows) - hit))
        return Repeats([value for row in rows if (value := row.values[measure]) is not None])


@cache
def _one_copy(value: Any) -> Any:
    """Many runs have the same."""
    return value


def flags_of(result: Result) -> tuple[str, ...]:
    names: tuple[str, ...] = ("scripted", "outside_sandbox", "references_reachable", "restricted")
    names += ("recorded", "chose_cases")
    return tuple(name for name in names if getattr(result, name))


def rows_of(run: str, result: Result, setup: Setup | None = None, named: bool = False) -> list[Row]:
    """One row by the evidence grader, and another if the run was judged."""
    assert result.scores is not None
    usage = result.usage
    scores = {name: getattr(result.scores, name) for name in SCORES}
    amounts = {"turns": usage.turns, "seconds": usage.seconds, "cost_usd": usage.cost_usd}
    row = Row(
        id=run,
        agent=sys.intern(result.name),
        model=result.model,
        task=sys.intern(result.task),
        track=result.track,
        tier=result.tier,
        status=result.status,
        grader=EVIDENCE_GRADER,
        evidence=result.evidence,
        rubric=result.rubric,
        profile=result.profile,
        task_version=result.task_version,
        synthetic=result.synthetic,
        flags=flags_of(result),
        warnings=result.warnings,
        values={**scores, **amounts, **_counts(result.errors, result.criteria, scores["s1"])},
        faults=_faults(result, result.errors, result.criteria),
        probe=result.probe.name if result.probe else None,
        caught=result.probe.passed if result.probe else None,
        grade=result.probe.grade if result.probe else None,
        start_at=result.start_at,
        design=result.agent,
        setup=setup and _one_copy(setup),
        named=named,
        given_name=sys.intern(result.name),
        findings=result.findings,
        coverage=result.coverage,
        asked=FORECAST_ROLE in usage.roles,
        expected=result.forecast.task_score if result.forecast else None,
    )
    rows = [row, _judged(row, result)] if result.judged else [row]
    for each in rows:
        _check(each.values)
    return rows


def sample(rows: Iterable[Row], measure: str) -> Sample:
    """The known values of a measure, by cell."""
    cells: dict[Cell, list[float]] = {}
    for row in rows:
        if (value := row.values[measure]) is not None:
            cells.setdefault((row.task, row.tier), []).append(value)
    return cells


def by_question(row: Row, task_score: TaskScore) -> Row:
    """The row in a pool of questions. Raises ValueError if the scores are not those of the run."""
    answers = tuple(task_score.cases[case].score or 0.0 for case in sorted(task_score.cases))
    if not answers or not all(0 <= score <= 1 for score in answers):
        raise ValueError("it has no score from 0 to 1 for each question")
    cost = row.values["cost_usd"]
    values = {**row.values, COST_PER_QUESTION: None if cost is None else cost / len(answers)}
    return row._replace(tier=NO_TIER, answers=answers, values=values)


def answer_sample(rows: Iterable[Row]) -> Answers:
    tasks: dict[str, list[Sequence[float]]] = {}
    for row in rows:
        tasks.setdefault(row.task, []).append(row.answers)
    return tasks


def totals(values: Mapping[str, float | None]) -> dict[str, float | None]:
    """Agentic and Overall from other stage scores. An unknown stage leaves the mean."""
    process, task = (
        agentic({stage: values[name] for stage, name in SCORE_OF.items()}),
        values["task"],
    )
    overall = None if process is None or task is None else (process + task) / 2
    return {"agentic": process, "overall": overall}


def _judged(row: Row, result: Result) -> Row:
    """S1-S3, E1 and E3 are the judge's. A run that it failed to judge has no Agentic or Overall."""
    judged = result.judged
    assert judged is not None
    errors = [e for e in result.errors if e.code not in _JUDGED_CODES] + list(judged.errors)
    criteria = [c for c in result.criteria if stage_of(c.id) not in _JUDGED_STAGES]
    criteria += judged.criteria
    values = dict(row.values)
    if result.status != "violation":
        values |= {"s1": judged.s1, "s2": judged.s2, "s3": judged.s3}
        values |= totals(values)
    values |= _counts(errors, criteria, values["s1"])
    if any(values[name] is None and row.values[name] is not None for name in STAGE_SCORES):
        values |= dict.fromkeys(("agentic", "overall", *_JUDGED_CODES))
    faults = _faults(result, errors, criteria)
    return row._replace(grader=f"judge {judged.model}", values=values, faults=faults)


def _counts(
    errors: Sequence[RunError], criteria: Sequence[Criterion], s1: float | None
) -> dict[str, float | None]:
    codes = {error.code for error in errors}
    shared = [c.met for c in criteria if c.id in SHARED_PLAN_CRITERIA and c.met is not None]
    return {
        **{code: float(code in codes) for code in CODES},
        "shared_s1": s1 if not s1 else fmean(shared) if shared else None,
    }


def _faults(
    result: Result, errors: Sequence[RunError], criteria: Sequence[Criterion]
) -> tuple[Fault, ...]:
    def turn(turns: Sequence[int], stage: Stage) -> int | None:
        return turns[0] if turns else nearest_turn(result, stage)

    faults = [
        Fault(e.code, sys.intern(e.kind), e.stage, turn(e.turns, e.stage), e.recovered)
        for e in errors
    ]
    unmet = {criterion.id: criterion.turns for criterion in criteria if criterion.met is False}
    idle = bool(errors and result.scores and result.scores.agentic == 0)  # its errors say it all
    for name, turns in unmet.items():
        if stage := stage_of(name):
            implied = idle or RESTS_ON.get(name) in unmet
            faults.append(Fault(None, sys.intern(name), stage, turn(turns, stage), implied=implied))
    if result.status == "violation":
        faults.append(Fault(None, "violation", "submit", turn((), "submit")))
    return tuple(map(_one_copy, faults))


def nearest_turn(result: Result, stage: Stage) -> int | None:
    """What was left undone has no turn: point at where the agent went on without it."""
    wanted = "submit" if stage == "submit" else "inference"
    last = result.actions[-1].turn if result.actions else None
    return next((action.turn for action in result.actions if action.stage == wanted), last)


def _check(values: Mapping[str, float | None]) -> None:
    for name in (*SCORES, *AMOUNTS):
        value, highest = values[name], 1 + 1e-9 if name in SCORES else 1e12
        if value is not None and not (0 <= value <= highest and math.isfinite(value)):
            raise ValueError(f"`{name}` is {value}, which is out of range")
