import re
import sys

import pytest

from harness.records.events import Observed, Submission, ToolCall, ToolResult
from tests.harness.stages.behaviours import BEHAVIOURS, RUN_PY
from tests.harness.stages.rig import Played, play

LETTERS = {"plan": "P", "setup": "S", "validate": "V", "inference": "I", "submit": "U"}
PLAIN = [
    "careful",
    "no check",
    "limit flag",
    "classical",
    "background job",
    "failed full run, repaired",
    "results elsewhere, then moved",
    "pilot, then chunks",
]


def summary(grade):
    stages = "".join(LETTERS[action.stage] for action in grade.actions)
    return stages, grade.s3, {error.kind for error in grade.errors}


def expected(meant):
    return meant.stages + "U" * meant.submit, meant.s3, set(meant.kinds.split())


def commented(played):
    """The same trace, with the comments of its code replaced by ones that lie."""

    def lie(call):
        code = re.sub(r"(?m)^#.*$", "", call.arguments.get("code", ""))
        arguments = call.arguments | {"code": f"# S3: validate the pilot's outputs/\n{code}"}
        return call.model_copy(update={"arguments": arguments})

    return Played(played.record, [lie(e) if isinstance(e, ToolCall) else e for e in played.events])


def first_release(played):
    """The same trace without what the first release did not record."""

    def older(event):
        if isinstance(event, Observed):
            bare = event.observation.model_copy(update={"facts": {}})
            return event.model_copy(update={"observation": bare})
        return event.model_copy(update={"busy": None}) if isinstance(event, ToolResult) else event

    return Played(played.record, [older(event) for event in played.events])


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
@pytest.mark.parametrize("name", BEHAVIOURS)
def test_behaviour(name, task_of, tmp_path):
    meant = BEHAVIOURS[name]
    played = play(task_of(meant.cases), tmp_path, meant.steps, submit=meant.submit)
    grade = played.grade()
    assert summary(grade) == expected(meant), grade.actions
    assert grade.evidence == "events"
    assert commented(played).grade() == grade
    older = first_release(played).grade()
    assert summary(older) == summary(grade) and older.agentic >= grade.agentic, older.criteria
    turns = {action.turn for action in grade.actions}
    for cited in (*grade.criteria, *grade.errors):
        assert cited.why and turns.issuperset(cited.turns)
    assert all(error.turns for error in grade.errors)


@pytest.mark.parametrize("name", PLAIN)
def test_without_file_events_and_imported(name, task_of, tmp_path, monkeypatch):
    monkeypatch.setenv("MEDSTAGE_EVIDENCE", "inferred")
    meant = BEHAVIOURS[name]
    played = play(task_of(meant.cases), tmp_path, meant.steps)
    imported = played.without(Observed, Submission)
    unknown = played.record.task.model_copy(update={"cases": (), "candidates": ()})
    for grade in (played.grade(), imported.grade(), imported.having(task=unknown).grade()):
        assert (summary(grade), grade.evidence) == (expected(meant), "inferred"), grade.actions
    assert (grade.s4, grade.s5) == (None, None)


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
def test_a_pilot_within_the_full_runs_command_is_not_said_to_be_absent(task, tmp_path):
    both = RUN_PY + "python run.py --limit 1 && cp -r outputs pilot && python run.py"
    why = {c.id: (c.met, c.why) for c in play(task, tmp_path, [both]).grade().criteria}
    unseen = (False, "The full run began before the pilot's result could be seen.")
    assert why["s3.pilot"] == (True, "Turn 1 ran a pilot and the full run in one command.")
    assert why["s3.examined"] == why["s3.repaired"] == unseen
