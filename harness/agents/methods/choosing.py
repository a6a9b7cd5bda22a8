"""Find the examples that a method may use on a task, or say why it cannot run there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from harness.agents.methods.base import Method
from harness.agents.methods.items import Item, examples_for, items_of
from harness.base.errors import UserError
from tracks.catalog.finding import find_task
from tracks.catalog.loading import load_task
from tracks.core.task import Task


def check_method(
    method: Method[Any], task: Task[Any], models: Mapping[str, Mapping[str, Any]]
) -> Sequence[str]:
    """Raises UserError if it cannot run, and else returns what the user should know."""
    items = items_of(task)
    blind = [
        model["model"]
        for role, model in models.items()
        if role in method.roles and not model["vision"]
    ]
    if blind and any(item.question.images for item in items):
        raise UserError(
            f"{task.spec.id} has images, and {blind[0]} is not known to take any. If it does, "
            "give --set vision=true."
        )
    return method.cautions(len(find_examples(method, task, items)))


def find_examples(method: Method[Any], task: Task[Any], scored: Sequence[Item]) -> list[Item]:
    if not (fewest := method.fewest_examples):
        return []
    found: list[Item] = []
    if named := getattr(method.options, "examples", None):
        source = find_task(named)
        if source.spec.track != task.spec.track:
            raise UserError(f"The examples in {named} are not of the {task.spec.track} track.")
        same_lock = task.spec.restricted and {*task.spec.endpoints} <= {*source.spec.endpoints}
        if source.spec.restricted and not same_lock:
            raise UserError(
                f"The examples in {named} are restricted. Use them only for a restricted task "
                "whose `endpoints` are among theirs."
            )
        found = examples_for(scored, source)
    elif task.examples.is_dir():
        found = examples_for(scored, load_task(task.examples))
    if len(found) < fewest:
        raise UserError(
            f"{method.settings.design} needs {fewest} solved examples that are not scored, and "
            f"{named or task.spec.id} has {len(found)}. Name a task of other questions with --set "
            f"options.examples=TASK, or prepare this one again with --aside {fewest} or more."
        )
    return found
