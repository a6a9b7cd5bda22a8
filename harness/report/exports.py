"""The report as CSV files, with scores in [0, 1], and as Markdown to paste into a draft."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple, fields

from harness.base.untrusted import csv_text
from harness.report import wording
from harness.report.leaderboard import Board, Entry
from harness.report.loading import Unscored
from harness.report.measures import (
    AMOUNTS,
    CODES,
    COST_PER_QUESTION,
    HEADLINE,
    MEASURES,
    STAGE_SCORES,
    TITLES,
    UNKNOWN,
    bounds,
    counted,
    shown,
)
from harness.report.pools import Pool
from harness.report.questions import Crossing
from harness.report.statistics import Intervals
from harness.report.summary import PoolSummary, Summary

Line = Sequence[object]
_RUN_COLUMNS = ("agent", "model", "task", "track", "tier", "status", "probe", "start_at")
_BASIS_COLUMNS = ("grader", "evidence", "synthetic", "rubric", "profile", "task_version")
_MARKUP = re.compile(r"([\\`*\[\]<>|#&~$!@]|(?<!\w)_|_(?!\w)|:(?=//))")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")


def sheets(summary: Summary, pools: Sequence[Pool]) -> dict[str, str]:
    unscored = [[column.name for column in fields(Unscored)], *map(astuple, summary.unscored)]
    return {
        "leaderboard.csv": csv_text(_leaderboard(summary)),
        "failure_modes.csv": csv_text(_failure_modes(summary)),
        "runs.csv": csv_text(_runs(pools)),
        "unscored.csv": csv_text(unscored),
    }


def _leaderboard(summary: Summary) -> Iterator[Line]:
    ends = ("mean", "low", "high")
    yield [
        *("pool", "track", "task_id", "tier", "rank", "agent", "flags", "runs", "tasks"),
        *(name if end == "mean" else f"{name}_{end}" for name in MEASURES for end in ends),
        *(f"{name}_{end}_these_tasks" for name in MEASURES for end in ends[1:]),
    ]
    for pool in summary.pools:
        for board in pool.boards:
            for entry in board.agents:
                found = [entry.measures[name] for name in MEASURES]
                these = [one and one.on("these") for one in found]
                yield [
                    *(pool.label, board.track, board.task, board.tier, entry.rank, entry.agent),
                    *(" ".join(entry.flags), entry.runs, entry.tasks),
                    *(getattr(one, end, None) for one in found for end in ends),
                    *(getattr(one, end, None) for one in these for end in ends[1:]),
                ]


def _failure_modes(summary: Summary) -> Iterator[Line]:
    columns = ("code", "kind", "stage", "title", "runs", "recovered", "lost", "docked", "leading")
    yield ["pool", "agent", "flags", "agent_runs", *columns]
    for pool in summary.pools:
        for agent in pool.agents:
            about = (pool.label, agent.agent, " ".join(agent.flags), agent.runs)
            for mode in agent.failure_modes:
                yield [*about, *(getattr(mode, column) for column in columns)]


def _runs(pools: Sequence[Pool]) -> Iterator[Line]:
    columns = (*_RUN_COLUMNS, *_BASIS_COLUMNS)
    headings = ["task_id" if column == "task" else column for column in columns]
    yield ["pool", "run", *headings, "flags", *MEASURES, "errors", "warnings"]
    for pool in pools:
        label = pool.basis.label
        for row in pool.rows:
            yield [
                *(label, row.id, *(getattr(row, column) for column in columns)),
                " ".join(row.flags),
                *(row.values[name] for name in MEASURES),
                " ".join(f"{error.code}:{error.kind}" for error in row.errors),
                " | ".join(row.warnings),
            ]


def markdown(summary: Summary) -> str:
    about = f"{counted(summary.runs, 'scored run')}. Scores are ×100, with 95% intervals."
    notes = [about, wording.weighting_note(summary.weighting), _text(wording.filter_note(summary))]
    blocks = ["# medstage report", " ".join(filter(None, notes))]
    for pool in summary.pools:
        blocks += _pool(pool, summary.intervals)
    if summary.unscored:
        blocks += [
            "## Not scored",
            f"{wording.unscored_note(summary.unscored)} They count against no agent.",
        ]
        blocks.append(
            "\n".join(
                f"- **{_text(one.agent)}**: {_text(wording.spoiled_note(one))}"
                for one in summary.spoiled
            )
        )
        damaged = [run for run in summary.unscored if run.cause == "damaged"]
        blocks.append(
            "\n".join(f"- Skipped {_text(f'{run.run}. {run.reason}')}" for run in damaged)
        )
    return "\n\n".join(filter(None, blocks)) + "\n"


def _pool(pool: PoolSummary, on: Intervals) -> Iterator[str]:
    board = pool.boards[0]
    yield f"## {_text(pool.basis.title)}"
    yield "\n".join(f"> - {_text(note)}" for note in pool.cautions)
    if pool.basis.direct:
        for board, crossing in zip(pool.shown, pool.crossings, strict=True):
            yield from _questions(board, crossing)
        return
    yield _text(wording.answer(board, on))
    yield wording.scope_note(board, on)
    yield _checking(pool)
    if not board.agents:
        return
    yield _table(board, (*HEADLINE, *AMOUNTS), on)
    yield _table(board, STAGE_SCORES, on)
    yield "Error codes, in per cent of runs. A run can have several."
    yield _table(board, CODES, on)
    yield "### The costliest failures"
    for agent in pool.agents:
        lines = [f"- **{_text(wording.labelled(agent.agent, agent.flags))}**"]
        lines += [
            f"  {place}. {_text(f'{mode.title} ({wording.mode_name(mode)})')}: "
            f"{mode.runs:,} of {counted(agent.runs, 'run')}, {shown(mode.lost)} points"
            for place, mode in enumerate(agent.leading, 1)
        ]
        yield "\n".join(lines) if agent.leading else f"{lines[0]}: {wording.main_failure(agent)}"


def _checking(pool: PoolSummary) -> str:
    lines = [
        f"- **{_text(wording.labelled(agent.agent, agent.flags))}**: "
        + ", ".join(f"{g.grade} {g.passed} of {g.known}" for g in agent.checking if g.known)
        for agent in pool.agents
        if any(grade.known for grade in agent.checking)
    ]
    return "\n".join(["Faults caught, and decoys left alone:", "", *lines]) if lines else ""


def _questions(board: Board, crossing: Crossing) -> Iterator[str]:
    def accuracy(entry: Entry) -> str:
        return f"{shown(entry.mean('overall'))} ({bounds(entry.measures['overall'])})"

    yield f"### {_text(board.task or 'All shared tasks')}"
    yield _text(wording.answer(board))
    yield wording.scope_note(board)
    if len(crossing.methods) > 1:
        cells = {entry.agent: accuracy(entry) for entry in board.agents}
        rows = [
            [row.model, *(cells.get(row.agents.get(method, ""), "") for method in crossing.methods)]
            for row in crossing.models
        ]
        yield _lines(["Model", *crossing.methods], rows)
    ranks = [
        [
            *(wording.labelled(entry.agent, entry.flags), str(entry.rank or UNKNOWN)),
            *(accuracy(entry), shown(entry.full_cost, COST_PER_QUESTION), "yes" * entry.pareto),
        ]
        for entry in board.agents
    ]
    yield _lines(["Agent", "Rank", "Accuracy", "Cost per question", "On the frontier"], ranks)


def _lines(headings: list[str], rows: list[list[str]]) -> str:
    lines = [list(map(_text, line)) for line in (headings, *rows)]
    lines.insert(1, ["---", *("--:" for _ in headings[1:])])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _table(board: Board, measures: Sequence[str], on: Intervals) -> str:
    lines = [
        ["Rank", "Agent", "n", *(TITLES[name] for name in measures)],
        ["--:", "---", "---", *("--:" for _ in measures)],
    ]
    for entry in board.agents:
        name = _text(wording.labelled(entry.agent, entry.flags))
        line = [str(entry.rank or UNKNOWN), name, wording.sample_size(entry)]
        for measure in measures:
            mean, found = shown(entry.mean(measure), measure), entry.measures[measure]
            interval = bounds(found and found.on(on), measure)
            line.append(_text(f"{mean} ({interval})" if interval else mean))
        lines.append(line)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\1", _CONTROL.sub(" ", text))
