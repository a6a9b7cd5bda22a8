"""`medstage export` and `medstage import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from harness.cli import curating
from harness.cli.common import Json, TrustCode, out, print_json, printable, say


def export(
    runs: Annotated[Path, Argument(help="A run folder, or a folder of runs.")],
    folder: Annotated[Path, Option("--out", help="Where the files go.")] = Path("trajectories"),
    share: Annotated[bool, Option("--share", help="Leave out all text from runs.")] = False,
    json: Json = False,
) -> None:
    """Write runs as ATIF trajectories, with the stage of each tool call."""
    from harness.atif.exporting import SUFFIX, export_run
    from harness.base.errors import UserError
    from harness.records.folders import find_runs

    files, skipped = [], []
    for run in find_runs(runs):
        name = run.resolve().name if run == runs else run.relative_to(runs)
        path = folder.absolute() / f"{name}{SUFFIX}"
        try:
            export_run(run, path, share)
            files.append(str(path))
        except UserError as error:
            say(f"Skipped {run}. {error}", "yellow")
            skipped.append({"run": str(run), "reason": str(error)})
    if not files:
        raise UserError(f"{runs} holds no finished run that can be read. Give a folder of runs.")
    if json:
        print_json({"files": files, "skipped": skipped})
    else:
        out().print(printable("\n".join(files)), soft_wrap=True)


def import_(
    path: Annotated[
        Path, Argument(help="An ATIF file or a folder of them, or a table of answers.")
    ],
    task: Annotated[
        str | None, Option(metavar="ID_OR_DIR", help="The task that the agent was given.")
    ] = None,
    outputs: Annotated[
        Path | None, Option(help="What it submitted, one folder per case, to be scored.")
    ] = None,
    tier: Annotated[
        str | None, Option(metavar="lite|standard", help="The brief that it had. [default: lite]")
    ] = None,
    name: Annotated[str | None, Option(help="What reports call this agent.")] = None,
    replay: Annotated[
        bool, Option("--replay", help="Carry its actions out again on --task, and observe them.")
    ] = False,
    sandbox: Annotated[str, Option(metavar="NAME", help="For --replay.")] = "auto",
    model_cache: Annotated[
        Path | None, Option(help="For --replay: the models that the agent had.")
    ] = None,
    method: Annotated[
        str | None, Option(help="For a table that names none: how its models were asked.")
    ] = None,
    prices: Annotated[
        Path | None, Option(metavar="CSV", help="For a table: model, input_price, output_price.")
    ] = None,
    runs: Annotated[Path, Option(help="Where the run folders are made.")] = Path("runs"),
    trust_code: TrustCode = None,
    json: Json = False,
) -> None:
    """Make runs from another harness's ATIF trajectories, or recorded answers."""
    if curating.is_table(path):
        if outputs or replay or task is None:
            raise BadParameter("a table of answers takes --task, and no --outputs or --replay.")
        curating.import_answers(path, task, runs, name, method, prices, trust_code or (), json)
        return
    from harness.atif.importing import Known, find_trajectories, import_run
    from harness.atif.replaying import replay_run
    from harness.base.errors import UserError
    from harness.base.settings import Tier
    from tracks.catalog.finding import find_task
    from tracks.core.errors import TaskError

    tiers: dict[str, Tier] = {"lite": "lite", "standard": "standard"}
    if tier is not None and tier.lower() not in tiers:
        raise BadParameter(f"{tier!r} is not lite or standard.", param_hint="--tier")
    files = find_trajectories(path)
    if outputs and len(files) > 1:
        raise UserError(f"--outputs is of one run, and {path} holds {len(files)}. Name one file.")
    found = find_task(task) if task else None
    known = Known(found, outputs, tiers.get(str(tier).lower()), name, trust_code or ())
    results, skipped = [], []
    for file in files:
        try:
            if replay:
                results.append(replay_run(file, runs, known, sandbox, model_cache))
            else:
                results.append(import_run(file, runs, known))
        except (UserError, TaskError) as error:
            if len(files) == 1:
                raise
            say(f"Skipped: {error}", "yellow")
            skipped.append({"file": str(file), "reason": str(error)})
    if not results:
        raise UserError(f"No trajectory in {path} could be read. See the reasons above.")
    for warning in dict.fromkeys(text for result in results for text in result.warnings):
        say(warning, "yellow")
    if json:
        print_json({"runs": [r.model_dump(mode="json") for r in results], "skipped": skipped})
    else:
        out().print(printable("\n".join(result.run_dir for result in results)), soft_wrap=True)
