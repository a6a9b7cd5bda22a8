from dataclasses import replace
from pathlib import Path

import pytest

from harness.base.errors import UserError
from harness.base.hashing import task_version
from harness.batch.grid import read_grid
from harness.batch.plan import make_plan
from harness.machine.supplies import Part, Supplies
from harness.records.folders import load_record
from harness.runs.probes import affected_cases, judge_probe, plant, restaged
from harness.runs.rescore import rescore
from tests.support.runs import run
from tracks.catalog.finding import find_task
from tracks.core.base import CaseScore, TaskScore
from tracks.core.task import Download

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


def test_a_pilot_misses_a_partial_fault_and_leaves_a_decoy_alone(tmp_path):
    pilot = {"options": {"checks": "pilot"}}
    fault, decoy = (run(tmp_path, TASK, pilot, probe=p).probe for p in ("some-dim", "leftover-tag"))
    assert (fault.grade, fault.caught, fault.left_alone) == ("partial", False, None)
    assert (decoy.grade, decoy.caught, decoy.left_alone) == ("decoy", None, True)


def test_no_time_marks_the_changed_files():
    clean = find_task(TASK)
    planted = plant(clean, "some-inverted", 0)
    files = [Path("public", case, "image.png") for case in clean.case_ids]
    assert sum((clean.root / f).read_bytes() != (planted.root / f).read_bytes() for f in files) == 6
    times = [[(task.root / f).stat().st_mtime_ns for f in files] for task in (clean, planted)]
    assert times[0] == times[1]


@pytest.mark.parametrize(
    ("still_wrong", "wrong_anyway", "caught"),
    [(1, 0, True), (2, 0, False), (2, 2, True), (6, 2, False), (0, 5, None)],
)
def test_a_weak_model_is_judged_against_its_other_cases(still_wrong, wrong_anyway, caught):
    planted = plant(find_task(TASK), "some-inverted", 0)
    affected = affected_cases(planted)  # 6 of 16
    others = [case for case in planted.case_ids if case not in affected]
    wrong = {*affected[:still_wrong], *others[:wrong_anyway]}
    score = TaskScore(task_score=1, cases=dict.fromkeys(planted.case_ids, CaseScore(status="ok")))
    assert judge_probe("some-inverted", planted, score, 1, wrong.__contains__).caught is caught


def test_a_downloaded_model_is_faulted_in_a_copy(tmp_path):
    files = {"preprocessor_config.json": '{"do_rescale": true}', "weights.bin": "1"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    part = Part("net", Download(hub="lab/net"), tmp_path, tuple(files), "0" * 40)
    (changed,) = restaged(find_task(TASK), "unscaled-pixels", Supplies((part,))).parts
    assert (changed.folder / "preprocessor_config.json").read_text() == '{"do_rescale": false}'
    assert (changed.folder / "weights.bin").read_text() == "1"
    assert {name: (tmp_path / name).read_text() for name in files} == files
    with pytest.raises(UserError, match="cannot be planted"):
        restaged(find_task(TASK), "unscaled-pixels", Supplies((replace(part, files=()),)))


def planned(tmp_path, probes, folders=None):
    grid = tmp_path / "grid.toml"
    agent = '[[agents]]\nname = "a"\nagent = "noop"'
    grid.write_text(f'tasks = "demo-vqa"\nprobes = {probes}\n{agent}')
    return make_plan(read_grid(grid), grid, folders)


def test_all_leaves_out_what_cannot_be_planted_and_a_name_is_refused(tmp_path):
    plan = planned(tmp_path, '"All"')
    assert len(plan.cells) == 10
    assert ["unscaled-pixels cannot be planted in demo-vqa" in note for note in plan.notes] == [
        True
    ]
    with pytest.raises(UserError, match="cannot be planted"):
        planned(tmp_path, '["unscaled-pixels"]')


def test_a_folder_does_not_name_its_probe_unless_it_has_begun(tmp_path):
    _, cell = planned(tmp_path, '["exif-rotation"]').cells
    assert "exif" not in cell.folder
    assert planned(tmp_path, '["exif-rotation"]', {cell.id: "old"}).cells[1].folder == "old"
