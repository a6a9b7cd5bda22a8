import csv
from pathlib import Path

import pytest

from harness.base.stored import save
from harness.records.result import RunError, TaggedAction
from tests.support.cli import medstage, medstage_json
from tests.support.runs import Commands, run
from tests.support.tasks import ANSWER_ALL


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def sample(tmp_path, tiny):
    steps = ["=cmd|' /C calc'!A0", 'ls "$DATA_DIR"', ANSWER_ALL]
    result = run(tmp_path / "runs", tiny, Commands(steps))
    medstage("audit", "runs", cwd=tmp_path)
    return result, rows(tmp_path / "audit/runs.csv")[0]["run"]


def test_the_sample_is_blind_and_its_text_stays_text(tmp_path, sample):
    actions = rows(tmp_path / "audit/actions.csv")
    assert [(row["action"], row["stage"]) for row in actions] == [(n, "") for n in "1234"]
    assert actions[0]["code"].startswith("'=cmd")
    shown = "".join(path.read_text() for path in (tmp_path / "audit").rglob("*.*"))
    assert sample[0].name not in shown
    assert "may hold labels" in medstage("audit", "runs", cwd=tmp_path, status=2).stderr


def test_labels_saved_by_a_spreadsheet_are_compared(tmp_path, sample):
    result, run_id = sample
    stages = ["setup", "setup", "inference", "submit"]
    tags = tuple(TaggedAction(turn=1, stage=stage, why="") for stage in stages)
    errors = (RunError(code="E3", kind="never_checked", stage="validate", why=""),)
    graded = result.model_copy(update={"actions": tags, "errors": errors})
    save(Path(result.run_dir, "result.json"), graded)
    labels = ["Setup", "PLAN", "inference ", "\uff53ubmit"]
    lines = [f"{run_id};{number};{stage}" for number, stage in enumerate(labels, 1)]
    text = "\r\n".join(["My labels", "Run;Action;Stage", "", *lines])
    (tmp_path / "audit/actions.csv").write_text(text, encoding="utf-16")
    (tmp_path / "audit/runs.csv").write_text(f"run;s3;codes\n{run_id};0,5;e3, E1\n")
    found = medstage_json("audit", "runs", "--labels", "audit", cwd=tmp_path)["agreement"]
    by_item = {row["what"]: row for row in found}
    # Chance: (1 × 2 + 1 × 1 + 1 × 1) / 16 = 1/4, so kappa is (3/4 − 1/4) / (3/4).
    assert by_item["stage"]["agreement"] == 0.75
    assert by_item["stage"]["kappa"] == pytest.approx(2 / 3)
    assert [by_item[what]["agreement"] for what in ("S3", "E1", "E3")] == [0, 0, 1]


def test_a_bad_label_is_named_by_its_line(tmp_path, sample):
    (tmp_path / "audit/actions.csv").write_text(f"run,action,stage\n{sample[1]},1,valid\n")
    done = medstage("audit", "runs", "--labels", "audit", cwd=tmp_path, status=2)
    assert "line 2: 'valid' is no stage" in done.stderr
