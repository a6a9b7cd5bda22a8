"""`medstage fork`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from harness.cli.common import out, say
from harness.cli.run import finished, run_once, settings_from, with_run_options

if TYPE_CHECKING:
    from harness.base.settings import RunSettings
    from harness.records.result import Result
    from harness.report.forks import Search

MAX_FORKS = 10_000


@with_run_options("track", "tier", "probe", "start_at", "seed")
def fork(
    run: Annotated[Path, Argument(help="The run folder to fork. It is only read.")],
    at: Annotated[
        str, Option(metavar="TURN", help="The first turn to play afresh; or 2,5-8; or all.")
    ],
    hint: Annotated[str, Option(metavar="TEXT", help="Tell the agent this at that turn.")] = "",
    repeats: Annotated[int, Option(metavar="N", min=1, help="Forks from each turn.")] = 1,
    success: Annotated[
        float | None,
        Option(
            metavar="SCORE",
            help="The task score, from 0 to 1, that counts as a success. "
            "[default: halfway from the parent's to the best fork's]",
        ),
    ] = None,
    **options: Any,
) -> None:
    """Rebuild a run as it stood before a turn, and carry on.

    No model is called for the earlier turns. Any option that you leave out is the parent's.
    With several turns or --repeats, it estimates the chance of success from each turn.
    """
    from harness.base.errors import UserError
    from harness.runs.forks import Source

    source = Source.read(run)
    runs, json = options["runs"], options["json"]
    if runs.resolve().is_relative_to(source.folder):
        raise UserError(f"{runs} lies inside the run that is forked. Choose another --runs.")
    turns = _turns(at, source.turns)
    if len(turns) * repeats > MAX_FORKS:
        raise UserError(f"That is over {MAX_FORKS:,} forks. Give fewer turns or --repeats.")
    task = options["task"] or source.record.task.folder
    shared = {"run": source.folder, "hint": hint, "success": success}
    planned = [
        settings_from({**options, "task": task, "fork": {**shared, "at": turn, "repeat": repeat}})
        for repeat in range(repeats)
        for turn in turns
    ]
    if len(planned) == 1:
        finished(run_once(planned[0], None, runs, json, "fork"), json)
    else:
        _report([_once(settings, runs, json) for settings in planned], json)


def _turns(text: str, possible: range) -> list[int]:
    if text.strip().lower() == "all":
        return list(possible)
    turns: set[int] = set()
    for part in filter(None, re.split(r"[,;\s]+", text)) if text.strip(",; ") else [text]:
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        ends = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
        if not (ends[0] <= ends[1] and all(end in possible for end in ends)):
            valid = f"This run can be forked at turns {possible.start} to {possible.stop - 1}"
            raise BadParameter(f"{valid}, not {part!r}.", param_hint="--at")
        turns.update(range(ends[0], ends[1] + 1))
    return sorted(turns)


def _once(settings: "RunSettings", runs: Path, json: bool) -> "Result":
    """A fork that an earlier start of the same search has scored is not paid for again."""
    from contextlib import suppress

    from harness.base.errors import InfraError, UserError
    from harness.batch.identity import agent_identity, digest, shared_identity
    from harness.records.folders import load_result

    key = digest([agent_identity(settings.agent), shared_identity(settings, None)])
    for earlier in sorted(runs.glob(f"*-fork-{key}-*")):
        with suppress(UserError):
            if (result := load_result(earlier)).scores is not None:
                say(f"Already done: {earlier}")
                return result
    result = run_once(settings, None, runs, json, f"fork-{key}")
    if result.scores is None:
        raise InfraError(
            f"{result.reason.rstrip('.')}. That fork is not scored; see {result.run_dir}. "
            "Give the same command again to go on."
        )
    return result


def _report(results: "list[Result]", json: bool) -> None:
    from harness.report.forks import searches
    from harness.report.summary import as_json

    (search,) = searches({result.run_dir: result for result in results})
    if json:
        forks = [result.model_dump(mode="json") for result in results]
        print(as_json({**vars(search), "forks": forks}), end="")
    else:
        _print(search)


def _print(search: "Search") -> None:
    from harness.cli.scorecard import percent, plain_table

    table = plain_table("From turn", "Succeeded", "95% interval", "Task", "")
    for point in search.points:
        table.add_row(
            str(point.turn),
            f"{point.successes} of {len(point.runs)}",
            f"{point.low:.0%} to {point.high:.0%}",
            percent(point.task),
            f"an earlier command differed in {point.differing}" if point.differing else "",
        )
    scores = percent(search.parent_task), percent(search.success)
    out().print("\nThe parent's task score is {}, and {} counts as a success.".format(*scores))
    out().print(table)
    out().print(search.verdict, style="bold")
