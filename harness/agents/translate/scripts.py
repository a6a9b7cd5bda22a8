"""The calls in one of Codex's `exec` scripts, which are JavaScript, as far as literals say them."""

from __future__ import annotations

import re

_TOKEN = re.compile(
    r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`(?:\\.|[^`\\])*`|//[^\n]*|\w+|\S""", re.S
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))", re.S)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}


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
