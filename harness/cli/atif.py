"""`medstage export` and `medstage import`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from harness.cli import curating
from harness.cli.common import Json, TrustCode, key_values, out, print_json, printable, say


def export(
    runs: Annotated[Path, Argument(help="A run folder, or a folder of runs.")],
    folder: Annotated[Path, Option("--out", metavar="DIR", help="Where the files go.")] = Path(
        "trajectories"
    ),
    form: Annotated[
        str, Option("--format", metavar="atif|chat|trl", help="chat and trl are for fine-tuning.")
    ] = "atif",
    least: Annotated[
        list[str] | None,
        Option("--min", metavar="SCORE=X", help="Only runs with this, such as task=0.8 or s3=1."),
    ] = None,
    stage: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="For fine-tuning: train only on this stage's replies."),
    ] = None,
    role: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="For fine-tuning: only this role's conversations."),
    ] = None,
    share: Annotated[bool, Option("--share", help="Leave out all text from runs.")] = False,
    json: Json = False,
) -> None:
    """Write runs as ATIF trajectories, or as conversations for fine-tuning."""
    from harness.atif import chat
    from harness.atif.exporting import SUFFIX, export_run
    from harness.base.errors import UserError
    from harness.base.settings import STAGES
    from harness.records.folders import find_runs

    form, folder = _one_of(form, ("atif", "chat", "trl"), "--format"), folder.absolute()
    stages = [_one_of(name, STAGES, "--stage") for name in stage or ()]
    if (stages or role) if form == "atif" else share:
        raise UserError("--stage and --role are for chat and trl, and --share is for atif.")
    found, floors = find_runs(runs), _floors(least)
    files: list[str] = []
    told: dict[str, Any] = {}

    def as_atif(run: Path) -> None:
        name = run.resolve().name if run == runs else run.relative_to(runs)
        export_run(run, folder / f"{name}{SUFFIX}", share)
        files.append(str(folder / f"{name}{SUFFIX}"))

    if form == "atif":
        skipped = _each(found, floors, as_atif)
    else:
        with chat.chat_file(folder, chat.Wanted(stages, role or (), form == "trl")) as file:
            skipped = _each(found, floors, file.add)
        if file.count:
            files = [str(folder / name) for name in (chat.CHAT_FILE, chat.SOURCES_FILE)]
            told = {"conversations": file.count, "scripted": file.scripted}
            say(f"Conversations: {file.count:,}. Of scripted controls: {file.scripted:,}.")
    if not files:
        what = "meets the filters" if floors or stages or role else "can be read"
        raise UserError(f"{runs} holds no finished run that {what}. Give another folder of runs.")
    if json:
        print_json({"files": files, "skipped": skipped, **told})
    else:
        out().print(printable("\n".join(files)), soft_wrap=True)


def _each(
    runs: list[Path], floors: dict[str, float], write: Callable[[Path], None]
) -> list[dict[str, str]]:
    """Write the runs that reach the floors. Returns those that could not be written, and why."""
    from harness.base.errors import UserError
    from harness.report.folder import read_result

    skipped = []
    for run in runs:
        try:
            scores = read_result(run).scores if floors else None
            reached = ((getattr(scores, name, None), floor) for name, floor in floors.items())
            if all(score is not None and score >= floor - 1e-9 for score, floor in reached):
                write(run)
        except UserError as error:
            say(f"Skipped {run}. {error}", "yellow")
            skipped.append({"run": str(run), "reason": str(error)})
    return skipped


def _floors(pairs: list[str] | None) -> dict[str, float]:
    from harness.records.result import Scores

    floors = {}
    for name, floor in key_values(pairs, "--min").items():
        if not (isinstance(floor, int | float) and 0 <= floor <= 1):
            raise BadParameter(f"{name} needs a number from 0 to 1.", param_hint="--min")
        floors[_one_of(name, tuple(Scores.model_fields), "--min")] = floor
    return floors


def _one_of(given: str, known: Sequence[str], flag: str) -> str:
    if given.strip().lower() not in known:
        raise BadParameter(f"{given!r} is none of {', '.join(known)}.", param_hint=flag)
    return given.strip().lower()


def import_(
    path: Annotated[
        Path, Argument(help="An ATIF file or a folder of them, or a table of answers.")
    ],
    task: Annotated[
        str | None, Option(metavar="ID_OR_DIR", help="The task that the agent was given.")
    ] = None,
    outputs: Annotated[
        Path | None,
        Option(metavar="DIR", help="What it submitted, one folder per case, to be scored."),
    ] = None,
    tier: Annotated[
        str | None, Option(metavar="lite|standard", help="The brief that it had. [default: lite]")
    ] = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="What reports call this agent.")
    ] = None,
    replay: Annotated[
        bool, Option("--replay", help="Carry its actions out again on --task, and observe them.")
    ] = False,
    sandbox: Annotated[str, Option(metavar="NAME", help="For --replay.")] = "auto",
    model_cache: Annotated[
        Path | None, Option(metavar="DIR", help="For --replay: the models that the agent had.")
    ] = None,
    method: Annotated[
        str | None,
        Option(metavar="NAME", help="For a table that names none: how its models were asked."),
    ] = None,
    prices: Annotated[
        Path | None, Option(metavar="CSV", help="For a table: model, input_price, output_price.")
    ] = None,
    runs: Annotated[Path, Option(metavar="DIR", help="Where the run folders are made.")] = Path(
        "runs"
    ),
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
