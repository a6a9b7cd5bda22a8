"""`medstage show`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.cli.common import Json, out, print_json


def show(
    run: Annotated[Path, Argument(help="A run folder, or a folder of runs for its newest.")],
    turn: Annotated[
        int | None, Option(metavar="N", help="Print this turn in full. Turn 0 is the brief.")
    ] = None,
    json: Json = False,
) -> None:
    """Print a run's actions, criteria and scorecard."""
    from harness.base.errors import UserError
    from harness.cli.questions import questions
    from harness.cli.scorecard import criteria, one_turn, scorecard, timeline
    from harness.records.folders import find_runs, load_result
    from harness.records.record import RESULT_FILE, TASK_SCORE_FILE, TRACE_FILE
    from harness.records.trace import read_trace
    from harness.report.folder import read_task_score

    traced = [folder for folder in find_runs(run) if (folder / TRACE_FILE).exists()]
    if not traced:
        raise UserError(f"{run} holds no run. Give a folder that `medstage run` made.")
    run_dir = max(traced, key=lambda folder: (folder / TRACE_FILE).stat().st_mtime)
    events = read_trace(run_dir / TRACE_FILE)
    if turn is not None:
        chosen = [event for event in events if event.turn == turn]
        if not chosen:
            raise UserError(
                f"The run has no turn {turn}. Its last is {events[-1].turn if events else 0}."
            )
        if json:
            print_json([event.model_dump(mode="json") for event in chosen])
        else:
            out().print(one_turn(chosen), soft_wrap=True)
        return
    if not (run_dir / RESULT_FILE).exists():
        raise UserError(f"{run_dir} has no result yet. Once it has ended, `rescore` scores it.")
    result = load_result(run_dir)
    if json:
        print_json(result.model_dump(mode="json"))
    else:
        table = questions(run_dir, events) if result.direct else timeline(result, events)
        why = read_task_score(run_dir).why if (run_dir / TASK_SCORE_FILE).exists() else ""
        out().print(table, "", criteria(result), scorecard(result, why), crop=False)
