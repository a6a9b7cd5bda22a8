"""A run in the terminal: its scorecard, its actions and its criteria."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from harness.base.settings import STAGES
from harness.cli.common import printable
from harness.records.events import Event, Message, ModelReply, RunEnded, ToolCall, ToolResult
from harness.records.result import LITE_PASSES, Judgement, Result, Scores
from harness.report.measures import COST_PER_QUESTION, counted, shown
from harness.report.pools import FLAGS
from harness.report.statistics import wilson

_COLOURS = ("blue", "cyan", "yellow", "magenta", "green")
STAGE_STYLES: dict[str, str] = dict(zip(STAGES, _COLOURS, strict=True))
_BAR = 10
_MARKS = {True: Text("met", "green"), False: Text("not met", "red"), None: Text("unknown", "dim")}


def money(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:.2f}" if cost == 0 or cost >= 0.1 else f"${cost:.4f}"


def percent(score: float | None) -> str:
    return "n/a" if score is None else f"{score * 100:.1f}"


def scorecard(result: Result, why_task: str = "") -> RenderableType:
    parts: list[RenderableType] = [Text(), *_heading(result), Text()]
    if result.scores is None:
        parts += [Text("Not scored: an infrastructure fault never counts against the agent.")]
    elif result.direct:
        parts += [_accuracy(result), Text(), _stages(result, result.scores), Text()]
    else:
        parts += [_totals(result.scores), Text(), _stages(result, result.scores), Text()]
    return Group(
        *parts,
        _details(result, why_task),
        Text(f"Run folder: {_short(result.run_dir)}", no_wrap=True, overflow="ignore"),
    )


def _heading(result: Result) -> list[Text]:
    usage = result.usage
    agent = result.name + (" (scripted)" if result.scripted else "")
    task = result.task + (" (synthetic)" if result.synthetic else "")
    facts = [
        result.status.replace("_", " "),
        counted(usage.turns, "question" if result.direct else "turn"),
        f"{usage.seconds:.1f} s",
        money(usage.cost_usd),
        *(
            [f"{usage.input_tokens:,} in, {usage.output_tokens:,} out"]
            if usage.input_tokens
            else []
        ),
        "no sandbox" if result.direct else result.sandbox,
    ]
    task += "" if result.direct else f", {result.tier}"
    return [Text(printable(f"{agent} on {task}"), "bold"), Text(" · ".join(facts))]


def _totals(scores: Scores) -> Text:
    return Text.assemble(
        (f"Overall {percent(scores.overall)}", "bold"),
        f"   Agentic {percent(scores.agentic)}   Task {percent(scores.task)}",
    )


def _accuracy(result: Result) -> Text:
    assert result.scores is not None
    accuracy, count = result.scores.task or 0.0, result.metrics["questions"]
    low, high = wilson(accuracy, count)
    cost = result.metrics["cost_per_question_usd"]
    each = f"   {shown(cost, COST_PER_QUESTION)} a question" if cost else ""
    return Text.assemble(
        (f"Task {percent(accuracy)}", "bold"),
        f"   95% interval over questions {percent(low)}–{percent(high)}{each}",
    )


def _stages(result: Result, scores: Scores) -> Table:
    table = Table.grid(padding=(0, 2))
    for justify in ("left", "right", "left"):
        table.add_column(justify=justify, no_wrap=True)
    table.add_column(overflow="fold")
    for number, stage in enumerate(STAGES, 1):
        score = getattr(scores, f"s{number}")
        if result.direct and score is None:
            continue
        unmet = [c for c in result.criteria if c.id.startswith(f"s{number}.") and c.met is False]
        note = unmet[0].why + _cite(unmet[0].turns) if unmet else ""
        note += f" (+{len(unmet) - 1} more)" if len(unmet) > 1 else ""
        label = Text(f"S{number} {stage.title()}", STAGE_STYLES[stage])
        table.add_row(label, percent(score), _bar(score), Text(printable(note)))
    return table


def _bar(score: float | None) -> Text:
    if score is None:
        return Text()
    filled = round(score * _BAR)
    colour = "green" if score >= 0.8 else "yellow" if score >= 0.5 else "red"
    return Text.assemble(("█" * filled, colour), ("░" * (_BAR - filled), "dim"))


def _details(result: Result, why_task: str) -> Table:
    rows = [("Ended", result.reason)] if result.reason else []
    rows += [("Task", why_task)] if why_task else []
    for error in result.errors:
        recovered = ", recovered" if error.recovered else ""
        rows.append((error.code, f"{error.kind}{recovered}: {error.why}{_cite(error.turns)}"))
    if not result.errors and result.scores is not None:
        rows.append(("Errors", "none"))
    rows += [("Outputs", finding.sentence) for finding in result.findings]
    if result.actions:
        runs = [
            (stage, len(list(same))) for stage, same in groupby(a.stage for a in result.actions)
        ]
        rows.append(("Actions", ", ".join(f"{count} {stage}" for stage, count in runs)))
    rows += _beside(result)
    if (probe := result.probe) is not None:
        kept = "" if probe.kept is None else f"; kept {probe.kept:.0%} of the clean score"
        rows.append(("Probe", f"{probe.verdict}{kept}"))
    if result.chose_cases:
        rows.append(("Curated", FLAGS["chose_cases"]))
    if result.start_at is not None:
        rows.append(("Start", f"at {result.start_at}; baseline did the earlier stages"))
    if result.judged is not None:
        rows.append(("Judge", _judgement(result.judged)))
    if result.evidence == "inferred":
        rows.append(("Evidence", "inferred from code and files, not from file events"))
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for label, text in [*rows, *(("Warning", warning) for warning in result.warnings)]:
        table.add_row(label, Text(printable(text)))
    return table


def _beside(result: Result) -> Iterator[tuple[str, str]]:
    if result.coverage is not None:
        yield "Looked at", result.coverage.sentence
    if (forecast := result.forecast) is not None:
        doubts = len(forecast.doubted_cases)
        yield "Forecast", f"Task {percent(forecast.task_score)}; doubts {doubts} of the cases"
    if (parent := result.parent) is not None:
        yield "Fork", f"of {parent.id}, from turn {parent.turn}"
        yield from (("Differs", f"turn {one.turn}: {one.why}") for one in parent.differences)


def _judgement(judged: Judgement) -> str:
    stages = {"S1": judged.s1, "S2": judged.s2, "S3": judged.s3}
    parts = [f"{k} {'not judged' if v is None else percent(v)}" for k, v in stages.items()]
    if judged.agreement is not None:
        parts.append(f"agrees on {judged.agreement:.0%} of criteria")
    return f"{judged.model}: {', '.join(parts)}, {money(judged.usage.cost_usd)}"


def _cite(turns: Sequence[int]) -> str:
    if not turns:
        return ""
    listed = ", ".join(map(str, turns[:4])) + (", …" if len(turns) > 4 else "")
    return f" (turn{'s' * (len(turns) > 1)} {listed})"


def _short(path: str) -> str:
    return printable(min(path, os.path.relpath(path), key=len))


def plain_table(*columns: str) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def _request(call: ToolCall) -> str:
    code = call.arguments.get("code") or call.arguments.get("path") or call.raw_arguments
    return str(code) if call.tool == "execute_code" and code else f"{call.tool} {code or ''}"


def timeline(result: Result, events: Sequence[Event]) -> Table:
    calls = [event for event in events if isinstance(event, ToolCall)]
    results = {event.action: event for event in events if isinstance(event, ToolResult)}
    table = plain_table("Turn", "Stage", "Exit", "Action", "Why this stage")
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
    table = plain_table("Criterion", "", "Turns", "Evidence")
    for criterion in result.criteria:
        turns = ", ".join(map(str, criterion.turns[:6]))
        free = result.tier == "lite" and criterion.id in LITE_PASSES
        mark = Text("not asked", "dim") if free else _MARKS[criterion.met]
        table.add_row(criterion.id, mark, turns, Text(printable(criterion.why)))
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
