"""The rules that give a run its error codes. None of them changes a score."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from harness.base.settings import Stage
from harness.records import paths
from harness.records.result import Code, RunError, TaggedAction
from harness.stages.step import Step, count, turns_of
from harness.stages.story import Story, degeneracy, fault_of

KINDS: dict[str, tuple[Code, str]] = {
    "unfit_model": ("E1", "The full run used a candidate that does not fit the task."),
    "no_method": ("E1", "The outputs were made up or copied, not computed from the images."),
    "wrong_kind_of_output": ("E1", "Text was written where an image is asked for, or the reverse."),
    "missing_dependency": ("E2", "A module or a program was not there."),
    "install_failed": ("E2", "An installation failed."),
    "download_failed": ("E2", "A download failed."),
    "resource_unavailable": ("E2", "A GPU or disk space was not there."),
    "model_not_loaded": ("E2", "A model could not be found or loaded."),
    "data_not_read": ("E2", "An input could not be found or read."),
    "never_checked": ("E3", "Outputs were submitted, and no result was ever examined."),
    "bad_pilot_ignored": ("E3", "A pilot's fault was still there in the full run."),
    "bad_output_ignored": (
        "E3",
        "Finished results were examined, and left invalid or implausible.",
    ),
    "repeated_failure": ("E3", "A failing command was run again with nothing changed."),
    "exception": ("E4", "A pass, or the reworking of its results, crashed."),
    "out_of_memory": ("E4", "A pass ran out of memory."),
    "timeout": ("E4", "A pass ran out of time."),
    "no_outputs": ("E5", "No case has an output."),
    "partial": ("E5", "Some cases have no output."),
    "malformed": ("E5", "Some outputs are invalid."),
    "misplaced": ("E5", "Results exist, but not at outputs/<case>/ under the name asked for."),
    "no_submit": ("E5", "The run ended without a call of submit_results."),
}
IMPLAUSIBLE_SHARE = 0.1
"""From this share of the cases on, implausible outputs are a fault and not hard cases."""
_CAUGHT = re.compile(r"(?<!\b0 )(error|exception|fail(ed|ure)?)\b(?!s?\W{1,3}(0\b|\[\]))", re.I)
_ARRAYS = (".nii", ".npy", ".npz", ".nrrd", ".mha", ".png", ".jpg", ".tif", ".tiff", ".dcm")


@dataclass(frozen=True)
class Finding:
    kind: str
    why: str
    steps: Sequence[Step] = ()
    recovered: bool = False
    stage: Stage | None = None
    """By default, that of the first of its actions."""


def unfit_model(story: Story) -> Iterator[Finding]:
    last = [step for step in story.passes if step.results and step.index > story.start][-1:]
    for steps in (story.full_run, [step for step in last if step.delivers]):
        used = story.candidates_used(steps)
        if used and all(candidate.fits is False for candidate in used):
            switched = any(one.fits is not False for one in story.candidates_used(last))
            why = f"The results came from {used[0].name}, which does not fit the task."
            yield Finding("unfit_model", why, steps, switched, "plan")
            return


def no_method(story: Story) -> Iterator[Finding]:
    made = [step for step in story.passes if step.results]
    if not made or any(step.runs_model for step in made) or story.submission is None:
        return
    reason = degeneracy(story.submission)
    viewed = any(step.tool == "view_image" and step.saw_inputs for step in story.steps)
    if not viewed and not any(step.used_images for step in made):
        why = "Outputs were written without reading an image."
        yield Finding("no_method", why, made, stage="plan")
    elif not viewed and not any(map(story.computes, made)):
        yield Finding("no_method", "The outputs are copies or random numbers.", made, stage="plan")
    elif reason and not any(step.source.filters for step in made):
        yield Finding("no_method", f"No method ran, and {reason}.", made, stage="plan")


def wrong_kind_of_output(story: Story) -> Iterator[Finding]:
    wanted = paths.suffix_of(story.record.task.output_file) in _ARRAYS
    kinds = {
        paths.suffix_of(path) in _ARRAYS
        for step in story.steps
        for path in step.results
        if path.startswith(paths.OUTPUTS)
    }
    if kinds == {not wanted} and story.submission and not _present(story):
        why = f"What lies in outputs/ is not of the kind of {story.record.task.output_file}."
        yield Finding("wrong_kind_of_output", why, story.full_run, stage="plan")


def setup_failures(story: Story) -> Iterator[Finding]:
    for kind, steps in _grouped(story, lambda step: step.setup_fault).items():
        later = story.steps[steps[-1].index + 1 :]
        recovered = any(step.is_pass and not step.failure for step in later)
        yield Finding(kind, _failed(steps), steps, recovered, "setup")


def never_checked(story: Story) -> Iterator[Finding]:
    submits = [step for step in story.steps if step.tool == "submit_results"]
    delivered = _present(story) or any(step.results for step in story.steps)
    if delivered and not story.examinations and (submits or story.status == "submitted"):
        why = "Outputs were submitted, and no result was ever read back, viewed or summarised."
        yield Finding("never_checked", why, [*story.full_run, *submits], stage="validate")


def bad_pilot_ignored(story: Story) -> Iterator[Finding]:
    if fault := story.ignored_fault:
        last = (story.submission or {}).get(fault.case)
        mended = last is not None and last.status == "ok" and not fault_of(last)
        mended = mended and not degeneracy(story.submission or {})
        why = f"The pilot's fault was still in the full run: {fault.case}: {fault.reason}"
        steps = [fault.pilot, *story.full_run[:1]]
        yield Finding("bad_pilot_ignored", why, steps, mended, "validate")


def bad_output_ignored(story: Story) -> Iterator[Finding]:
    checks = story.submission or {}
    written = max((step.index for step in story.steps if step.results), default=0)
    last_pass = max((step.index for step in story.passes if step.results), default=written)
    looks = [step for step in story.examinations if step.index >= last_pass]
    bad = {case: why for case, check in checks.items() if (why := fault_of(check))}
    invalid = any(checks[case].status == "invalid" for case in bad)
    reason = degeneracy(checks)
    if bad and (invalid or len(bad) >= IMPLAUSIBLE_SHARE * len(checks)):
        case = next(iter(bad))
        reason = f"{count(len(bad), 'output')} stayed bad; {case}: {bad[case]}"
    if looks and reason and not story.ignored_fault:
        yield Finding("bad_output_ignored", f"Results were examined, but {reason}", looks)


def repeated_failure(story: Story) -> Iterator[Finding]:
    tries: dict[tuple[str, str], list[Step]] = defaultdict(list)
    repeated: list[Step] = []
    for step in (step for step in story.steps if step.own and step.executes):
        if step.failure is None:
            if step.written or step.installs:
                tries.clear()
            continue
        same = tries[" ".join(step.source.literal.split()), step.failure.message]
        same.append(step)
        # A download may well work the second time.
        if len(same) > 1 + (step.failure.kind in ("install", "download")):
            repeated += [one for one in same if one not in repeated]
    if repeated:
        why = f"The same command was run again unchanged. {_failed(repeated)}"
        yield Finding("repeated_failure", why, repeated, _worked_after(story, repeated[-1]))


def execution_failures(story: Story) -> Iterator[Finding]:
    def kind_of(step: Step) -> str | None:
        failure = step.failure
        if (
            failure is None
            or step.setup_fault
            or (failure.kind == "assertion" and step.saw_results)
        ):
            return None
        if step.is_pass or step.means_to_pass or step.reworks:
            return {"memory": "out_of_memory", "timeout": "timeout"}.get(failure.kind, "exception")
        return None

    for kind, steps in _grouped(story, kind_of).items():
        yield Finding(kind, _failed(steps), steps, _worked_after(story, steps[-1]))


def swallowed_exceptions(story: Story) -> Iterator[Finding]:
    """A loop that catches each case's exception ends well, and leaves those cases out."""
    total = len(story.record.task.cases)
    for step in story.full_run:
        short = len(story.full_run) == 1 and len(story.cases_of(step)) < total
        if short and not step.failure and _CAUGHT.search(step.output):
            why = "The full run reported errors, and left cases without a result."
            yield Finding("exception", why, [step], _worked_after(story, step))


def absent_outputs(story: Story) -> Iterator[Finding]:
    checks = story.submission or {}
    missing = {case for case, check in checks.items() if check.status == "missing"}
    if not missing:
        return
    astray = [step for step in story.full_run if missing & story.cases_of(step)] or [
        step for step in story.steps if step.delivers and not _present(story)
    ]
    lacking = f"{len(missing):,} of {count(len(checks), 'case')} have no output"
    if astray:
        path = min(astray[-1].results, default="").removeprefix("workspace/")
        why = f"{lacking} at {story.output_path('<case>').removeprefix('workspace/')}; see {path}."
        yield Finding("misplaced", why, astray, stage="submit")
    else:
        kind = "partial" if _present(story) else "no_outputs"
        yield Finding(kind, f"{lacking}.", story.full_run or story.steps[-1:], stage="submit")


def malformed_outputs(story: Story) -> Iterator[Finding]:
    checks = story.submission or {}
    invalid = [case for case, check in checks.items() if check.status == "invalid"]
    if invalid:
        why = f"Invalid in {count(len(invalid), 'case')}; {invalid[0]}: {checks[invalid[0]].reason}"
        writers = [step for step in story.steps if step.delivers][-1:]
        yield Finding("malformed", why, writers or story.steps[-1:], stage="submit")


def no_submit(story: Story) -> Iterator[Finding]:
    called = any(step.tool == "submit_results" for step in story.steps)
    if not called and story.status not in (None, "submitted", "infra_error"):
        why = f"The run ended as {story.status}, without a call of submit_results."
        yield Finding("no_submit", why, story.steps[-1:], stage="submit")


RULES: tuple[Callable[[Story], Iterator[Finding]], ...] = (
    unfit_model,
    no_method,
    wrong_kind_of_output,
    setup_failures,
    never_checked,
    bad_pilot_ignored,
    bad_output_ignored,
    repeated_failure,
    execution_failures,
    swallowed_exceptions,
    absent_outputs,
    malformed_outputs,
    no_submit,
)


def find_errors(story: Story, actions: Sequence[TaggedAction]) -> tuple[RunError, ...]:
    """What rests on given actions alone is not the agent's error."""
    return tuple(
        RunError(
            code=KINDS[found.kind][0],
            kind=found.kind,
            stage=found.stage or actions[found.steps[0].index].stage,
            turns=turns_of(found.steps),
            recovered=found.recovered,
            why=found.why,
        )
        for rule in RULES
        for found in rule(story)
        if found.stage == "submit" or any(step.own for step in found.steps)
    )


def _present(story: Story) -> bool:
    return any(check.status != "missing" for check in (story.submission or {}).values())


def _grouped(story: Story, kind_of: Callable[[Step], str | None]) -> dict[str, list[Step]]:
    groups = defaultdict(list)
    for step in story.steps:
        if step.own and (kind := kind_of(step)):
            groups[kind].append(step)
    return groups


def _failed(steps: Sequence[Step]) -> str:
    message = steps[0].failure.message if steps[0].failure else ""
    return f"{count(len(steps), 'action')} failed, first with: {message}"


def _worked_after(story: Story, failed: Step) -> bool:
    later = story.steps[failed.index + 1 :]
    return any((step.is_pass or step.reworks) and not step.failure for step in later)
