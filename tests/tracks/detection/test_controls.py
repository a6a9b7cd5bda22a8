from random import Random

import pytest

from tests.support.controls import play
from tests.support.needs import sample
from tests.tracks.helpers import complaints
from tracks.catalog.definitions import find_definition
from tracks.catalog.finding import find_task
from tracks.catalog.prepare import prepare
from tracks.core.errors import TaskError

GOOD = "window-net"


def test_without_a_model_the_pipeline_finds_bright_spots(tmp_path):
    demo = find_task("demo-detection")
    assert play(demo, tmp_path / "run", model=None, checks=False).metrics["ap"]["nodule"] > 0.5


def test_a_probe_of_the_cards_needs_candidates(track, make_task):
    with pytest.raises(TaskError, match="--aside"):
        track.probes()["swapped-axes"].plant(make_task({"c0": []}), Random(0))


@pytest.mark.parametrize(
    ("name", "folder", "floor"), [("bccd", "bccd", 0.3), ("brain-tumor", "brain_tumor_boxes", 0)]
)
def test_the_baseline_finds_real_objects(track, tmp_path, name, folder, floor):
    definition = find_definition(name).model_copy(update={"aside": 6, "cases": 6})
    task = prepare(definition, sample(f"data/{folder}"), tmp_path / "task").task
    result = play(task, tmp_path / "run", model=GOOD, checks=False)
    assert result.task_score > floor
    assert result.metrics["valid_share"] == 1
    assert not any(complaints(task, tmp_path / "run/outputs"))
    assert {path.name for path in task.public.glob("*/*")} == {"image.png"}
    case = task.cases()[0]
    boxes = track.check(case, tmp_path / "run/outputs" / case.id / "boxes.json")
    assert track.picture(case, boxes).width > 2 * track.picture(case, None).width
