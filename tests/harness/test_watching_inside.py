"""Where the host cannot watch, the command server sees the same."""

from pathlib import Path

import pytest

from harness.records.trace import read_trace
from tests.sandboxes.support import ready
from tests.support.runs import Commands, run
from tests.support.tasks import ANSWER_ALL

STEPS = [
    "mkdir -p pilot/q0 /tmp/a lib; cat $DATA_DIR/q0/question.json",
    """cat $DATA_DIR/q1/*.png > /dev/null; echo '{"answer": "no"}' > pilot/q0/answer.json""",
    "touch lib/f{1..5000}; echo a > /tmp/a/b; cat /tmp/a/b pilot/q0/*; rm lib/f1",
    "mkdir -p outputs/q{0..3}",
    ANSWER_ALL,
]


def observed(result):
    events = read_trace(Path(result.run_dir, "trace.jsonl"))
    return [event.observation for event in events if event.type == "observed"]


@pytest.mark.parametrize("backend", ["docker", "bubblewrap"])
def test_the_sandbox_sees_what_the_host_sees(backend, tiny, tmp_path, monkeypatch):
    ready(backend)
    outside = run(tmp_path, tiny, Commands(STEPS), sandbox=backend)
    monkeypatch.setenv("MEDSTAGE_EVIDENCE", "sandbox")
    inside = run(tmp_path, tiny, Commands(STEPS), sandbox=backend)
    assert observed(inside) == observed(outside)
    assert (inside.evidence, observed(inside)[1].read) == ("events", ("data/q1/scan.png",))
    assert observed(inside)[2].read_back == ("tmp/a/b",)


def test_a_restarted_sandbox_watches_again(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("MEDSTAGE_EVIDENCE", "sandbox")
    steps = ["echo a > kept; kill -9 $PPID", "cat kept"]
    lost, found, *_ = observed(run(tmp_path, tiny, Commands(steps)))
    assert (lost.evidence, lost.written) == ("inferred", ("workspace/kept",))
    assert (found.evidence, found.read) == ("events", ("workspace/kept",))
