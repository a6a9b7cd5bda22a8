"""`medstage tasks` and `medstage doctor`: what can be run here."""

from typing import Annotated, Any

from typer import Argument

from harness.cli.common import Json, out, print_json, printable

_TRIED = {
    "real": "real data",
    "layout": "copy of layout",
    "generated": "synthetic",
    "no": "not tried",
    None: "your own",
}


def tasks(
    name: Annotated[
        str | None, Argument(help="Describe this task, and how to get its data.")
    ] = None,
    json: Json = False,
) -> None:
    """List the tasks, and say which are ready to run."""
    from rich import box
    from rich.table import Table

    from tracks.catalog.finding import describe, list_tasks

    if name is not None:
        facts = describe(name)
        print_json(facts) if json else _print_facts(facts)
        return
    rows = list_tasks()
    if json:
        print_json(rows)
        return
    headings = ("Task", "Track", "State", "Tried on", "Paper")
    table = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        cells = (row["id"], row["track"], row["state"], _TRIED[row["tried"]], "yes" * row["paper"])
        table.add_row(*map(printable, cells), style="" if row["ready"] else "dim")
    out().print(table)
    out().print("\n`medstage tasks NAME` says how to get a task's data.")


def _print_facts(facts: dict[str, Any]) -> None:
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    probes = {f"{one['name']} ({one['grade']})": one["summary"] for one in facts["graded_probes"]}
    shown = {
        "tried": _TRIED[facts["tried"]],
        "probes": probes,
        "graded_probes": None,
        "ready": None,
    }
    for key, value in (facts | shown).items():
        if isinstance(value, dict):
            value = [f"{item}: {text}" for item, text in value.items()]
        if value:
            text = (
                "\n".join(value) if isinstance(value, list) else "yes" if value is True else value
            )
            table.add_row(key.replace("_", " ").capitalize(), printable(text))
    out().print(table)


def doctor(json: Json = False) -> None:
    """Say what this machine can run, and which limits it cannot enforce."""
    from rich.table import Table

    from harness.runs.doctor import examine

    found = examine()
    if json:
        print_json(found)
        return
    rows = []
    for name, backend in found["sandboxes"].items():
        chosen = " `auto` takes this one." if name == found["auto"] else ""
        lines = [backend["unavailable"] or f"Works.{chosen}"]
        lines += [f"Does not limit {what}: {why}" for what, why in backend["unenforced"].items()]
        rows.append((name, "\n".join(lines), "dim" if backend["unavailable"] else ""))
    rows += [(name, text, "") for name, text in found["machine"].items()]
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, text, style in rows:
        table.add_row(name, printable(text), style=style)
    out().print(table)
