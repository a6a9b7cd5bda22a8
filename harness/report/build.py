"""Write a whole report."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from harness.base.errors import InfraError, UserError
from harness.base.hashing import short_hash
from harness.report import figures, frontier, wording
from harness.report.compare import headlines, pairs
from harness.report.exports import markdown, sheets
from harness.report.folder import ReportFolder, code_version, file_name, of_pool
from harness.report.listing import run_list
from harness.report.loading import Filter, Runs, Unscored, load_runs
from harness.report.pages import Pages, agent_page, compare_page, figure_name, scoped_name
from harness.report.pools import Pool
from harness.report.run_pages import write_run
from harness.report.sharing import SHARED, shared_files
from harness.report.statistics import Intervals, Weighting
from harness.report.summary import Summary, as_json, summarise

RunPages = Literal["all", "examples"]
Linked = Mapping[str, tuple[int, str]]
"""The runs that get a page, each with the first pool that holds it, and its agent's name there."""
MAX_COMPARED = 20
"""Agents, from the top of a pool. The pairs grow with the square."""


def write_report(
    root: Path | Sequence[Path],
    out: Path,
    *,
    wanted: Filter | None = None,
    weighting: Weighting = "tasks",
    intervals: Intervals = "these",
    share: bool = False,
    run_pages: RunPages = "all",
) -> Summary:
    """Replace the report in `out` with one of the runs below `root`."""
    with _writing(out):
        folder = ReportFolder(out)
        runs = load_runs(root, wanted, share, but=out)
        summary, pools = summarise(runs, weighting, intervals)
        pages, linked = Pages(folder, share, intervals), _linked(runs, summary, pools, run_pages)
        summary = replace(summary, unreadable_traces=_write_runs(pages, runs, linked, intervals))
        pages.assets()
        for number, pool in enumerate(pools):
            _write_pool(pages, summary, number, pool, linked)
        if not pools:
            pages.write("index.html", "index.html", summary=summary, pool=None, number=0)
        data, choices = run_list(runs, linked)
        folder.write("data.js", data)
        pages.write("list.html", "list.html", summary=summary, choices=choices, number=0)
        pages.write("side.html", "side.html", number=0)
        for name, text in sheets(summary, pools).items():
            folder.write(name, text)
        folder.write("summary.md", markdown(summary))
        folder.write("report.json", as_json(summary))
        folder.close()
    return summary


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    """The collector would walk the rows of every run again and again, and free none."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    except (PermissionError, NotADirectoryError, FileExistsError, IsADirectoryError) as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
    except OSError as error:
        raise InfraError(f"Cannot write {out}: {error.strerror}. Check the disk.") from None
    finally:
        gc.set_threshold(*thresholds)


def _linked(runs: Runs, summary: Summary, pools: Sequence[Pool], run_pages: RunPages) -> Linked:
    examples = {search.parent_run for search in summary.forks}
    for agent in (agent for pool in summary.pools for agent in pool.agents):
        silent = agent.calibration.silent_failures if agent.calibration else []
        examples.update(example.run for mode in agent.failure_modes for example in mode.examples)
        examples.update([group.run for group in agent.findings], [one.run for one in silent])
    linked = {run: (0, fork.name) for run, fork in runs.forks.items()}
    for number, pool in enumerate(pools):
        for row in pool.rows:
            if (run_pages == "all" or row.id in examples) and "writes_code" not in row.flags:
                linked.setdefault(row.id, (number, row.agent))
    return linked


def _write_runs(pages: Pages, runs: Runs, linked: Linked, intervals: Intervals) -> list[Unscored]:
    """What the report before this one wrote of a run stays, if it would be written the same."""
    out, unreadable = pages.out, []
    stamps = {
        run: short_hash(
            f"{code_version()} {pages.share} {intervals} {linked.get(run)} {run} {mark}"
        )
        for run, mark in runs.finished.items()
        if pages.share or run in linked
    }
    kept = out.begin(stamp for run, stamp in stamps.items() if runs.finished[run])
    for run in (run for run, stamp in stamps.items() if stamp not in kept):
        folder, first = runs.root / run, len(out.written)
        for name, text in shared_files(folder) if pages.share else ():
            out.write(f"{SHARED}/{file_name(run)}/{name}", text)
        try:
            damage = write_run(pages, folder, run, *linked[run]) if run in linked else None
        except UserError as error:  # the folder changed after its result was read
            damage = error
        if damage:
            unreadable.append(runs.reader.damaged(run, damage))
        else:
            out.stamp(first, stamps[run])
    return unreadable


def _write_pool(pages: Pages, summary: Summary, number: int, pool: Pool, linked: Linked) -> None:
    about = summary.pools[number]
    context = {"summary": summary, "pool": about, "number": number}
    _draw(pages, summary, number)
    compared = {entry.agent: entry for entry in about.boards[0].agents[:MAX_COMPARED]}
    found = pairs({name: pool.arms[name] for name in compared})
    caption = wording.caption(summary, about)
    for base, own in found.items():
        for pair in own:
            name = figure_name("differences", pair.agent, base)
            pages.figure(number, name, partial(figures.differences, pair, caption))
        listed = {"base": compared[base], "pairs": own, "bases": list(found)}
        listed["headline"] = headlines(own)
        pages.write(compare_page(base, number), "compare.html", **context, **listed)
    context |= {"linked": linked, "compared": found}
    pages.write(of_pool("index", number, ".html"), "index.html", **context)
    for agent in about.agents:
        unscored = sum(run.agent == agent.agent for run in summary.unscored)
        page = agent_page(agent.agent, number)
        pages.write(page, "agent.html", **context, agent=agent, unscored=unscored)


def _draw(pages: Pages, summary: Summary, number: int) -> None:
    pool, add = summary.pools[number], partial(pages.figure, number)
    for board in pool.boards:
        caption = wording.caption(summary, pool, board)
        if pool.basis.direct:
            if frontier.drawable(board):
                add(scoped_name("cost", board), frontier.frontier(board, caption))
            continue
        if board.agents:
            add(scoped_name("stages", board), figures.stages(board, caption))
        if board.ranked:
            add(scoped_name("overall", board), partial(figures.overall, board, caption))
        if figures.priced(board):
            add(scoped_name("cost", board), partial(figures.cost, board, caption))
    caption = f"{pool.basis.title}. {wording.filter_note(summary)}".strip()
    if forecasters := [one for one in pool.agents if one.calibration and one.calibration.bins]:
        add("calibration", figures.calibration(forecasters, caption))
    if probed := [agent for agent in pool.agents if agent.checking]:
        add("probes", partial(figures.probes, probed, caption))
