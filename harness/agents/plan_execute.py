"""A planner lists the steps, and an executor is given them one at a time."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from pydantic import Field

from harness.agents.designs import Design
from harness.episode.driving import Run
from tracks.core.task import Frozen

if TYPE_CHECKING:
    from harness.episode.chat import Chat

_PLANNER = (
    "You are the planner for a medical-imaging task. You run nothing: an executor will carry out "
    "your steps in a sandbox, one at a time. Answer with a numbered list of at most {steps} steps. "
    "Each says what to do and how to tell that it worked."
)
_EXECUTOR = (
    "You are given one step of a plan at a time. When it is done, report on it in words, "
    "without using a tool. If it cannot be done as planned, begin your report with FAILED."
)
_REPLAN = "The executor's reports:\n\n{reports}\n\nList the steps that are still needed."
_LAST = "The plan has no more steps. Do whatever the task still needs, and submit."
_NUMBER = re.compile(r"^ ?[#*]* ?(?:step )?\d{1,2}[.):]\**\s+", re.IGNORECASE | re.MULTILINE)


class Options(Frozen):
    max_steps: int = Field(8, gt=0)
    step_turns: int = Field(30, gt=0)
    max_replans: int = Field(2, ge=0)


class PlanExecute(Design[Options]):
    roles = ("planner", "executor")
    options_type = Options

    def solve(self, run: Run) -> None:
        system = _PLANNER.format(steps=self.options.max_steps)
        planner = run.chat("planner", system=system, tools=())
        executor = run.chat("executor", system=self.worker_prompt(_EXECUTOR))
        steps, replans = self._plan(planner, executor), self.options.max_replans
        reports = []
        while steps:
            step = steps.pop(0)
            executor.tell(f"Do this step now: {step}")
            said = executor.report(self.options.step_turns)
            reports.append(f"Step: {step}\nReport: {said}")
            if said.lstrip("*# \n").upper().startswith("FAILED") and replans:
                planner.tell(_REPLAN.format(reports="\n\n".join(reports)))
                steps, replans, reports = self._plan(planner, executor), replans - 1, []
        executor.tell(_LAST)
        executor.work()

    def _plan(self, planner: Chat, executor: Chat) -> list[str]:
        plan = planner.ask().text.strip()
        if not plan:
            return []
        executor.tell(f"The planner's plan:\n\n{plan}")
        return split_steps(plan, self.options.max_steps)


def split_steps(plan: str, most: int) -> list[str]:
    """A plan without numbers is one step. Steps past `most` join the last."""
    steps = [step.strip() for step in _NUMBER.split(plan)[1:] if step.strip()] or [plan]
    return steps if len(steps) <= most else [*steps[: most - 1], "\n".join(steps[most - 1 :])]
