import json
import shutil
from pathlib import Path

import pytest

from harness.base.errors import UserError
from harness.records.folders import load_result
from harness.report.pools import split
from harness.report.rows import rows_of
from harness.runs.rescore import rescore
from tests.support.cli import medstage, medstage_json
from tests.support.runs import Commands, run
from tests.support.tasks import ANSWER_ALL


@pytest.fixture
def folder(tmp_path, tiny):
    return Path(run(tmp_path / "runs", tiny, Commands([ANSWER_ALL])).run_dir)


def test_an_untouched_run_gives_the_same_result(folder):
    stored = {name: (folder / name).read_bytes() for name in ("result.json", "trace.jsonl")}
    for _ in range(2):
        assert [row["changed"] for row in medstage_json("rescore", folder)["rescored"]] == [False]
    assert {name: (folder / name).read_bytes() for name in stored} == stored
    assert [path.read_bytes() for path in (folder / "earlier").iterdir()] == [stored["result.json"]]


def test_other_references_change_the_task_score_alone(folder, tiny):
    for reference in tiny.glob("private/*/answer.json"):
        reference.write_text('{"answer": "no"}')
    done = rescore(folder)
    assert (done.before.scores.task, done.after.scores.task) == (0.75, 0)
    assert done.after.task_version != done.before.task_version
    for same in ("criteria", "errors", "actions"):
        assert getattr(done.after, same) == getattr(done.before, same)
    assert done.after.scores.agentic == done.before.scores.agentic
    assert json.loads((folder / "earlier/result-1.json").read_text())["scores"]["task"] == 0.75


@pytest.mark.parametrize("loss", ["task", "inputs", "workspace", "output"])
def test_what_is_lost_since_never_lowers_a_score(folder, tiny, loss):
    if loss == "inputs":
        (tiny / "public/q0/scan.png").write_bytes((tiny / "public/q1/scan.png").read_bytes())
        (tiny / "private/q0/answer.json").write_text('{"answer": "no"}')
    else:
        gone = {"task": tiny, "workspace": folder / "workspace"}
        shutil.rmtree(gone.get(loss, folder / "workspace/outputs/q0"))
    done = rescore(folder)
    assert not done.changed
    assert "The task score was kept" in done.note


def test_an_output_that_was_edited_since_is_not_scored_as_the_agents(folder):
    (folder / "workspace/outputs/q3/answer.json").write_text('{"answer": "no"}')
    done = rescore(folder)
    assert (done.changed, done.after.scores.task) == (False, 0.75)
    assert "outputs/q3 has changed since the run" in done.note


def test_a_damaged_result_is_made_again(folder):
    whole = (folder / "result.json").read_text()
    (folder / "result.json").write_text(whole[:50])
    rescore(folder)
    assert (folder / "result.json").read_text() == whole


def test_a_run_that_may_be_live_is_left_alone(folder):
    (folder / "result.json").unlink()
    lines = (folder / "trace.jsonl").read_text().splitlines(keepends=True)
    (folder / "trace.jsonl").write_text("".join(lines[:3]))
    with pytest.raises(UserError, match="not ended"):
        rescore(folder)
    assert "Skipped" in medstage("rescore", folder, status=2).stderr
    assert not (folder / "result.json").exists()


def test_scores_of_the_earlier_answer_reader_are_kept_apart_until_rescored(folder):
    old = shutil.copytree(folder, folder.with_name("old"))
    stored = json.loads((old / "result.json").read_text())
    (old / "result.json").write_text(json.dumps(stored | {"profile": "default"}))

    def pools():
        return split([row for f in (folder, old) for row in rows_of(f.name, load_result(f))])

    assert len(pools()) == 2
    rescore(old)
    assert len(pools()) == 1
