"""Really executed runs, in this process, of a control or of a fixed list of commands."""

import dataclasses
import itertools

from harness.agents.base import Agent
from harness.base.settings import parse_settings
from harness.runs.preflight import get_ready
from harness.runs.runner import carry_out

_numbers = itertools.count(1)


class Commands(Agent):
    """Each step is bash, or a (language, code) pair. It keeps each outcome."""

    scripted = True

    def __init__(self, steps, submit=True):
        self.steps, self.submit, self.outcomes = steps, submit, []

    def solve(self, run):
        for step in self.steps:
            language, code = ("bash", step) if isinstance(step, str) else step
            self.outcomes.append(run.execute_code(language, code))
        if self.submit:
            run.submit_results()


def run(runs, task="demo-segmentation", agent="baseline", **settings):
    """`agent` is a name, a dict of agent settings, or an Agent such as `Commands`."""
    chosen = {"agent": "noop"} if isinstance(agent, Agent) else agent
    chosen = {"agent": chosen} if isinstance(chosen, str) else chosen
    ready = get_ready(
        parse_settings({"task": str(task), "agent": chosen, "sandbox": "local", **settings})
    )
    if isinstance(agent, Agent):
        ready = dataclasses.replace(ready, agent=agent)
    return carry_out(ready, runs / f"run-{next(_numbers)}")
