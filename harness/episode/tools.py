"""The agent's three tools. Every call is recorded, observed and held to the run's limits."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from harness.base.settings import AgentSettings, Gate
from harness.episode.checkup import Checkup
from harness.episode.meter import Meter
from harness.machine.disk import DiskGuard
from harness.observe.observer import Observer
from harness.observe.viewing import as_png, data_url, read_image
from harness.records.conversations import ConversationLog
from harness.records.events import HostUse, Observed, ToolCall, ToolResult
from harness.records.record import SHOWN, RunRecord
from harness.records.trace import Trace
from sandboxes.base import Sandbox, SandboxError
from tracks.core.errors import InvalidOutput

if TYPE_CHECKING:
    from harness.episode.replay import Replay
    from harness.models.client import Model
    from harness.models.reply import ChatMessage, Reply

EXECUTE, VIEW, SUBMIT = "execute_code", "view_image", "submit_results"
BUILT_IN = (EXECUTE, VIEW, SUBMIT)
MAX_CODE_CHARACTERS = 1 << 20
_LANGUAGES = {"python": "python", "python3": "python", "py": "python", "sh": "bash", "bash": "bash"}
_ENDINGS = {
    "timeout": "The command ran out of time and was killed.",
    "memory": "The command ran out of memory and was killed.",
    "pids": "The command started more processes than the sandbox allows.",
    "sandbox_restart": "The sandbox had to be restarted. Files are kept; background jobs are gone.",
    "workspace": "Your files passed the cap on disk space, so your processes were killed. "
    "Delete files before you write more.",
}


@dataclass(frozen=True)
class Outcome:
    """What a tool call gave."""

    call: ToolCall
    result: ToolResult
    image_url: str | None = None
    """For `view_image`: the picture, as a data URL."""

    @property
    def text(self) -> str:
        """The result as a model is shown it."""
        result = self.result
        if result.error is not None:
            return f"Error: {result.error}"
        if result.exit_code is None:
            return result.stdout
        parts = [f"exit_code: {result.exit_code}"]
        parts += [_ENDINGS[result.ended_by]] if result.ended_by else []
        parts += [f"stdout:\n{result.stdout}"] if result.stdout else []
        parts += [f"stderr:\n{result.stderr}"] if result.stderr else []
        return "\n".join(parts)


@dataclass(frozen=True)
class Conversation:
    """A call of a model: the first `length` of `messages` were sent."""

    model: Model
    messages: Sequence[ChatMessage]
    length: int
    tools: Sequence[Mapping[str, Any]] | None
    reply: Reply


@dataclass(frozen=True)
class Machinery:
    """The parts behind an `Episode` that a conversation and the relay work with."""

    record: RunRecord
    settings: AgentSettings
    trace: Trace
    meter: Meter
    tools: Tools
    gate: Gate
    log: ConversationLog
    conversations: dict[str, Conversation] = field(default_factory=dict)
    """Each role's latest."""


class Tools:
    def __init__(
        self, sandbox: Sandbox, observer: Observer, guard: DiskGuard, trace: Trace, meter: Meter
    ) -> None:
        self.sandbox = sandbox
        self._checkup = Checkup(sandbox, guard, meter)
        self.giving = False
        """While True, calls are `baseline`'s, played for `--start-at`."""
        self.given: list[Outcome] = []
        """What was done before the agent took over."""
        self.replay: Replay | None = None
        self._observer = observer
        observer.events.watch_inside(sandbox)
        self._guard = guard
        self._trace = trace
        self._meter = meter
        self._actions = 0
        self._one_at_a_time = threading.Lock()

    def call(self, call: ToolCall) -> Outcome:
        """Carry out a call of the current turn. Raises Stop when the run is over."""
        json.dumps(call.arguments)  # what cannot be recorded is the caller's fault, not ours
        with self._one_at_a_time:  # a user's agent may call from several threads
            return self._call(call)

    def _call(self, call: ToolCall) -> Outcome:
        self._meter.check_time()
        with self.infrastructure():
            call = self.begin(call)
            result, image_url = self._dispatch(call)
            outcome = Outcome(call, self.end(call, result), image_url)
        if self.giving:
            self.given.append(outcome)
        if call.tool == SUBMIT and result.error is None:
            raise self._meter.stop("submitted")
        self._meter.check_time()
        return outcome

    def begin(self, call: ToolCall) -> ToolCall:
        """Number and record a call. A program in the sandbox carries out its own calls."""
        self._actions += 1
        self._checkup.before_action()
        update = {"action": self._actions, "given": self.giving, "arguments": _tidied(call)}
        call = call.model_copy(update=update)
        if self.replay is not None:
            self.replay.wait_for_jobs(self._actions)
            call = self.replay.as_recorded(call)
        return self._trace.append(call)

    def end(self, call: ToolCall, result: ToolResult) -> ToolResult:
        """Record a call's result, and what the observer saw of it."""
        hide = self._trace.redactor.text
        update = {
            "action": call.action,
            "stdout": hide(result.stdout),
            "stderr": hide(result.stderr),
        }
        if self._guard.take_trip():
            update["ended_by"] = "workspace"
        result = result.model_copy(update=update)
        if self.replay is not None:
            result = result.model_copy(update={"differs": self.replay.compare(result)})
        result = self._trace.append(result)
        with self._meter.paused():
            observation = self._observer.collect(call, result)
        self._trace.append(Observed(action=call.action, observation=observation))
        self._checkup.after_action(result, sandbox_idle=self._one_at_a_time.locked())
        if self._guard.used > 2 * self._guard.cap:
            raise self._meter.stop("stopped", "its files took twice the cap on disk space")
        return result

    def forget_events(self) -> None:
        """Give the file events so far to no action: a program's start-up is not its work."""
        self._observer.collect(None, None)

    def answer(self, call: ToolCall, result: ToolResult) -> Outcome:
        """Record a call that the sandbox has no part in."""
        with self._one_at_a_time, self.infrastructure():
            call = self.begin(call)
            return Outcome(call, self.end(call, result))

    def close(self) -> None:
        """End the sandbox, and record what its jobs did after the last action."""
        try:
            if self._meter.stopped is not None and self._meter.stopped.status != "infra_error":
                self._checkup.at_end()
        finally:
            self._observer.events.before_sandbox_stops()
            with suppress(SandboxError):
                self.sandbox.stop()
        self._trace.append(Observed(observation=self._observer.collect(None, None)))

    @contextmanager
    def infrastructure(self) -> Iterator[None]:
        """Whatever fails in here is ours or the machine's, and ends the run unscored."""
        try:
            yield
        except Exception as error:
            raise self._meter.spoil(error) from error

    def _dispatch(self, call: ToolCall) -> tuple[ToolResult, str | None]:
        if call.tool == SUBMIT:
            return ToolResult(stdout="Submitted."), None
        if call.tool not in (EXECUTE, VIEW):
            return ToolResult(error=f"there is no tool {call.tool!r}; use {EXECUTE}."), None
        if call.raw_arguments is not None:
            return ToolResult(error="the arguments were not a JSON object; send them again."), None
        return (self._execute(call), None) if call.tool == EXECUTE else self._view(call)

    def _execute(self, call: ToolCall) -> ToolResult:
        language, code = call.arguments.get("language"), call.arguments.get("code")
        if language != "python" and language != "bash":
            return ToolResult(error='`language` must be "python" or "bash".')
        if not isinstance(code, str) or not code.strip():
            return ToolResult(error="`code` must be the text to run.")
        if len(code) > MAX_CODE_CHARACTERS:
            return ToolResult(error=f"`code` may have {MAX_CODE_CHARACTERS:,} characters at most.")
        timeout = min(self._meter.time_left, self._meter.limits.command_timeout or float("inf"))
        done = self.sandbox.execute(language, code, max(timeout, 0.01), call.action or 0)
        hosts = [HostUse(**dataclasses.asdict(request)) for request in done.hosts]
        return ToolResult(**{**vars(done), "hosts": hosts, "seconds": round(done.seconds, 3)})

    def _view(self, call: ToolCall) -> tuple[ToolResult, str | None]:
        path = call.arguments.get("path")
        if not isinstance(path, str) or not path or "\0" in path:
            return ToolResult(error="`path` must name an image file."), None
        try:
            with self._observer.unobserved():
                png, width, height = as_png(read_image(self.sandbox.spec.places, path))
        except InvalidOutput as error:
            return ToolResult(error=f"cannot show {path}: {error}."), None
        kept = f"{SHOWN}/{hashlib.sha256(png).hexdigest()[:16]}.png"
        (self._trace.path.parent / SHOWN).mkdir(exist_ok=True)
        (self._trace.path.parent / kept).write_bytes(png)
        return ToolResult(stdout=f"{path}: {width} × {height} pixels.", image=kept), data_url(png)


def _tidied(call: ToolCall) -> dict[str, object]:
    """The arguments, with a language's other names made one."""
    language = call.arguments.get("language")
    if call.tool != EXECUTE or not isinstance(language, str):
        return call.arguments
    return {**call.arguments, "language": _LANGUAGES.get(language.strip().lower(), language)}
