"""The HTML pages. They load nothing from a network, and all text in them is escaped."""

from __future__ import annotations

from collections.abc import Callable
from importlib import resources
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.base.settings import STAGES
from harness.report import measures, wording
from harness.report.folder import ReportFolder, file_name, of_pool
from harness.report.leaderboard import Board
from harness.report.loading import CAUSES
from harness.report.pools import FLAGS
from harness.report.sheet import Sheet
from harness.report.statistics import INTERVALS, Intervals


def run_page(run: str) -> str:
    return f"runs/{file_name(run)}.html"


def agent_page(agent: str, pool: int) -> str:
    return of_pool(f"agents/{file_name(agent)}", pool, ".html")


def compare_page(base: str, pool: int) -> str:
    return of_pool(f"compare/{file_name(base)}", pool, ".html")


def figure_name(kind: str, *parts: str | None) -> str:
    """`parts` say of what it is; the figure of everything has none."""
    return f"{kind}-{file_name(' '.join(map(str, parts)))}" if any(parts) else kind


def scoped_name(kind: str, board: Board) -> str:
    return figure_name(kind, board.track, board.task, board.tier)


class Pages:
    def __init__(self, out: ReportFolder, share: bool, intervals: Intervals) -> None:
        self.out, self.share, self._usual = out, share, intervals
        self._figures: dict[tuple[int, str], dict[Intervals, str]] = {}
        self._templates = Environment(
            loader=PackageLoader("harness.report"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        named = (run_page, agent_page, compare_page, figure_name, scoped_name, of_pool, file_name)
        self._templates.globals.update(
            {function.__name__: function for function in named},
            m=measures,
            wording=wording,
            figures=self._figures,
            share=share,
            intervals=intervals,
            INTERVALS=INTERVALS,
            CAUSES=CAUSES,
            FLAGS=FLAGS,
            STAGES=STAGES,
        )

    def assets(self) -> None:
        for asset in resources.files("harness.report").joinpath("assets").iterdir():
            self.out.write(f"assets/{asset.name}", asset.read_bytes())

    def figure(self, pool: int, name: str, drawn: Sheet | Callable[[Intervals], Sheet]) -> None:
        """A function is drawn with each kind of interval. The report's own has the plain name."""
        paths = self._figures[pool, name] = dict.fromkeys(INTERVALS, "")
        for on in (self._usual,) if isinstance(drawn, Sheet) else INTERVALS:
            path = of_pool(f"figures/{name}" + f"-{on}" * (on != self._usual), pool, "")
            paths.update(dict.fromkeys(INTERVALS if isinstance(drawn, Sheet) else (on,), path))
            for suffix, content in (
                (drawn if isinstance(drawn, Sheet) else drawn(on)).files().items()
            ):
                self.out.write(path + suffix, content)

    def write(self, name: str, template: str, **context: Any) -> None:
        page = self._templates.get_template(template).render(up="../" * name.count("/"), **context)
        self.out.write(name, page)
