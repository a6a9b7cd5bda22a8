"""Figures as SVG, and as PDF at the width of one column of a two-column paper."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any

from harness.report import wording
from harness.report.checking import NO_PROBE, GradeSummary
from harness.report.leaderboard import Board, Entry
from harness.report.measures import CODES, STAGE_SCORES, TITLES, UNKNOWN, counted, shown
from harness.report.profiles import Profile

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLUMN_INCHES = 3.3
INK, MUTED, FAINT, BLUE, RUST = "#1f2933", "#5f6b76", "#d5dade", "#1f5f8b", "#b4482b"
_LINE_INCHES = 0.105
_STYLE: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": 6.5,
    "text.color": INK,
    "text.parse_math": False,  # a `$` in an agent's name is a dollar sign
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": MUTED,
    "xtick.major.width": 0.5,
    "ytick.color": MUTED,
    "ytick.major.width": 0.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "medstage",
}


def figures(board: Board, caption: str) -> dict[str, dict[str, bytes]]:
    """By name and suffix. `caption` says of which runs they are."""
    drawings: dict[str, Callable[[Board, str], Figure]] = {}
    if board.agents:
        drawings["stages"] = _stages
    if board.ranked:
        drawings["overall"] = _overall
    if any(entry.full_cost for entry in _priced(board)):
        drawings["cost"] = _cost
    return {name: rendered(partial(draw, board, caption)) for name, draw in drawings.items()}


def calibration_figure(agents: Sequence[Profile], label: str) -> dict[str, dict[str, bytes]]:
    from matplotlib import style

    curves = {a.agent: a.calibration.bins for a in agents if a.calibration and a.calibration.bins}
    if not curves:
        return {}
    note = "Each point is the mean of an agent's runs whose forecast lies in one fifth of the "
    note += f"scale, and grows with their number. Below the diagonal it expected too much. {label}."
    with style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        figure, axes = _canvas(2.2, note, (0.48, 0.1, 0.45 + _LINE_INCHES * len(curves)))
        axes.plot([0, 100], [0, 100], color=FAINT, lw=0.8)
        for (agent, bins), marker in zip(curves.items(), cycle("osD^v"), strict=False):
            x, y = [100 * one.expected for one in bins], [100 * one.task for one in bins]
            name = textwrap.shorten(_plain(agent), 60, placeholder="…")
            (line,) = axes.plot(x, y, lw=0.8, marker=marker, ms=2.5, label=f" {name}")
            sizes = [6 + 8 * one.runs**0.5 for one in bins]
            axes.scatter(x, y, sizes, line.get_color(), marker=marker, alpha=0.7, clip_on=False)
        axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="Expected task score", ylabel="Task score")
        axes.legend(loc="upper left", bbox_to_anchor=(-0.15, -0.16), frameon=False, fontsize=6)
        return {"calibration": _files(figure)}


def probe_figure(agents: Sequence[Profile], label: str) -> dict[str, dict[str, bytes]]:
    from matplotlib import style

    probed = [agent for agent in agents if agent.checking]
    if not probed:
        return {}
    with style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        return {"probes": _files(_probes(probed, label))}


def _probes(agents: Sequence[Profile], label: str) -> Figure:
    """A line for each agent's name, and under it one for each grade, across three panels."""
    lines: list[Profile | GradeSummary] = []
    for agent in agents:
        lines += [agent, *agent.checking]
    note = f"Passed: a fault caught, or a decoy left alone. Bars: 95% intervals. {label}."
    figure, frame = _canvas(0.125 * len(lines), note, (0.55, 0.04, 0.38))
    frame.axis("off")
    panels = (
        ("share", "Passed, %", 100, (0, 0, 0.44, 1)),
        ("turns", "Turns", 1, (0.52, 0, 0.2, 1)),
        ("cost_usd", "US dollars", 1, (0.8, 0, 0.2, 1)),
    )
    for measure, title, scale, place in panels:
        axes = frame.inset_axes(place, ylim=(len(lines) - 0.4, -0.5), xlabel=title, yticks=[])
        for y, one in enumerate(lines):
            if isinstance(one, Profile) or not (found := getattr(one, measure)):
                continue
            colour = {"decoy": RUST, NO_PROBE: MUTED}.get(one.grade, BLUE)
            if found.low is not None:
                axes.hlines(y, scale * found.low, scale * found.high, colour, alpha=0.3, lw=2.5)
            axes.plot(scale * found.mean, y, "o", color=colour, ms=3, clip_on=False)
        axes.set_xlim(0, 100 if measure == "share" else axes.get_xlim()[1])
        axes.spines["left"].set_visible(False)
        axes.grid(axis="x", color=FAINT, lw=0.4)
    frame.set(xlim=(0, 1), ylim=(len(lines) - 0.4, -0.5))
    for y, one in enumerate(lines):
        if isinstance(one, Profile):
            name = textwrap.wrap(_plain(wording.labelled(one.agent, one.flags)), 55, max_lines=1)
            ground = {"color": "white", "pad": 1}
            frame.text(-0.19, y, "".join(name), va="center", weight="bold", bbox=ground, zorder=9)
        else:
            frame.text(-0.03, y, one.grade, ha="right", va="center", size=6)
    return figure


def rendered(draw: Callable[[], Figure]) -> dict[str, bytes]:
    """By suffix."""
    from matplotlib import style

    # A name may hold a glyph that the font lacks.
    with style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        return _files(draw())


def _priced(board: Board) -> list[Entry]:
    return [entry for entry in board.ranked if entry.full_cost is not None]


def _files(figure: Figure) -> dict[str, bytes]:
    files = {}
    for kind, undated in (("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
        content = io.BytesIO()
        figure.savefig(content, format=kind, metadata=undated)
        files[f".{kind}"] = content.getvalue()
    return files


def _canvas(height: float, note: str, margins: tuple[float, float, float]) -> tuple[Figure, Axes]:
    """Axes `height` inches tall above `note`, with left, top and bottom margins in inches."""
    from matplotlib.figure import Figure

    lines = textwrap.wrap(_plain(note), 80)
    left, top, bottom = margins
    bottom += 0.095 * len(lines) + 0.04
    total = top + height + bottom
    figure = Figure(figsize=(COLUMN_INCHES, total))
    figure.text(0.01, 0.03 / total, "\n".join(lines), size=5.3, color=MUTED, va="bottom")
    width = 1 - (left + 0.12) / COLUMN_INCHES
    return figure, figure.add_axes((left / COLUMN_INCHES, bottom / total, width, height / total))


def _plain(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _name(entry: Entry, width: int = 20) -> list[str]:
    lines = textwrap.wrap(_plain(entry.agent), width, max_lines=3, placeholder="…") or [""]
    marks = [flag.replace("_", " ") for flag in entry.flags if flag != "restricted"]
    size = f"n = {entry.runs:,}" + ("" if entry.rank else ", own cells")
    return lines + textwrap.wrap(", ".join([size, *marks]), width + 4)


def _rows(entries: Sequence[Entry], note: str, top: float, bottom: float) -> tuple[Figure, Axes]:
    """One labelled row per agent, the first at y = 0 on top."""
    names = [_name(entry) for entry in entries]
    row = _LINE_INCHES * max(map(len, names)) + 0.06
    figure, axes = _canvas(row * len(entries), note, (1.1, top, bottom))
    axes.set_yticks(range(len(entries)), ["\n".join(name) for name in names], color=INK, size=6)
    axes.set_ylim(len(entries) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    return figure, axes


def _stages(board: Board, caption: str) -> Figure:
    from matplotlib.colors import to_rgb
    from matplotlib.patches import Rectangle

    note = f"n is the number of scored runs, and the denominator of each code. {caption}"
    figure, axes = _rows(board.agents, note, top=0.92, bottom=0.02)
    places = [*range(5), *(column + 5.3 for column in range(5))]
    for y, entry in enumerate(board.agents):
        for x, measure in zip(places, (*STAGE_SCORES, *CODES), strict=True):
            value = entry.mean(measure)
            depth = 0.06 + 0.94 * (value or 0.0)
            red, green, blue = (1 - depth * (1 - c) for c in to_rgb(RUST if x > 5 else BLUE))
            axes.add_patch(
                Rectangle((x - 0.47, y - 0.47), 0.94, 0.94, color=(red, green, blue), lw=0)
            )
            text = UNKNOWN if value is None else f"{100 * value:.0f}"
            axes.text(
                x, y, text, ha="center", va="center", size=6, c="white" if depth > 0.65 else INK
            )
    axes.set_xlim(-0.5, 9.8)
    titles = [TITLES[measure] for measure in (*STAGE_SCORES, *CODES)]
    axes.set_xticks(places, titles, rotation=90, color=INK, size=5.5)
    axes.tick_params(axis="x", length=0, labeltop=True, labelbottom=False, pad=2)
    axes.spines["bottom"].set_visible(False)
    for x, title, colour in ((2, "Stage score", BLUE), (7.3, "Runs with code, %", RUST)):
        axes.annotate(
            title,
            (x, -0.5),
            (0, 58),
            textcoords="offset points",
            ha="center",
            color=colour,
            size=6,
            annotation_clip=False,
        )
    return figure


def _interval_note(board: Board) -> str:
    if board.ranked[0].tasks == 1:
        return "Bars: 95% intervals over runs; this task only."
    return f"Bars: 95% intervals over {counted(board.ranked[0].tasks, 'task')}."


def _overall(board: Board, caption: str) -> Figure:
    note = f"{_interval_note(board)} n is the number of scored runs. {caption}"
    figure, axes = _rows(board.ranked, note, top=0.06, bottom=0.36)
    for y, entry in enumerate(board.ranked):
        found = entry.measures["overall"]
        assert found and found.low is not None and found.high is not None
        axes.plot(
            [100 * found.low, 100 * found.high],
            [y, y],
            color=BLUE,
            alpha=0.3,
            lw=2.5,
            solid_capstyle="butt",
        )
        axes.plot(100 * found.mean, y, "o", color=BLUE, ms=3.5, clip_on=False)
        axes.annotate(
            shown(found.mean),
            (min(max(100 * found.mean, 4), 96), y),
            (0, 3.5),
            textcoords="offset points",
            ha="center",
            size=5.5,
        )
    axes.set(xlim=(0, 100), xlabel="Overall")
    axes.grid(axis="x", color=FAINT, lw=0.4)
    return figure


def _cost(board: Board, caption: str) -> Figure:
    """Points are numbered by rank and named in a key, since names beside points would collide."""
    entries = _priced(board)
    unknown = len(board.ranked) - len(entries)
    note = f"Line: the Pareto front. {_interval_note(board)} {caption}"
    note += f" Not drawn: {counted(unknown, 'agent')} of unknown cost." * bool(unknown)
    key = [
        line
        for place, entry in enumerate(entries, 1)
        for line in textwrap.wrap(
            f"{place}  {_plain(wording.labelled(entry.agent, entry.flags))}, n = {entry.runs:,}",
            66,
            max_lines=2,
            placeholder="…",
            subsequent_indent="    ",
        )
    ]
    figure, axes = _canvas(1.8, note, (0.48, 0.08, 0.42 + _LINE_INCHES * len(key)))
    axes.annotate(
        "\n".join(key),
        (0, 0),
        (-32, -28),
        "axes fraction",
        "offset points",
        va="top",
        size=6,
        linespacing=1.25,
    )
    front = []
    for place, entry in enumerate(entries, 1):
        score, cost = entry.measures["overall"], entry.full_cost
        assert score and score.low is not None and score.high is not None and cost is not None
        colour, y = BLUE if entry.pareto else MUTED, 100 * score.mean
        axes.plot([cost, cost], [100 * score.low, 100 * score.high], color=colour, alpha=0.3, lw=1)
        axes.plot(cost, y, "o", color=colour, ms=8, mec="white", mew=0.5, clip_on=False, zorder=4)
        axes.text(
            cost, y, str(place), ha="center", va="center_baseline", c="white", size=5, zorder=4
        )
        front += [(cost, y)] * entry.pareto
    if front:
        axes.step(*zip(*sorted(front), strict=True), where="post", color=BLUE, lw=0.8)
    highest = max(entry.full_cost or 0.0 for entry in entries)
    axes.set(xlim=(-0.03 * highest, 1.06 * highest), ylim=(0, 100))
    axes.set(xlabel="Cost per run, US dollars", ylabel="Overall")
    axes.grid(axis="y", color=FAINT, lw=0.4)
    return figure
