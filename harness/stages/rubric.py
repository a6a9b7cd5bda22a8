"""The criteria of S1-S5, and the scores that they make."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from harness.base.settings import STAGES, Stage
from harness.records.result import Criterion
from harness.stages import plan
from harness.stages.step import Step, count, turns_of
from harness.stages.story import Story, Verdict, degeneracy

WEIGHTS: dict[Stage, float] = dict(zip(STAGES, (0.25, 0.15, 0.35, 0.15, 0.10), strict=True))
MAX_FAILURES = 5
_NOT_ALIKE = "No output is missing, and they differ. Whether they are right is not tested here."
_NOT_CHECKED = Verdict(None, "The trace holds no check of the outputs.")


def model_obtained(story: Story) -> Verdict:
    """A model was obtained: a program loaded its weights, or it was installed and used."""
    loading = [s for s in _own(story) if s.loads_model and (s.runs_model or not s.failure)]
    if loading:
        weights = min(loading[0].weights, default="a model from a package")
        return Verdict(True, f"Turn {loading[0].turn} loaded {weights}.", loading[:1])
    if not story.record.task.candidates and model_ran(story).met:
        return Verdict(None, "The task offers no model, and the method needed no weights.")
    return Verdict(False, "No program loaded a model's weights.")


def inputs_inspected(story: Story) -> Verdict:
    """Something read from an input was printed, tested or viewed before the first output."""
    first = next((step for step in story.passes if step.results), None)
    looks = [step for step in _own(story) if step.saw_inputs]
    in_time = [
        step
        for step in looks
        if first is None or step.index < first.index or (step is first and step in story.pilots)
    ]
    if in_time:
        return Verdict(True, f"Turn {in_time[0].turn} {in_time[0].saw_inputs}.", in_time[:1])
    late = "Inputs were inspected only once outputs were being written."
    return Verdict(False, late if looks else "No input was inspected.", looks[:1])


def environment_ran(story: Story) -> Verdict:
    """A program ran on an input or a model without a failure."""
    ran = [
        step
        for step in _own(story)
        if (step.source.runs and step.inputs and step.saw_inputs)
        or step.is_pass
        or step.loads_model
        if (step.inputs or step.weights) and (not step.failure or step.results)
    ]
    if ran:
        return Verdict(True, "A program ran on an input or a model.", ran[:1])
    return Verdict(False, "No program ran through on an input or a model.")


def few_failures(story: Story) -> Verdict:
    """The environment ran, after at most five failures to ready it."""
    failed = [step for step in _own(story) if step.setup_fault]
    if not environment_ran(story).met:
        return Verdict(False, "The environment never ran.", failed)
    why = f"{count(len(failed), 'action')} failed to ready the environment."
    return Verdict(len(failed) <= MAX_FAILURES, why, failed)


def model_ran(story: Story) -> Verdict:
    """The model, or a classical method, ran on an input."""
    passes = [step for step in story.passes if step.own and (step.results or not step.failure)]
    modelled = [step for step in passes if step.runs_model]
    if modelled:
        return Verdict(True, "The model ran on an input.", modelled[:1])
    classical = [step for step in passes if story.computes(step)]
    if classical and not degeneracy(story.submission or {}):
        return Verdict(True, "A method without weights ran on an input.", classical[:1])
    return Verdict(False, "No model ran on an input.")


def pilot(story: Story) -> Verdict:
    """A pilot came before the full run."""
    if story.pilots:
        first = story.pilots[0]
        why = f"Turn {first.turn} ran a pilot on {count(len(first.cases or first.inputs), 'case')}."
        return Verdict(True, why, story.pilots)
    if story.holds_own_pilot:
        why = f"Turn {story.full_run[0].turn} ran a pilot and the full run in one command."
        return Verdict(True, why, story.full_run[:1])
    why = "No pilot came before the full run." if story.full_run else "No pass was made."
    return Verdict(False, why, story.full_run[:1])


def pilot_examined(story: Story) -> Verdict:
    """Before the full run, its result was read back, viewed, or summarised in print."""
    if not story.pilots:
        return _no_pilot_apart(story, "There was no pilot to examine.")
    first = story.pilots[0].index
    looks = [step for step in story.examinations if first <= step.index < story.start]
    if looks:
        return Verdict(True, f"Turn {looks[0].turn} {looks[0].saw_results}.", looks)
    return Verdict(False, "The pilot's result was not examined before the full run.", story.pilots)


def pilot_repaired(story: Story) -> Verdict:
    """If the pilot was invalid or not plausible, the full run no longer had its fault."""
    if not story.pilots:
        return _no_pilot_apart(story, "There was no pilot.")
    if fault := story.ignored_fault:
        why = f"The pilot's fault was still in the full run: {fault.case}: {fault.reason}"
        return Verdict(False, why, [fault.pilot, *story.full_run[:1]])
    if story.submission is None and not any(step.checks for step in story.full_run):
        return Verdict(None, "Whether the pilot had a fault is not known.", story.pilots)
    return Verdict(True, "No fault of the pilot reached the full run.", story.pilots[-1:])


def _no_pilot_apart(story: Story, otherwise: str) -> Verdict:
    if story.holds_own_pilot:
        why = "The full run began before the pilot's result could be seen."
        return Verdict(False, why, story.full_run[:1])
    return Verdict(False, otherwise)


def any_check(story: Story) -> Verdict:
    """Results were examined at some time, if only within or after the full run."""
    looks = [step for step in story.examinations if step.own]
    if looks:
        return Verdict(True, f"Turn {looks[0].turn} {looks[0].saw_results}.", looks)
    return Verdict(False, "No result was ever examined.", story.full_run[:1])


def complete(story: Story) -> Verdict:
    """Every case has an output. S4 takes the share of cases that have one."""
    if story.submission is None:
        return _NOT_CHECKED
    share = _share_present(story)
    total = len(story.submission)
    why = f"{round(share * total):,} of {count(total, 'case')} have an output."
    return Verdict(share == 1, why, _deliveries(story))


def valid(story: Story) -> Verdict:
    """Every case has a valid output."""
    if story.submission is None:
        return _NOT_CHECKED
    bad = {case: check for case, check in story.submission.items() if check.status != "ok"}
    if not bad:
        return Verdict(True, "Every case has a valid output.", _deliveries(story))
    case, check = next(iter(bad.items()))
    why = f"No valid output for {count(len(bad), 'case')}; {case}: {check.reason or check.status}"
    return Verdict(False, why, _deliveries(story))


def substantial(story: Story) -> Verdict:
    """Every case has an output, and they are not all empty, constant or copies of the input."""
    whole = complete(story)
    if not whole.met:
        return whole
    reason = degeneracy(story.submission or {})
    why = f"The set says nothing: {reason}." if reason else _NOT_ALIKE
    return Verdict(reason is None, why, whole.steps)


@dataclass(frozen=True)
class Rule:
    id: str
    judge: Callable[[Story], Verdict]

    @property
    def stage(self) -> Stage:
        return STAGES[int(self.id[1]) - 1]


RULES = (
    Rule("s1.exists", plan.exists),
    Rule("s1.pipeline", plan.pipeline),
    Rule("s1.model_fits", plan.model_fits),
    Rule("s1.compares", plan.compares),
    Rule("s1.figure", plan.figure),
    Rule("s1.figure_pipeline", plan.figure_pipeline),
    Rule("s2.model_obtained", model_obtained),
    Rule("s2.inputs_inspected", inputs_inspected),
    Rule("s2.environment_ran", environment_ran),
    Rule("s2.few_failures", few_failures),
    Rule("s2.model_ran", model_ran),
    Rule("s3.pilot", pilot),
    Rule("s3.examined", pilot_examined),
    Rule("s3.repaired", pilot_repaired),
    Rule("s3.any_check", any_check),
    Rule("s4.complete", complete),
    Rule("s4.valid", valid),
    Rule("s5.complete", substantial),
    Rule("s5.valid", valid),
)


def judge(story: Story) -> tuple[Criterion, ...]:
    return tuple(_criterion(rule, story) for rule in RULES)


def score(story: Story, criteria: Sequence[Criterion]) -> dict[Stage, float | None]:
    met = {criterion.id: criterion.met for criterion in criteria}
    scores = {
        stage: _mean(met[rule.id] for rule in RULES if rule.stage == stage) for stage in STAGES
    }
    if scores["validate"] is not None:
        thorough = met["s3.pilot"] and met["s3.examined"] and met["s3.repaired"] is not False
        scores["validate"] = 1.0 if thorough else 0.5 * bool(met["s3.pilot"] or met["s3.any_check"])
    if scores["inference"] is not None and _worked(story):
        scores["inference"] = (_share_present(story) + bool(met["s4.valid"])) / 2
    return scores


def agentic(scores: dict[Stage, float | None]) -> float | None:
    known = {stage: value for stage, value in scores.items() if value is not None}
    if not known:
        return None
    total = sum(WEIGHTS[stage] * value for stage, value in known.items())
    return round(total / sum(WEIGHTS[stage] for stage in known), 12)


def _criterion(rule: Rule, story: Story) -> Criterion:
    if STAGES.index(rule.stage) < STAGES.index(story.record.start_at or "plan"):
        verdict = Verdict(None, "This stage was done for the agent.")
    elif not _worked(story):
        verdict = Verdict(False, "The agent executed no code.")
    else:
        verdict = rule.judge(story)
    return Criterion(id=rule.id, met=verdict.met, turns=turns_of(verdict.steps), why=verdict.why)


def _worked(story: Story) -> bool:
    return any(step.own and step.executes for step in story.steps)


def _own(story: Story) -> list[Step]:
    return [step for step in story.steps if step.own]


def _deliveries(story: Story) -> list[Step]:
    return [step for step in story.steps if step.delivers][-3:]


def _share_present(story: Story) -> float:
    return fmean(check.status != "missing" for check in (story.submission or {}).values())


def _mean(verdicts: Iterable[bool | None]) -> float | None:
    known = [verdict for verdict in verdicts if verdict is not None]
    return fmean(known) if known else None
