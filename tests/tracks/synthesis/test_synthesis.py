import nibabel as nib
import numpy as np
import pytest
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from tests.support.controls import play
from tests.support.needs import need_module
from tracks.catalog.definitions import Definition
from tracks.catalog.prepare import prepare
from tracks.catalog.registry import get_track
from tracks.core.errors import TaskError
from tracks.core.evaluate import check_output, score_submission
from tracks.synthesis import metrics

SSIM = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
AFFINE = np.diag([2.0, 1, 3, 1])


def pair(shape):
    rng = np.random.default_rng(0)
    true = rng.uniform(200, 800, shape)
    return true, true + rng.uniform(-200, 200, shape)


@pytest.mark.parametrize("shape", [(30, 20, 1), (100, 14, 12)])
def test_the_metrics_are_scikit_images(monkeypatch, shape):
    monkeypatch.setattr(metrics, "_SLAB_VOXELS", 1)  # several slabs
    true, made = pair(shape)
    plain = (true.squeeze(), made.squeeze())
    assert metrics.measure(true, made, None, (0, 1000)) == pytest.approx(
        {
            "ssim": structural_similarity(*plain, data_range=1000, **SSIM),
            "psnr": peak_signal_noise_ratio(*plain, data_range=1000),
            "mae": np.abs(true - made).mean(),
        }
    )


def test_only_the_inside_of_the_mask_counts():
    true, made = pair((20, 20, 20))
    mask = np.pad(np.ones((10, 10, 10), bool), 5)
    local = structural_similarity(true * mask, made * mask, data_range=1000, full=True, **SSIM)[1]
    found = metrics.measure(true, np.where(mask, made, -5000), mask, (0, 1000))
    assert found["ssim"] == pytest.approx(local[mask].mean())
    assert found["mae"] == pytest.approx(np.abs(true - made)[mask].mean())


def made(tmp_path, layout, **keys):
    definition = Definition(id="x", track="synthesis", layout=layout, **keys)
    return prepare(definition, tmp_path / "source", tmp_path / "task").task


def save(path, voxels, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels.astype(np.float32), affine), path)


@pytest.fixture
def synthrad(tmp_path):
    """One patient, whose CT is stored with other axes than the MR."""
    mr, ct = pair((12, 10, 8))
    folder = tmp_path / "source/Task1/brain/1BA001"
    save(folder / "mr.nii.gz", mr)
    save(folder / "mask.nii.gz", mr > 300)
    turned = nib.Nifti1Image(ct.astype(np.float32), AFFINE).as_reoriented([[1, -1], [2, 1], [0, 1]])
    nib.save(turned, folder / "ct.nii.gz")
    return made(tmp_path, "synthrad"), ct


def test_synthrad_stays_a_volume_and_its_ct_scores_1(tmp_path, synthrad):
    task, ct = synthrad
    assert (task.spec.source, task.spec.target, task.spec.value_range) == (
        "MR",
        "CT",
        (-1024, 3000),
    )
    save(tmp_path / "out/case_001/synthetic.nii.gz", ct)
    score = score_submission(get_track("synthesis"), task, tmp_path / "out")
    assert (score.task_score, score.metrics["mae"]) == (pytest.approx(1), 0)


@pytest.mark.parametrize(
    ("change", "affine", "complaint"),
    [
        (lambda ct: ct[:-1], AFFINE, "shape"),
        (lambda ct: ct, np.eye(4), "affine"),
        (lambda ct: ct * np.nan, AFFINE, "NaN"),
        (lambda ct: ct / 1000, AFFINE, "for a target from -1024 to 3000"),
    ],
)
def test_a_wrong_output_says_why(tmp_path, synthrad, change, affine, complaint):
    task, ct = synthrad
    save(tmp_path / "out.nii.gz", change(ct), affine)
    check = check_output(get_track("synthesis"), task.cases()[0], tmp_path, "out.nii.gz")
    assert complaint in (check.reason or check.implausible)


def test_the_metaimages_of_2025(tmp_path):
    need_module("SimpleITK")
    import SimpleITK as sitk

    folder = tmp_path / "source/AB/2ABA005"
    folder.mkdir(parents=True)
    cbct, ct = pair((6, 10, 12))
    for name, voxels in (("cbct", cbct), ("ct", ct), ("mask", np.ones(ct.shape))):
        sitk.WriteImage(sitk.GetImageFromArray(voxels.astype(np.int16)), folder / f"{name}.mha")
    task = made(tmp_path, "synthrad")
    stored = nib.load(task.private / "case_001/reference.nii.gz").get_fdata()
    assert (task.spec.source, stored.T.tolist()) == ("CBCT", ct.astype(int).tolist())


def test_baseline_learns_pairs_of_pictures(tmp_path):
    for side in ("input", "reference"):
        (tmp_path / "source" / side).mkdir(parents=True)
    for n in range(5):
        blocks = np.random.default_rng(n).choice([0, 100, 200], (4, 5)).astype(np.uint8)
        image = blocks.repeat(6, 0).repeat(6, 1)
        Image.fromarray(image).save(tmp_path / f"source/input/{n}.png")
        Image.fromarray(255 - image).save(tmp_path / f"source/reference/{n}.BMP")
    task = made(tmp_path, "pairs", aside=3, options={"source": "T1", "target": "T2"})
    assert get_track("synthesis").briefing(task.spec).targets == ("T2 from T1",)
    assert play(task, tmp_path / "run", model="context-table").task_score > 0.95


@pytest.mark.parametrize(
    ("shape", "options", "error"),
    [((8, 8, 8), {}, "low=0"), ((8, 8, 9), {"high": 900}, "Register")],
)
def test_an_unknown_range_and_another_grid_are_refused(tmp_path, shape, options, error):
    save(tmp_path / "source/input/a.nii", pair((8, 8, 8))[0])
    save(tmp_path / "source/reference/a.nii.gz", pair(shape)[1])
    with pytest.raises(TaskError, match=error):
        made(tmp_path, "pairs", options=options)
