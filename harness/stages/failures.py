"""Whether an action failed, and of what, from its exit and its output."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Literal

from harness.stages.actions import Action
from harness.stages.source import Source

Kind = Literal[
    "timeout",
    "memory",
    "dependency",
    "install",
    "download",
    "device",
    "path",
    "assertion",
    "syntax",
    "crash",
]

_TRACEBACK = re.compile(
    r'^Traceback \(most recent call last\)|^(Syntax|Indentation)Error|^  File ".*", line \d+, in '
    r"|^    [ ~]*\^[~^]*\n\w[\w.]*Error",
    re.M,
)
_EXCEPTION = re.compile(r"^(?:[\w.]+\.)?\w*(?:Error|Exception|Interrupt|Exit)\b.*", re.M)
_INSTALL = re.compile(r"^ERROR: (Could not|No matching|Failed|Invalid req).*|^E: .*", re.M)
_DOWNLOAD = re.compile(
    r"^(curl: \(\d+\)|wget: |fatal: unable to access).*|.*\bERROR 40\d.*"
    r"|^[\w.]*(URLError|HTTPError|ConnectionError|ProxyError|gaierror|NotFoundError: 40\d).*"
    r"|^[\w.]*(Repository|LocalEntry)NotFoundError.*|^OSError: We couldn't connect.*",
    re.M,
)
_NO_COMMAND = re.compile(r"([\w.+-]+): (command )?not found")
_ASKING = frozenset({"nvidia-smi", "nvcc", "tree", "file", "jq", "xxd", "free", "ps", "bc"})
"""An absent one is an answer to a question, or a convenience: nothing failed to be readied."""
_BY_MESSAGE: tuple[tuple[Kind, re.Pattern[str]], ...] = (
    ("memory", re.compile(r"MemoryError|out of memory|Unable to allocate|bad_alloc", re.I)),
    ("dependency", re.compile(r"ModuleNotFoundError|ImportError|No module named")),
    ("device", re.compile(r"CUDA|NVIDIA driver|No space left")),
    ("path", re.compile(r"FileNotFoundError|NotADirectoryError|IsADirectoryError|No such file")),
    ("assertion", re.compile(r"AssertionError")),
    ("syntax", re.compile(r"(Syntax|Indentation)Error")),
)
_HANDLER = re.compile(
    r"^( *)except\b[^\n:]*:(?: *|\n(?:\1 +.*\n)?\1 +)[\w.]+\(f?['\"]([^'\"\n]+)['\"]", re.M
)
_UNREADY = {
    "dependency": "missing_dependency",
    "install": "install_failed",
    "download": "download_failed",
    "device": "resource_unavailable",
}
_MODEL_PATH = re.compile(r"/model|weights|checkpoint|\.(pth?|npz|ckpt|safetensors|onnx)\b")
_UNLOADABLE = re.compile(
    r"state_dict|not a file in the archive|UnpicklingError|allow_pickle|BadZipFile|SafetensorError"
)
_MAX_OUTPUT = 40_000
_MAX_MESSAGE = 160


@dataclass(frozen=True)
class Failure:
    kind: Kind
    message: str
    caught: bool = False
    """By the code's own handler, around a prediction."""

    @property
    def unready(self) -> str | None:
        """The kind of E2, where the message alone tells."""
        if self.caught and self.kind == "path":
            return None
        if self.kind == "path" and _MODEL_PATH.search(self.message):
            return "model_not_loaded"
        if self.kind == "path" and re.search(r"\b(data|public)/", self.message):
            return "data_not_read"
        return _UNREADY.get(self.kind)

    @property
    def is_of_loading(self) -> bool:
        return bool(_UNLOADABLE.search(self.message))


def diagnose(action: Action, logged: str, predicts: bool) -> Failure | None:
    """A pipe or a later command can hide a crash's exit status, so the output counts too.

    `logged` is what later actions printed from its log.
    """
    result, source = action.result, action.source
    if result is None or not action.executes:
        return None
    if result.ended_by == "timeout" or result.exit_code == 124:
        return Failure("timeout", "it ran out of time")
    if result.ended_by == "memory" or result.exit_code == 137:
        return Failure("memory", "it ran out of memory")
    output = "\n".join(
        line[:400] for line in f"{action.output}\n{logged}"[-_MAX_OUTPUT:].split("\n")
    )
    if source.installs and (found := _INSTALL.search(output)):
        return Failure("install", _short(found[0]))
    if (source.fetches or source.runs) and (found := _DOWNLOAD.search(output)):
        return Failure("download", _short(found[0]))
    raised = _TRACEBACK.search(output) or (result.exit_code and _EXCEPTION.search(output))
    if raised and (source.runs or result.exit_code):
        return _from_message((_EXCEPTION.findall(output) or ["an exception"])[-1])
    if predicts and (line := _from_handler(source, output)):
        return replace(_from_message(line), caught=True)
    absent = (found for found in _NO_COMMAND.finditer(output) if found[1] not in _ASKING)
    if found := next(absent, None):
        return Failure("dependency", _short(found[0]))
    return _from_exit(result.exit_code, source, output)


def _from_handler(source: Source, output: str) -> str | None:
    """A line of the output that is the message of one of the code's exception handlers."""
    for _, message in _HANDLER.findall(source.text)[:20]:
        pieces = [piece.strip() for piece in re.split(r"\{[^}]*\}|%\w", message)]
        if not re.search(r"[^\W\d]{3}", "".join(pieces)):
            continue
        for line in output.splitlines():
            if all(piece in line for piece in pieces) and line.strip() not in source.literal:
                return line
    return None


def _from_message(message: str) -> Failure:
    kinds = [kind for kind, pattern in _BY_MESSAGE if pattern.search(message)]
    return Failure(kinds[0] if kinds else "crash", _short(message))


def _from_exit(status: int | None, source: Source, output: str) -> Failure | None:
    """`grep` without a match and `ls` of nothing also exit with a status, and are no failures."""
    last = output.strip().rpartition("\n")[2]
    if not status or re.match(r"(ls|cat|grep|head|tail|find|wc|du|bash|sh): ", last):
        return None
    if status == 1 and re.search(r"\b(grep|which|diff|cmp)\b[^\n;]*$", source.command.strip()):
        return None
    message = _short(last) or f"exit status {status}"
    if source.installs or source.fetches:
        return Failure("install" if source.installs else "download", message)
    if source.runs:
        return Failure("assertion" if source.has(r"\b(exit|die)\b") else "crash", message)
    return None


def _short(text: str) -> str:
    return "".join(letter for letter in text.strip() if letter.isprintable())[:_MAX_MESSAGE]
