"""Accuracy against cost, with a colour for each model and a shape for each method."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING

from harness.base.untrusted import printable
from harness.report.figures import FAINT, INK, MUTED, rendered
from harness.report.folder import file_name
from harness.report.leaderboard import Board, Entry
from harness.report.measures import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_INCHES = (6.8, 3.9)
"""The width of a two-column paper."""
_COLOURS = "#0072b2 #d55e00 #009e73 #cc79a7 #e6ab00 #56b4e9 #1f2933 #7561b0 #8c564b #9aa5ae"
_SHAPES = "osD^vP*X<>hp"
_LONGEST_NAME = 30


def frontier_name(task: str | None) -> str:
    return f"cost-{file_name(task)}" if task else "cost"


def frontiers(boards: Sequence[Board], caption: str) -> dict[str, dict[str, bytes]]:
    """By name and suffix, for each board on which something has a cost."""
    return {
        frontier_name(board.task): rendered(partial(_draw, board, caption))
        for board in boards
        if _drawable(board)
    }


def _drawable(board: Board) -> list[Entry]:
    """The axis is logarithmic, and has no place for what is free."""
    return [entry for entry in board.ranked if entry.full_cost]


def _point(entry: Entry) -> tuple[float, float]:
    return entry.full_cost or 0.0, 100 * (entry.mean("overall") or 0.0)


def _draw(board: Board, caption: str) -> Figure:
    from matplotlib.figure import Figure

    entries = _drawable(board)
    colours = dict(zip(_models(entries), cycle(_COLOURS.split())))
    shapes = dict(zip(_methods(entries), cycle(_SHAPES)))
    figure = Figure(figsize=_INCHES)
    axes = figure.add_axes((0.07, 0.2, 0.66, 0.77))
    for entry in entries:
        (x, y), score = _point(entry), entry.measures["overall"]
        assert score and score.low is not None and score.high is not None
        colour, shape = colours[entry.model or entry.agent], shapes[entry.method or ""]
        if entry.pareto:
            axes.plot([x, x], [100 * score.low, 100 * score.high], color=colour, alpha=0.35, lw=1)
        edge = INK if entry.pareto else "white"
        size = (6.5 if entry.pareto else 5) * (1.4 if shape == "*" else 1)
        axes.plot(x, y, shape, color=colour, ms=size, mec=edge, mew=0.5, zorder=3 + entry.pareto)
    _finish_axes(axes, entries)
    _key(figure, "Model", {name: ("s", colour) for name, colour in colours.items()}, 0.99)
    _key(figure, "Method", {name: (shape, MUTED) for name, shape in shapes.items()}, 0.53)
    absent = len(board.ranked) - len(entries)
    note = (
        f"{board.task or 'All shared tasks'}, {counted(board.questions, 'question')}. Line: the "
        f"Pareto front. Bars: its 95% intervals over questions. {caption}"
        + f" Not drawn: {counted(absent, 'agent')} of unknown cost, or none." * bool(absent)
        + " The task was curated from some of these agents' failures."
        * any("chose_cases" in entry.flags for entry in entries)
    )
    figure.text(0.01, 0.01, textwrap.fill(printable(note), 165), size=5.3, color=MUTED, va="bottom")
    return figure


def _models(entries: Sequence[Entry]) -> list[str]:
    return sorted({entry.model or entry.agent for entry in entries}, key=str.casefold)


def _methods(entries: Sequence[Entry]) -> list[str]:
    return list(dict.fromkeys(entry.method or "" for entry in sorted(entries, key=_point)))


def _finish_axes(axes: Axes, entries: Sequence[Entry]) -> None:
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    costs = [_point(entry)[0] for entry in entries]
    left, right = min(costs) / 2.3, max(costs) * 2.3
    if front := sorted(_point(entry) for entry in entries if entry.pareto):
        xs, ys = zip(*front, (right, front[-1][1]), strict=True)
        axes.step(xs, ys, where="post", color=INK, lw=0.7)
    axes.set(xscale="log", xlim=(left, right), xlabel="Cost per question, US dollars")
    axes.set(ylabel="Accuracy", ylim=(max(axes.get_ylim()[0], -2), min(axes.get_ylim()[1], 102)))
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if right / left > 300 else (1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:.10f}".rstrip("0").rstrip(".")))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(axis="y", color=FAINT, lw=0.4)


def _key(figure: Figure, title: str, marks: dict[str, tuple[str, str]], top: float) -> None:
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], marker=m, color=c, ls="", ms=4) for m, c in marks.values()]
    names = [printable(name)[-_LONGEST_NAME:].lstrip("_") for name in marks]
    size = min(6.0, 70 / len(names))
    look = {"title": title, "fontsize": size, "frameon": False, "alignment": "left"}
    figure.legend(handles, names, loc="upper left", bbox_to_anchor=(0.745, top), **look)
