"""A scripted run that needs all that a conversation can hold, under any design."""

import re

from tests.support.provider import Say, bash, call, submit, text_of
from tests.support.runs import run
from tests.support.scripts import APPROVAL, role_of
from tests.support.strict import Strict
from tests.support.strict.base import BLOCKED, RETRIED
from tests.support.tasks import ANSWER_ALL

DESIGNS = ("react", "plan-execute", "reflect", "team")
WINDOW = 9000
"""Tokens. The journey passes it, so the context is compacted."""


def _step(number, code, *more):
    return Say(f"Step {number}.", [*bash(f"{code}\necho reached-{number}").calls, *more])


STEPS = (
    _step(1, "mkdir plan; echo 'Answer yes, after a look.' > plan/plan.md"),
    _step(2, 'cat "$DATA_DIR"/*/question.json | head -c 300', *bash("seq 1300").calls),
    _step(3, "cp $(ls $DATA_DIR/*/*.png | head -1) a.png", *call("view_image", path="a.png").calls),
    _step(4, "seq 2001 3300"),
    _step(5, "seq 4001 5300"),
    _step(6, "seq 6001 7300"),
    _step(7, ANSWER_ALL),
    _step(8, "cat outputs/*/answer.json | head"),
)


def journey(request):
    """It goes by the last result, so it survives compaction and may be asked again."""
    if role_of(request) == "planner":
        return "1. Do all of it."
    if role_of(request) != "agent":
        return APPROVAL
    results = " ".join(text_of(m) for m in request.messages if m["role"] == "tool")
    done = max(map(int, re.findall(r"reached-(\d)", results)), default=0)
    return STEPS[done] if done < len(STEPS) else submit()


def travel(runs, task, dialect, design, faults=None, **settings):
    """`faults` maps the number of a request to a fault's name. Gives the result and provider."""

    def script(request):
        return (faults or {}).get(len(provider.requests) - 1) or journey(request)

    with Strict(dialect, script) as provider:
        agent = provider.settings(agent=design, context_window=WINDOW)
        return run(runs, task, agent, **settings), provider


def judge_faulty(clean, result, kind):
    """What is wrong with the `result` of a run that met one fault of this kind, if anything."""
    if kind == RETRIED:
        expected = ("submitted", None, clean.scores, clean.errors)
    else:
        expected = ("infra_error", "safety_block" if kind == BLOCKED else "provider", None, ())
    found = (result.status, result.cause, result.scores, result.errors)
    return None if found == expected else f"{found} in place of {expected}: {result.reason}"
