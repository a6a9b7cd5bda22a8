"""`medstage learn`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from harness.cli.batch import GridFile, Scratch
from harness.cli.common import Json, out, print_json, printable, say

if TYPE_CHECKING:
    from harness.learning.learn import Learned


def learn(
    grid: GridFile,
    skills: Annotated[Path, Option("--out", metavar="SKILLS_DIR", help="Gets the kept skills.")],
    executor: Annotated[str, Option(metavar="local|slurm", help="Where to run.")] = "local",
    jobs: Annotated[
        int | None, Option(min=1, max=10_000, metavar="N", help="Runs at once.")
    ] = None,
    runs: Annotated[
        Path | None,
        Option(metavar="DIR", help="The folder of its batches. [default: runs/<the grid's name>]"),
    ] = None,
    scratch: Scratch = None,
    json: Json = False,
) -> None:
    """Let a model write skills from an agent's failures, and keep those that help.

    The same command resumes.
    """
    import signal

    from harness.base.errors import UserError
    from harness.base.signals import Interrupts
    from harness.batch import driver
    from harness.batch.folder import BATCH_FILE, BatchFolder
    from harness.batch.grid import read_grid, with_scratch
    from harness.batch.plan import Plan
    from harness.batch.start import Start
    from harness.cli.batch_views import watching
    from harness.cli.live import building
    from harness.learning.batches import Batches
    from harness.learning.course import read_course
    from harness.learning.learn import Learning

    if (executor := executor.strip().lower()) not in driver.EXECUTORS:
        raise UserError(f"Unknown executor {executor!r}. Choose local or slurm.")
    root = (runs or Path("runs", grid.stem)).resolve()
    if (root / BATCH_FILE).exists():
        raise UserError(f"{root} is the folder of a batch. Give --runs a new one.")

    def carry_out(plan: Plan, folder: BatchFolder) -> Start:
        say(f"Playing {folder.root.name}")
        with building() as progress:
            start = driver.prepare(plan, folder, executor, progress)
        with watching() as watcher:
            driver.see_through(start, executor, jobs, False, watcher)
        return start

    course = read_course(with_scratch(read_grid(grid), scratch), grid)
    Interrupts(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    try:
        learned = Learning(Batches(course, root, carry_out), skills.resolve(), say).run()
    except KeyboardInterrupt:
        say("Stopped. The same command resumes.")
        raise
    if json:
        print_json(learned.model_dump(mode="json"))
    else:
        out().print(printable(_summary(learned, skills, root)), soft_wrap=True)


def _summary(learned: "Learned", skills: Path, root: Path) -> str:
    from harness.cli.scorecard import money, percent

    ending = f"The runs are in {root}: {money(learned.cost_usd)}."
    if not any(one.outcome == "kept" for one in learned.rounds):
        return f"No change was shown to help, so there is no gain to test.\n{ending}"
    if (test := learned.test) is None:
        return f"The test's runs have no {learned.score} score. Skills: {skills}\n{ending}"
    gain = f"{test.mean * 100:+.1f} points"
    if test.low is not None and test.high is not None:
        gain += f" (95% interval {test.low * 100:+.1f} to {test.high * 100:+.1f})"
    return (
        f"On {test.tasks} unseen task{'s' * (test.tasks > 1)}, the {learned.score} score went from "
        f"{percent(test.a)} to {percent(test.b)}: {gain}.\n"
        f"Use the skills with --skills {skills}\n{ending}"
    )
