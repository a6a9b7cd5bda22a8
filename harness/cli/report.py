"""`medstage report` and `medstage compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from harness.cli.common import Json, out, printable, say

if TYPE_CHECKING:
    from rich.table import Table

    from harness.report.compare import Comparison
    from harness.report.loading import Filter, Spoiled, Unscored
    from harness.report.statistics import Intervals
    from harness.report.summary import PoolSummary

Runs = Annotated[Path, Argument(help="A folder of runs, searched at any depth.")]
Tasks = Annotated[list[str] | None, Option(metavar="ID", help="Only this task. Repeat for more.")]
Tracks = Annotated[list[str] | None, Option(metavar="NAME", help="Only this track, likewise.")]
Tiers = Annotated[list[str] | None, Option(metavar="lite|standard", help="Only this tier.")]
Kind = Annotated[
    str, Option(metavar="these|any", help="Intervals for these tasks, or for any like them.")
]
_SKIPS_SHOWN = 10


def report(
    runs: Annotated[list[Path], Argument(help="Folders of runs, or reports made with --share.")],
    folder: Annotated[Path, Option("--out", metavar="DIR", help="Where it goes.")] = Path("report"),
    task: Tasks = None,
    track: Tracks = None,
    tier: Tiers = None,
    weighting: Annotated[
        str, Option(metavar="tasks|runs", help="What weighs the same in a mean.")
    ] = "tasks",
    intervals: Kind = "these",
    run_pages: Annotated[
        str, Option(metavar="all|examples", help="The runs that get a page.")
    ] = "all",
    share: Annotated[
        bool, Option("--share", help="Leave out every image and all text from runs.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a leaderboard and each agent's failure modes, as HTML, JSON, CSV and figures."""
    from harness.report.build import write_report
    from harness.report.summary import as_json

    by_runs = _chosen(weighting, "--weighting", "tasks", "runs") == "runs"
    every = _chosen(run_pages, "--run-pages", "all", "examples") == "all"
    summary = write_report(
        runs,
        folder,
        wanted=_filter(task, track, tier),
        weighting="runs" if by_runs else "tasks",
        intervals=_kind(intervals),
        share=share,
        run_pages="all" if every else "examples",
    )
    if json:
        print(as_json(summary), end="")
    else:
        for pool in summary.pools:
            if pool.basis.direct:
                _print_questions(pool)
            else:
                _print_pool(pool, summary.intervals)
        for search in summary.forks:
            _print(f"Forks of {search.parent} by {search.agent}: {search.verdict}")
    _say_unscored(summary.unscored, summary.spoiled)
    for run in summary.unreadable_traces[:_SKIPS_SHOWN]:
        say(f"Counted, but without its turns: {run.run}. {run.reason}", "yellow")
    say(f"Report: {folder.absolute() / 'index.html'}")


def compare(
    runs: Runs,
    a: Annotated[str, Argument(help="An agent's name, as the report shows it.")],
    b: Annotated[str, Argument(help="The agent to set against it.")],
    task: Tasks = None,
    track: Tracks = None,
    tier: Tiers = None,
    intervals: Kind = "these",
    json: Json = False,
) -> None:
    """Tell whether two agents differ, in each stage and error code."""
    from harness.report.compare import compare as compared
    from harness.report.loading import load_runs
    from harness.report.summary import REPORT_FORMAT, as_json

    on = _kind(intervals)
    loaded = load_runs(runs, _filter(task, track, tier))
    _say_unscored(loaded.unscored, loaded.spoiled())
    comparisons = compared(loaded.rows, a, b)
    if json:
        found = {"comparisons": comparisons, "spoiled": loaded.spoiled()}
        print(as_json({"format": REPORT_FORMAT, **found}), end="")
        return
    for comparison in comparisons:
        _print_comparison(comparison, on)


def _chosen(value: str, flag: str, *choices: str) -> str:
    if (word := value.strip().lower()) not in choices:
        raise BadParameter(f"{value!r} is not {' or '.join(choices)}.", param_hint=flag)
    return word


def _kind(value: str) -> "Intervals":
    return "any" if _chosen(value, "--intervals", "these", "any") == "any" else "these"


def _filter(tasks: list[str] | None, tracks: list[str] | None, tiers: list[str] | None) -> "Filter":
    from harness.report.loading import Filter

    known = tuple(_chosen(tier, "--tier", "lite", "standard") for tier in tiers or ())
    return Filter(tuple(tasks or ()), tuple(tracks or ()), known)


def _say_unscored(unscored: "list[Unscored]", spoiled: "list[Spoiled]") -> None:
    from harness.report.wording import spoiled_note, unscored_note

    damaged = [run for run in unscored if run.cause == "damaged"]
    for run in damaged[:_SKIPS_SHOWN]:
        say(f"Skipped {run.run}. {run.reason}", "yellow")
    if unscored:
        say(f"Not scored, and counted against no agent. {unscored_note(unscored)}", "yellow")
    for one in spoiled:
        say(f"  {one.agent}: {spoiled_note(one)}", "yellow")


def _print(text: str, style: str | None = None) -> None:
    out().print(printable(text), style=style, soft_wrap=True)


def _table(first: str) -> "Table":
    """Narrow enough for 80 columns."""
    from rich import box
    from rich.table import Table

    return Table(first, box=box.SIMPLE_HEAD, padding=0, show_edge=False)


def _print_pool(pool: "PoolSummary", on: "Intervals") -> None:
    from harness.report import wording
    from harness.report.measures import SCORES, UNKNOWN, bounds, shown

    board = pool.boards[0]
    table = _table("#")
    table.add_column("Agent", overflow="fold")
    for title in ("Runs", "Overall", "95%", *(name.title() for name in SCORES[1:])):
        table.add_column(title, justify="right", no_wrap=True)
    for entry in board.agents:
        overall, *others = (shown(entry.mean(name)) for name in SCORES)
        name = printable(wording.labelled(entry.agent, entry.flags))
        found = entry.measures["overall"]
        interval = bounds(found and found.on(on))
        table.add_row(str(entry.rank or UNKNOWN), name, str(entry.runs), overall, interval, *others)
    _print(pool.basis.title, "bold")
    if board.agents:
        _print(wording.answer(board, on))
        out().print(table)
    _print(wording.scope_note(board, on), "dim")
    for agent in pool.agents:
        _print(f"{wording.labelled(agent.agent, agent.flags)}: {wording.main_failure(agent)}")
    for note in pool.cautions:
        _print(note, "yellow")
    out().print()


def _print_questions(pool: "PoolSummary") -> None:
    from harness.report import wording
    from harness.report.measures import COST_PER_QUESTION, UNKNOWN, bounds, shown

    for board in pool.shown:
        table = _table("#")
        table.add_column("Agent", overflow="fold")
        for title in ("Accuracy", "95%", "Per question", "Frontier"):
            table.add_column(title, justify="right", no_wrap=True)
        for entry in board.agents:
            flags = [flag for flag in entry.flags if flag not in ("recorded", "chose_cases")]
            table.add_row(
                *(str(entry.rank or UNKNOWN), printable(wording.labelled(entry.agent, flags))),
                *(shown(entry.mean("overall")), bounds(entry.measures["overall"])),
                *(shown(entry.full_cost, COST_PER_QUESTION), "yes" * entry.pareto),
            )
        _print(f"{pool.basis.title}: {board.task or 'all shared tasks'}", "bold")
        _print(wording.answer(board))
        out().print(table)
        _print(wording.scope_note(board), "dim")
    for note in pool.cautions:
        _print(note, "yellow")
    out().print()


def _print_comparison(comparison: "Comparison", on: "Intervals") -> None:
    from harness.report import wording
    from harness.report.measures import TITLES, UNKNOWN, counted, shown, signed, signed_bounds

    _print(comparison.basis.title, "bold")
    for letter, side in (("A", comparison.a), ("B", comparison.b)):
        apart = (
            f", and {side.left_out:,} left out, of tasks that the other lacks"
            if side.left_out
            else ""
        )
        name = wording.labelled(side.agent, side.flags)
        _print(f"{letter}: {name}, {counted(side.runs, 'run')}{apart}")
    table = _table("")
    for title in ("A", "B", "B − A", "95% interval", "Holm p"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("B is")
    for measure, both in comparison.differences.items():
        found = both.on(on)
        p = found.p_holm
        table.add_row(
            TITLES[measure],
            *(shown(found.a, measure), shown(found.b, measure)),
            *(signed(found.mean, measure), signed_bounds(found)),
            UNKNOWN if p is None else "<0.001" if p < 0.001 else f"{p:.3f}",
            wording.of_questions(found.verdict) if comparison.questions else found.verdict,
            style="bold" if found.decided else None,
        )
    out().print(table)
    _print(wording.comparison_note(comparison, on))
    for note in comparison.cautions:
        _print(note, "yellow")
    out().print()
