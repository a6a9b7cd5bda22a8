import nibabel
import numpy as np
import pytest

from harness.scoring import Scorer
from tracks.catalog.finding import find_task
from tracks.core.facts import bounded, facts_of


def test_an_array_has_its_range_mean_deviation_and_labels():
    facts = facts_of(np.array([[0, 0], [2, 2]]))
    assert [facts[name] for name in ("minimum", "maximum", "mean", "deviation")] == [0, 2, 1, 1]
    assert (facts["count of label 2"], facts["size along axis 1"]) == (2, 2)


def test_rescaling_and_flipping_keep_the_grain():
    image = np.random.default_rng(0).normal(size=(16, 16))
    assert facts_of(500 * image[::-1] - 200)["grain"] == pytest.approx(facts_of(image)["grain"])


def test_facts_are_few_short_and_finite():
    value = {"nan": float("nan"), "text": "\udc80" + "a" * 1000, "rows": list(range(10_000))}
    facts = bounded(facts_of(value))
    assert (len(facts), facts["text"], facts["count of rows"]) == (47, "?" + "a" * 299, 10_000)


def test_the_child_describes_a_mask_and_follows_no_link_to_a_reference(tmp_path):
    task = find_task("demo-segmentation")
    case = task.case(task.case_ids[0])
    image = nibabel.load(case.public / "image.nii.gz")
    mask = np.zeros(image.shape, np.uint8)
    mask[:10, 0, 0] = 1
    nibabel.save(nibabel.Nifti1Image(mask, image.affine), tmp_path / "a.nii.gz")
    (tmp_path / "b.nii.gz").symlink_to(case.private / "mask.nii.gz")
    (tmp_path / "c.npy").write_text("no array")
    with Scorer(task) as scorer:
        own, linked, torn = (
            scorer.describe(task.case_ids[0], tmp_path, name, valid)
            for name, valid in (("a.nii.gz", True), ("b.nii.gz", True), ("c.npy", False))
        )
    # Ten voxels of 7 × 7 × 9 mm.
    assert (own["voxels of liver"], own["ml of liver"]) == (10, pytest.approx(4.41))
    assert linked == torn == {}
