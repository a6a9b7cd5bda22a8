"""What the commands share: options, consoles and safe printing. It must import quickly."""

from __future__ import annotations

import json
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from harness.base.untrusted import printable as printable

if TYPE_CHECKING:
    from rich.console import Console

GRADING = "Grading by a model"

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
JudgeAddress = Annotated[
    str | None, typer.Option(metavar="URL", help="The judge's address.", rich_help_panel=GRADING)
]
JudgeSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--judge-set", metavar="KEY=VALUE", help="Such as vision=true.", rich_help_panel=GRADING
    ),
]
TrustCode = Annotated[
    list[str] | None,
    typer.Option(metavar="HASH", help="Let the task's own metric run, if it has this hash."),
]


class Grouped(TyperCommand):
    """Help in sections, without the cost of importing rich."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for one in self.get_params(ctx):
            is_option = one.param_type_name == "option"
            if record := one.get_help_record(ctx):
                title = getattr(one, "rich_help_panel", None) or "Options"
                sections.setdefault(title if is_option else "Arguments", []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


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
