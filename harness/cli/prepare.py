"""`medstage prepare`."""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from harness.cli.common import Json, TrustCode, err, key_values, out, print_json, printable, say

if TYPE_CHECKING:
    from tracks.catalog.prepare import Prepared

_LOG_SECONDS = 10
"""Between two lines of progress, where there is no terminal to draw a bar on."""
_QUIET_SECONDS = 1


def prepare(
    name: Annotated[str, Argument(help="A known task, or a new id for your own data.")],
    source: Annotated[Path | None, Option(metavar="PATH", help="The download, unpacked.")] = None,
    out_dir: Annotated[
        Path | None, Option("--out", metavar="DIR", help="[default: tasks/NAME]")
    ] = None,
    track: Annotated[str | None, Option(metavar="NAME", help="The track of your own data.")] = None,
    layout: Annotated[
        str | None, Option(metavar="NAME", help="How the download is laid out.")
    ] = None,
    labels: Annotated[
        list[str] | None, Option(metavar="A,B|1=A,2=B", help="The labels or classes.")
    ] = None,
    cases: Annotated[
        int | None, Option(metavar="N", help="Score this many, chosen by the seed.")
    ] = None,
    aside: Annotated[
        float | None,
        Option(metavar="N|SHARE", help="Cases to fit candidates on: a count, or below 1 a share."),
    ] = None,
    option: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="An option of the layout.")
    ] = None,
    leave_out: Annotated[
        list[str] | None,
        Option(metavar="NAME|FILE", help="A case or patient, or a .txt file with one to a line."),
    ] = None,
    restricted: Annotated[
        bool, Option("--restricted", help="Credentialed or hospital data.")
    ] = False,
    endpoint: Annotated[
        list[str] | None, Option(metavar="URL", help="Where restricted data may be sent.")
    ] = None,
    seed: Annotated[
        int, Option(min=0, metavar="N", help="Seeds the choice of cases, and any simulation.")
    ] = 0,
    keys: Annotated[
        Path | None, Option(metavar="TOML", help="Further keys of task.toml, such as a metric.")
    ] = None,
    trust_code: TrustCode = None,
    json: Json = False,
) -> None:
    """Make a task folder from a download, or from your own data."""
    # Before NumPy loads. On the candidates' small matrices, its threads wait for each other, which
    # on a busy machine takes many times as long as the work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from harness.scoring import try_metric
    from tracks.catalog import prepare as preparing
    from tracks.catalog.definitions import adapt_definition
    from tracks.catalog.finding import tasks_dir
    from tracks.core.errors import TaskError
    from tracks.kit.text import column_key, read_toml

    own = {column_key(key): value for key, value in (read_toml(keys) if keys else {}).items()}
    definition = adapt_definition(
        name,
        track=track,
        layout=layout,
        labels=[part.strip() for text in labels or () for part in text.split(",") if part.strip()],
        cases=cases,
        aside=aside,
        options=key_values(option, "--set"),
        task=own
        | {
            key: value
            for key, value in (("restricted", restricted), ("endpoints", endpoint))
            if value
        },
    )
    if source is None and not definition.generated:
        raise TaskError(f"Give the download as --source. {definition.access}".strip())
    folder = out_dir or tasks_dir() / definition.id
    unwanted = [name for given in leave_out or () for name in _names(given)]
    trusted = trust_code or ()
    beside = keys.parent if keys and "metric" in own else source or Path()
    metric = _trusted_metric(definition.task.get("metric"), beside, trusted)
    with _progress() as progress:
        asked = (definition, source or Path(), folder, seed, progress, unwanted, metric)
        prepared = preparing.prepare(*asked, lambda task: try_metric(task, trusted, task.case_ids))
    for note in (*prepared.notes, *(prepared.checked.warnings if prepared.checked else ())):
        say(note, "yellow")
    if json:
        print_json(_document(prepared))
        return
    lines = [*_summary(prepared), f"Run it: medstage run --task {out_dir or definition.id}"]
    out().print(printable("\n".join(lines)), soft_wrap=True)


def _trusted_metric(table: object, beside: Path, trusted: Collection[str]) -> Path | None:
    """The metric's file. Consent is asked for now, since the cases may take an hour to write."""
    from pydantic import ValidationError

    from tracks.core.errors import TaskError, explain
    from tracks.core.own_metric import trusted_code
    from tracks.core.task import Metric

    if not isinstance(table, dict):
        return None
    try:
        path = beside / Metric.model_validate(table).file
    except ValidationError as error:
        raise TaskError(f"[metric]: {explain(error)}. Correct it.") from None
    trusted_code(path, trusted)
    return path


def _names(given: str) -> list[str]:
    from tracks.kit.text import read_text

    if not given.lower().endswith(".txt") or not Path(given).is_file():
        return [given]
    return [name for line in read_text(Path(given)).splitlines() if (name := line.strip())]


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=err(), transient=True, disable=not err().is_terminal) as bar:
        row = bar.add_task("Reading", total=None)
        started = logged = time.monotonic()

        def show(step: str, done: int, total: int) -> None:
            nonlocal logged
            text = f"{step}: {done:,} of {total:,}" if total else step
            bar.update(row, description=text, completed=done, total=total or 1)
            # A step without a count may be long, and will not call again.
            since, wait = (logged, _LOG_SECONDS) if total else (started, _QUIET_SECONDS)
            if bar.disable and time.monotonic() - since > wait:
                logged = time.monotonic()
                say(text)

        yield show


def _document(prepared: "Prepared") -> dict[str, Any]:
    task, checked = prepared.task, prepared.checked
    return {
        "task_dir": str(task.root),
        "cases": len(task.case_ids),
        "aside": prepared.aside,
        "candidates": [candidate.name for candidate in task.candidates],
        "left_out": prepared.left_out,
        "notes": prepared.notes,
        "warnings": checked.warnings if checked else (),
        "reference_score": checked.reference_score if checked else None,
        "blind_scores": checked.blind_scores if checked else {},
    }


def _summary(prepared: "Prepared") -> Iterator[str]:
    from tracks.catalog.prepare import CONTACT_SHEET

    task, checked = prepared.task, prepared.checked
    yield f"Prepared {task.spec.id}: {len(task.case_ids)} cases to score, in {task.root}"
    if prepared.aside:
        purpose = "to fit the candidates" if task.candidates else "as examples"
        yield f"{prepared.aside} cases were set aside {purpose}; they are never scored."
    if task.candidates:
        yield f"Candidates: {', '.join(candidate.name for candidate in task.candidates)}"
    if checked:
        scores = {"the references": checked.reference_score, **checked.blind_scores}
        yield "Scores of " + "; ".join(f"{what}: {score:.2f}" for what, score in scores.items())
    if (task.root / CONTACT_SHEET).exists():
        yield f"Check it by eye: {task.root / CONTACT_SHEET}"
