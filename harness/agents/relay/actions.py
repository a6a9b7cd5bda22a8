"""Record the calls that a program carries out itself, as actions like those of our designs."""

from __future__ import annotations

import dataclasses
import re
import time
from collections.abc import Sequence

from harness.agents.relay.asking import BLIND
from harness.agents.relay.lookout import Lookout
from harness.agents.relay.protocol import Question, text_of
from harness.agents.translate.calls import as_bash, joined, originals, polled_job, translate
from harness.agents.translate.results import Told, as_result, job_ending, read_told
from harness.base.errors import InfraError
from harness.base.stored import Stored
from harness.episode.tools import EXECUTE, SUBMIT, VIEW, Machinery
from harness.records.events import HostUse, ToolCall, ToolResult
from sandboxes.base import CommandResult

_UNREPORTED = "[relay] The program reported no result."
_LINE_NUMBER = re.compile(r"^ *\d+\t", re.M)  # as Claude Code shows a job's output
_LOG_SECONDS = 5.0
"""How long Codex may take to log a command that it has announced as done."""


class Announcement(Stored):
    """What Codex tells a hook."""

    hook_event_name: str
    tool_name: str
    tool_use_id: str
    tool_input: dict[str, object]
    tool_response: str = ""
    cwd: str = ""


@dataclasses.dataclass(eq=False)
class _Action:
    call: ToolCall
    ids: tuple[str, ...]
    """Of the calls whose results are awaited. Empty for fenced blocks: the next message has it."""
    pictures: Sequence[tuple[str, ToolCall]] = ()
    """Viewed in the same reply. Each becomes an action once this one has ended."""
    started: float = dataclasses.field(default_factory=time.monotonic)
    told: Told | None = None
    recorded: ToolResult | None = None


class Actions:
    """One action is open at a time, and gets the file events until it ends.

    A command that is still running stays open while the program only waits for it. If another
    action comes first, it goes on as a background job, and a second result gives its true end.
    Any method may raise Stop.
    """

    def __init__(self, machinery: Machinery, lookout: Lookout | None, blind: bool) -> None:
        self._machinery, self._tools = machinery, machinery.tools
        self._lookout, self._blind = lookout, blind
        self._open: _Action | None = None
        self._awaited: dict[str, _Action] = {}
        self._announced: dict[str, _Action] = {}
        self._jobs: dict[str, _Action] = {}
        self._polls: dict[str, _Action] = {}
        self._pictures: dict[str, Told] = {}
        self.any = False

    @property
    def busy(self) -> bool:
        """Whether a call is being carried out, and has not been left to run on."""
        return self._open is not None and self._open.told is None

    def hand_out(self, calls: Sequence[tuple[str, ToolCall]], offered: set[str]) -> None:
        """`calls` are those of one reply, each with the id by which the program knows it."""
        acting = []
        for call_id, call in calls:
            if offered and (call.tool not in offered or call.raw_arguments is not None):
                self._refuse(call)
            elif (job := polled_job(call)) is not None and self._jobs:
                self._polls[call_id] = self._jobs.get(job) or [*self._jobs.values()][-1]
            elif (ours := translate(call)) is not None and ours.tool != SUBMIT:
                acting.append((call_id, ours))
        if acting:
            main = [pair for pair in acting if pair[1].tool != VIEW] or acting[:1]
            ids = tuple(call_id for call_id, _ in main if call_id)
            action = self._begin(joined([call for _, call in main]), ids)
            action.pictures = [pair for pair in acting if pair not in main]
            self._awaited |= dict.fromkeys(ids, action)

    def take_results(self, question: Question) -> None:
        """A request without them is an aside or a sub-agent's, and leaves the action open."""
        messages = question.messages
        texts = {m["tool_call_id"]: m["content"] for m in messages if "tool_call_id" in m}

        def told(call_id: str) -> Told:
            return read_told(text_of(texts[call_id]), question.failed.get(call_id))

        for action in {self._awaited[key]: None for key in self._awaited if key in texts}:
            self._pictures = {key: told(key) for key, _ in action.pictures if key in texts}
            self._update(action, _together([told(key) for key in action.ids if key in texts]))
            for key in action.ids:
                del self._awaited[key]
        for key in [key for key in self._polls if key in texts]:
            action = self._polls.pop(key)
            later = told(key)
            later = dataclasses.replace(later, output=_LINE_NUMBER.sub("", later.output))
            self._update(action, (action.told or Told()).then(later))
        replied = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        news = [text_of(m["content"]) for m in messages[replied[-1] + 1 :]] if replied else []
        for job, action in list(self._jobs.items()):
            code = job_ending("\n".join(news), job)
            if action.told and action.told.running and code is not None:
                self._update(action, action.told.then(Told("", code)))
        if self._open is not None and not self._open.ids and len(news) == 1:
            self._update(self._open, read_told(news[0]))

    def announce(self, event: Announcement) -> None:
        """Codex's calls may be computed by a script, so its hooks tell of them."""
        key = event.tool_use_id
        if event.hook_event_name == "PreToolUse":
            call = ToolCall(call_id=key, tool=event.tool_name, arguments=event.tool_input)
            if event.tool_name in ("Bash", "apply_patch") and not event.cwd.endswith("/workspace"):
                call = call.model_copy(
                    update={"arguments": call.arguments | {"workdir": event.cwd}}
                )
            if (ours := translate(call)) is not None and ours.tool in (EXECUTE, VIEW):
                self._announced[key] = self._begin(ours, (key,))
        elif (action := self._announced.get(key)) is not None:
            deadline = time.monotonic() + _LOG_SECONDS
            while event.tool_name == "Bash" and time.monotonic() < deadline:
                self.read_log()
                if action.told and not action.told.running:
                    return
                time.sleep(0.01)
            shown = event.tool_response if action.call.tool == EXECUTE else ""
            self._update(action, read_told(shown))

    def read_log(self) -> None:
        if self._lookout is None:
            return
        with self._tools.infrastructure():
            for ended in self._lookout.ended():
                if ended.id not in self._announced:
                    raise InfraError("Codex ran a command that its hook did not announce.", "relay")
                self._update(self._announced[ended.id], Told(ended.output, ended.exit_code))

    def settle(self, said: str) -> None:
        """Codex has gone on. It announces no failure, so a call without an end has failed or runs.

        `said` is the latest result that it gave its model.
        """
        self.read_log()
        if (action := self._open) is None:
            return
        if originals(action.call)[0].tool != "Bash":
            self._update(action, Told(refusal=read_told(said).output or "it failed"))
        else:
            self._update(action, (action.told or Told(job="")).then(Told(read_told(said).output)))

    def close(self, done: CommandResult, timed_out: bool) -> None:
        """End the open action with the program."""
        if (action := self._open) is None:
            return
        result = as_result(action.call, action.told or Told())
        if timed_out and action.call.tool == EXECUTE:
            result = result.model_copy(update={"exit_code": 137, "ended_by": "timeout"})
        elif action.told is None and action.call.tool == EXECUTE:
            result = ToolResult(
                exit_code=done.exit_code, stderr=_UNREPORTED, ended_by=done.ended_by
            )
        self._end(action, result.model_copy(update={"hosts": _hosts(done)}))

    def record_whole(self, command: str, done: CommandResult) -> None:
        """The program itself as one action."""
        call = ToolCall(tool=EXECUTE, arguments={"language": "bash", "code": command})
        result = ToolResult(**{**vars(done), "hosts": _hosts(done), "background": ()})
        self._end(self._begin(call, ()), result)

    @property
    def is_open(self) -> bool:
        return self._open is not None

    def _refuse(self, call: ToolCall) -> None:
        why = "there is no such tool." if call.raw_arguments is None else "its arguments were bad."
        self._end(self._begin(call, (), readable=False), ToolResult(error=why))

    def _begin(self, call: ToolCall, ids: tuple[str, ...], readable: bool = True) -> _Action:
        if (earlier := self._open) is not None:
            unknown = Told(_UNREPORTED, job="")
            self._end(earlier, as_result(earlier.call, earlier.told or unknown))
        if readable and call.tool not in (EXECUTE, VIEW):  # it may do anything, so it is code
            arguments = {"language": "bash", "code": as_bash(call)}
            said = {"tool": EXECUTE, "arguments": arguments, "original": originals(call)}
            call = call.model_copy(update=said)
        with self._tools.infrastructure():
            if self._lookout is not None and not self.any:
                self._lookout.jobs(0, finished=True)
                self._tools.forget_events()
            self._open, self.any = _Action(self._tools.begin(call), ids), True
        return self._open

    def _update(self, action: _Action, told: Told) -> None:
        if self._blind and action.call.tool == VIEW:
            told = Told(refusal=BLIND)
        action.told = told
        if told.job:
            self._jobs[told.job] = action
        result = as_result(action.call, told)
        if action.recorded is not None:
            kept = {
                name: getattr(action.recorded, name)
                for name in ("action", "background", "busy", "hosts")
            }
            seconds = round(time.monotonic() - action.started, 3)
            with self._tools.infrastructure():
                self._machinery.trace.append(result.model_copy(update=kept | {"seconds": seconds}))
        elif not told.running:
            self._end(action, result)

    def _end(self, action: _Action, result: ToolResult) -> None:
        self._open = None
        finished = action.told is not None and not action.told.running
        with self._tools.infrastructure():
            jobs = self._lookout.jobs(action.call.action or 0, finished) if self._lookout else {}
            hosts = [HostUse(**vars(host)) for host in self._tools.sandbox.take_hosts()]
            seen = {
                "seconds": result.seconds or round(time.monotonic() - action.started, 3),
                **jobs,
                "hosts": (*result.hosts, *hosts),
            }
            action.recorded = result.model_copy(update=seen | {"action": action.call.action})
            self._tools.end(action.call, action.recorded)
        for key, call in action.pictures:
            self._update(self._begin(call, (key,)), self._pictures.get(key, Told()))


def _together(parts: Sequence[Told]) -> Told:
    """The results of one reply's calls. The first failure stands for all."""
    if len(parts) == 1:
        return parts[0]
    failing = next((part for part in parts if part.exit_code or part.failed), parts[-1])
    output = "\n".join(part.refusal or part.output for part in parts)
    return dataclasses.replace(failing, output=output, refusal=None)


def _hosts(done: CommandResult) -> tuple[HostUse, ...]:
    return tuple(HostUse(**vars(request)) for request in done.hosts)
