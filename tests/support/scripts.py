"""Scripts for the mock provider that replay a control, from the conversation alone."""

import json
import re
from types import SimpleNamespace

from harness.agents.controls import Baseline
from harness.base.settings import AgentSettings
from tests.support.provider import Say, call, submit, text_of
from tracks.catalog.registry import get_track

TRACKS = ("segmentation", "enhancement", "vqa", "report", "detection")
APPROVAL = "The work is sound.\nVERDICT: approve"


class _Next(Exception):
    pass


class _Replay:
    """Stands for a `Run`: gives back the results so far, then raises the next action."""

    start_at = "plan"

    def __init__(self, brief, results):
        self.brief, self._results = brief, iter(results)
        self.tier = "standard" if "plan.png" in brief else "lite"
        self.track = next(
            t for t in TRACKS if f"outputs/<case>/{get_track(t).output_file}" in brief
        )

    def execute_code(self, language, code):
        text = next(self._results, None)
        if text is None:
            raise _Next(language, code)
        stdout = text.partition("stdout:\n")[2].partition("\nstderr:\n")[0]
        return SimpleNamespace(text=text, result=SimpleNamespace(stdout=stdout, exit_code=0))

    def submit_results(self):
        raise _Next


def next_action(brief, results, checks=True):
    """What `baseline` does after these results: (language, code), or () to submit."""
    try:
        Baseline(AgentSettings(options={"checks": checks})).solve(_Replay(brief, results))
    except _Next as action:
        return action.args
    raise AssertionError("baseline always submits")


def brief_in(request):
    return next(text_of(m) for m in request.messages if m["role"] == "user")


def results_in(request):
    return [text for text in map(text_of, request.messages) if text.startswith("exit_code: ")]


def role_of(request):
    named = re.match(r"You are the (planner|critic|verifier)", request.system)
    return named[1] if named else "agent"


def as_reply(action, request):
    if request.tools:
        return call("execute_code", language=action[0], code=action[1]) if action else submit()
    mark, body = action or ("submit_results", "")
    return Say(f"``````{mark}\n{body}\n``````")


def play(request):
    if request.tools and "execute_code" not in request.tools:  # a check that it can call a tool
        schema = request.body["tools"][0]["function"]
        return Say(calls=[(schema["name"], json.dumps({}))])
    if role_of(request) == "planner":
        return "1. Plan, set up and run a pilot.\n2. Run every case, and submit."
    if role_of(request) != "agent":
        return APPROVAL
    if "outputs/<case>/" not in brief_in(request):
        return as_reply(("bash", "true"), request)
    return as_reply(next_action(brief_in(request), results_in(request)), request)
