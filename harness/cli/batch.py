"""`medstage batch`, `status`, `fetch` and `clean`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.cli.common import Json, out, print_json, printable, say

GridFile = Annotated[Path, Argument(metavar="GRID.toml", help="The tasks, tiers and agents.")]
Scratch = Annotated[
    Path | None, Option(metavar="DIR", help="A folder on each node's own disk, for the data.")
]


def batch(
    grid: GridFile,
    executor: Annotated[str, Option(metavar="local|slurm", help="Where to run.")] = "local",
    jobs: Annotated[
        int | None,
        Option(
            min=1,
            max=10_000,
            metavar="N",
            help="Runs at once. [default: by GPUs or CPUs; 200 in Slurm]",
        ),
    ] = None,
    runs: Annotated[
        Path | None,
        Option(metavar="DIR", help="The batch's folder. [default: runs/<the grid's name>]"),
    ] = None,
    scratch: Scratch = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Forecast the cost and time, and say where data goes.")
    ] = False,
    check: Annotated[bool, Option(help="First try each task and model once.")] = True,
    json: Json = False,
) -> None:
    """Run every cell of a grid once. The same command resumes."""
    import signal

    from harness.base.errors import UserError
    from harness.base.signals import Interrupts
    from harness.batch import driver
    from harness.batch.estimate import estimate
    from harness.batch.folder import BatchFolder
    from harness.batch.grid import read_grid, with_scratch, with_stand_in_keys
    from harness.batch.manifest import probe_folders
    from harness.batch.plan import make_plan
    from harness.cli import batch_views as views
    from harness.cli.live import building

    if (executor := executor.strip().lower()) not in driver.EXECUTORS:
        raise UserError(f"Unknown executor {executor!r}. Choose local or slurm.")
    read = with_scratch(read_grid(grid), scratch)
    folder = BatchFolder((runs or Path("runs", grid.stem)).resolve())
    plan = make_plan(with_stand_in_keys(read) if dry_run else read, grid, probe_folders(folder))
    of_agents = (warning for agent in plan.agents.values() for warning in agent.warnings)
    for warning in dict.fromkeys((*plan.notes, *of_agents)):
        say(f"Warning: {warning}", "yellow")
    if dry_run:
        views.print_estimate(estimate(plan, folder), jobs or 1, json)
        return
    Interrupts(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    driver.wait_for_room(plan, folder, lambda text: say(text, "yellow"))
    with building() as progress:
        start = driver.prepare(plan, folder, executor, progress)
    views.announce(start, executor)
    try:
        with views.watching() as watcher:
            final = driver.see_through(start, executor, jobs, check, watcher)
    except KeyboardInterrupt:
        say("Stopped. The same command resumes.")
        raise
    views.print_status(final, json)
    driver.raise_if_incomplete(start)


def status(
    runs: Annotated[Path, Argument(metavar="RUNS", help="A batch's folder.")], json: Json = False
) -> None:
    """Say how far a batch is, what has failed, and what it has cost."""
    from harness.batch.folder import BatchFolder
    from harness.batch.manifest import read_manifest
    from harness.batch.status import read_status
    from harness.cli.batch_views import print_status

    folder = BatchFolder(runs.resolve())
    print_status(read_status(folder, read_manifest(folder)), json)


def fetch(grid: GridFile, json: Json = False) -> None:
    """Stage a grid's image, agent programs, packages and weights, for nodes without internet."""
    from harness.batch import driver
    from harness.batch.grid import read_grid, with_stand_in_keys
    from harness.batch.plan import make_plan
    from harness.cli.live import building

    plan = make_plan(with_stand_in_keys(read_grid(grid)), grid)
    backend = driver.choose_sandbox(plan)
    with building() as progress:
        images = driver.ensure_images(plan, backend, progress)
        staged = driver.fetch(plan, backend, images, progress)
    if json:
        print_json({"format": 1, "staged": [vars(item) for item in staged]})
        return
    for item in staged:
        place = item.place or "NOT OFFERED, unless you put it into the task's models/"
        out().print(printable(f"{item.task}: {item.kind} {item.name}: {place}"), soft_wrap=True)


def clean(scratch: Scratch = None, json: Json = False) -> None:
    """Remove the containers and temporary folders that your dead runs left on this machine."""
    from harness.machine.staging import sweep_scratch
    from sandboxes.registry import get_backend, names

    removed = [thing for name in names() for thing in get_backend(name).sweep()]
    for base in dict.fromkeys((None, scratch)):
        removed += [f"folder {folder}" for folder in sweep_scratch(base)]
    if json:
        print_json({"format": 1, "removed": removed})
        return
    for line in [f"Removed {thing}" for thing in removed] or ["Nothing was left behind."]:
        out().print(printable(line), soft_wrap=True)
