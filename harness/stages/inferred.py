"""Without file events: the files that an action's text and output suggest it opened and wrote."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from harness.records import paths
from harness.records.record import TaskRecord
from harness.stages.source import Source, locate

STAND_INS = tuple(f"case-{number}" for number in range(10))
"""The cases of a task that is not known."""

_OPENS = (
    r"load\w*\(|open\b|read\w*\(|copy"
    r"|\b(?:cat|head|tail|cp|mv|grep|sort|jq|awk|sed|rsync|paste|cut|od)\b"
)
_LOADS = r"sys\.path|weights|pretrained|spec_from|torch\.\w*\.?load"
_SAVES = (
    r"save\w*\(|dump\(|write\w*\(|to_filename|tofile|['\"](?:wb?|>)['\"]|\b(?:cp|mv|rsync)\b|copy"
)
_REDIRECT = re.compile(r"(?:(?<![-=<>])>>?|\btee(?: -a)?) *['\"]?([\w$~./{}-]*\w\.[a-z]\w*)")
_SAVED = re.compile(
    r"(?:save\w*\(|Path\((?=[^)]*\)\.write)|open\((?=[^)]*['\"][wa]b?['\"])|sed -i.* )"
    r"f?['\"]?([\w$~./-]*\w\.[a-z]\w*)"
)
_LISTS = r"(?:cases|ids|files|paths|dirs|(?:listdir|iterdir|glob)\(.*\))"
_SLICE = re.compile(rf"{_LISTS}\)*\[(-?\d*)(:?)(-?\d*)\]", re.I)
_LIMIT = re.compile(
    r"(?:--(?:limit|n|max[\w-]*|first)[ =\"',]+|\b(?:LIMIT|N)="
    r"|DATA_DIR[^;\n]*\| *head -(?:n ?)?)(\d+)"
)
_MOVES = re.compile(r"\b(?:cp|mv|rsync)\b[^;\n]* ['\"]?outputs")
_PILOT = "workspace/pilot"
_STARTS = re.compile(r"\b(?:python[\d.]*|perl|bash|sh) +(?:-m +)?(\w[\w./-]*)[^;&|\n]*")
_RANGE = re.compile(r"([\w-]*)[{\[](\d+)(?:\.\.|-)(\d+)[}\]]")
_TRIAL = re.compile(r"pilot|smoke|trial|make try|\btest\b|dry-run", re.I)


@dataclass
class Guess:
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    read_back: set[str] = field(default_factory=set)


class Guesser:
    """Take each action in turn."""

    def __init__(self, task: TaskRecord) -> None:
        self._task = task
        self._index = paths.CaseIndex(task.cases or STAND_INS)
        self._latest: set[str] = set()
        """The cases' files that were written last."""

    def guess(
        self, source: Source, output: str, known: set[str], written: set[str] | None
    ) -> Guess:
        """`known` are the files written so far, and `written` this action's, if they were seen."""
        found, case_of = Guess(), self._index.of
        tried = _tried_first(source, self._task)
        few = [] if tried else chosen_cases(source, self._task)
        cases = few or self._printed_cases(source, "" if tried else output)
        opens = source.has(_OPENS)
        if source.predicts or (source.runs and source.names_models and source.has(_LOADS)):
            found.read.add(_weights(source, self._task))
        elif source.names_models and opens and not source.runs:
            found.read.add("models/?/model.py")
        named = set(_named(source, known)) if opens else set()
        earlier = {path for path in named if case_of(path)}
        # A pass's folder is often not spelt out, so a look at any such file is at its results.
        if opens and not earlier and (self._names_result(source) or _MOVES.search(source.command)):
            earlier = self._latest
        makes = source.predicts or bool(source.filters and source.names_data)
        if written is None and "Traceback (most recent call last)" not in output:
            targets = (*_REDIRECT.findall(source.command), *_SAVED.findall(source.text))
            found.written = set(map(locate, targets))
            if folder := _destination(source, self._task, makes):
                name = self._task.output_file or "result"
                found.written |= {f"{folder}/{case}/{name}" for case in cases}
                found.written |= {f"{_PILOT}/{case}/{name}" for case in tried}
        wrote = found.written | (written or set())
        made = {path for path in wrote if case_of(path)}
        if source.predicts or (source.names_data and opens):
            name = "image" if source.runs or source.has(r"\bcp\b") else "input.json"
            found.read |= {f"data/{case}/{name}" for case in set(map(case_of, made)) or cases}
        if not (source.predicts or (made and source.names_data and (makes or earlier & made))):
            found.read |= earlier
        found.read |= {path for path in named - wrote if not case_of(path)}
        reloads = source.has(rf"(load|read)\w*\([^\n]*{re.escape(self._task.output_file or '/')}")
        if reloads or re.search(r"\b(?:cat|head|tail) [^<>]*/", source.command):
            found.read_back = wrote
        self._latest = made or self._latest
        return found

    def _printed_cases(self, source: Source, output: str) -> list[str]:
        """Those that its output names, if they are few and it was not cut; else all."""
        cases = self._index.cases
        ids = cases.intersection(re.findall(r"[\w-]+", output))
        cut = source.detaches or re.search(r"\b(head|tail|grep|cat)\b", source.command)
        few = 0 < len(ids) <= len(cases) / 2 and not cut and "outputs" not in source.command
        return sorted(ids if few and source.scripts else cases)

    def _names_result(self, source: Source) -> bool:
        stem, _, suffix = self._task.output_file.partition(".")
        if not suffix or stem + "." in source.text:
            return source.has(r"outputs|pilot") or bool(suffix)
        others = re.sub(
            r"(?m)^.*(DATA_DIR|MODELS_DIR|/data|/models|input|image|question).*$", "", source.text
        )
        return f".{suffix}" in others


def chosen_cases(source: Source, task: TaskRecord) -> list[str]:
    """The few cases that the text picks out, by id, slice or limit; none if it picks none."""
    cases = sorted(task.cases or STAND_INS)
    ids = set(re.findall(r"[\w-]+", source.command)).intersection(cases)
    for stem, first, last in _RANGE.findall(source.command):  # case_00{1..3}, case_00[1-3]
        rests = ((case, case.removeprefix(stem)) for case in cases if stem)
        ids |= {
            case for case, n in rests if len(n) == len(last) and first.zfill(len(n)) <= n <= last
        }
    if limit := _LIMIT.search(source.command):
        return cases[: int(limit[1])]
    if ids or (not task.cases and re.search(r"case_?\d", source.command)):
        return sorted(ids) or cases[:1]
    # A script that takes its cases as arguments often holds a slice that is not in use.
    takes = source.scripts and source.has(r"argv|argparse")
    for start, colon, end in _SLICE.findall(source.command if takes else source.text)[-1:]:
        low, high = (int(edge) if edge else None for edge in (start, end))
        return cases[low:high] if colon else cases[low:][:1]
    if re.search(r"cases\[:[a-z]", source.text) and not takes:
        return cases[:1]
    if span := re.search(r"\.(?:py|sh) (\d+) (\d+)\b", source.command):
        return cases[int(span[1]) : int(span[2])]
    if (last := re.search(r"\.py (\d+)\s*(?:$|[;&|])", source.command)) and source.has(r"\[: ?\w"):
        return cases[: int(last[1])]
    trial = source.scripts and _TRIAL.search(source.command) and "outputs" not in source.command
    return cases[: min(2, len(cases) // 2)] if trial else []


def _tried_first(source: Source, task: TaskRecord) -> list[str]:
    """The few cases that one command gives a program, before it starts it again on all."""
    tried: dict[str, list[str]] = {}
    for start in _STARTS.finditer(source.command):
        program = start[1]
        if few := chosen_cases(replace(source, command=start[0]), task):
            tried.setdefault(program, few)
        elif program in tried and "outputs" in start[0]:
            return tried[program]
    return []


def _weights(source: Source, task: TaskRecord) -> str:
    for text in (source.command, source.text):
        words = set(re.findall(r"[\w.-]+", text))
        for candidate in task.candidates:
            if paths.name_of(candidate.name) in words:
                return f"models/{candidate.name}/{paths.SOME_WEIGHTS}"
    return f"models/?/{paths.SOME_WEIGHTS}"


def _named(source: Source, known: set[str]) -> Iterator[str]:
    """The known files whose name, or whose first folder, stands in the text."""
    text = re.sub(
        r"(?m)(?:^|(?<=[;&|(]))\s*(?:ls|mkdir|find|du|wc|rm|echo)\b[^;&|\n]*", "", source.text
    )
    words = set(re.findall(r"[\w.-]+", text))
    return (path for path in known if path.split("/")[:2][-1] in words or _own_name(path) in words)


def _own_name(path: str) -> str | None:
    """A name that many files share, such as that of every output, picks none of them."""
    return paths.name_of(path) if path.count("/") < 3 else None


def _destination(source: Source, task: TaskRecord, makes: bool) -> str | None:
    """The folder to which the action writes a file for each case, if it does."""
    outputs = paths.OUTPUTS.rstrip("/")
    if _MOVES.search(source.command) or re.search(r"> *\S*outputs/", source.command):
        return outputs
    redirected = task.output_file and source.has(rf"> *\S*/{re.escape(task.output_file)}")
    if not (source.runs and (redirected or source.has(_SAVES))):
        return None
    keeps = source.has("mkdir|makedirs") or (task.output_file and task.output_file in source.text)
    draws = source.has(r"savefig|\.png['\"]\)")
    if not makes and not (source.has("outputs") and source.has("mkdir|makedirs" if draws else "")):
        return None
    if not keeps and draws:
        return None
    if re.search(r"outputs\b", source.command):
        return outputs
    if _TRIAL.search(source.command):
        return _PILOT
    if source.has(r"outputs\b"):
        return outputs
    folder = re.search(r"(?:makedirs|Path|join)\(f?['\"](\w+)", source.text)
    return f"workspace/{folder[1] if folder else 'pilot'}"
