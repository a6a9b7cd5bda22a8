"""A run that someone drives, one tool call at a time.

A design, a control, the relay and a trainer are all drivers, so all get the same sandbox, limits,
trace and scores. `Episode.step` returns when the run is over; the methods of `Run` raise instead.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn, Self

from harness.base.settings import MAIN_ROLE, Stage, Tier
from harness.episode import toolset
from harness.episode.meter import Meter
from harness.episode.tools import BUILT_IN, EXECUTE, SUBMIT, VIEW, Machinery, Outcome
from harness.episode.toolset import Tool
from harness.models.reply import read_arguments
from harness.records.endings import Stop
from harness.records.events import Message, ToolCall
from harness.records.record import RunRecord
from harness.records.result import Result
from sandboxes.base import Language, SandboxError

if TYPE_CHECKING:
    from harness.episode.chat import Chat

_HANDOVER = "The stages before {stage} are done, as shown above. Go on from {stage}."


@dataclass(frozen=True)
class Step:
    """What a model would be shown after a tool call."""

    text: str
    images: tuple[str, ...]
    """PNG files, as data URLs."""
    done: bool
    """Whether the run is over: by a submission, a limit or a fault."""


class Episode:
    """Close it, or use it as a context manager. Any thread may step it."""

    def __init__(
        self,
        brief: str,
        record: RunRecord,
        meter: Meter,
        machinery: Machinery | None,
        finish: Callable[[BaseException | None], Result],
    ) -> None:
        """`machinery` is None where the sandbox did not start, and the run is then over."""
        self._brief = brief
        self._record = record
        self._meter = meter
        self._machinery = machinery
        self._finish = finish
        self._result: Result | None = None
        self._closed = False
        self._closing = threading.Lock()

    @property
    def brief(self) -> str:
        """With `start_at` or `fork`, it ends with what has been done so far."""
        parts, parent = [self._brief], self._record.parent
        if given := self._machinery.tools.given if self._machinery else []:
            place = str(self._record.start_at).title() if given[-1].call.given else "there"
            parts += [f"## Already done\n\nGo on from {place}. These commands have been run:"]
            parts += map(toolset.describe, given)
        return "\n\n".join([*parts, parent.hint] if parent and parent.hint else parts)

    @property
    def tools(self) -> list[dict[str, Any]]:
        """The tools' JSON schemas, in OpenAI's form."""
        return toolset.functions(BUILT_IN)

    @property
    def done(self) -> bool:
        return self._meter.stopped is not None

    @property
    def result(self) -> Result:
        if self._result is None:
            raise RuntimeError("An episode has a result once it is closed.")
        return self._result

    def step(self, tool: str, arguments: Mapping[str, Any] | str | None = None) -> Step:
        """Carry out a call, as one turn. `arguments` may be the JSON text that a model wrote.

        A bad name or bad arguments come back as text, as they do to a model.
        """
        parsed, raw = read_arguments({} if arguments is None else arguments)
        try:
            outcome = self._call(ToolCall(tool=str(tool), arguments=parsed, raw_arguments=raw))
        except Stop as stop:
            text = "Submitted." if stop.status == "submitted" else f"The run is over: {stop.reason}"
            return Step(text, (), True)
        images = (outcome.image_url,) if outcome.image_url else ()
        return Step(outcome.text, images, self._meter.at_limit())

    def interrupt(self) -> None:
        """From another thread: kill the running command and all background jobs."""
        if self._machinery is not None:
            with suppress(SandboxError):
                self._machinery.tools.sandbox.interrupt()

    def close(self) -> Result:
        """End the sandbox, and score what is under `outputs/`. Safe to call again."""
        self.__exit__(None, None, None)
        return self.result

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._closing:
            if not self._closed:
                self._closed = True
                self._result = self._finish(error)

    def _call(self, call: ToolCall) -> Outcome:
        self._meter.begin_turn()
        assert self._machinery is not None
        return self._machinery.tools.call(call)


class Run:
    """What `Agent.solve` is handed. The end of the run is an exception that it need not catch."""

    def __init__(self, episode: Episode) -> None:
        assert episode._machinery is not None
        self.brief = episode._brief
        self.track = episode._record.task.track
        self.tier: Tier = episode._record.tier
        self.start_at: Stage = episode._record.start_at or "plan"
        self._episode = episode
        self._machinery = episode._machinery

    def chat(
        self,
        role: str = MAIN_ROLE,
        *,
        system: str = "",
        tools: Sequence[str | Tool] = BUILT_IN,
        brief: bool = True,
    ) -> Chat:
        """A new conversation with the model of `role`. Only one that can see gets `view_image`.

        With `brief`, it opens with the brief, and with what was done before `start_at`.
        """
        from harness.episode.chat import Chat

        machinery = self._machinery
        if role not in machinery.record.agent.models:
            raise ValueError(
                f"The role {role!r} has no model. Give --model, and list it in the agent's `roles`."
            )
        chat = Chat(machinery, role, system, tools)
        if brief:
            chat._say(Message(role=role, kind="brief", text=self.brief))
            chat._hand_over(machinery.tools.given, _HANDOVER.format(stage=self.start_at.title()))
        return chat

    def execute_code(self, language: Language, code: str) -> Outcome:
        """Run code in the sandbox, as a turn of its own."""
        return self._turn(EXECUTE, language=language, code=code)

    def view_image(self, path: str) -> Outcome:
        """Look at a picture in the sandbox, as a turn of its own."""
        return self._turn(VIEW, path=path)

    def submit_results(self) -> NoReturn:
        self._turn(SUBMIT)
        raise AssertionError("a submission always ends the run")

    def _turn(self, tool: str, **arguments: Any) -> Outcome:
        return self._episode._call(ToolCall(tool=tool, arguments=arguments))
