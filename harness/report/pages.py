"""The HTML pages. They load nothing from a network, and all text in them is escaped."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.base.errors import UserError
from harness.base.settings import STAGES
from harness.records.events import Event, RunEnded
from harness.report import measures, timeline, wording
from harness.report.folder import ReportFolder, file_name, of_pool
from harness.report.frontier import frontier_name
from harness.report.loading import CAUSES, read_record, read_result
from harness.report.pools import FLAGS, Pool, grouped
from harness.report.rows import flags_of
from harness.report.summary import Summary


def run_page(run: str) -> str:
    return f"runs/{file_name(run)}.html"


def agent_page(agent: str, pool: int) -> str:
    return of_pool(f"agents/{file_name(agent)}", pool, ".html")


class Pages:
    def __init__(self, out: ReportFolder, share: bool) -> None:
        self._out = out
        self._share = share
        self._templates = Environment(
            loader=PackageLoader("harness.report"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.globals.update(
            m=measures,
            wording=wording,
            run_page=run_page,
            agent_page=agent_page,
            of_pool=of_pool,
            frontier_name=frontier_name,
            share=share,
            CAUSES=CAUSES,
            FLAGS=FLAGS,
            STAGES=STAGES,
        )

    def assets(self) -> None:
        for name in ("report.css", "report.js"):
            asset = resources.files("harness.report").joinpath("assets", name)
            self._out.write(f"assets/{name}", asset.read_bytes())

    def overview(
        self, summary: Summary, number: int, figures: Collection[str], linked: Collection[str]
    ) -> None:
        pool = summary.pools[number] if summary.pools else None
        name = of_pool("index", number, ".html")
        self._write(
            name,
            "index.html",
            summary=summary,
            pool=pool,
            number=number,
            figures=figures,
            linked=linked,
        )

    def agents(self, summary: Summary, number: int, pool: Pool, linked: Collection[str]) -> None:
        """`linked` holds the runs that have a page."""
        rows = grouped(pool.rows, lambda row: row.agent)
        for agent in summary.pools[number].agents:
            own = sorted(rows[agent.agent], key=lambda row: (row.values["overall"] or 0.0, row.id))
            self._write(
                agent_page(agent.agent, number),
                "agent.html",
                summary=summary,
                pool=summary.pools[number],
                number=number,
                agent=agent,
                rows=own,
                linked=linked,
                unscored=[run for run in summary.unscored if run.agent == agent.agent],
            )

    def run(self, root: Path, run: str, pool: int) -> UserError | None:
        """Returns why the run's turns cannot be shown, if so. Its scores still stand."""
        folder = root / run
        result = read_result(folder)
        withheld = self._share or result.restricted
        events: Sequence[Event] = ()
        damage = None
        try:
            withheld = read_record(folder).task.restricted or withheld
            events = timeline.read_events(folder)
        except UserError as error:
            damage = UserError("") if withheld else error  # the reason can quote the trace
        about = {
            "run": run,
            "number": pool,
            "result": result,
            "flags": flags_of(result),
            "withheld": withheld,
            "damaged": damage is not None,
            "traceback": next((e.traceback for e in events if isinstance(e, RunEnded)), None),
        }
        if result.direct:
            self._write(
                run_page(run),
                "answers.html",
                **about,
                questions=timeline.questions(folder, events),
                shown=timeline.QUESTIONS_SHOWN,
                searched=[e.text for e in events if e.type == "message" and e.role == "search"],
            )
            return damage
        plan, figure = (None, None) if withheld else timeline.plan(folder, events)
        worst, cases = timeline.worst_cases(folder, pictures=not withheld)
        pictures = {str(place): case.picture for place, case in enumerate(worst)} | {"plan": figure}
        self._write(
            run_page(run),
            "run.html",
            **about,
            turns=timeline.turns(events, result),
            plan=plan,
            worst=worst,
            cases=cases,
            pictures=self._pictures(run, pictures),
        )
        return damage

    def _pictures(self, run: str, found: Mapping[str, tuple[bytes, str] | None]) -> dict[str, str]:
        """Copy them into the report, which then stands without the run folders."""
        names = {}
        for key, picture in found.items():
            if picture:
                content, suffix = picture
                names[key] = f"pictures/{file_name(run)}-{key}{suffix}"
                self._out.write(names[key], content)
        return names

    def _write(self, name: str, template: str, **context: Any) -> None:
        page = self._templates.get_template(template).render(up="../" * name.count("/"), **context)
        self._out.write(name, page)
