"""Stage a grid's packages and models, so that its runs need no internet."""

from __future__ import annotations

from dataclasses import dataclass

from harness.agents.registry import make_agent
from harness.batch.plan import Plan
from harness.machine.network import decide_reach
from harness.machine.supplies import offer, stage
from sandboxes.base import Image, Progress, Sandbox
from tracks.catalog.definitions import requirements_of
from tracks.catalog.loading import open_task


@dataclass(frozen=True)
class Staged:
    task: str
    kind: str
    name: str
    place: str | None
    """None for what the user must download."""


def fetch(
    plan: Plan, backend: type[Sandbox], images: dict[str, Image], progress: Progress
) -> list[Staged]:
    """What is already there is kept, so a fetch that failed can be run again."""
    shared, found = plan.grid.shared, []
    if shared.model_cache is not None:
        shared.model_cache.mkdir(parents=True, exist_ok=True)
    for id_, tier in dict.fromkeys((cell.task, cell.tier) for cell in plan.cells):
        task, image = open_task(plan.tasks[id_].folder), images[id_]
        offered, _ = offer(task, tier, decide_reach(task.spec, shared))
        supplies = stage(offered, tier, backend, image, shared.model_cache, progress)
        found.append(Staged(id_, "image", backend.name, image.reference))
        for agent in plan.grid.agents:
            folders = make_agent(agent)._install(backend, image, progress)
            found += [Staged(id_, "program", agent.design, str(folder)) for folder in folders]
        if supplies.wheelhouse is not None:
            users = [None, *(c for c in offered.candidates if c.name in supplies.packages)]
            names = dict.fromkeys(line for c in users for line in requirements_of(task.spec, c))
            found.append(Staged(id_, "packages", ", ".join(names), str(supplies.wheelhouse)))
        for part in supplies.parts:
            name = part.download.hub or part.download.address
            found.append(Staged(id_, "weights", name, str(part.folder)))
        kept = {candidate.name for candidate in offered.candidates}
        lacking = [candidate for candidate in task.candidates if candidate.name not in kept]
        found += [Staged(id_, "weights", f"{c.name} ({c.source})", None) for c in lacking]
    return list(dict.fromkeys(found))
