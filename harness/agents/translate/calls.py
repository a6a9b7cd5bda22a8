"""Say another agent's tool call in our three tools, which are all that the graders read."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from harness.episode.history import shortened
from harness.episode.tools import EXECUTE, MAX_CODE_CHARACTERS, SUBMIT, VIEW
from harness.records.events import OriginalCall, ToolCall
from harness.records.paths import is_picture

Arguments = Mapping[str, Any]
_Ours = tuple[str, dict[str, Any]]
_SHELLS = ("bash", "sh", "zsh")
_FINISHES = (SUBMIT, "submit", "finish", "mark_task_complete", "task_complete", "final_answer")
_FINISHING_COMMAND = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"  # mini-swe-agent's
_WRITES = ("write", "write_file", "create_file", "create")
_EDITS = ("edit", "multiedit", "edit_file", "replace", "str_replace", "insert")
_READS = ("read", "read_file", "view")
_LISTS = ("ls", "list_dir", "list_directory", "glob")
_SEARCHES = ("grep", "grep_files", "grep_search", "search_file_content")
_POLLS = ("write_stdin", "wait", "taskoutput", "bashoutput", "read_background_output")
_BOOKKEEPING = (
    *("todowrite", "write_todos", "update_plan", "update_topic", "task_tracker", "think"),
    *("taskcreate", "taskupdate", "taskget", "tasklist", "reportfindings", "enter_plan_mode"),
    *("taskstop", "killshell", "sleep", "schedulewakeup", "list_background_processes"),
    *("toolsearch", "tool_search", "skill", "activate_skill", "enterplanmode", "exitplanmode"),
    *("agent", "task", "workflow", "listagents", "sendmessage", "invoke_agent", "spawn_agent"),
    *("wait_agent", "list_agents", "send_message", "followup_task", "interrupt_agent"),
    *("complete_task", "list_agent_models", "send_message_to_user_async"),
)
_JOB_OUTPUT = re.compile(r"/tasks/(\w+)\.output$")  # where Claude Code keeps a job's output
_PATCHED = re.compile(
    r"^\*\*\* (Add|Update|Delete) File: (.+)\n?((?:(?!\*\*\* \w+ File).*\n?)*)", re.M
)
_TOKEN = re.compile(
    r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`(?:\\.|[^`\\])*`|//[^\n]*|\w+|\S""", re.S
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))", re.S)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}


def translate(call: ToolCall) -> ToolCall | None:
    """None for what is no action: a to-do list, the start of a sub-agent, a wait for a job.

    A tool that is not known keeps its name.
    """
    if call.raw_arguments is not None:
        return call
    if _name(call) == "exec" and "input" in call.arguments:
        inner = [found for one in _inner_calls(call) if (found := translate(one))]
        ours = joined(inner) if inner else None
        said = (ours.tool, ours.arguments) if ours else None
    elif _name(call) in _BOOKKEEPING or polled_job(call) is not None:
        said = None
    else:
        said = _ours(_name(call), call.arguments) or (call.tool, call.arguments)
    if said is None:
        return None
    if said == (call.tool, call.arguments):
        return call
    original = (OriginalCall(tool=call.tool, arguments=call.arguments),)
    return call.model_copy(update={"tool": said[0], "arguments": said[1], "original": original})


def polled_job(call: ToolCall) -> str | None:
    """For a call that waits for a job or reads its output, the job's name; empty if unsaid."""
    name, given = _name(call), call.arguments
    if name == "exec":
        polled = [polled_job(inner) for inner in _inner_calls(call)]
        return polled[0] if polled and None not in polled else None
    if name in _POLLS:
        keys = ("session_id", "cell_id", "task_id", "bash_id", "pid")
        return next((str(given[key]) for key in keys if key in given), "")
    found = _JOB_OUTPUT.search(_text(given, "file_path") or "")
    return found[1] if found and name in _READS else None


def joined(calls: Sequence[ToolCall]) -> ToolCall:
    """Translated calls as one action, for where nothing tells which of them touched a file."""
    if len(calls) == 1:
        return calls[0]
    original = tuple(one for call in calls for one in originals(call))
    _, arguments = _code("\n".join(map(as_bash, calls)))
    return ToolCall(call_id=calls[0].call_id, tool=EXECUTE, arguments=arguments, original=original)


def originals(call: ToolCall) -> tuple[OriginalCall, ...]:
    return call.original or (OriginalCall(tool=call.tool, arguments=call.arguments),)


def as_bash(call: ToolCall) -> str:
    """A translated call as a script. One that is not known is a comment."""
    code = str(call.arguments.get("code"))
    if call.tool == EXECUTE and call.raw_arguments is None:
        return _fed("python -", code) if call.arguments.get("language") == "python" else code
    if call.tool == VIEW and "path" in call.arguments:
        return f"cat {shlex.quote(str(call.arguments['path']))}"
    return f"# {call.tool!r} {call.raw_arguments or call.arguments!r}"


def _name(call: ToolCall) -> str:
    return call.tool.lower().rpartition("__")[2]


def _inner_calls(call: ToolCall) -> list[ToolCall]:
    found = calls_in_script(_text(call.arguments, "input") or "")
    return [ToolCall(tool=tool, arguments=given) for tool, given in found if tool != "exec"]


def _ours(name: str, given: Arguments) -> _Ours | None:
    if name in _FINISHES:
        return SUBMIT, {}
    if name == "apply_patch":
        patch = _text(given, "input", "patch", "command") or ""
        return _code(
            _in_folder(given, "".join(_patched(*f) for f in _PATCHED.findall(patch)) or ":")
        )
    path = _text(given, "file_path", "path", "absolute_path", "filePath")
    folder = path or _text(given, "dir_path") or "."
    if name in _LISTS:
        return _code(f"ls {shlex.quote(folder)}")
    if name in _SEARCHES:
        return _code(shlex.join(["grep", "-r", _text(given, "pattern") or "", folder]))
    operation = given.get("command")  # one editor tool often does all three
    name = operation if path and operation in (*_READS, *_WRITES, *_EDITS) else name
    if path and (name == VIEW or (name in _READS and is_picture(path))):
        return VIEW, {"path": path}
    if path and name in _READS:
        return _code(f"cat {shlex.quote(path)}")
    text = _text(given, "content", "file_text", "new_string", "new_str", "newString")
    if path and (text is not None or name in (*_WRITES, *_EDITS)):
        # An edit is said as adding its new text. The trace's snapshot has the file as it became.
        return _code(_fed(f"cat {'>>' if name in _EDITS else '>'} {shlex.quote(path)}", text or ""))
    return _command(name, given)


def _command(name: str, given: Arguments) -> _Ours | None:
    code = _text(given, "code", "command", "cmd", "keystrokes", "raw_action", "script")
    if code is None:
        return None
    if code.strip() == _FINISHING_COMMAND:
        return SUBMIT, {}
    language = str(given.get("language") or "").lower()
    shell = language in _SHELLS or "bash" in name or "shell" in name
    if language.startswith("py") or "python" in name or ("code" in given and not shell):
        return _code(code, "python")
    return _code(_in_folder(given, code))


def _in_folder(given: Arguments, code: str) -> str:
    folder = _text(given, "workdir", "dir_path")
    return f"cd {shlex.quote(folder)}\n{code}" if folder and folder != "." else code


def _patched(kind: str, path: str, lines: str) -> str:
    path = shlex.quote(path.strip())
    if kind == "Delete":
        return f"rm {path}\n"
    added = "\n".join(line[1:] for line in lines.split("\n") if line.startswith("+"))
    return _fed(f"cat {'>' if kind == 'Add' else '>>'} {path}", added)


def _fed(command: str, text: str) -> str:
    end = "EOF" + "_" * max((len(run) + 1 for run in re.findall(r"EOF(_*)", text)), default=0)
    return f"{command} <<'{end}'\n{text.rstrip()}\n{end}\n"


def _code(code: str, language: str = "bash") -> _Ours:
    return EXECUTE, {"language": language, "code": shortened(code, MAX_CODE_CHARACTERS)}


def _text(given: Arguments, *keys: str) -> str | None:
    for key in keys:
        value = given.get(key)
        if isinstance(value, str):
            return value
        if isinstance(value, list) and value:
            words = [str(word) for word in value]
            return words[2] if words[1:-1] in (["-c"], ["-lc"]) else shlex.join(words)
    return None


def calls_in_script(script: str) -> list[tuple[str, dict[str, str]]]:
    """Each `tools.NAME(...)`, with its arguments. One that is no object is called `input`."""
    tokens = [token for token in _TOKEN.findall(script) if not token.startswith("//")]
    constants: dict[str, str] = {}
    calls: list[tuple[str, dict[str, str]]] = []
    depth = 0
    for index, token in enumerate(tokens):
        before = ["", "", "", *tokens[max(index - 3, 0) : index]][-3:]
        value = _literal(token) or constants.get(token)
        if token == "(" and before[:2] == ["tools", "."]:
            calls.append((before[2], {}))
            depth = 1
        elif depth and token in ("(", ")"):
            depth += 1 if token == "(" else -1
        elif value is None:
            continue
        elif before[2] == "=":
            constants[before[1]] = value
        elif depth == 1:  # a name alone in an object stands for itself, as in `{cmd}`
            key = {":": before[1].strip("\"'"), "(": "input"}.get(before[2], token)
            if tokens[index + 1 : index + 2] != [":"]:
                calls[-1][1].setdefault(key, value)
    return calls


def _literal(token: str) -> str | None:
    if token.isdecimal():
        return token
    if len(token) < 2 or token[0] not in "\"'`":
        return None
    text = _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else _ESCAPED.get(m[2], m[2]), token)
    return text[1:-1].encode("utf-16", "surrogatepass").decode("utf-16", "replace")
