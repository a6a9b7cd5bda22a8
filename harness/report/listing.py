"""The data of the list of runs, which its page sorts and filters."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from typing import Any

from harness.report.folder import file_name
from harness.report.loading import Runs
from harness.report.rows import EVIDENCE_GRADER, Row, rows_of

_WORDS = ("agent", "task", "track", "tier", "status", "errors", "tags")
"""Each is stored as its place in a list, which makes the file a third of the size."""
_KEYS = (*_WORDS, "id", "page", "overall", "agentic", "score", "turns", "cost")
_UNSCORED = {"infra_error": "spoiled", "missing": "not started"}


def run_list(runs: Runs, linked: Collection[str]) -> tuple[str, dict[str, list[str]]]:
    """The script that holds it, and the values that each filter can take."""
    words: dict[str, dict[str, int]] = {key: {} for key in _WORDS}
    places = list(words.values())
    lines = [
        [known.setdefault(word, len(known)) for known, word in zip(places, said, strict=True)]
        + rest
        for said, rest in _lines(runs, linked)
    ]
    listed = {key: list(known) for key, known in words.items()}
    data = json.dumps({"keys": _KEYS, "words": listed, "rows": lines}, separators=(",", ":"))
    errors = {error for told in listed["errors"] for error in told.split(", ") if error}
    choices = {key: sorted(filter(None, known)) for key, known in listed.items()}
    return f"const RUNS = JSON.parse({json.dumps(data)});\n", choices | {"errors": sorted(errors)}


def _lines(runs: Runs, linked: Collection[str]) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    for row in runs.rows:
        if row.grader == EVIDENCE_GRADER and "writes_code" not in row.flags:
            yield _line(row, linked)
    for run, fork in runs.forks.items():
        assert fork.parent is not None
        yield _line(rows_of(run, fork)[0], linked, f"fork from turn {fork.parent.turn}")
    tracks = {row.task: row.track for row in runs.rows}
    for one in runs.unscored:
        about = (one.agent or "", one.task or "", tracks.get(one.task or "", ""), one.tier or "")
        yield (*about, _UNSCORED.get(one.cause, one.cause), "", ""), [one.run, "", *[None] * 5]


def _line(row: Row, linked: Collection[str], *tags: str) -> tuple[tuple[str, ...], list[Any]]:
    tags += (f"probe {row.probe}",) if row.probe else ()
    tags += (f"from {row.start_at}",) if row.start_at else ()
    errors = ", ".join([f"{fault.code} {fault.kind}" for fault in row.faults if fault.code])
    said = (row.agent, row.task, row.track, row.tier, row.status.replace("_", " "), errors)
    values, page = row.values, file_name(row.id) if row.id in linked else ""
    scores = [values["overall"], values["agentic"], values["task"]]
    figures = [score and round(100 * score, 1) for score in scores]
    cost = values["cost_usd"] and round(values["cost_usd"], 6)
    return (*said, ", ".join(tags)), [row.id, page, *figures, values["turns"], cost]
