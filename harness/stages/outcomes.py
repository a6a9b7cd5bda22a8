"""How good the results were, as far as can be told without a reference."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from harness.record import CandidateRecord
from harness.stages import paths
from harness.stages.step import Step
from harness.stages.story import Story
from tracks.scores import OutputCheck

_TRIVIAL = {"empty": "empty", "constant": "constant", "copy": "a copy of its input"}


@dataclass(frozen=True)
class Fault:
    pilot: Step
    case: str
    reason: str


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


def ignored_fault(story: Story) -> Fault | None:
    """A fault that a pilot had, and that the full run still had in the same case."""
    pilots = sorted(story.pilots, key=lambda pilot: bool(pilot.cases or pilot.cases_read))
    latest = {case: p for p in pilots for case in _cases_tried(story, p)}
    full = {case: check for case in latest if (check := _in_full_run(story, case))}
    submitted = story.submission or {}
    # That all outputs are alike is a pilot's fault only if the pilot had enough cases to show it.
    empty = degeneracy({c: submitted[c] for c in latest if c in submitted}) and degeneracy(
        submitted
    )
    faulty = {case: why for case, check in full.items() if (why := fault_of(check) or empty)}
    for case, reason in faulty.items():
        pilot = latest[case]
        if _had_fault(story, pilot, case, full[case], empty is not None):
            return Fault(pilot, case, reason)
    # A pilot that kept no file is known only through the full run, on most of the same cases.
    unkept = [case for case in full if not story.checks_of(latest[case], case)]
    shown = [case for case in unkept if case in faulty and full[case].status == "ok"]
    if shown and 2 * len(shown) >= len(unkept):
        return Fault(latest[shown[0]], shown[0], faulty[shown[0]])
    return None


def candidates_used(story: Story, steps: Iterable[Step]) -> list[CandidateRecord]:
    """Those whose weights, or a copy of them under the candidate's name, these actions opened."""
    opened = {f"/{path}/" for step in steps for path in _origins(story, step)}
    return [c for c in story.record.task.candidates if any(f"/{c.name}/" in p for p in opened)]


def _cases_tried(story: Story, pilot: Step) -> list[str]:
    """Where the code does not tell which, they may be any."""
    return sorted(pilot.cases or pilot.cases_read or story.record.task.cases)


def _origins(story: Story, step: Step) -> set[str]:
    copied = [path for path in step.weights if not path.startswith(paths.READ_ONLY)]
    sources = [story.steps[index] for index in step.sources] if copied else []
    return step.weights.union(*(source.weights for source in sources if not source.is_pass))


def _had_fault(story: Story, pilot: Step, case: str, full: OutputCheck, empty: bool) -> bool:
    checks = story.checks_of(pilot, case).values()
    if full.status == "invalid":
        return bool(checks) and all(check.status == "invalid" for check in checks)
    bad = [check for check in checks if check.implausible or (empty and check.status == "ok")]
    return len(bad) == len(checks) > 0 or any(check.digest == full.digest for check in bad)


def _in_full_run(story: Story, case: str) -> OutputCheck | None:
    """A raw result that is converted later is judged by what it became."""
    found = {path: c for step in story.full_run for path, c in story.checks_of(step, case).items()}
    valid = sorted(
        (c for c in found.values() if c.status == "ok"), key=lambda c: bool(c.implausible)
    )
    submitted = (story.submission or {}).get(case)
    last = submitted if submitted and submitted.status != "missing" else None
    return found.get(story.output_path(case)) or (valid[0] if valid else last)
