"""A run without a sandbox in the terminal: its progress, its totals and its questions."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rich.table import Table
from rich.text import Text

from harness.base.stored import load
from harness.cli.common import err, printable, say
from harness.cli.scorecard import money, plain_table
from harness.records.events import Answered, BaseEvent, Event, ModelFailure, ModelReply
from harness.records.record import TASK_SCORE_FILE, RunRecord
from harness.records.result import total
from harness.report.measures import COST_PER_QUESTION, shown
from tracks.core.base import TaskScore

_LINE_SECONDS = 10.0
"""Between two lines of progress, or two notices of a retry."""
_ROWS_SHOWN = 50


class Progress:
    def __init__(self, record: RunRecord) -> None:
        self._questions = len(record.task.cases)
        self._answered = self._calls = 0
        self._cost: float | None = 0.0
        self._started = self._printed = time.monotonic()
        self._warned = -_LINE_SECONDS

    def __call__(self, event: BaseEvent) -> None:
        now = time.monotonic()
        self._answered += isinstance(event, Answered)
        if isinstance(event, ModelReply):
            self._calls, self._cost = self._calls + 1, total((self._cost, event.cost_usd))
        with suppress(Exception):  # a display, even on a closed pipe, must not cost a run
            retries = isinstance(event, ModelFailure) and event.wait_seconds and event
            if retries and now - self._warned > _LINE_SECONDS:
                self._warned = now
                say(
                    f"{retries.cause[:200]}; trying again in {retries.wait_seconds:.0f} s", "yellow"
                )
            if not err().is_terminal and now - self._printed > _LINE_SECONDS:
                self._printed = now
                say(self.__rich__().plain)

    def __rich__(self) -> Text:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        done = f"{self._answered:,} of {self._questions:,} questions, {self._calls:,} calls"
        return Text(f"{done}  {minutes}:{seconds:02}  {money(self._cost)}")


def questions(run_dir: Path, events: Sequence[Event]) -> Table:
    """The wrong ones first."""
    scored = run_dir / TASK_SCORE_FILE
    cases = load(scored, TaskScore).cases if scored.exists() else {}
    answers = [e for e in events if isinstance(e, Answered) and e.case in cases]
    answers.sort(key=lambda answer: (cases[answer.case].score, answer.turn))
    table = plain_table("Turn", "Question", "Answer", "", "Calls", "Cost")
    for answer in answers[:_ROWS_SHOWN]:
        case = cases[answer.case]
        table.add_row(
            str(answer.turn),
            Text(printable(answer.case)),
            Text(printable(answer.chosen or ("refused" if answer.refusal else "none"))[:30]),
            Text("right", "green") if case.score else Text("wrong", "red"),
            str(case.metrics.get("calls") or ""),
            shown(case.metrics.get("cost_usd"), COST_PER_QUESTION),
        )
    if len(answers) > _ROWS_SHOWN:
        table.caption = f"{_ROWS_SHOWN} of {len(answers):,}. --turn N prints any one."
    return table
