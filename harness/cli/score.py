"""`medstage score`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from harness.cli.common import Json, TrustCode, out, print_json, printable, say

_FAULTS_SHOWN = 10


def score(
    task_dir: Annotated[str, Argument(help="A task folder, or a task's id.")],
    outputs_dir: Annotated[Path, Argument(help="Holds one folder per case.")],
    trust_code: TrustCode = None,
    json: Json = False,
) -> None:
    """Print the task score of any submission."""
    from rich.table import Table

    from harness.scoring import score_outputs
    from tracks.catalog import find_task
    from tracks.registry import get_track
    from tracks.task import subfolders

    task = find_task(task_dir)
    scored = score_outputs(task, outputs_dir, trust_code or ())
    for caution in get_track(task.spec.track).cautions(task):
        say(caution, "yellow")
    if strays := sorted(set(subfolders(outputs_dir)) - set(task.case_ids)):
        say(f"Not cases of this task, so not scored: {', '.join(strays[:5])}", "yellow")
    if json:
        print_json(scored.model_dump(mode="json"))
        return
    faults = {case_id: case for case_id, case in scored.cases.items() if case.status != "ok"}
    name = task.spec.id + (" (synthetic)" if task.spec.synthetic else "")
    out().print(f"Task score {scored.task_score * 100:.1f} on {name}", style="bold")
    out().print(f"{len(scored.cases) - len(faults)} of {len(scored.cases)} cases are valid.")
    table = Table.grid(padding=(0, 2))
    for metric, value in scored.metrics.items():
        if isinstance(value, int | float):
            table.add_row(printable(metric), f"{value:.4g}")
    for case_id, case in list(faults.items())[:_FAULTS_SHOWN]:
        table.add_row(printable(case_id), printable(f"{case.status}: {case.reason}"))
    out().print(table)
    if len(faults) > _FAULTS_SHOWN:
        out().print(f"--json lists the other {len(faults) - _FAULTS_SHOWN}.")
