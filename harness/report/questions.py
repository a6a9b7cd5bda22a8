"""For runs without a sandbox: models against methods, and what a method adds to its model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from harness.agents.registry import METHODS
from harness.report.compare import Finding, decide
from harness.report.leaderboard import Board, Entry
from harness.report.pools import grouped
from harness.report.question_statistics import question_difference
from harness.report.rows import Row, answer_sample

PLAIN = "zero-shot"


@dataclass(frozen=True)
class ModelRow:
    model: str
    agents: dict[str, str]
    """By method, the agent's name. Agents that share a method go by their names."""


@dataclass(frozen=True)
class Gain:
    """A method less `zero-shot`, with the same model, question by question."""

    agent: str
    over: str
    finding: Finding
    cost_ratio: float | None


@dataclass(frozen=True)
class Crossing:
    task: str | None
    """None for all tasks that the agents share."""
    methods: list[str]
    models: list[ModelRow]
    gains: list[Gain]


def crossing(board: Board, rows: Sequence[Row]) -> Crossing:
    entries = {entry.agent: entry for entry in board.ranked if entry.model}
    models: list[ModelRow] = []
    # An imported model and one that was called here may be different snapshots of it.
    for label, own in _by_model(list(entries.values())).items():
        counts = Counter(entry.method for entry in own)
        columns = ((e.method if e.method and counts[e.method] == 1 else e.agent) for e in own)
        models.append(ModelRow(label, dict(zip(columns, (e.agent for e in own), strict=True))))
    used = {method for row in models for method in row.agents}
    methods = [*(name for name in METHODS if name in used), *sorted(used - METHODS.keys())]
    ranked = {run for entry in entries.values() for run in entry.run_ids}
    by_agent = grouped((row for row in rows if row.id in ranked), lambda row: row.agent)
    pairs = {
        row.agents[method]: row.agents[PLAIN]
        for row in models
        for method in methods
        if method != PLAIN and {method, PLAIN} <= row.agents.keys()
    }
    samples = {agent: answer_sample(by_agent[agent]) for agent in entries}
    found = decide({b: question_difference(samples[a], samples[b]) for b, a in pairs.items()})
    gains = [Gain(b, a, found[b], _ratio(entries[b], entries[a])) for b, a in pairs.items()]
    return Crossing(board.task, methods, models, gains)


def _by_model(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    called = {entry.model for entry in entries if "recorded" not in entry.flags}
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        apart = "recorded" in entry.flags and entry.model in called
        groups.setdefault(f"{entry.model}{', recorded' * apart}", []).append(entry)
    return groups


def _ratio(method: Entry, plain: Entry) -> float | None:
    dear, cheap = method.full_cost, plain.full_cost
    return dear / cheap if dear is not None and cheap else None
