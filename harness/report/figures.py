"""The report's figures. Each caption says which runs it shows, and how its intervals were made."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle

from harness.report import wording
from harness.report.checking import NO_PROBE
from harness.report.compare import Finding, Pair
from harness.report.leaderboard import Board, Entry
from harness.report.measures import CODES, STAGE_SCORES, TITLES, UNKNOWN, counted, shown, signed
from harness.report.profiles import Profile
from harness.report.sheet import BLUE, COLUMN, INK, MUTED, RUST, Scale, Sheet, tint, wrapped
from harness.report.statistics import Difference, Estimate, Intervals

# Okabe and Ito's, which people with any colour vision tell apart, and then four more.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e6ab00", "#56b4e9"),
    *("#1f2933", "#7561b0", "#8c564b", "#9aa5ae"),
)
_LABELS, _RIGHT = 80.0, COLUMN - 8
"""Where the labels of a figure's rows end, and where its plot does."""
_LINE = 7.5


def _named_rows(sheet: Sheet, entries: Sequence[Entry], top: float) -> tuple[list[float], float]:
    """Writes each agent's name. Returns the middle of each row, and the rows' height."""
    names = []
    for entry in entries:
        marks = [flag.replace("_", " ") for flag in entry.flags if flag != "restricted"]
        size = f"n = {entry.runs:,}" + ("" if entry.rank else ", not ranked")
        about = ", ".join([size, *marks])
        names.append(wrapped(entry.agent, _LABELS - 6, 6, 4) + wrapped(about, _LABELS - 6, 6))
    height = _LINE * max(map(len, names)) + 5
    middles = [top + height * (place + 0.5) for place in range(len(names))]
    for name, y in zip(names, middles, strict=True):
        sheet.lines((_LABELS - 5, y), name, anchor="end")
    return middles, height


def _ranged(sheet: Sheet, x: Scale, y: float, found: Estimate | Difference, colour: str) -> None:
    """`x` is in the measure's own units."""
    if found.low is not None and found.high is not None:
        sheet.line([(x(found.low), y), (x(found.high), y)], tint(colour, 0.35), 2.5)
    sheet.dot((x(found.mean), y), 1.8, colour)


def _percent(x: Scale) -> Scale:
    return Scale(100 * x.low, 100 * x.high, x.start, x.end)


def overall(board: Board, caption: str, on: Intervals) -> Sheet:
    sheet, x = Sheet(), Scale(0, 1, _LABELS, _RIGHT)
    middles, height = _named_rows(sheet, board.ranked, 2)
    sheet.across(_percent(x), 2, middles[-1] + height / 2, "Overall")
    for entry, y in zip(board.ranked, middles, strict=True):
        found = entry.measures["overall"]
        assert found
        _ranged(sheet, x, y + 2, found.on(on), BLUE)
        sheet.text((x(found.mean), y - 4), shown(found.mean), 5.5, INK, "middle")
    method = wording.interval_note(on, board.one_task)
    sheet.paragraph(f"{caption} n is the number of scored runs. {method}")
    return sheet


def stages(board: Board, caption: str) -> Sheet:
    sheet, width = Sheet(), (COLUMN - _LABELS - 4) / 10
    middles, height = _named_rows(sheet, board.agents, 20)
    for column, measure in enumerate((*STAGE_SCORES, *CODES)):
        colour, left = (RUST, _LABELS + 4) if measure in CODES else (BLUE, _LABELS)
        x = left + width * (column + 0.5)
        if measure in ("s3", "E3"):
            title = "Stage score" if colour == BLUE else "Runs with code, %"
            sheet.text((x, 5), title, 6, colour, "middle")
        sheet.text((x, 14), measure.upper(), 6, INK, "middle")
        for entry, y in zip(board.agents, middles, strict=True):
            value = entry.mean(measure)
            depth = 0.06 + 0.94 * (value or 0.0)
            corner = (x - width / 2 + 0.4, y - height / 2 + 0.4)
            sheet.box(corner, width - 0.8, height - 0.8, tint(colour, depth))
            text = UNKNOWN if value is None else f"{100 * value:.0f}"
            sheet.text((x, y), text, 6, "#ffffff" if depth > 0.65 else INK, "middle")
    sheet.height = middles[-1] + height / 2 + 5
    key = ", ".join(TITLES[measure] for measure in (*STAGE_SCORES, *CODES))
    sheet.paragraph(f"{caption} {key}. Means, without intervals. n is the number of scored runs.")
    return sheet


def priced(board: Board) -> list[Entry]:
    entries = [entry for entry in board.ranked if entry.full_cost is not None]
    return entries if any(entry.full_cost for entry in entries) else []


def cost(board: Board, caption: str, on: Intervals) -> Sheet:
    """Points are numbered by rank and named in a key, since names beside points would collide."""
    entries, sheet = priced(board), Sheet()
    highest = max(entry.full_cost or 0.0 for entry in entries)
    x, y = Scale(-0.03 * highest, 1.06 * highest, 22, _RIGHT), Scale(0, 100, 146, 16)
    sheet.upward(y, x.start, x.end, "Overall")
    sheet.across(x, y.end, y.start, "Cost per run, US dollars")
    places = [(x(e.full_cost or 0.0), y(100 * (e.mean("overall") or 0.0))) for e in entries]
    sheet.steps(sorted(at for at, entry in zip(places, entries, strict=True) if entry.pareto), BLUE)
    for entry, (across, _) in zip(entries, places, strict=True):
        found = entry.measures["overall"]
        assert found
        ends = [(across, y(100 * (end or 0.0))) for end in (found.on(on).low, found.on(on).high)]
        sheet.line(ends, tint(BLUE if entry.pareto else MUTED, 0.35), 1.2)
    for number, (entry, at) in enumerate(zip(entries, places, strict=True), 1):
        sheet.dot(at, 4, BLUE if entry.pareto else MUTED)
        sheet.text(at, str(number), 5, "#ffffff", "middle")
        name = wording.labelled(entry.agent, entry.flags)
        sheet.paragraph(f"{number}: {name}, n = {entry.runs:,}", 6, INK)
    unknown = len(board.ranked) - len(entries)
    absent = f" Not drawn: {counted(unknown, 'agent')} of unknown cost." * bool(unknown)
    sheet.skip(3)
    method = wording.interval_note(on, board.one_task)
    sheet.paragraph(f"{caption} Line: no other model is both cheaper and better.{absent} {method}")
    return sheet


def differences(pair: Pair, caption: str, on: Intervals) -> Sheet:
    rows: list[tuple[str, Finding]] = [(TITLES[n], gap) for n, gap in pair.by_measure.items()]
    rows += pair.by_task.items() if len(pair.by_task) > 1 else ()
    gaps = [gap.on(on) for _, gap in rows]
    reach = max(0.05, *(abs(end or gap.mean) for gap in gaps for end in (gap.low, gap.high)))
    sheet, x = Sheet(), Scale(-reach, reach, _LABELS, _RIGHT - 22)
    sheet.skip(4)
    sheet.paragraph(f"{pair.agent} minus {pair.base}", 6.5, INK)
    top, height = sheet.height + 2, 9.5
    bottom = top + height * len(rows)
    sheet.across(_percent(x), top, bottom, "Difference, in points")
    sheet.line([(x(0), top), (x(0), bottom)], MUTED)
    for place, ((title, _), gap) in enumerate(zip(rows, gaps, strict=True)):
        y = top + height * (place + 0.5)
        sheet.lines((_LABELS - 5, y), wrapped(title, _LABELS - 6, 6, 1), anchor="end")
        _ranged(sheet, x, y, gap, BLUE if gap.decided else MUTED)
        sheet.text((COLUMN - 2, y), signed(gap.mean), 5.5, INK if gap.decided else MUTED, "end")
    method = wording.interval_note(on, pair.tasks == 1, paired=True, questions=bool(pair.questions))
    about = "A task's row is its Overall, and a code's its share of runs. " * (not pair.questions)
    about += "A dot without a bar has too few runs for one. " * any(g.low is None for g in gaps)
    sheet.paragraph(f"{caption} {about}Blue: beyond noise, after Holm's correction. {method}")
    return sheet


def calibration(agents: Sequence[Profile], caption: str) -> Sheet:
    sheet, x, y = Sheet(), Scale(0, 100, 22, _RIGHT), Scale(0, 100, 176, 16)
    sheet.upward(y, x.start, x.end, "Task score")
    sheet.across(x, y.end, y.start, "The task score that it expected")
    sheet.line([(x(0), y(0)), (x(100), y(100))], MUTED)
    for agent, colour in zip(agents, cycle(COLOURS), strict=False):
        bins = agent.calibration.bins if agent.calibration else []
        places = [(x(100 * one.expected), y(100 * one.task)) for one in bins]
        sheet.line(places, colour, 0.8)
        for at, one in zip(places, bins, strict=True):
            sheet.dot(at, min(1.5 + 0.4 * one.runs**0.5, 5), colour)
        sheet.dot((5, sheet.height + 1.5), 2, colour)
        sheet.paragraph(agent.agent, 6, INK, left=11)
    sheet.skip(3)
    sheet.paragraph(
        f"{caption} Each point is the mean of an agent's runs whose forecast lies in one fifth of "
        "the scale, and grows with their number. Below the diagonal it expected too much. There "
        "are no intervals."
    )
    return sheet


def probes(agents: Sequence[Profile], caption: str, on: Intervals) -> Sheet:
    """A line for each agent's name, and under it one for each grade, across three panels."""
    sheet, height = Sheet(), 9.0
    grades = [grade for agent in agents for grade in agent.checking]
    bottom = 2 + height * (len(agents) + len(grades))
    scales = {"share": Scale(0, 1, 34, 122)}
    sheet.across(_percent(scales["share"]), 2, bottom, "Passed, %")
    for measure, title, left in (("turns", "Turns", 136), ("cost_usd", "US dollars", 190)):
        found = [one.on(on) for grade in grades if (one := getattr(grade, measure))]
        highest = max((one.high or one.mean for one in found), default=0) or 1
        scales[measure] = Scale(0, 1.05 * highest, left, left + 40)
        sheet.across(scales[measure], 2, bottom, title, most=2)
    y = 2 - height / 2
    for agent in agents:
        y += height
        sheet.box((0, y - 4), COLUMN, 8, "#ffffff")
        sheet.lines(
            (2, y), wrapped(wording.labelled(agent.agent, agent.flags), COLUMN, 6.5, 1), 6.5
        )
        for grade in agent.checking:
            y += height
            sheet.text((29, y), grade.grade, 6, MUTED, "end")
            colour = {"decoy": RUST, NO_PROBE: MUTED}.get(grade.grade, BLUE)
            for measure, x in scales.items():
                if value := getattr(grade, measure):
                    _ranged(sheet, x, y, value.on(on), colour)
    passed = "Passed: a fault caught, or a decoy left alone."
    sheet.paragraph(f"{caption} {passed} {wording.probe_interval_note(on)}")
    return sheet
