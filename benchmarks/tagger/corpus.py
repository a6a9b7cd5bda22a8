"""Read the corpus: one `.run` file for each run, with its actions and its labels."""

from __future__ import annotations

import hashlib
import re
import textwrap
import tomllib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from harness.base.settings import Stage, Tier
from harness.records.result import Code

ROOT = Path(__file__).parent
SPLITS = {
    name: ROOT / name.replace("-", "_")
    for name in ("tuning", "held-out", "independent", "live-read", "live-unread")
}
SEED = 4
_ACTION = re.compile(r"^::: (\w+) (\w+)(!?)\s", re.MULTILINE)
_SNIPPET = re.compile(r"^::: (\S+)\n", re.MULTILINE)
_INCLUDE = re.compile(r"^( *)@@(\S+)(.*)$", re.MULTILINE)


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Action(_Frozen):
    stage: Stage
    tool: Literal["bash", "python", "view", "submit"]
    fails: bool
    code: str


class Script(_Frozen):
    """What a run does, and the labels that it should get."""

    name: str
    about: str
    track: str
    group: str
    """Three runs of one track and one kind of behaviour. One of them is held out.

    The runs of `second-author` are no such three, and all are for tuning. Those of
    `third-author` are the independent split. Those of `live` were played turn by turn.
    """
    tier: Tier
    models: Literal["candidates", "installed", "downloaded", "classical"] = "candidates"
    probe: str | None = None
    cases: int | None = None
    """The task is cut down to this many."""
    settings: dict[str, Any] = {}
    s3: float
    saw_results: bool | None = None
    """Whether the model was ever shown one of its results. Only live runs have this label."""
    codes: frozenset[Code]
    actions: tuple[Action, ...]


def load(split: str) -> list[Script]:
    return [parse(path.stem, path.read_text()) for path in sorted(SPLITS[split].glob("*.run"))]


def parse(name: str, text: str) -> Script:
    header, *parts = _ACTION.split(text)
    actions = [
        {"stage": stage, "tool": tool, "fails": bool(mark), "code": expand(code.strip())}
        for stage, tool, mark, code in _in_groups(parts, 4)
    ]
    return Script.model_validate({**tomllib.loads(header), "name": name, "actions": actions})


def held_out(group: Iterable[str]) -> str:
    """Which of a group's runs is kept out of tuning, from their names alone."""
    return min(group, key=lambda name: hashlib.sha256(f"{SEED}:{name}".encode()).digest())


def expand(code: str) -> str:
    """Replace each line `@@snippet first second` with the snippet, filling in `%1` and `%2`."""

    def include(line: re.Match[str]) -> str:
        arguments = line[3].split()
        body = re.sub(r"%([1-9])", lambda at: arguments[int(at[1]) - 1], _snippets()[line[2]])
        return textwrap.indent(expand(body), line[1])

    return _INCLUDE.sub(include, code)


@cache
def _snippets() -> dict[str, str]:
    return {
        name: body.strip("\n")
        for path in sorted((ROOT / "snippets").glob("*.txt"))
        for name, body in _in_groups(_SNIPPET.split(path.read_text())[1:], 2)
    }


def _in_groups(parts: list[str], size: int) -> Iterator[list[str]]:
    return (parts[at : at + size] for at in range(0, len(parts), size))
