"""`medstage audit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.cli.common import Json, out, print_json, printable, say


def audit(
    runs: Annotated[Path, Argument(help="The folder of runs.")],
    out_dir: Annotated[
        Path, Option("--out", metavar="DIR", help="Where the sample is written.")
    ] = Path("audit"),
    sample_runs: Annotated[int, Option(min=1, metavar="N", help="How many runs to draw.")] = 20,
    sample_actions: Annotated[
        int, Option(min=1, metavar="N", help="How many of their actions.")
    ] = 100,
    seed: Annotated[int, Option(metavar="N", help="Seeds the sample.")] = 0,
    labels: Annotated[
        Path | None, Option(metavar="DIR", help="Compare the graders with this labelled sample.")
    ] = None,
    json: Json = False,
) -> None:
    """Write a blinded sample to label, or compare the graders with your labels."""
    from dataclasses import asdict

    from rich import box
    from rich.table import Table

    from harness.audit.agreement import measure_agreement
    from harness.audit.sample import auditable_runs, write_sample

    found, left_out = auditable_runs(runs)
    if left_out:
        say(f"Left out {left_out} runs that are unscored, empty, damaged or restricted.", "yellow")
    if labels is None:
        run_count, action_count = write_sample(found, out_dir, sample_runs, sample_actions, seed)
        if json:
            print_json({"out": str(out_dir), "runs": run_count, "actions": action_count})
        else:
            written = f"Wrote {run_count} runs and {action_count} actions to {out_dir}."
            out().print(printable(f"{written} Its README.txt says how to label them."))
        return
    rows = measure_agreement(found, labels.parent if labels.is_file() else labels)
    if json:
        print_json({"agreement": [asdict(row) for row in rows]})
        return
    headings = ("Grader", "On", "Labels", "Agreement", "Cohen's kappa")
    table = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        kappa = "n/a" if row.kappa is None else f"{row.kappa:.2f}"
        table.add_row(row.grader, row.what, str(row.labels), f"{row.agreement:.0%}", kappa)
    out().print(table)
