"""How a batch, its status and its dry run are shown."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rich.live import Live
from rich.table import Table
from rich.text import Text

from harness.batch.driver import Watcher
from harness.batch.estimate import DataFlow, Estimate
from harness.batch.folder import BatchFolder
from harness.batch.outlook import Outlook
from harness.batch.slurm_client import job_name
from harness.batch.start import Start
from harness.batch.status import STATES, Status
from harness.cli.common import err, out, print_json, printable, say
from harness.cli.scorecard import money

_PLAIN_PROGRESS_SECONDS = 2.0
_REASONS_SHOWN = 5


def _line(text: str) -> None:
    out().print(" ".join(printable(text).splitlines()), soft_wrap=True)


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(headings[0], overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right")
    return table


def announce(start: Start, executor: str) -> None:
    folder: BatchFolder = start.folder
    plan, finished = start.plan, folder.finished()
    left = sum(cell.folder not in finished for cell in plan.cells)
    sandbox = plan.grid.shared.sandbox
    where = "without a sandbox (local)" if sandbox == "local" else f"in {sandbox}"
    where = where if plan.sandboxed else "with no need of a sandbox"
    say(f"{left} of {len(plan.cells)} cells to run, {where}, into {folder.root}")
    if executor == "slurm":
        say(f"The Slurm jobs are named {job_name(folder)}")
    elif plan.grid.slurm.options or plan.grid.slurm.setup:
        say("Warning: [slurm] is not used without --executor slurm.", "yellow")


def summary(status: Status) -> str:
    counts, cost = status.counts, status.cost
    parts = [f"{counts['finished']}/{len(status.cells)} finished"]
    parts += [f"{counts[state]} {state}" for state in STATES[1:] if counts[state]]
    spent = money(cost.spent_usd)
    parts += [spent if cost.budget_usd is None else f"{spent} of {money(cost.budget_usd)}"]
    return ", ".join(parts)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def _ahead(cost: float | None, seconds: float | None, at_once: int) -> str:
    known = [money(cost)] if cost else []
    known += [_duration(seconds / at_once)] if seconds else []
    return f"about {' and '.join(known)}" if known else ""


def _progress(status: Status, outlook: Outlook, at_once: int) -> str:
    """Where there are several agents, each has a line with its share of what is left."""
    ahead = _ahead(outlook.cost_usd, outlook.seconds, at_once)
    lines = [summary(status) + f"; {ahead} to go" * bool(ahead)]
    for agent in outlook.agents if len(outlook.agents) > 1 else ():
        if own := _ahead(agent.cost_usd, agent.seconds, at_once):
            lines.append(f"  {printable(agent.name)}: {agent.to_run} to run, {own}")
    return "\n".join(lines)


def _budget_warning(outlook: Outlook, budget: float | None) -> str:
    return (
        f"At this rate the {money(budget)} budget will not finish the batch. "
        f"It needs about {money(outlook.budget_needed_usd)}."
    )


@contextmanager
def watching() -> Iterator[Watcher]:
    """One line that changes on a terminal; elsewhere a line now and then. Faults are told once."""
    shown, last = "", -_PLAIN_PROGRESS_SECONDS
    told: set[str] = set()
    at_once, short = 1, False

    def warn(message: str) -> None:
        say(f"Warning: {message}", "yellow")

    def show(status: Status, outlook: Outlook) -> None:
        nonlocal shown, last, at_once, short
        for cell in status.cells:
            if cell.reason and cell.reason not in told:
                told.add(cell.reason)
                warn(f"{cell.name} on {cell.task}: {cell.reason[:300]}")
        if outlook.budget_needed_usd is not None and not short:
            short = True
            warn(_budget_warning(outlook, status.cost.budget_usd))
        at_once = max(at_once, status.counts["running"])
        line, progress = summary(status), _progress(status, outlook, at_once)
        if err().is_terminal:
            live.update(Text(progress), refresh=True)
        elif line != shown and time.monotonic() - last >= _PLAIN_PROGRESS_SECONDS:
            shown, last = line, time.monotonic()
            for part in progress.splitlines():
                say(part)

    live = Live(Text(), console=err(), transient=True, auto_refresh=False, redirect_stdout=False)
    if err().is_terminal:
        live.start()
    try:
        yield Watcher(say, warn, show)
    finally:
        live.stop()


def print_status(status: Status, json: bool) -> None:
    if json:
        print_json(status.model_dump(mode="json"))
        return
    counts = Counter((cell.name, cell.state) for cell in status.cells)
    table = _table("agent", *STATES)
    for name in dict.fromkeys(cell.name for cell in status.cells):
        table.add_row(Text(printable(name)), *(str(counts[name, state]) for state in STATES))
    out().print(table)
    _line(summary(status))
    if status.lost_attempts:
        _line(f"Lost attempts: {status.lost_attempts}, at most {money(status.cost.lost_usd)}")
    if status.cost.reserved_usd:
        _line(f"Reserved for open attempts: {money(status.cost.reserved_usd)}")
    reasons = Counter(cell.reason for cell in status.cells if cell.reason)
    for reason, count in reasons.most_common(_REASONS_SHOWN):
        _line(f"Fault in {count} of the cells: {reason[:300]}")
    if status.counts["finished"]:
        _line(f"To read the results: medstage report {status.runs}")


def print_estimate(estimate: Estimate, jobs: int, json: bool) -> None:
    if json:
        print_json(estimate.model_dump(mode="json"))
        return
    _line(f"{estimate.runs} runs: {estimate.finished} finished, {estimate.to_run} to run")
    outlook = estimate.forecast
    likely = {one.name: _ahead(one.cost_usd, one.seconds, jobs) for one in outlook.agents}
    table = _table("agent", "to run", "each, at most", "all, going by its finished runs")
    for agent in estimate.agents:
        bound = agent.max_run_cost_usd
        name = Text(printable(agent.name) + " (scripted)" * agent.scripted)
        most = "no bound" if bound is None else money(bound)
        table.add_row(name, str(agent.to_run), most, likely[agent.name] or "–")
    out().print(table)
    if ahead := _ahead(outlook.cost_usd, outlook.seconds, jobs):
        _line(f"Forecast: {ahead}, with {jobs} at a time.")
    elif estimate.to_run:
        _line("For a forecast, finish a run of each agent: start with `repeats = 1`.")
    if outlook.budget_needed_usd is not None:
        _line(f"Warning: {_budget_warning(outlook, estimate.budget_usd)}")
    if estimate.max_cost_usd is None:
        _line("Nothing bounds the cost. Set `max_cost`, and `budget`.")
    elif estimate.budget_usd is None:
        unless = ", unless attempts are lost. A `budget` caps those too" * bool(
            estimate.max_cost_usd
        )
        _line(f"Cost: at most {money(estimate.max_cost_usd)}{unless}.")
    else:
        _line(
            f"Cost: at most {money(estimate.max_cost_usd)}. Of the {money(estimate.budget_usd)} "
            f"budget, which also caps lost attempts, {money(estimate.spent_usd)} is spent."
        )
    for flow in estimate.data:
        _line(f"{flow.task}{' (restricted)' * flow.restricted}: {_destinations(flow)}")


def _destinations(flow: DataFlow) -> str:
    hosts = "; ".join(f"{host} ({', '.join(names)})" for host, names in flow.model_hosts.items())
    reach = {
        "none": "no network",
        "open": "an open network",
        "allowlist": ", ".join(("access to the package index", *flow.sandbox_hosts)),
    }
    return f"data goes to {hosts or 'no model'}. The sandbox has {reach[flow.network]}."
