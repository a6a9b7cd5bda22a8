"""Sentences that the pages, the Markdown summary and the terminal share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from harness.records.endings import describe_cause
from harness.report.compare import Comparison, Finding
from harness.report.failures import FailureMode
from harness.report.leaderboard import Board, Entry
from harness.report.loading import CAUSES, Spoiled, Unscored
from harness.report.measures import TITLES, counted, shown, signed_bounds
from harness.report.profiles import Profile
from harness.report.statistics import MAX_REPEATS, Intervals, Weighting
from harness.report.summary import PoolSummary, Summary


def labelled(agent: str, flags: list[str]) -> str:
    """The name with what must be said wherever it appears."""
    return f"{agent} ({', '.join(flag.replace('_', ' ') for flag in flags)})" if flags else agent


def answer(board: Board, on: Intervals = "these") -> str:
    """Who leads, whether that is beyond noise, and what would settle it."""
    entries = {entry.agent: entry for entry in board.ranked}

    def name(agent: str) -> str:
        return agent + " (scripted)" * ("scripted" in entries[agent].flags)

    if not entries:
        return ""
    lead, top = board.lead, board.lead.first if board.lead else board.ranked[0].agent
    measure = "an accuracy" if board.questions else "an Overall"
    score = f"{measure} of {shown(entries[top].mean('overall'))}"
    if lead is None:
        return f"{name(top)} has {score}. There is no other agent to set it against."
    first, gap = "Of the models, " * lead.among_models + name(top), lead.gap.on(on)
    points, second = shown(abs(gap.mean)), name(lead.second)
    if points == shown(0):
        return f"{first} and {second} are level, with {score}."
    side = "ahead of" if gap.mean > 0 else "behind, if each task weighs the same,"
    noise = noise_note(gap, on, bool(board.questions))
    return f"{first} leads with {score}, {points} points {side} {second}. {noise}"


def noise_note(gap: Finding, on: Intervals, questions: bool = False) -> str:
    reach = f" (95% interval {signed_bounds(gap)})" if gap.low is not None else ""
    if gap.decided:
        return f"The gap is beyond noise{reach}, so it needs no more repeats."
    if questions or (on == "any" and gap.tasks > 1):
        remedy = f"Only more {'questions' if questions else 'tasks'} would settle it."
    elif gap.repeats is None:
        remedy = f"Even {MAX_REPEATS:,} repeats would not settle a gap this small."
    else:
        remedy = f"About {gap.repeats:,} repeats of each task would settle a gap of this size."
    return f"The gap is within noise{reach}. {remedy}"


def interval_note(
    on: Intervals = "these", one_task: bool = False, paired: bool = False, questions: bool = False
) -> str:
    """What the intervals speak of, and how they were made."""
    if questions:
        method = "Agresti and Min's, paired" if paired else "Wilson's"
        return f"The 95% intervals are over questions ({method}), and repeats do not narrow them."
    padded = "widened as if one more {} had scored 0 and another 100"
    if one_task or on == "these":
        which = "this task only" if one_task else "these tasks"
        return (
            f"The 95% intervals say what more runs would give on {which}. They are t-intervals "
            f"from the spread between repeats, {padded.format('run')}."
        )
    method = (
        "paired t-intervals over the tasks, widened for luck"
        if paired
        else (f"t-intervals over the tasks, {padded.format('task')}")
    )
    return f"The 95% intervals say what other tasks like these would give. They are {method}."


def probe_interval_note(on: Intervals) -> str:
    """A task's probe is the unit, as a task is elsewhere."""
    return interval_note(on).replace("task", "probe")


def scope_note(board: Board, on: Intervals = "these") -> str:
    """On what the agents were ranked, and of what the intervals speak."""
    if not board.agents:
        return "Every run here had a probe or --start-at, and those are not ranked."
    if not board.ranked:
        ranking = "Not ranked: the agents share no task and tier with a known Overall."
    elif board.questions:
        ranking = f"Ranked on {counted(board.questions, 'question')}."
    else:
        ranking = f"Ranked on the {counted(board.ranked[0].tasks, 'task')} that the agents share."
    if left_out := sum(entry.left_out for entry in board.agents):
        ranking += f" Left out: {counted(left_out, 'run')} of a task or tier that others lack."
    if 0 < len(board.ranked) < len(board.agents):
        ranking += " An agent without a rank lacks some of them, and is shown on its own runs."
    alone = not (board.one_task or board.questions) and any(e.tasks == 1 for e in board.agents)
    method = interval_note(on, board.one_task, questions=bool(board.questions))
    return f"{ranking} {method}" + " An agent with one task has them for this task only." * alone


def caption(summary: Summary, pool: PoolSummary, board: Board | None = None) -> str:
    """Which runs a figure or a table shows."""
    scope = (
        {"task": board.task, "track": not board.task and board.track, "tier": board.tier}
        if board
        else {}
    )
    narrowed = "".join(f", {part} {name}" for part, name in scope.items() if name)
    weighting = weighting_note(summary.weighting if board else "tasks")
    return " ".join(
        filter(None, [f"{pool.basis.title}{narrowed}.", filter_note(summary), weighting])
    )


def weighting_note(weighting: Weighting) -> str:
    if weighting == "runs":
        return "Each run weighs the same."
    return "Repeats are averaged first, and each task weighs the same."


def sample_size(entry: Entry | Profile) -> str:
    return f"{counted(entry.runs, 'run')}, {counted(entry.tasks, 'task')}"


def mode_name(mode: FailureMode) -> str:
    return f"{mode.code} {mode.kind}" if mode.code else mode.kind


def main_failure(agent: Profile) -> str:
    if not agent.leading:
        return "No failure cost it any score." if agent.runs else "No run without a probe."
    mode = agent.leading[0]
    return (
        f"{mode.title} ({mode_name(mode)}), in {mode.runs:,} of {counted(agent.runs, 'run')}, "
        f"goes with {100 * mode.lost:.1f} lost points."
    )


def comparison_note(comparison: Comparison, on: Intervals = "these") -> str:
    found = {
        name: x.on(on) for name, x in comparison.differences.items() if x.verdict != "not tested"
    }
    questions = bool(comparison.questions)
    if decided := [f"{TITLES[name]} {x.verdict}" for name, x in found.items() if x.decided]:
        told = f"B against A: {', '.join(decided)}."
    elif all(x.verdict == "about the same" for x in found.values()):
        told = "A and B are about the same: every interval lies within 5 points of zero."
    else:
        told = f"There are too few {'questions' if questions else 'runs'} to tell A from B."
        if "overall" in found:
            told += f" In Overall: {noise_note(found['overall'], on)}"
    method = interval_note(on, comparison.tasks == 1, paired=True, questions=questions)
    if questions:
        return f"{told}\nPaired over {counted(comparison.questions, 'question')}. {method}"
    return f"{told}\n{method} Codes are in per cent of runs. Only p is corrected, not intervals."


def of_questions(verdict: str) -> str:
    return verdict.replace("too few runs", "too few questions")


def unscored_note(unscored: Sequence[Unscored]) -> str:
    counts = Counter(run.cause for run in unscored)
    return " ".join(
        f"{title}: {counts[cause]:,}." for cause, title in CAUSES.items() if counts[cause]
    )


def spoiled_share(spoiled: Spoiled) -> str:
    return f"{spoiled.runs:,} of {counted(spoiled.runs + spoiled.scored, 'run')} spoiled"


def spoiled_note(spoiled: Spoiled) -> str:
    causes = (f"{describe_cause(cause)}: {runs:,}." for cause, runs in spoiled.causes.items())
    return f"{spoiled_share(spoiled)}. {' '.join(causes)}"


def filter_note(summary: Summary) -> str:
    wanted = summary.filter
    names = (*wanted.tracks, *wanted.tasks, *wanted.tiers)
    return f"Only runs of: {', '.join(names)}." if names else ""
