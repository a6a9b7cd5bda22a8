"""`medstage show`: a run's actions and criteria, for the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from rich import box
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from harness.cli.common import Json, out, print_json, printable
from harness.cli.scorecard import STAGE_STYLES
from harness.records.events import Event, Message, ModelReply, RunEnded, ToolCall, ToolResult
from harness.records.result import Result

_MARKS = {True: Text("met", "green"), False: Text("not met", "red"), None: Text("unknown", "dim")}


def _table(*columns: str) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def _request(call: ToolCall) -> str:
    code = call.arguments.get("code") or call.arguments.get("path") or call.raw_arguments
    return str(code) if call.tool == "execute_code" and code else f"{call.tool} {code or ''}"


def timeline(result: Result, events: Sequence[Event]) -> Table:
    calls = [event for event in events if isinstance(event, ToolCall)]
    results = {event.action: event for event in events if isinstance(event, ToolResult)}
    table = _table("Turn", "Stage", "Exit", "Action", "Why this stage")
    for call, tagged in zip(calls, result.actions, strict=False):
        done = results.get(call.action) or ToolResult()
        ending = done.ended_by or ("refused" if done.error else done.exit_code)
        lines = _request(call).strip().splitlines() or [""]
        first = Text(printable(lines[0]) + (" …" if len(lines) > 1 else ""))
        first.truncate(28, overflow="ellipsis")
        table.add_row(
            str(tagged.turn),
            Text(tagged.stage, STAGE_STYLES[tagged.stage]),
            Text("" if ending is None else str(ending), "red" if ending else ""),
            first,
            Text(printable(tagged.why)),
        )
    return table


def criteria(result: Result) -> Table:
    table = _table("Criterion", "", "Turns", "Evidence")
    for criterion in result.criteria:
        turns = ", ".join(map(str, criterion.turns[:6]))
        table.add_row(criterion.id, _MARKS[criterion.met], turns, Text(printable(criterion.why)))
    return table


def one_turn(events: Sequence[Event]) -> Text:
    text = Text()
    for event in events:
        for heading, body in _sections(event):
            if body:
                text.append(f"── {printable(heading)}\n", "bold")
                text.append(printable(body).rstrip() + "\n")
    return text


def _sections(event: Event) -> list[tuple[str, str | None]]:
    if isinstance(event, Message):
        return [(event.kind, event.text)]
    if isinstance(event, ModelReply):
        return [(f"{event.role}, reasoning", event.reasoning), (event.role, event.text)]
    if isinstance(event, ToolCall):
        return [(f"{event.tool} {event.arguments.get('language', '')}", _request(event))]
    if isinstance(event, ToolResult):
        ending = None if event.exit_code is None else f"{event.exit_code} {event.ended_by or ''}"
        return [
            ("error", event.error),
            ("exit", ending),
            ("stdout", event.stdout),
            ("stderr", event.stderr),
        ]
    if isinstance(event, RunEnded):
        return [("ended", f"{event.status} {event.reason}"), ("traceback", event.traceback)]
    return []


def show(
    run: Annotated[Path, Argument(help="A run folder, or a folder of runs for its newest.")],
    turn: Annotated[
        int | None, Option(help="Print this turn in full. Turn 0 is the brief.")
    ] = None,
    json: Json = False,
) -> None:
    """Print a run's actions, criteria and scorecard."""
    from harness.base.errors import UserError
    from harness.cli.scorecard import scorecard
    from harness.records.folders import find_runs, load_result
    from harness.records.record import RESULT_FILE, TRACE_FILE
    from harness.records.trace import read_trace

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
        out().print(timeline(result, events), "", criteria(result), scorecard(result), crop=False)
