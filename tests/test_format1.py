"""Every release must open these folders of format 1. Never regenerate them.

The task is synthetic, and the run's replies came from a scripted provider.
"""

import shutil

import pytest

import medstage as api
from harness.records.trace import read_trace
from tests.support.cli import medstage, medstage_json
from tests.support.needs import ROOT

# Two cubes are found exactly. The third reference is half of what was found: 2 × 32 / (64 + 32).
DICE = pytest.approx((1 + 1 + 2 / 3) / 3)


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/fixtures/format1", tmp_path / "format1")


def test_the_task_opens_and_scores(stored):
    assert api.score(stored / "tasks/cubes", stored / "run/workspace/outputs").task_score == DICE


def test_the_run_opens_whole(stored):
    (result,) = api.load_runs(stored / "run")
    assert (result.status, result.scores.task, result.usage.turns) == ("submitted", DICE, 4)
    lines = (stored / "run/trace.jsonl").read_text().splitlines()
    assert len(read_trace(stored / "run/trace.jsonl")) == len(lines)
    assert "s3.pilot" in medstage("show", "run", cwd=stored).stdout
    assert medstage_json("report", "run", cwd=stored)["unscored"] == []


def test_the_run_is_derived_again_from_its_trace(stored):
    (stored / "run/result.json").unlink()
    medstage("rescore", "run", cwd=stored)
    (result,) = api.load_runs(stored / "run")
    assert (result.scores.task, result.scores.s3, result.warnings) == (DICE, 1, ())
    assert [action.stage for action in result.actions] == [
        "plan",
        "validate",
        "inference",
        "submit",
    ]


def test_rescore_takes_the_run_to_rubric_2_and_keeps_the_earlier_result(stored):
    (before,) = api.load_runs(stored / "run")
    text = (stored / "run/result.json").read_text()
    medstage("rescore", "run", cwd=stored)
    (after,) = api.load_runs(stored / "run")
    assert (before.rubric, after.rubric, after.scores) == (1, 2, before.scores)
    assert (stored / "run/earlier/result-1.json").read_text() == text
