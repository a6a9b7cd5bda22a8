"""The batches of `learn`: one for each set of tasks and each version of the skills."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.base.errors import UserError
from harness.base.settings import AgentSettings
from harness.batch import driver
from harness.batch.folder import BatchFolder
from harness.batch.identity import digest
from harness.batch.manifest import refuse_changes, standing
from harness.batch.plan import Plan, make_plan
from harness.batch.start import Start
from harness.learning.course import Course
from harness.machine.skills import Skills
from harness.records.folders import load_result
from harness.records.record import RESULT_FILE
from harness.records.result import Result

SKILLS = "skills"


@dataclass(frozen=True)
class Played:
    name: str
    results: list[Result]
    """In the order of the grid's cells, so that two batches of the same tasks pair up."""
    cost_usd: float
    reserved_usd: float
    """What a run must have left in the budget to start."""


@dataclass(frozen=True)
class Batches:
    course: Course
    root: Path
    carry_out: Callable[[Plan, BatchFolder], Start]
    """Starts or resumes a batch, and waits for it."""

    @property
    def spent(self) -> float:
        """With what live runs have reserved."""
        folders = (path for path in self.root.iterdir() if path.is_dir())
        return sum(BatchFolder(path).ledger.read().committed for path in folders)

    def play(self, step: str, tasks: Sequence[str], skills: Skills, left: float | None) -> Played:
        """`left` is what remains of the budget. A batch that is finished is only read."""
        name = f"{step}-{digest(tasks)[:6]}-{skills.hash[:8] if skills else 'none'}"
        folder, grid, agent = BatchFolder(self.root / name), self.course.grid, self._agent(skills)
        own = None if left is None else max(left + folder.ledger.read().committed, 1e-6)
        changed = {"tasks": tuple(tasks), "agents": (agent,), "budget": own}
        plan = make_plan(grid.model_copy(update=changed), self.course.file)
        runs = [folder.root / cell.folder for cell in plan.cells]
        reserved = plan.agents[agent.label].bound or 0.0
        refuse_changes(standing(folder), plan, folder, {})
        if not all((run / RESULT_FILE).exists() for run in runs):
            start = self.carry_out(plan.model_copy(update={"carries_on": True}), folder)
            try:
                driver.raise_if_incomplete(start)
            except UserError:
                raise UserError(
                    f"The ${grid.budget:g} budget has too little left for a run, which reserves "
                    f"${reserved:.2f}. Raise it, and run the same command."
                ) from None
        return Played(name, [*map(load_result, runs)], folder.ledger.read().spent, reserved)

    def _agent(self, skills: Skills) -> AgentSettings:
        agent = self.course.grid.agents[0]
        if not skills:
            return agent
        kept = skills.write(self.root / SKILLS / skills.hash)
        named = f"{agent.name} + skills {skills.hash[:8]}"
        return agent.model_copy(update={"name": named, "skills": kept})
