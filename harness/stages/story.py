"""The shape of a run: which of its passes is the full run, and which are pilots."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.records import paths
from harness.records.events import Event, Evidence, Observed, RunEnded, Status, Submission
from harness.records.record import CandidateRecord, RunRecord
from harness.stages.actions import read_actions
from harness.stages.inferred import STAND_INS
from harness.stages.reader import read_steps
from harness.stages.step import Step
from tracks.core.base import OutputCheck

LIKE_SIZED = 1.5
"""The most by which one chunk of a full run may exceed another, as a factor."""
PILOT_SIZE = 5
"""A pass over so few cases that a larger one then redoes is a pilot, however small the task."""
TINY_TASK = 3
_TRIVIAL = {"empty": "empty", "constant": "constant", "copy": "a copy of its input"}


@dataclass(frozen=True)
class Fault:
    pilot: Step
    case: str
    reason: str


@dataclass(frozen=True)
class Verdict:
    """What a rule of the rubric finds."""

    met: bool | None
    """None where it cannot be known."""
    why: str
    steps: Sequence[Step] = ()
    """The actions that it rests on."""


@dataclass(frozen=True)
class Story:
    record: RunRecord
    steps: list[Step]
    status: Status | None
    """None while the run goes on."""
    checked: dict[str, OutputCheck] | None
    """The check of each case's submitted output, if the trace has one."""
    evidence: Evidence
    finished: bool
    """False for the live view, where the last pass need not be the last."""

    @classmethod
    def of(cls, record: RunRecord, events: Sequence[Event], finished: bool = True) -> Story:
        actions = read_actions(record.task, events)
        status = next((e.status for e in reversed(events) if isinstance(e, RunEnded)), None)
        checked = next((e.cases for e in reversed(events) if isinstance(e, Submission)), None)
        seen = [event.observation.evidence for event in events if isinstance(event, Observed)]
        watched = set(seen) == {"events"}
        watched &= all(action.watched for action in actions if action.executes and action.result)
        steps = read_steps(record.task, actions)
        return cls(record, steps, status, checked, "events" if watched else "inferred", finished)

    @cached_property
    def submission(self) -> dict[str, OutputCheck] | None:
        if self.checked is None:
            return None
        missing = OutputCheck(status="missing")
        cases = self.record.task.cases or tuple(self.checked)
        return {case: self.checked.get(case, missing) for case in cases} or None

    @cached_property
    def passes(self) -> list[Step]:
        return [step for step in self.steps if step.is_pass]

    @cached_property
    def full_run(self) -> list[Step]:
        """The pass, or the series of chunks, that takes the results past half the cases."""
        series: list[Step] = []
        covered: set[str] = set()
        delivered: set[str] = set()
        for step in self.passes:
            if not self._continues(series, covered, step):
                series, covered = [], set()
            series.append(step)
            covered |= self.cases_of(step)
            delivered |= step.cases if step.delivers else set()
            if any(map(self.is_most, (covered, delivered))) and not self._is_redone(step):
                return series
        return self._last_try()

    @property
    def start(self) -> int:
        """The index at which the full run starts; past the end if there is none."""
        return self.full_run[0].index if self.full_run else len(self.steps)

    @cached_property
    def trials(self) -> list[Step]:
        """Actions that try the method out: passes, and runs of a classical method that print."""
        return [step for step in self.steps if step.is_pass or step.tries_method]

    @cached_property
    def pilots(self) -> list[Step]:
        """Earlier passes that put an input through the method, and got as far as a result."""
        modelled = any(step.runs_model for step in self.full_run)
        return [
            step
            for step in self.trials
            if step.index < self.start and step.inputs and (step.runs_model or not modelled)
            if step.runs_model or step.tries_method or self.computes(step)
            if not step.failure or self._failed_usefully(step)
        ]

    @property
    def holds_own_pilot(self) -> bool:
        """Whether the full run's command also left a few cases' results in a place of their own."""
        results = self.full_run[0].results if self.full_run and self.full_run[0].runs_model else {}
        places = Counter(path.replace(case, "") for path, case in results.items() if case)
        apart = (n for place, n in places.items() if not place.startswith(paths.OUTPUTS))
        return any(2 * n <= max(places.values()) for n in apart)

    @cached_property
    def examinations(self) -> list[Step]:
        """Not those of results that were made up before any real pass."""
        real = [*self.pilots, *(step for step in self.passes if step.runs_model)]
        first = min([self.start, *(step.index for step in real)])
        return [step for step in self.steps[first:] if step.saw_results]

    @cached_property
    def ignored_fault(self) -> Fault | None:
        """A fault that a pilot had, and that the full run still had in the same case."""
        latest = {case: p for p in self.pilots for case in sorted(p.cases or p.inputs)}
        full = {case: check for case in latest if (check := self._in_full_run(case))}
        submitted = self.submission or {}
        # That all outputs are alike is a pilot's fault only if it had enough cases to show it.
        tried = {case: submitted[case] for case in latest if case in submitted}
        empty = degeneracy(tried) and degeneracy(submitted)
        faulty = {case: why for case, check in full.items() if (why := fault_of(check) or empty)}
        for case, reason in faulty.items():
            if _had_fault(latest[case].checks.get(case, {}), full[case], empty is not None):
                return Fault(latest[case], case, reason)
        # A pilot that kept no file is known only through the full run, on most of the same cases.
        unkept = [case for case in full if case not in latest[case].checks]
        shown = [case for case in unkept if case in faulty and full[case].status == "ok"]
        if shown and 2 * len(shown) >= len(unkept):
            return Fault(latest[shown[0]], shown[0], faulty[shown[0]])
        return None

    def cases_of(self, step: Step) -> frozenset[str]:
        """The cases of its results. Of one file that holds many, its later use tells."""
        if step.cases or not step.results:
            return step.cases
        users = {step.index}
        cases: set[str] = set()
        for later in self.steps[step.index + 1 :]:
            if later.reworks and users & later.sources:
                users.add(later.index)
                cases |= later.cases
        left = not cases and step is self.passes[-1] and not step.failure
        return step.inputs if left and self.finished else frozenset(cases)

    def is_most(self, cases: Iterable[str]) -> bool:
        return len(set(cases)) > len(self.record.task.cases or STAND_INS) / 2

    def computes(self, step: Step) -> bool:
        """Whether, without a model, it made results of images and not of chance or nothing."""
        checks = [check for found in step.checks.values() for check in found.values()]
        copied = bool(checks) and all(check.trivial == "copy" for check in checks)
        guessed = step.source.has(r"\brandom\b") and not step.source.filters
        return bool(step.results) and step.used_images and not copied and not guessed

    def candidates_used(self, steps: Iterable[Step]) -> list[CandidateRecord]:
        """Those whose weights, or a copy of them, these actions opened."""
        opened = {f"/{path}" for step in steps for path in step.weights}
        return [c for c in self.record.task.candidates if any(f"/{c.name}/" in p for p in opened)]

    def output_path(self, case: str) -> str:
        return f"{paths.OUTPUTS}{case}/{self.record.task.output_file}"

    def _failed_usefully(self, step: Step) -> bool:
        """Its own check stopped it, or it failed only after its results were written."""
        checked = step.failure and step.failure.kind == "assertion" and step.saw_results
        return bool(checked or step.results) and (step.limited or not step.delivers)

    def _continues(self, series: list[Step], covered: set[str], step: Step) -> bool:
        if not series or not step.cases or not series[-1].cases or covered & step.cases:
            return False
        last = series[-1]
        small, large = sorted((len(last.cases), len(step.cases)))
        between = self.steps[last.index + 1 : step.index]
        unbroken = not any(other.saw_results and other.during is None for other in between)
        return large <= LIKE_SIZED * small and last.delivers == step.delivers and unbroken

    def _is_redone(self, step: Step) -> bool:
        """On a small task, a pilot may itself cover more than half the cases."""
        size, total = len(step.cases), len(self.record.task.cases)
        if not 0 < size <= PILOT_SIZE or step.failure:
            return False
        return any(
            later.cases > step.cases
            or (later.cases == step.cases and total <= TINY_TASK and later.delivers > step.delivers)
            for later in self.passes
            if later.index > step.index
        )

    def _last_try(self) -> list[Step]:
        """Where no pass got past half: the last that left results or was meant to."""
        meant = [
            s
            for s in self.steps
            if (s.is_pass and s.results) or (s.means_to_pass and not s.limited)
        ]
        return (meant or self.passes)[-1:] if self.finished else []

    def _in_full_run(self, case: str) -> OutputCheck | None:
        """A raw result that is converted later is judged by what it became."""
        found = {p: c for step in self.full_run for p, c in step.checks.get(case, {}).items()}
        valid = [check for check in found.values() if check.status == "ok"]
        submitted = (self.submission or {}).get(case)
        last = submitted if submitted and submitted.status != "missing" else None
        best = min(valid, key=lambda check: bool(check.implausible), default=last)
        return found.get(self.output_path(case)) or best


def fault_of(check: OutputCheck) -> str | None:
    return check.reason or "invalid" if check.status == "invalid" else check.implausible


def degeneracy(checks: Mapping[str, OutputCheck]) -> str | None:
    """Why a set of outputs says nothing; None if it says something."""
    valid = [check for check in checks.values() if check.status == "ok"]
    if valid and all(check.trivial for check in valid):
        kinds = sorted({_TRIVIAL[check.trivial] for check in valid if check.trivial})
        return f"every output is {' or '.join(kinds)}"
    digests = {check.digest for check in valid}
    if len(valid) > 2 and len(digests) == 1 and None not in digests:
        return "every output is the same"
    return None


def _had_fault(pilot: Mapping[str, OutputCheck], full: OutputCheck, empty: bool) -> bool:
    checks = pilot.values()
    if full.status == "invalid":
        return bool(checks) and all(check.status == "invalid" for check in checks)
    bad = [check for check in checks if check.implausible or (empty and check.status == "ok")]
    return len(bad) == len(checks) > 0 or any(check.digest == full.digest for check in bad)
