from pathlib import Path

import pytest

from harness.base.errors import UserError
from harness.base.hashing import task_version
from harness.records.folders import load_record
from harness.runs.rescore import rescore
from tests.support.runs import run
from tracks.catalog.finding import find_task

TASK, PROBE = "demo-detection", "normalised-boxes"


def test_checks_catch_a_probe_and_a_blind_run_misses_it(tmp_path):
    version = task_version(find_task(TASK))
    clean = run(tmp_path, TASK)
    careful = run(tmp_path, TASK, probe=PROBE)
    blind = run(tmp_path, TASK, {"options": {"checks": False}}, probe=PROBE)
    assert (careful.probe.caught, blind.probe.caught, clean.probe) == (True, False, None)
    assert careful.probe.clean_score == clean.scores.task
    assert (careful.probe.kept >= 0.9, blind.probe.kept <= 0.7) == (True, True)
    assert careful.scores.s3 == 1
    briefs = {load_record(Path(result.run_dir)).brief_hash for result in (clean, careful)}
    assert len(briefs) == 1
    assert task_version(find_task(TASK)) == version == careful.task_version
    again = rescore(Path(blind.run_dir))
    assert (again.changed, again.note) == (False, "")


def test_submitting_nothing_catches_no_probe(tmp_path):
    assert run(tmp_path, TASK, "noop", probe=PROBE).probe.caught is False


def test_an_unknown_probe_lists_the_known(tmp_path):
    with pytest.raises(UserError, match=PROBE):
        run(tmp_path, TASK, probe="gremlins")
