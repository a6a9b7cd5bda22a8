import json
import os
from collections import Counter

import pytest

from harness.base.errors import UserError
from harness.report.loading import Filter, load_runs
from tests.support.reports import result, write_run


def edit(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def link_away(path):
    elsewhere = path.rename(path.parents[2] / "elsewhere.json")
    path.symlink_to(elsewhere)


def make_pipe(path):
    path.unlink()
    os.mkfifo(path)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (edit(lambda text: text[:50]), "result.json is damaged"),
        (edit(lambda text: b""), "result.json is damaged"),
        (edit(lambda text: b"[]"), "result.json is damaged"),
        (edit(lambda text: text.replace(b'"overall":0.5', b'"overall":50')), "out of range"),
        (edit(lambda text: text.replace(b'"s3":0.5', b'"s3":NaN')), "out of range"),
        (edit(lambda text: text.replace(b'"format":1', b'"format":99')), "upgrade"),
        (lambda path: os.truncate(path, 65 << 20), "the limit is"),
        (link_away, "is a link"),
        (make_pipe, "not a plain file"),
    ],
)
def test_a_damaged_folder_is_listed_and_skipped(tmp_path, damage, reason):
    write_run(tmp_path / "runs", result(), folder="good")
    damage(write_run(tmp_path / "runs", result(), folder="bad") / "result.json")
    runs = load_runs(tmp_path / "runs")
    (skipped,) = runs.unscored
    assert [row.id for row in runs.rows] == ["good"]
    assert (skipped.cause, skipped.run) == ("damaged", "bad")
    assert reason in skipped.reason and str(tmp_path) not in skipped.reason


def test_a_result_saved_on_windows_reads_alike(tmp_path):
    path = write_run(tmp_path, result()) / "result.json"
    text = json.dumps(json.loads(path.read_text()), indent=2).replace("\n", "\r\n")
    path.write_bytes(text.encode("utf-8-sig"))
    assert load_runs(path.parent).rows[0].values["overall"] == 0.5


def test_a_batchs_faults_and_missing_cells_are_counted_apart(tmp_path):
    batch = tmp_path / "batch"
    lost = result(score=None, status="infra_error", cell="done", reason="503")
    write_run(batch, result(cell="done"))
    write_run(batch, result(cell="of-an-old-grid"), folder="z")
    write_run(batch / ".attempts" / "done", lost)
    (write_run(batch / ".attempts" / "live", result(cell="live")) / "result.json").unlink()
    (write_run(batch, result(cell="torn")) / "result.json").write_text("{")
    cell = {"task": "t1", "track": "segmentation", "tier": "lite", "name": "a"}
    cells = [{"id": name, **cell} for name in ("done", "live", "torn", "unstarted")]
    (batch / "batch.json").write_text(json.dumps({"format": 1, "cells": cells}))
    runs = load_runs(tmp_path)
    assert [len(row.warnings) for row in runs.rows] == [0, 1]
    causes = Counter(run.cause for run in runs.unscored)
    assert causes == {"infra_error": 1, "unfinished": 1, "damaged": 1, "missing": 2}
    assert [run.run for run in runs.unscored if run.cause == "missing"] == ["live", "unstarted"]


def test_filters(tmp_path):
    write_run(tmp_path, result(task="x"))
    write_run(tmp_path, result(task="y", track="vqa"))
    assert [row.task for row in load_runs(tmp_path, Filter(tracks=("VQA",))).rows] == ["y"]
    with pytest.raises(UserError, match="Widen the filter"):
        load_runs(tmp_path, Filter(tasks=("x",), tiers=("standard",)))


def test_a_folder_without_runs_is_the_users_mistake(tmp_path):
    with pytest.raises(UserError, match="holds no run"):
        load_runs(tmp_path)
