"""`medstage curate` and `medstage screen`, and `medstage import` for a table of answers."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from harness.cli.common import Json, key_values, out, print_json, printable, say

if TYPE_CHECKING:
    from tracks.core.task import Task

TaskName = Annotated[str, Argument(metavar="TASK", help="A task's id or folder.")]
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_SHORT_HALF = 30
"""In characters. So little of a question may well be guessed."""


def _print(*lines: str) -> None:
    out().print(printable("\n".join(lines)), soft_wrap=True)


def curate(
    task: TaskName,
    folder: Annotated[
        Path, Option("--out", metavar="DIR", help="The new task. Its name is the new id.")
    ],
    runs: Annotated[
        Path | None, Option(metavar="DIR", help="A folder of runs of the task.")
    ] = None,
    answers: Annotated[
        list[Path] | None, Option(metavar="CSV", help="Recorded answers. Repeat it for several.")
    ] = None,
    agent: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this agent. Repeat it for several.")
    ] = None,
    solved_at: Annotated[
        float,
        Option(min=0, max=1, metavar="SCORE", help="A case is solved from this score of its own."),
    ] = 0.5,
    cap: Annotated[int | None, Option(min=1, metavar="N", help="Keep at most this many.")] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seeds the choice under --cap.")] = 0,
    json: Json = False,
) -> None:
    """Make a task of the cases that fewer than half of the agents solved."""
    from harness.runs import curate as curating
    from tracks.catalog.finding import find_task

    if (runs is None) == (not answers):
        raise BadParameter("give one of --runs and --answers.")
    found = find_task(task)
    choosers, notes = (
        curating.from_runs(found, runs) if runs else curating.from_answers(found, answers or [])
    )
    choosers = curating.only(choosers, agent or ())
    made = curating.curate(found, choosers, folder, solved_at, cap, seed)
    for note in notes:
        say(note, "yellow")
    names, before = [chooser.name for chooser in choosers], len(found.case_ids)
    if json:
        counts = {"cases": len(made.ids), "hard": made.hard, "of": before}
        chosen = {"ids": made.ids, "agents": names, "solved_by": made.solved_by, "notes": notes}
        print_json({"task_dir": str(made.task.root), **counts, **chosen})
        return
    _print(
        f"Fewer than half of {len(names)} agents solved {made.hard:,} of the {before:,} cases.",
        f"Kept {len(made.ids):,} as {made.task.spec.id}, in {made.task.root}",
        f"Chosen by: {', '.join(names)}",
        "A report warns when it ranks these agents on it, since it is made of their failures.",
    )


def screen(
    task: TaskName,
    model: Annotated[
        str | None, Option(metavar="NAME", help="As litellm names it: openai/NAME.")
    ] = None,
    completions: Annotated[
        Path | None, Option(metavar="JSONL", help="Recorded continuations, in place of a model.")
    ] = None,
    api_base: Annotated[str | None, Option(metavar="URL", help="The model's address.")] = None,
    setting: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Such as max_tokens=200.")
    ] = None,
    max_cost: Annotated[
        float | None, Option(min=0, metavar="USD", help="Start no call past this.")
    ] = None,
    file: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="JSONL",
            help="Keeps the continuations. [default: screens/TASK-MODEL.jsonl]",
        ),
    ] = None,
    threshold: Annotated[
        float, Option(min=0, max=1, metavar="SHARE", help="Flag from this similarity.")
    ] = 0.9,
    json: Json = False,
) -> None:
    """Flag the questions whose second half a model can write, given the first."""
    from statistics import median

    from harness.runs.screen import by_model, from_completions
    from tracks.catalog.finding import find_task

    if (model is None) == (completions is None):
        raise BadParameter("give one of --model and --completions.")
    found = find_task(task)
    if completions is None:
        named = re.sub(r"[^\w.]+", "-", f"{found.spec.id} {model}")
        completions = file or Path("screens", f"{named}.jsonl")
        own = {"api_base": api_base, **key_values(setting, "--set"), "model": model}
        _ask_model(found, own, completions, max_cost)
    screened, others = from_completions(found, completions)
    screened = [one for one in screened if model in (None, one.model)]
    if others:
        say(f"{others:,} rows are of questions that {found.spec.id} does not have.", "yellow")
    models: list[dict[str, Any]] = [
        {
            "model": name,
            "questions": len(own),
            "empty": sum(one.empty for one in own),
            "median_similarity": median(one.similarity for one in own),
            "flagged": [one.id for one in own if one.similarity >= threshold],
        }
        for name, own in by_model(screened).items()
    ]
    if json:
        rows = [vars(one) | {"flagged": one.similarity >= threshold} for one in screened]
        print_json({"task": found.spec.id, "threshold": threshold, "models": models, "rows": rows})
        return
    for about in models:
        _print(
            "{model}: {count:,} of {questions:,} questions flagged. The median similarity is "
            "{median_similarity:.2f}.".format(count=len(about["flagged"]), **about)
            + f" {about['empty']:,} continuations are empty, and tell nothing."
            * (about["empty"] > 0)
        )
        for one in screened:
            if one.model == about["model"] and one.similarity >= threshold:
                short = f", but of only {one.length} characters" * (one.length < _SHORT_HALF)
                _print(
                    f"  {one.id}: distance {one.distance}, similarity {one.similarity:.2f}{short}"
                )
    _print("A question without a flag may still have been in a model's training data.")


def _ask_model(task: "Task[Any]", own: dict[str, Any], file: Path, max_cost: float | None) -> None:
    from harness.base.settings import parse_settings
    from harness.cli.live import building
    from harness.cli.scorecard import money
    from harness.records.events import BaseEvent, ModelFailure, ModelReply
    from harness.records.result import total
    from harness.runs.screen import ask_model

    settings, costs = parse_settings({"task": task.spec.id, "agent": own}).agent, []
    with building() as progress:

        def listen(event: BaseEvent) -> None:
            if isinstance(event, ModelReply):
                costs.append(event.cost_usd)
                progress(f"{len(costs):,} continuations")
            elif isinstance(event, ModelFailure) and event.wait_seconds:
                progress(f"Trying again: {event.cause[:200]}")

        try:
            refused = ask_model(task, settings, file, max_cost, listen)
        finally:
            say(f"{len(costs):,} new continuations in {file}, {money(total(costs))}")
    if refused:
        say(f"The provider refused {refused:,} questions, which are not screened.", "yellow")


def is_table(path: Path) -> bool:
    """A trajectory is one JSON object, and a JSON table a list."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return path.suffix.lower() in _TABLES and not path.is_dir()
    with path.open("rb") as file:
        start = file.read(4096)
    return bool(re.match(rb"(?:\xef\xbb\xbf)?\s*\[\s*\{", start)) and b'"steps"' not in start


def import_answers(
    path: Path,
    task: str,
    runs: Path,
    name: str | None,
    method: str | None,
    prices: Path | None,
    trusted: Collection[str],
    json: bool,
) -> None:
    from dataclasses import replace

    from harness.cli.scorecard import money
    from harness.runs import recorded
    from tracks.catalog.finding import find_task
    from tracks.catalog.recorded import read_answers

    found = find_task(task)
    respondents, listed = read_answers([path], found), recorded.read_prices(prices)
    if name and len(respondents) > 1:
        raise BadParameter(f"{path} has {len(respondents)} agents.", param_hint="--name")
    for place, one in enumerate(respondents):
        given = {"method": one.who.method or method or "", "agent": name or one.who.agent}
        respondents[place] = replace(one, who=replace(one.who, **given))
    results, reread = [], list(recorded.rereadings(found, respondents))
    for result in recorded.import_answers(found, respondents, runs, listed, trusted):
        results.append(result)
        if not json and result.scores:
            accuracy = 100 * (result.scores.task or 0.0)
            _print(f"{accuracy:6.2f}  {result.name}, {money(result.usage.cost_usd)}")
    for one in respondents:
        for warning in one.warnings:
            say(f"{one.who.name}: {warning}", "yellow")
    if json:
        rows = [result.model_dump(mode="json") for result in results]
        print_json({"runs": rows, "skipped": [], "reread": list(map(vars, reread))})
        return
    _print(f"Answers scored otherwise than by an exact match: {len(reread):,}. --json lists them.")
    _print(f"Runs made in {runs}: {len(results):,}")
