import json
from random import Random

import pytest

from tests.support.controls import play
from tests.support.needs import need_module, sample
from tests.tracks.helpers import card, complaints, fixes
from tests.tracks.segmentation.helpers import TRACK, anatomy, make_task
from tracks.catalog.definitions import find_definition
from tracks.catalog.prepare import SOURCES, prepare
from tracks.core.errors import TaskError


def test_a_task_without_models_gets_valid_masks(tmp_path):
    task = make_task(tmp_path, anatomy(), anatomy()[:, :, 1])
    assert {
        case.status for case in play(task, tmp_path / "w", model=None, checks=False).cases.values()
    } == {"ok"}


@pytest.mark.parametrize("name", ["other-units", "swapped-labels"])
def test_a_probe_that_cannot_be_planted_says_so(tmp_path, name):
    with pytest.raises(TaskError, match=f"{name} needs"):
        TRACK.probes()[name].plant(make_task(tmp_path, anatomy()), Random(0))


def hippocampus(out, options, **changes):
    definition = find_definition("msd-hippocampus").model_copy(
        update={"options": options, **changes}
    )
    return prepare(definition, sample("data/msd_hippocampus"), out).task


def test_baseline_segments_the_real_hippocampus(tmp_path):
    task = hippocampus(tmp_path / "task", {"unet": False})
    sources = json.loads((task.root / SOURCES).read_text())
    assert (len(task.case_ids), len(sources["aside"])) == (20, 10)
    assert not set(sources["aside"]) & set(sources["cases"].values())
    assert play(task, tmp_path / "w", model=task.spec.lite_model).task_score > 0.75
    assert fixes(tmp_path / "w") == {}
    assert not any(complaints(task, tmp_path / "w/outputs"))


def test_with_monai_the_hippocampus_gains_a_unet(tmp_path):
    need_module("monai")
    from tracks.kit.driver import Job
    from tracks.segmentation import pipeline

    task = hippocampus(tmp_path / "task", {"unet_seconds": 0.5}, aside=2, cases=1)
    facts = card(task, "unet")
    assert facts["requires"] == ["torch", "monai"]
    assert "requires" not in card(task, task.spec.lite_model)
    job = Job(dict(TRACK.briefing(task.spec).facts), task.models / "unet", facts, {})
    case, out = task.cases()[0], tmp_path / "mask.nii.gz"
    pipeline.predict(job, pipeline.load(job), case.public, out)
    assert TRACK.check(case, out).grid.shape == pipeline.read(case.public / "image.nii.gz")[0].shape
