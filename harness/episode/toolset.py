"""The tools as a model is told of them: as functions, or as fenced code blocks."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from harness.episode.history import shortened
from harness.episode.tools import EXECUTE, SUBMIT, VIEW, Outcome
from harness.records.events import ToolCall

_DESCRIBED_CHARACTERS = 6000
_FUNCTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    EXECUTE: (
        "Run code in the sandbox as a fresh process, and get its exit code and output.",
        {"language": {"type": "string", "enum": ["python", "bash"]}, "code": {"type": "string"}},
    ),
    VIEW: ("Look at a PNG or JPEG file in the sandbox.", {"path": {"type": "string"}}),
    SUBMIT: ("Submit `outputs/` for scoring. This ends the run.", {}),
}
_BLOCKS = {
    EXECUTE: "To run code, put it in a fenced block marked `python` or `bash`. Every such block "
    "is run, and you are shown its exit code and output. Write one block per reply.",
    VIEW: f"To look at an image, put its path in a fenced block marked `{VIEW}`.",
    SUBMIT: f"To submit, write an empty fenced block marked `{SUBMIT}`.",
}
_OPENING = re.compile(r"( *)(`{3,}|~{3,})[ \t]*([\w-]*)[ \t]*")
_LANGUAGES = {
    **dict.fromkeys(("python", "python3", "py"), "python"),
    **dict.fromkeys(("bash", "sh", "shell", "mswea_bash_command"), "bash"),
}


@dataclass(frozen=True)
class Tool:
    """A tool of an agent's own. `function` runs outside the sandbox."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    """A JSON schema for each argument, by its name. All are required."""
    function: Callable[..., str]
    """It gets the arguments by name, and returns what the model is shown."""


def functions(tools: Sequence[str | Tool]) -> list[dict[str, Any]]:
    def function(name: str, description: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        schema = {"type": "object", "properties": deepcopy(dict(fields)), "required": list(fields)}
        described = {"name": name, "description": description, "parameters": schema}
        return {"type": "function", "function": described}

    return [
        function(tool, *_FUNCTIONS[tool])
        if isinstance(tool, str)
        else function(tool.name, tool.description, tool.parameters)
        for tool in tools
    ]


def block_instructions(names: Sequence[str]) -> str:
    return " ".join(_BLOCKS[name] for name in names)


def as_block(call: ToolCall) -> str:
    body = str(call.arguments.get("code") or call.arguments.get("path") or "")
    mark = call.arguments.get("language", "") if call.tool == EXECUTE else call.tool
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    return f"{fence}{mark}\n{body}\n{fence}"


def describe(outcome: Outcome) -> str:
    """An action and its result, for a model that did not take it."""
    action = shortened(as_block(outcome.call), _DESCRIBED_CHARACTERS)
    return f"{action}\n{shortened(outcome.text, _DESCRIBED_CHARACTERS)}"


def calls_in(text: str, role: str) -> tuple[ToolCall, ...]:
    """The calls that closed blocks make. What a model thinks aloud is not run."""
    calls = []
    for mark, body in _blocks(text.rpartition("</think>")[2]):
        if mark == SUBMIT or (mark in ("", *_LANGUAGES) and body.strip("() \n") == SUBMIT):
            calls.append(ToolCall(role=role, tool=SUBMIT))
        elif mark == VIEW:
            calls.append(ToolCall(role=role, tool=VIEW, arguments={"path": body.strip()}))
        elif mark in _LANGUAGES:
            arguments = {"language": _LANGUAGES[mark], "code": body}
            calls.append(ToolCall(role=role, tool=EXECUTE, arguments=arguments))
    return tuple(calls)


def _blocks(text: str) -> list[tuple[str, str]]:
    """A marked fence within a block opens an inner one, as in a script that writes Markdown."""
    blocks: list[tuple[str, str]] = []
    opening, lines, depth = None, [""], 0
    for line in text.replace("\r\n", "\n").split("\n"):
        fence = _OPENING.fullmatch(line)
        if opening is None:
            opening, lines, depth = fence, [], 1
            continue
        if fence and fence[2].startswith(opening[2]):
            depth += 1 if fence[3] else -1
        if depth:
            lines.append(line.removeprefix(opening[1]))
        else:
            blocks.append((opening[3].lower(), "\n".join(lines)))
            opening = None
    return blocks
