import os
import signal

import pytest

from harness.base.errors import InfraError
from harness.scoring import Scorer, score_outputs, scorer
from tests.support.tasks import tiny_task
from tracks.catalog.loading import load_task
from tracks.core.errors import TaskError

TRACK = """
import os, signal, socket
from tracks.core.base import Briefing, Track
from tracks.core.base import CaseScore

class Touchy(Track):
    name, output_file = "touchy", "answer.json"
    public_files, private_files = ("question.json",), ("answer.json",)

    def briefing(self, spec):
        return Briefing("", "", "", "", ())

    def check(self, case, path):
        text = path.read_text()
        print("chatter")
        while text == "spin":
            pass
        if text == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if text == "inflate":
            bytearray(3 << 30)
        if text == "connect":
            socket.socket(socket.AF_UNIX).connect(str(path))
        return text

    def score_case(self, case, output):
        while output == "slow to score":
            pass
        return CaseScore(status="ok", score=1.0, metrics={"key": os.environ.get("ACME_API_KEY")})
"""


def submit(folder, *texts):
    for number, text in enumerate(texts):
        (folder / f"q{number}").mkdir(parents=True)
        (folder / f"q{number}" / "answer.json").write_text(text)
    return folder


@pytest.fixture
def touchy(tmp_path, monkeypatch):
    """A task of a plug-in track whose reader does what the output's text says."""
    site = tmp_path / "site"
    (site / "touchy-1.dist-info").mkdir(parents=True)
    (site / "touchy.py").write_text(TRACK)
    (site / "touchy-1.dist-info/METADATA").write_text("Name: touchy\nVersion: 1\n")
    (site / "touchy-1.dist-info/entry_points.txt").write_text(
        "[medstage.tracks]\ntouchy = touchy:Touchy\n"
    )
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("MEDSTAGE_SCORING_SECONDS", "2")
    monkeypatch.setenv("MEDSTAGE_SCORING_GIB", "2")
    monkeypatch.setenv("ACME_API_KEY", "sk-secret-value")
    root = tiny_task(tmp_path / "task", ["a"] * 5)
    (root / "task.toml").write_text('id = "t"\ntrack = "touchy"')
    return load_task(root)


def test_an_output_that_overwhelms_its_reader_costs_only_its_own_case(tmp_path, touchy):
    scored = score_outputs(
        touchy, submit(tmp_path / "o", "spin", "crash", "inflate", "connect", "")
    )
    assert [case.reason for case in scored.cases.values()] == [
        "takes over 2 s of CPU to read",
        "crashes its reader",
        "cannot be read (MemoryError)",
        "cannot be read (OSError)",
        None,
    ]
    assert scored.task_score == pytest.approx(0.2)
    assert scored.cases["q4"].metrics == {"key": None}


def test_a_valid_output_is_never_given_0_because_scoring_failed(tmp_path, touchy):
    with pytest.raises(InfraError, match="q0 could not be scored"):
        score_outputs(touchy, submit(tmp_path / "o", "slow to score"))


def test_a_child_killed_from_outside_changes_no_score(tmp_path, tiny):
    with Scorer(load_task(tiny)) as scoring:
        os.kill(scoring._workers[0]._child.pid, signal.SIGKILL)
        assert (
            scoring.score(submit(tmp_path / "o", *['{"answer": "yes"}'] * 4), "").task_score == 0.75
        )


def test_several_children_give_the_same_scores_in_order(tmp_path, tiny, monkeypatch):
    outputs = submit(tmp_path / "o", *['{"answer": "no"}'] * 4)
    alone = score_outputs(load_task(tiny), outputs)
    monkeypatch.setattr(scorer, "_SECONDS_WORTH_SHARING", 0)
    monkeypatch.setattr(scorer, "_usable_cpus", lambda: 3)
    shared = score_outputs(load_task(tiny), outputs)
    assert shared == alone
    assert [case.score for case in shared.cases.values()] == [0, 0, 0, 1]


def test_links_out_of_the_submission_and_pipes_are_invalid(tmp_path, tiny):
    outputs = tmp_path / "o"
    for case in ("q0", "q2", "q3"):
        (outputs / case).mkdir(parents=True)
    (outputs / "q0/answer.json").symlink_to(tiny / "private/q0/answer.json")
    (outputs / "q1").symlink_to(tiny / "private/q1")
    os.mkfifo(outputs / "q2/answer.json")
    (outputs / "q3/answer.json").symlink_to("answer.json")
    scored = score_outputs(load_task(tiny), outputs)
    assert ({case.status for case in scored.cases.values()}, scored.task_score) == ({"invalid"}, 0)


def test_a_bad_reference_is_the_tasks_fault(tmp_path, tiny):
    (tiny / "private/q0/answer.json").write_text("{oops")
    with pytest.raises(TaskError, match=r"q0/answer\.json"):
        score_outputs(load_task(tiny), submit(tmp_path / "o", '{"answer": "yes"}'))
