import json
import math

import numpy as np
import pytest
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from tests.support.needs import need_module
from tests.tracks.segmentation.helpers import anatomy, make_task, output_path, score
from tracks.segmentation import masks, surfaces


def spaced(*spacing):
    return np.diag([*spacing, 1.0])


def metrics_of(tmp_path, reference, output, spacing=(1, 1, 1), **task):
    affine = spaced(*spacing)
    return score(
        make_task(tmp_path, reference, affine=affine, **task), output, affine=affine
    ).metrics


def blobs(rng, shape, blur=2.0):
    field = ndimage.gaussian_filter(rng.normal(size=shape), blur)
    return np.digitize(field, np.quantile(field, [0.6, 0.85])).astype(np.uint8)


def test_a_perfect_submission_scores_one(tmp_path):
    result = score(make_task(tmp_path, anatomy()), anatomy())
    perfect = {"dice": 1, "nsd": 1, "hd95": 0, "lesion_f1": 1}
    assert result.task_score == 1
    assert result.metrics == {**perfect, "labels": {"kidney": perfect, "tumour": perfect}}


@pytest.mark.parametrize("seed", range(12))
def test_dice_nsd_and_hd95_equal_monai(tmp_path, seed, monkeypatch):
    need_module("monai")
    import torch
    from monai import metrics

    # Small masks must also cross blocks, and take the search that large ones take.
    monkeypatch.setattr("tracks.segmentation.surfaces._SLAB_VOXELS", 1 << (9 + seed % 8))
    monkeypatch.setattr("tracks.segmentation.surfaces._NEAR_VOXELS", (1, 30, 500)[seed % 3])
    monkeypatch.setattr(surfaces, "_FEW", 20)
    monkeypatch.setattr(masks, "_BLOCK_BITS", 10)
    rng = np.random.default_rng(seed)
    shape = (50, 41) if seed % 4 == 3 else tuple(rng.integers(18, 40, 3))
    spacing = rng.choice([0.4, 0.5, 0.7, 1.0, 2.0, 2.5], 3).astype(np.float32).tolist()
    reference = blobs(rng, shape)
    output = blobs(rng, shape) if seed % 2 else np.roll(reference, 1, axis=0)
    if seed % 3 == 1:
        reference[6:] = 0
        reference[:2, :2], reference[3, 3] = 1, 2
    ours = metrics_of(tmp_path, reference, output, spacing)["labels"]

    pair = [torch.from_numpy(np.stack([m == 1, m == 2]))[None] for m in (output, reference)]
    given = {"include_background": True, "spacing": spacing[: len(shape)]}
    theirs = {
        "dice": metrics.compute_dice(*pair),
        "nsd": metrics.compute_surface_dice(*pair, [2.0, 2.0], **given),
        "hd95": metrics.compute_hausdorff_distance(*pair, percentile=95, **given),
    }
    for name, values in theirs.items():
        found = [ours[label][name] for label in ("kidney", "tumour")]
        assert found == pytest.approx(values[0].tolist(), rel=1e-5)


@pytest.mark.parametrize("shape", [(14, 12, 9), (1, 30, 30), (30, 1, 30), (30, 30, 1), (2, 2, 40)])
@pytest.mark.parametrize("seed", range(3))
def test_lesion_f1_equals_dense_labelling(tmp_path, shape, seed):
    rng = np.random.default_rng(seed)
    reference = rng.random(shape) < 0.12
    output = reference ^ (rng.random(shape) < 0.07)
    (a, n_a), (b, n_b) = (ndimage.label(m, np.ones((3, 3, 3))) for m in (output, reference))
    hit = np.array(
        [
            [
                ((a == i) & (b == j)).sum() / ((a == i) | (b == j)).sum() >= 0.1
                for j in range(1, n_b + 1)
            ]
            for i in range(1, n_a + 1)
        ]
    )
    hits = hit[linear_sum_assignment(hit, maximize=True)].sum()
    found = metrics_of(tmp_path, reference.astype(np.uint8), output.astype(np.uint8), labels=["x"])
    assert found["lesion_f1"] == pytest.approx(2 * hits / (n_a + n_b))


def test_two_small_lesions_missed_barely_move_dice(tmp_path):
    output = np.zeros((20, 20, 20), np.uint8)
    output[:5, :5, :4] = 1
    reference = output.copy()
    reference[10, 10, 10] = reference[15, 15, 15] = 1
    found = metrics_of(tmp_path, reference, output, labels=["lesion"])
    assert (found["dice"], found["lesion_f1"]) == (pytest.approx(0.990, abs=5e-4), 0.5)


def test_lesion_f1_counts_only_lesion_labels(tmp_path):
    output = np.where(anatomy() == 2, 0, anatomy())
    assert metrics_of(tmp_path / "a", anatomy(), output)["lesion_f1"] == 0
    assert metrics_of(tmp_path / "b", anatomy(), output, keys="lesions = [1]")["lesion_f1"] == 1


def test_a_case_without_lesions_has_no_lesion_f1(tmp_path):
    healthy = np.minimum(anatomy(), 1)
    result = score(make_task(tmp_path, healthy, anatomy()), healthy, healthy)
    assert (result.cases["c0"].metrics["lesion_f1"], result.metrics["lesion_f1"]) == (None, 0)


def test_a_missed_structure_costs_the_diagonal_and_stays_in_the_mean(tmp_path):
    found = metrics_of(tmp_path, anatomy(), np.where(anatomy() == 2, 0, anatomy()), (1, 2, 3))
    diagonal = math.sqrt(12**2 + 20**2 + 24**2)
    assert found["labels"]["tumour"]["hd95"] == pytest.approx(diagonal)
    assert (found["hd95"], found["dice"], found["nsd"]) == pytest.approx((diagonal / 2, 0.5, 0.5))


def test_one_voxel_against_an_empty_reference_scores_zero(tmp_path):
    output = np.zeros((5, 5, 5), np.uint8)
    output[2, 2, 2] = 1
    assert metrics_of(tmp_path, output * 0, output)["dice"] == 0


def test_a_case_empty_in_both_scores_one(tmp_path):
    assert score(make_task(tmp_path, anatomy() * 0), anatomy() * 0).task_score == 1


def test_an_empty_map_earns_nothing_for_absent_labels(tmp_path):
    assert score(make_task(tmp_path, anatomy(), labels="abcdefg"), anatomy() * 0).task_score == 0


def test_nsd_counts_surface_voxels_as_monai_does(tmp_path):
    reference, output = np.zeros((2, 100, 100, 100), np.uint8)
    reference[:50], output[:51] = 1, 1
    found = metrics_of(tmp_path, reference, output, (2, 1, 1), keys="nsd_tolerance = 1")
    assert found["nsd"] == pytest.approx(0.7549, abs=5e-5)


def test_spacing_belongs_to_its_own_axis(tmp_path):
    reference, output = np.zeros((2, 9, 9, 9), np.uint8)
    reference[4, 4, 4] = output[4, 4, 6] = 1
    assert metrics_of(tmp_path, reference, output, (3, 2, 1))["hd95"] == 2


def test_dice_is_averaged_over_labels_then_cases(tmp_path):
    kidney = np.where(anatomy() == 2, 0, anatomy())
    assert score(make_task(tmp_path, anatomy(), kidney), kidney, kidney).task_score == 0.75


@pytest.mark.parametrize("status", ["missing", "invalid"])
def test_one_failed_case_zeroes_the_task_but_not_the_metrics(tmp_path, status):
    task = make_task(tmp_path, anatomy(), anatomy())
    if status == "invalid":
        output_path(task, "c1").write_bytes(b"not an image")
    result = score(task, anatomy())
    assert (result.task_score, result.metrics["dice"]) == (0, 0.5)
    assert result.cases["c1"].status == status
    json.dumps(result.model_dump(), allow_nan=False)


def test_a_surface_over_the_limit_keeps_its_dice(tmp_path, monkeypatch):
    monkeypatch.setattr(surfaces, "MAX_SURFACE", 10)
    result = score(make_task(tmp_path, anatomy()), anatomy())
    assert (result.task_score, result.metrics["nsd"]) == (1, 0)
    assert result.cases["c0"].metrics["surface_over_limit"]
