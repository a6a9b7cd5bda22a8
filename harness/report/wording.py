"""Sentences that the pages, the Markdown summary and the terminal share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from harness.records.endings import describe_cause
from harness.report.compare import Comparison
from harness.report.failures import FailureMode
from harness.report.leaderboard import Board, Entry
from harness.report.loading import CAUSES, Spoiled, Unscored
from harness.report.measures import TITLES, counted
from harness.report.profiles import Profile
from harness.report.statistics import Weighting
from harness.report.summary import Summary


def labelled(agent: str, flags: list[str]) -> str:
    """The name with what must be said wherever it appears."""
    return f"{agent} ({', '.join(flag.replace('_', ' ') for flag in flags)})" if flags else agent


def scope_note(board: Board) -> str:
    """On what the agents were ranked, and of what the intervals speak."""
    if not board.agents:
        return "Every run here had a probe or --start-at, and those are not ranked."
    if board.questions:
        apart = " An agent without a rank lacks some of them." * (board.ranked != board.agents)
        return (
            f"Ranked on {counted(board.questions, 'question')}.{apart} The 95% intervals are "
            "Wilson's, over questions, and repeats do not narrow them."
        )
    if not board.ranked:
        ranking = "Not ranked: the agents share no task and tier with a known Overall."
    else:
        cells, tasks = counted(board.shared_cells, "cell"), counted(board.ranked[0].tasks, "task")
        ranking = f"Ranked on the {cells} (task × tier) that the agents share, in {tasks}."
        if left_out := sum(entry.left_out for entry in board.agents):
            ranking += f" Left out: {counted(left_out, 'run')} on other cells."
        if len(board.ranked) < len(board.agents):
            ranking += " An agent without a rank lacks some of them, and is shown on its own cells."
    if board.one_task:
        return f"{ranking} The 95% intervals are over runs, and hold for this task only."
    alone = " Where an agent has one task, they are over runs: this task only."
    return f"{ranking} The 95% intervals are over tasks." + alone * any(
        entry.tasks == 1 for entry in board.agents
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
        return "No failure mode goes with lost score." if agent.runs else "No clean run."
    mode = agent.leading[0]
    return (
        f"{mode.title} ({mode_name(mode)}), in {mode.runs:,} of {counted(agent.runs, 'run')}, "
        f"goes with {100 * mode.lost:.1f} lost points."
    )


def comparison_note(comparison: Comparison) -> str:
    found = {name: x for name, x in comparison.differences.items() if x.verdict != "not tested"}
    if decided := [f"{TITLES[name]} {x.verdict}" for name, x in found.items() if x.decided]:
        answer = f"B against A: {', '.join(decided)}."
    elif all(x.verdict == "about the same" for x in found.values()):
        answer = "A and B are about the same: every interval lies within 5 points of zero."
    else:
        answer = "There are too few runs to tell A from B. Add tasks or repeats."
    if comparison.questions:
        answer = of_questions(answer).replace("Add tasks or repeats", "Add tasks")
        return f"{answer}\nPaired over {counted(comparison.questions, 'question')}."
    if comparison.tasks == 1:
        basis = "Intervals are over runs, and hold for this task only."
    else:
        basis = f"Paired over {comparison.tasks} tasks."
    return f"{answer}\n{basis} Codes are in per cent of runs. Only p is corrected, not intervals."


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
