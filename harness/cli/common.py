"""What the commands share: options, consoles and safe printing. It must import quickly."""

from __future__ import annotations

import json
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness.base.untrusted import printable as printable

if TYPE_CHECKING:
    from rich.console import Console

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
JudgeAddress = Annotated[str | None, typer.Option(metavar="URL", help="The judge's address.")]
JudgeSettings = Annotated[
    list[str] | None, typer.Option("--judge-set", metavar="KEY=VALUE", help="Such as vision=true.")
]
TrustCode = Annotated[
    list[str] | None,
    typer.Option(metavar="HASH", help="Let the task's own metric run, if it has this hash."),
]


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=1))


@cache
def out() -> Console:
    return _console(stderr=False)


@cache
def err() -> Console:
    return _console(stderr=True)


def say(message: object, style: str | None = None) -> None:
    """One line on stderr, never wrapped, so that it can be copied and searched."""
    err().print(" ".join(printable(message).splitlines()), style=style, soft_wrap=True)


def _console(stderr: bool) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def key_values(pairs: list[str] | None, flag: str) -> dict[str, Any]:
    """`KEY=VALUE` flags as nested dicts. A dotted key nests; a value is JSON if it can be."""
    parsed: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        *parents, last = key.strip().split(".")
        table: Any = parsed
        for parent in parents:
            table = table.setdefault(parent, {}) if isinstance(table, dict) else None
        if not equals or not last or not isinstance(table, dict):
            raise typer.BadParameter(f"{pair!r} is not KEY=VALUE.", param_hint=flag)
        try:
            table[last] = json.loads(text.lower() if text.lower() in ("true", "false") else text)
        except (ValueError, RecursionError):
            table[last] = text
    return parsed
