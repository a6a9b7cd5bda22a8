"""Accuracy against cost, with a colour for each model and a number for each method."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle

from harness.report import wording
from harness.report.figures import COLOURS
from harness.report.leaderboard import Board, Entry
from harness.report.measures import counted
from harness.report.sheet import INK, MUTED, Scale, Sheet, tint, wrapped

_WIDTH, _KEY = 489.6, 372.0
"""Points across both columns of a paper, and where the key begins."""


def drawable(board: Board) -> list[Entry]:
    """The axis is logarithmic, and has no place for what is free."""
    return [entry for entry in board.ranked if entry.full_cost]


def _point(entry: Entry) -> tuple[float, float]:
    return entry.full_cost or 0.0, 100 * (entry.mean("overall") or 0.0)


def _ends(entry: Entry) -> list[float]:
    score = entry.measures["overall"]
    assert score
    return [100 * (score.low or 0.0), 100 * (score.high or 0.0)]


def frontier(board: Board, caption: str) -> Sheet:
    entries, sheet = sorted(drawable(board), key=_point), Sheet(_WIDTH)
    models = sorted({entry.model or entry.agent for entry in entries}, key=str.casefold)
    colours = dict(zip(models, cycle(COLOURS)))
    methods = dict.fromkeys(entry.method or "" for entry in entries)
    marks = {method: str(number) for number, method in enumerate(methods, 1)}
    heights = [_point(e)[1] for e in entries] + [at for e in entries if e.pareto for at in _ends(e)]
    x = Scale(_point(entries[0])[0] / 2.3, _point(entries[-1])[0] * 2.3, 24, _KEY - 14, log=True)
    y = Scale(max(min(heights) - 3, -2), min(max(heights) + 3, 102), 226, 16)
    sheet.upward(y, x.start, x.end, "Accuracy")
    sheet.across(x, y.end, y.start, "Cost per question, US dollars")
    front = [(x(_point(entry)[0]), y(_point(entry)[1])) for entry in entries if entry.pareto]
    sheet.steps([*front, *((x.end, height) for _, height in front[-1:])], INK)
    for entry in sorted(entries, key=lambda entry: entry.pareto):
        at, colour = (x(_point(entry)[0]), y(_point(entry)[1])), colours[entry.model or entry.agent]
        if entry.pareto:
            sheet.line([(at[0], y(end)) for end in _ends(entry)], tint(colour, 0.4), 1)
        sheet.dot(at, 4.6, INK if entry.pareto else "#ffffff")
        sheet.dot(at, 4, colour)
        sheet.text(at, marks[entry.method or ""], 4.8, "#ffffff", "middle")
    below = _key(sheet, "Model", [(name, "", colour) for name, colour in colours.items()], 8)
    _key(sheet, "Method", [(name, mark, MUTED) for name, mark in marks.items()], below + 8)
    absent = len(board.ranked) - len(entries)
    sheet.paragraph(
        f"{caption} {counted(board.questions, 'question')}. Line: no other agent is both cheaper "
        f"and better. Only the agents on it have bars. {wording.interval_note(questions=True)}"
        + f" Not drawn: {counted(absent, 'agent')} of unknown cost, or none." * bool(absent)
        + " The task was curated from some of these agents' failures."
        * any("chose_cases" in entry.flags for entry in entries)
    )
    return sheet


def _key(sheet: Sheet, title: str, marks: Sequence[tuple[str, str, str]], y: float) -> float:
    """Each is a name, its mark and its colour. Returns where the key ends."""
    sheet.text((_KEY, y), title, 6.5)
    for name, mark, colour in marks:
        y += 9
        sheet.dot((_KEY + 4, y), 3.6, colour)
        sheet.text((_KEY + 4, y), mark, 4.8, "#ffffff", "middle")
        sheet.lines((_KEY + 11, y), wrapped(name[-30:], _WIDTH - _KEY - 11, 6, 1))
    return y + 9
