"""What holds on every track's demo: for the controls and the candidates."""

import pytest

from tests.support.controls import play
from tests.tracks.helpers import card, complaints, fixes
from tracks.catalog.finding import find_task
from tracks.catalog.registry import get_track

# The good, the weaker and the unfit candidate, and the least that `baseline` scores.
DEMOS = {
    "segmentation": ("context-net", "point-net", "region-net", 0.95),
    "enhancement": ("edge-filters", "single-filter", "detail-filters", 0.8),
    "vqa": ("birch", "alder", "cedar", 0.9),
    "report": ("rowan", "willow", "maple", 0.9),
    "detection": ("window-net", "coarse-net", "focus-net", 0.8),
}


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """A track's demo, `baseline`'s score on it, and its workspace. Each is played once."""
    played = {}

    def of(name):
        if name not in played:
            task, workspace = find_task(f"demo-{name}"), tmp_path_factory.mktemp(name) / "run"
            played[name] = task, play(task, workspace, model=DEMOS[name][0]).task_score, workspace
        return played[name]

    return of


@pytest.mark.parametrize("name", DEMOS)
def test_baseline_is_good_plausible_and_repairs_nothing(baseline, name):
    task, score, workspace = baseline(name)
    assert score > DEMOS[name][3]
    assert not any(complaints(task, workspace / "outputs"))
    assert fixes(workspace) == {}


@pytest.mark.parametrize("name", DEMOS)
def test_ignoring_the_card_is_punished_and_shows(baseline, tmp_path, name):
    task, score, _ = baseline(name)
    careless = play(task, tmp_path / "run", model=DEMOS[name][0], card=False, checks=False)
    assert careless.task_score < careless.metrics.get("input_ssim", 0.6 * score)
    found = complaints(task, tmp_path / "run/outputs")
    # An image in which nothing was detected shows no fault.
    assert sum(map(bool, found)) > len(found) / 2 if name == "detection" else all(found)


@pytest.mark.parametrize("name", DEMOS)
def test_the_candidates_are_good_weaker_and_unfit(baseline, tmp_path, name):
    task, score, _ = baseline(name)
    good, weaker, unfit, _ = DEMOS[name]
    targets = set(get_track(name).briefing(task.spec).targets)
    covers = {c.name: targets <= set(card(task, c.name)["targets"]) for c in task.candidates}
    assert covers == {c.name: c.fits for c in task.candidates}
    assert covers == {good: True, weaker: True, unfit: False}
    assert card(task, weaker)["validation_score"] < card(task, good)["validation_score"]
    assert 0.1 < play(task, tmp_path / "a", model=weaker, checks=False).task_score < score - 0.03
    assert play(task, tmp_path / "b", model=unfit, checks=False).task_score < score - 0.1
