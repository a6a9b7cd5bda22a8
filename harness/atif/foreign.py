"""The calls and results of an ATIF step, for the translator that the relay also uses."""

from __future__ import annotations

import re
from dataclasses import replace

from harness.agents.translate.calls import polled_job, translate
from harness.agents.translate.results import Told, as_result, job_ending, read_told
from harness.atif.schema import Call, CallResult
from harness.episode.tools import EXECUTE
from harness.records.events import ToolCall, ToolResult

_FENCE = re.compile(r"^```(?:\w*_)?(bash|sh|python)(?:_\w*)?[ \t]*\n(.*?)^```", re.M | re.S)
_OWN_RESULT = re.compile(
    r"exit_code: -?\d+(?:\n(?!std).*)?(?:\nstdout:\n(?s:(.*?)))?(?:\nstderr:\n(?s:(.*)))?"
)


def fenced_calls(message: str) -> list[Call]:
    """Some agents call no tools: their harness runs the code blocks of each reply."""
    return [
        Call(tool_call_id="", function_name=EXECUTE, arguments={"language": language, "code": code})
        for language, code in _FENCE.findall(message)
    ]


class Actions:
    """Numbers a trajectory's actions, and follows each job to its end."""

    def __init__(self) -> None:
        self._count = 0
        self._jobs: dict[str, tuple[ToolCall, Told]] = {}

    def of(self, given: Call, found: CallResult | None) -> list[ToolCall | ToolResult]:
        """A look at a job gives no action, but a fuller result of the one that started it."""
        theirs = _as_called(given)
        call, polled = translate(theirs), polled_job(theirs)
        if call is None:
            job = polled if polled in self._jobs else next(reversed(self._jobs), None)
            if polled is None or job is None or found is None:
                return []
            return [self._follow(job, _told(found))]
        self._count += 1
        call = call.model_copy(update={"action": self._count})
        if found is None:
            return [call]
        if (told := _told(found)).job is not None:
            self._jobs[told.job] = call, told
        return [call, outcome(call, found).model_copy(update={"action": call.action})]

    def ended_in(self, message: str) -> list[ToolResult]:
        """The results of the jobs whose end the harness tells its model of."""
        codes = {job: job_ending(message, job) for job in self._jobs}
        return [
            self._follow(job, Told("", code)) for job, code in codes.items() if code is not None
        ]

    def _follow(self, job: str, later: Told) -> ToolResult:
        call, told = self._jobs[job]
        self._jobs[job] = call, told.then(later)
        return as_result(*self._jobs[job]).model_copy(update={"action": call.action})


def outcome(call: ToolCall, found: CallResult) -> ToolResult:
    """ATIF has no field for an exit code, so it is read from the output where it is not given."""
    text, extra = found.content, found.extra
    if "exit_code" in extra and extra["exit_code"] is None and text.startswith("Error: "):
        return ToolResult(error=text.removeprefix("Error: "))
    result = as_result(call, _told(found))
    if own := _OWN_RESULT.fullmatch(text):
        result = result.model_copy(update={"stdout": own[1] or "", "stderr": own[2] or ""})
    if extra.get("ended_by") in ("timeout", "memory"):
        result = result.model_copy(update={"ended_by": extra["ended_by"]})
    return result


def _as_called(call: Call) -> ToolCall:
    raw = call.extra.get("raw_arguments")
    return ToolCall(
        call_id=call.tool_call_id,
        tool=call.function_name,
        arguments=dict(call.arguments),
        raw_arguments=raw if isinstance(raw, str) else None,
        given=call.extra.get("given") is True,
    )


def _told(found: CallResult) -> Told:
    told = read_told(found.content, True if found.extra.get("is_error") is True else None)
    code = found.extra.get("exit_code")
    return replace(told, exit_code=code) if isinstance(code, int) else told
