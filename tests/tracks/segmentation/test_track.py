import subprocess
import sys

import numpy as np
import pytest

from tests.support.needs import ROOT
from tests.tracks.segmentation.helpers import TRACK, anatomy, check, make_task, output_path
from tracks.catalog.loading import parse_spec
from tracks.core.errors import TaskError


def spec_of(**keys):
    return parse_spec({"id": "t", "track": "segmentation", **keys}, "task.toml")


def test_the_track_and_its_brief_load_without_numpy():
    code = "import sys, tracks.segmentation.track as t; t.TRACK(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert "numpy" not in loaded.split()


def test_labels_are_sorted_and_the_background_is_dropped():
    spec = spec_of(labels={"2": " Tumor ", "0": "Background", "01": "kidney"})
    assert list(spec.labels.items()) == [(1, "kidney"), (2, "Tumor")]
    assert spec.lesion_labels == (2,)
    assert TRACK.briefing(spec).targets == ("kidney", "Tumor")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "`labels` is missing"),
        ({"labels": {}}, "at least one"),
        ({"labels": {"kidney": 1}}, "not a label's number"),
        ({"labels": {"0": "kidney", "1": "tumour"}}, "0 is the background"),
        ({"labels": {"1": "a", "01": "b"}}, "twice"),
        ({"labels": {"1": "a", "2": "A"}}, "name of its own"),
        ({"labels": {"1": "a"}, "lesions": [2]}, "not a label"),
        ({"labels": {"1": "a"}, "volume_ml": {"1": [5, 2]}}, "least, most"),
    ],
)
def test_bad_keys_are_refused(keys, cause):
    with pytest.raises(TaskError, match=cause):
        spec_of(**keys)


def test_a_good_mask_is_plausible_and_not_trivial(tmp_path):
    found = check(make_task(tmp_path, anatomy()), anatomy())
    assert (found.status, found.implausible, found.trivial) == ("ok", None, None)


def test_an_empty_mask_is_plausible_only_where_every_label_is_a_lesion(tmp_path):
    organ = check(make_task(tmp_path / "a", anatomy()), anatomy() * 0)
    lesion = check(make_task(tmp_path / "b", anatomy(), labels=["nodule", "cyst"]), anatomy() * 0)
    assert (organ.implausible, organ.trivial) == ("the mask is empty", "empty")
    assert (lesion.implausible, lesion.trivial) == (None, "empty")


def test_a_full_mask_is_constant_and_implausible(tmp_path):
    found = check(make_task(tmp_path, anatomy()), np.ones_like(anatomy()))
    assert (found.implausible, found.trivial) == ("the mask covers 100% of the image", "constant")


def test_noise_is_implausible(tmp_path):
    noise = (np.random.default_rng(0).random((30, 30, 30)) < 0.3).astype(np.uint8)
    assert "speckled" in check(make_task(tmp_path, noise), noise).implausible


def test_a_volume_outside_the_stated_range_is_implausible(tmp_path):
    task = make_task(tmp_path, anatomy(), keys="volume_ml = { 1 = [1, 2] }")
    # 24 voxels of 0.8 x 1.1 x 2.5 mm
    assert check(task, anatomy()).implausible == "label 1 has 0.0528 ml, outside 1 to 2 ml"
    assert TRACK.briefing(task.spec).facts["plausible_volume_ml"] == {"1": [1, 2]}


@pytest.mark.parametrize("reference", [anatomy(), anatomy()[:, :, 1], anatomy()[2:3]])
def test_the_picture_shows_where_the_output_differs(tmp_path, reference):
    task = make_task(tmp_path, reference)
    pictures = []
    for output in (reference, reference * 0):
        check(task, output)
        mask = TRACK.check(task.public_case("c0"), output_path(task))
        pictures.append(np.asarray(TRACK.picture(task.case("c0"), mask)))
    changed = np.flatnonzero((pictures[0] != pictures[1]).any(axis=(0, 2)))
    assert changed.min() > pictures[0].shape[1] * 2 / 3
