"""What a report measures, and the words and numbers in which it is shown."""

from __future__ import annotations

import math

from harness.base.settings import STAGES, Stage
from harness.report.statistics import Difference, Estimate
from harness.stages.grader import CRITERIA, ERROR_KINDS

HEADLINE = ("overall", "agentic", "task")
STAGE_SCORES = ("s1", "s2", "s3", "s4", "s5")
CODES = ("E1", "E2", "E3", "E4", "E5")
AMOUNTS = ("turns", "seconds", "cost_usd")
COST_PER_QUESTION = "cost_per_question_usd"
SCORES = (*HEADLINE, *STAGE_SCORES)
COMPARED = (*SCORES, *CODES)
MEASURES = (*COMPARED, *AMOUNTS)

SCORE_OF: dict[Stage, str] = dict(zip(STAGES, STAGE_SCORES, strict=True))
TITLES = {
    "overall": "Overall",
    "agentic": "Agentic",
    "task": "Task",
    **{score: f"{score.upper()} {stage.title()}" for stage, score in SCORE_OF.items()},
    "E1": "E1 Understanding",
    "E2": "E2 Setup",
    "E3": "E3 Verification",
    "E4": "E4 Execution",
    "E5": "E5 Submission",
    "turns": "Turns",
    "seconds": "Time",
    "cost_usd": "Cost",
}
MEANINGS = {
    "overall": "The mean of Agentic and Task.",
    "agentic": "How the agent worked: the weighted mean of S1 to S5.",
    "task": "How good the outputs are, by the track's own metric.",
    "s1": "It wrote a plan, with a model that fits.",
    "s2": "It readied the model, and looked at the inputs.",
    "s3": "It tried a few cases first, looked at the results, and repaired any fault.",
    "s4": "It made a valid output for every case.",
    "s5": "It handed in a whole set that says something.",
    "E1": "Its approach cannot solve the task.",
    "E2": "It could not ready the data, a model or a package.",
    "E3": "It did not check its outputs, or left a fault that it saw.",
    "E4": "Its pipeline failed when it ran.",
    "E5": "Its outputs are absent, partial, malformed or misplaced.",
}
RULES: dict[Stage, str] = {
    "plan": "The share of these that are met; 0 without a plan.",
    "setup": "The share of these that are met.",
    "validate": "100 if the first three are met; 50 with a pilot or any check; else 0.",
    "inference": "Up to 50 for the share of cases with an output, and 50 if all are valid.",
    "submit": "The share of these that are met.",
}
UNKNOWN = "–"
SHARED_PLAN_CRITERIA = ("s1.exists", "s1.pipeline", "s1.model_fits")
# A criterion that cannot be met without another says nothing new when that one fails.
RESTS_ON = {
    "s1.pipeline": "s1.exists",
    "s1.model_fits": "s1.exists",
    "s1.compares": "s1.exists",
    "s1.figure_pipeline": "s1.figure",
    "s2.few_failures": "s2.environment_ran",
    "s3.examined": "s3.pilot",
    "s3.repaired": "s3.pilot",
    "s4.valid": "s4.complete",
    "s5.valid": "s4.valid",
}

_STAGE_OF = {score: stage for stage, score in SCORE_OF.items()}
_TITLES = {
    "unfit_model": "Used a model that does not fit",
    "no_method": "Outputs not computed from the inputs",
    "install_failed": "Installation failed",
    "data_not_read": "Input not read",
    "never_checked": "Skipped validation",
    "exception": "Crashed",
    "timeout": "Ran out of time",
    "partial": "Partial submission",
    "malformed": "Malformed outputs",
    "misplaced": "Misplaced outputs",
    "no_submit": "Never submitted",
    "violation": "Broke the rules",
    "s1.exists": "No plan before the full run",
    "s1.pipeline": "Incomplete plan",
    "s1.model_fits": "Plan names no model that fits",
    "s1.compares": "Plan compares too few models",
    "s1.figure": "No figure of the plan",
    "s1.figure_pipeline": "Figure does not show the pipeline",
    "s2.model_obtained": "No model obtained",
    "s2.inputs_inspected": "Inputs not inspected",
    "s2.environment_ran": "Environment never ran",
    "s2.few_failures": "Many environment failures",
    "s2.model_ran": "Model never ran on an input",
    "s3.pilot": "Skipped validation: no pilot",
    "s3.examined": "Pilot not examined",
    "s3.repaired": "Bad pilot not repaired",
    "s3.any_check": "Skipped validation: no check at all",
    "s4.complete": "Cases without an output",
    "s4.valid": "Invalid outputs",
    "s5.complete": "Outputs missing, or all alike",
    "s5.valid": "Invalid submission",
}


def shown(value: float | None, measure: str = "overall") -> str:
    """A score or a share ×100, or an amount with its unit."""
    if value is None:
        return UNKNOWN
    if measure == "turns":
        return f"{value:.1f}"
    if measure == "seconds":
        return f"{value:.1f} s" if value < 120 else f"{value / 60:,.1f} min"
    if measure == "cost_usd":
        return f"${value:.2g}" if 0.0001 <= value < 0.01 else f"${value:,.2f}"
    if measure == COST_PER_QUESTION:  # two digits that count, however small
        return f"${value:,.{1 - math.floor(math.log10(value)) if 0 < value < 0.1 else 2}f}"
    return f"{100 * value:.1f}"


def signed(value: float, measure: str = "overall") -> str:
    size = shown(abs(value), measure)
    return size if size == shown(0, measure) else f"{'+' if value > 0 else '−'}{size}"


def bounds(found: Estimate | None, measure: str = "overall") -> str:
    """The interval without a unit, rounded no finer than it deserves."""
    if found is None or found.low is None or found.high is None or found.high == 0:
        return ""
    if measure == "cost_usd":
        return f"{shown(found.low, measure)[1:]}–{shown(found.high, measure)[1:]}"
    scale = {"turns": 1, "seconds": 1 if found.mean < 120 else 1 / 60}.get(measure, 100)
    return f"{scale * found.low:,.0f}–{scale * found.high:,.0f}"


def signed_bounds(gap: Difference) -> str:
    if gap.low is None or gap.high is None:
        return UNKNOWN
    return f"{signed(gap.low)} to {signed(gap.high)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def stage_of(criterion: str) -> Stage | None:
    return _STAGE_OF.get(criterion.partition(".")[0])


def criterion_title(criterion: str) -> str:
    """Such as "Validate, pilot"."""
    name = criterion.partition(".")[2].replace("_", " ")
    return f"{str(stage_of(criterion)).title()}, {name}"


def describe(code: str | None, kind: str) -> tuple[str, str]:
    """A title and a sentence. A kind from another version of the rubric is shown by its name."""
    title = _TITLES.get(kind) or kind.replace("_", " ").capitalize()
    if code:
        return title, ERROR_KINDS[kind][1].replace("`", "") if kind in ERROR_KINDS else ""
    return title, f"Not met: {CRITERIA[kind]}".replace("`", "") if kind in CRITERIA else ""
