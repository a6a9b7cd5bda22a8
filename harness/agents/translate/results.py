"""Read what another agent told its model of a call: the output, the exit code, a job's name."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from harness.base.secrets import encodable
from harness.episode.history import shortened
from harness.episode.tools import EXECUTE
from harness.records.events import ToolCall, ToolResult

_OUTPUT_CHARACTERS = 20_000
_KILLED = 137
_EDGE = 200
"""A program states the exit code within this many characters of the start or the end."""
_EXIT_CODE = re.compile(
    r"(?:exit[ _]?code|return[ _]?code|exited with(?: code)?)\W{1,4}?(-?\d{1,3})\b", re.I
)
_TRACEBACK = "Traceback (most recent call last):"
_CRASHES = (_TRACEBACK, ": command not found")
_TIMED_OUT = re.compile(r"Command (?:.* )?timed out after")
_RUNNING = re.compile(
    r"^(?:Process running with session ID|Script running with cell ID) (\w+)"
    r"|^Command .{0,120}background (?:with |\()P?ID: (\w+)",
    re.M,
)
_OUTPUT_FIELDS = ("output", "output_head", "output_tail", "stdout", "stderr", "exception_info")
# What each program wraps around a command's own output.
_CODEX = re.compile(
    r"((?:(?:Chunk ID|Exit code|Wall time|Process|Script|Original token).*\n)+)Output:\n?"
)
_GEMINI = re.compile(
    r"Output: (?:\(empty\))?(.*?)"
    r"((?:\n(?:Exit Code|Signal|Background PIDs): [^\n]*)*)\nProcess Group PGID: \d+",
    re.S,
)
_GEMINI_WRAPPING = re.compile(r"\A<untrusted_context>\n|\n</untrusted_context>\Z")
_MINI = re.compile(r"<returncode>(-?\d+)</returncode>\s*<output>\n(.*)</output>", re.S)
_CLAUDE_NOTES = re.compile(
    r"\AExit code \d+\n?|\A\((?:Bash completed with )?no output\)|\n?Shell cwd was reset to .*"
    r"|\s*<system-reminder>(?s:.*)</system-reminder>\s*\Z"
)
_REFUSAL = re.compile(r"<tool_use_error>(.*)</tool_use_error>", re.S)


@dataclass(frozen=True)
class Told:
    """What a program said of one call."""

    output: str = ""
    exit_code: int | None = None
    """None where it stated none."""
    failed: bool | None = None
    """None where its protocol has no such flag."""
    job: str | None = None
    """Its name for a command that it reported as still running."""
    timed_out: bool = False
    refusal: str | None = None
    """Why it did not carry the call out."""

    def then(self, later: Told) -> Told:
        """With what a later look at the same job gave."""
        return replace(
            self,
            output=shortened(self.output + later.output, _OUTPUT_CHARACTERS),
            exit_code=self.exit_code if later.exit_code is None else later.exit_code,
            job=later.job or self.job,
            timed_out=self.timed_out or later.timed_out,
        )

    @property
    def running(self) -> bool:
        return self.job is not None and self.exit_code is None


def read_told(text: str, failed: bool | None = None) -> Told:
    text = encodable(text)
    if refusal := _REFUSAL.match(text):
        return Told(refusal=refusal[1])
    if failed is False:  # so any "exit code 1" is the command's own text
        job = _job(text[:_EDGE])
        return Told("" if job else _CLAUDE_NOTES.sub("", text), failed=False, job=job)
    text = _GEMINI_WRAPPING.sub("", text)
    if text.startswith("Command was automatically cancelled"):
        return Told(text, _KILLED, timed_out=True)
    if header := _CODEX.match(text):
        inner = _from_json(text[header.end() :].strip()) or Told(text[header.end() :])
        stated = Told("", _stated(header[1]), job=_job(header[1]))
        return replace(stated.then(inner), failed=True if "Script failed" in header[1] else failed)
    if gemini := _GEMINI.fullmatch(text):
        return Told(gemini[1], _stated(gemini[2]) or int("Signal" in gemini[2]))
    if mini := _MINI.search(text[: _OUTPUT_CHARACTERS * 5]):
        return Told(mini[2], int(mini[1]))
    if told := _from_json(text):
        return told
    if job := _job(text[:_EDGE]):
        return Told(job=job)
    code = _stated(text[:_EDGE]) or _stated(text[-_EDGE:])
    timed_out = bool(_TIMED_OUT.search(text[:_EDGE]))
    return Told(_CLAUDE_NOTES.sub("", text), code, failed, timed_out=timed_out)


def job_ending(text: str, job: str) -> int | None:
    """The exit code of `job`, if `text` holds a program's notice that it has ended."""
    name = re.escape(job)
    notice = re.search(
        rf"<task-id>{name}</task-id>(?s:.*?)</task-notification>"
        rf"|\[PID {name}\](?s:.*?)(?=\n- \[PID|\Z)",
        text,
    )
    codes = _EXIT_CODE.findall(notice[0]) if notice else []
    return int(codes[-1]) if codes else None


def as_result(call: ToolCall, told: Told) -> ToolResult:
    """Without a stated exit code, it is 1 for a result that is flagged or shows a crash."""
    output = shortened(told.output, _OUTPUT_CHARACTERS)
    if told.refusal is not None:
        return ToolResult(error=shortened(told.refusal, _EDGE * 5))
    if call.tool != EXECUTE:
        return ToolResult(error=output or "it failed") if told.failed else ToolResult(stdout=output)
    code = told.exit_code
    if len(call.original) == 1 and "file_path" in call.original[0].arguments:
        code = int(bool(told.failed))  # what a file says is no exit code
    elif code is None:
        crashed = any(sign in output for sign in _CRASHES)
        code = int(crashed if told.failed is None else told.failed)
    stdout, traceback, rest = output.partition(_TRACEBACK)
    ended_by = "timeout" if told.timed_out and code else None
    return ToolResult.model_validate(
        {"exit_code": code, "stdout": stdout, "stderr": traceback + rest, "ended_by": ended_by}
    )


def _from_json(text: str) -> Told | None:
    """None unless it is a command's result, and not merely JSON that a command printed."""
    with suppress(ValueError, RecursionError, AttributeError):
        fields = json.loads(text)
        stated = fields.get("metadata") or fields
        code = stated.get("returncode", stated.get("exit_code"))
        job = fields.get("session_id")
        parts = [fields[name] for name in _OUTPUT_FIELDS if isinstance(fields.get(name), str)]
        if parts and (isinstance(code, int) or job is not None):
            timed_out = "timed out after" in str(fields.get("exception_info"))
            output = encodable("\n".join(filter(None, parts)))
            ended = isinstance(code, int)
            return Told(
                output, code if ended else None, None, None if ended else str(job), timed_out
            )
    return None


def _stated(text: str) -> int | None:
    found = _EXIT_CODE.search(text)
    return int(found[1]) if found else None


def _job(text: str) -> str | None:
    found = _RUNNING.search(text)
    return found and (found[1] or found[2])
