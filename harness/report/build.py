"""Write a whole report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from harness.base.errors import InfraError, UserError
from harness.report import wording
from harness.report.exports import markdown, sheets
from harness.report.figures import calibration_figure, figures, probe_figure
from harness.report.folder import ReportFolder, of_pool
from harness.report.frontier import frontiers
from harness.report.loading import Filter, Runs, Unscored, load_runs
from harness.report.pages import Pages
from harness.report.pools import Pool
from harness.report.statistics import Weighting
from harness.report.summary import Summary, as_json, summarise

RunPages = Literal["all", "examples"]


def write_report(
    root: Path,
    out: Path,
    *,
    wanted: Filter | None = None,
    weighting: Weighting = "tasks",
    share: bool = False,
    run_pages: RunPages = "all",
) -> Summary:
    """Replace the report in `out` with one of the runs below `root`."""
    try:
        folder = ReportFolder(out)
        runs = load_runs(root, wanted, share)
        summary, pools = summarise(runs, weighting)
        folder.clear()
        pages = Pages(folder, share)
        linked = _linked(summary, pools, run_pages)
        summary = replace(summary, unreadable_traces=_write_run_pages(pages, runs, linked))
        _write_tables(folder, pages, summary, pools, linked)
    except (PermissionError, NotADirectoryError, FileExistsError, IsADirectoryError) as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    except OSError as error:
        raise InfraError(f"Cannot write {out}: {error.strerror}. Check the disk.") from None
    return summary


def _linked(summary: Summary, pools: Sequence[Pool], run_pages: RunPages) -> dict[str, int]:
    """The runs that get a page, each with the first pool that holds it."""
    examples = {
        example.run
        for pool in summary.pools
        for agent in pool.agents
        for mode in agent.failure_modes
        for example in mode.examples
    }
    for agent in (agent for pool in summary.pools for agent in pool.agents):
        silent = agent.calibration.silent_failures if agent.calibration else []
        examples.update([group.run for group in agent.findings], [one.run for one in silent])
    examples.update(filter(None, (search.parent_run for search in summary.forks)))
    linked = {run: 0 for search in summary.forks for point in search.points for run in point.runs}
    for number, pool in enumerate(pools):
        for row in pool.rows:
            if (run_pages == "all" or row.id in examples) and "writes_code" not in row.flags:
                linked.setdefault(row.id, number)
    return linked


def _write_run_pages(pages: Pages, runs: Runs, linked: dict[str, int]) -> list[Unscored]:
    unreadable = []
    for run, pool in linked.items():
        try:
            damage = pages.run(runs.root, run, pool)
        except UserError as error:  # the folder changed after its result was read
            damage = error
        if damage:
            unreadable.append(runs.damaged(runs.root / run, damage))
    return unreadable


def _write_tables(
    out: ReportFolder, pages: Pages, summary: Summary, pools: Sequence[Pool], linked: dict[str, int]
) -> None:
    pages.assets()
    for number, (pool, about) in enumerate(zip(pools, summary.pools, strict=True)):
        notes = (wording.weighting_note(summary.weighting), wording.filter_note(summary))
        caption = " ".join([*notes, f"{about.label}."]).replace("  ", " ")
        if pool.basis.direct:
            drawn = frontiers(about.shown, caption)
        else:
            drawn = figures(about.boards[0], caption)
            drawn |= calibration_figure(about.agents, about.label)
            drawn |= probe_figure(about.agents, about.label)
        for name, files in drawn.items():
            for suffix, content in files.items():
                out.write(of_pool(f"figures/{name}", number, suffix), content)
        pages.overview(summary, number, drawn, linked)
        pages.agents(summary, number, pool, linked)
    if not pools:
        pages.overview(summary, 0, (), linked)
    for name, text in sheets(summary, pools).items():
        out.write(name, text)
    out.write("summary.md", markdown(summary))
    out.write("report.json", as_json(summary))
