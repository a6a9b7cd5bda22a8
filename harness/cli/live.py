"""What is shown on stderr while an image is built and while a run goes on."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from rich.live import Live
from rich.text import Text

from harness.cli import questions
from harness.cli.common import err, printable, say
from harness.cli.scorecard import STAGE_STYLES, money
from harness.records.events import BaseEvent, ModelFailure, ModelReply, Observed, RunEnded
from harness.records.record import RunRecord
from harness.records.result import total
from harness.records.trace import Listener
from harness.stages.grader import stage_of_last
from sandboxes.base import Progress

# Tagging reads the whole trace, so a long run is tagged less often than every turn.
_TAGGING_SHARE_OF_TIME = 0.02
_FREE_TAGGING_SECONDS = 2.0
_PLAIN_PROGRESS_SECONDS = 5.0


@contextmanager
def building() -> Iterator[Progress]:
    """Shows nothing unless there is progress to show."""
    with ExitStack() as stack:
        spinner, last = None, -_PLAIN_PROGRESS_SECONDS

        def show(message: str) -> None:
            nonlocal spinner, last
            if err().is_terminal:
                spinner = spinner or stack.enter_context(err().status(""))
                spinner.update(Text(printable(message), no_wrap=True, overflow="ellipsis"))
            elif time.monotonic() - last >= _PLAIN_PROGRESS_SECONDS:
                last = time.monotonic()
                say(message)

        yield show


class _View:
    """The stage is provisional: only later actions can show that a pass was a pilot."""

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._events: list[BaseEvent] = []
        self._turn = 0
        self._stage = "plan"
        self._cost: float | None = 0.0
        self._started = time.monotonic()
        self._tagging = 0.0

    def __call__(self, event: BaseEvent) -> None:
        with suppress(Exception):  # a display, even on a closed pipe, must not cost a run
            self._take(event)

    def _take(self, event: BaseEvent) -> None:
        self._events.append(event)
        self._turn = event.turn
        if isinstance(event, ModelReply) and not event.replayed:
            self._cost = total((self._cost, event.cost_usd))
        elif isinstance(event, ModelFailure) and event.wait_seconds:
            say(f"{event.cause[:200]}; trying again in {event.wait_seconds:.0f} s", "yellow")
        elif isinstance(event, RunEnded):
            self._stage = "scoring"
        elif isinstance(event, Observed) and event.action is not None:
            self._tag()
            if not err().is_terminal:
                print(self.__rich__().plain, file=err().file, flush=True)

    def _tag(self) -> None:
        now = time.monotonic()
        allowed = _FREE_TAGGING_SECONDS + (now - self._started) * _TAGGING_SHARE_OF_TIME
        if self._tagging <= allowed:
            self._stage = stage_of_last(self._record, self._events)  # type: ignore[arg-type]
            self._tagging += time.monotonic() - now

    def __rich__(self) -> Text:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        return Text.assemble(
            f"turn {self._turn:>3}  ",
            (f"{self._stage:<9}", STAGE_STYLES.get(self._stage, "")),
            f"  {minutes}:{seconds:02}  {money(self._cost)}",
        )


@contextmanager
def watching(record: RunRecord) -> Iterator[Listener]:
    agent = record.agent.name + (" (scripted)" if record.agent.scripted else "")
    where = "without a sandbox (local)" if record.sandbox == "local" else f"in {record.sandbox}"
    how = f"{len(record.task.cases):,} questions" if record.direct else f"{record.tier}, {where}"
    say(f"Running {agent} on {record.task.id}, {how}")
    view = questions.Progress(record) if record.direct else _View(record)
    if not err().is_terminal:
        yield view
        return
    with Live(view, console=err(), transient=True, redirect_stdout=False):
        yield view
