"""The most that one run can cost, which is what it reserves of a budget."""

from __future__ import annotations

from harness.agents.base import Agent
from harness.batch.grid import models_of
from harness.models.profile import find_profile
from harness.settings import ModelSettings, RunSettings
from harness.stages.judge.questions import CRITERIA, ERRORS
from harness.usage import total

ASSUMED_WINDOW = 200_000
"""In tokens, for a model whose context window is neither set nor known."""


def run_bound(run: RunSettings, agent: Agent) -> float | None:
    """None where nothing bounds it. Answers that are lost come on top."""
    parts = [] if agent.scripted else [_agent_bound(run)]
    if run.judge is not None:
        call = dearest_call(run.judge)
        parts.append(None if call is None else call * (len(CRITERIA) + len(ERRORS)))
    bound = total(parts)
    return None if bound is None else round(bound, 6)


def _agent_bound(run: RunSettings) -> float | None:
    """A call is made while less than `max_cost` is spent, so the last one comes on top."""
    calls = [dearest_call(model) for model in models_of(run.agent, None)]
    if calls and all(call == 0 for call in calls):
        return 0.0
    if None in calls:  # as when only the reply will tell the price
        return None
    return run.max_cost and run.max_cost + max((call or 0.0 for call in calls), default=0.0)


def dearest_call(model: ModelSettings) -> float | None:
    profile = find_profile(model)
    window = profile.context_window or ASSUMED_WINDOW
    return profile.prices.bound(window, profile.max_reply or window) if profile.prices else None
