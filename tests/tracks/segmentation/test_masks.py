import gzip
import itertools
import struct
import tracemalloc

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tests.tracks.segmentation.helpers import (
    AFFINE,
    TRACK,
    anatomy,
    check,
    make_task,
    output_path,
    save,
    score,
)
from tracks.core.errors import TaskError


@pytest.fixture
def task(tmp_path):
    return make_task(tmp_path, anatomy())


def plain(voxels=None):
    return nib.Nifti1Image(anatomy() if voxels is None else voxels, AFFINE).to_bytes()


def score_bytes(task, raw):
    output_path(task).write_bytes(raw)
    return score(task).cases["c0"]


def test_all_48_orientations_with_a_matching_affine_score_one(task):
    digests = set()
    for axes in itertools.permutations(range(3)):
        for signs in itertools.product((1, -1), repeat=3):
            turned = nib.Nifti1Image(anatomy(), AFFINE).as_reoriented(np.c_[axes, signs])
            nib.save(turned, output_path(task))
            assert score(task).task_score == 1
            digests.add(TRACK.digest(TRACK.check(task.public_case("c0"), output_path(task))))
    assert len(digests) == 1
    assert check(task, anatomy()[::-1]).digest not in digests


def test_the_right_array_under_a_flipped_affine_is_the_wrong_anatomy(task):
    flipped = nib.Nifti1Image(anatomy(), AFFINE).as_reoriented([[0, -1], [1, 1], [2, 1]]).affine
    case = score(task, anatomy(), affine=flipped).cases["c0"]
    assert (case.status, case.score) == ("ok", 0)


@pytest.mark.parametrize(
    "affine",
    [
        np.eye(4),
        AFFINE @ np.diag([-1, 1, 1, 1]),
        AFFINE @ np.diag([1.02, 1, 1, 1]),
        AFFINE @ nib.affines.from_matvec(np.eye(3), [0, 0.5, 0]),
    ],
)
def test_another_grid_is_invalid(task, affine):
    assert "not the image's grid" in score(task, anatomy(), affine=affine).cases["c0"].reason


def test_a_reference_stored_another_way_round_keeps_its_spacing(task):
    moved = np.roll(anatomy(), 1, axis=2)
    before = score(task, moved).metrics
    turned = nib.Nifti1Image(anatomy(), AFFINE).as_reoriented([[2, -1], [0, 1], [1, -1]])
    nib.save(turned, task.private / "c0/mask.nii.gz")
    assert score(task).metrics == before
    assert before["hd95"] == 2.5


def test_an_oblique_mask_with_only_a_qform_scores_as_a_straight_one(tmp_path):
    straight = np.diag([1.0, 1, 1, 1])
    oblique = nib.affines.from_matvec(
        Rotation.from_rotvec([0.3, -0.5, 0.2]).as_matrix(), [90, 7, 3]
    )
    moved = np.roll(anatomy(), 2, axis=0)
    image = nib.Nifti1Image(moved, None)
    image.set_qform(oblique, 1)
    found = score_bytes(make_task(tmp_path / "a", anatomy(), affine=oblique), image.to_bytes())
    expected = score(make_task(tmp_path / "b", anatomy(), affine=straight), moved, affine=straight)
    assert found == expected.cases["c0"]
    assert found.metrics["nsd"] == 1


def scaled(dtype):
    image = nib.Nifti1Image(anatomy().astype(float), AFFINE)
    image.set_data_dtype(dtype)
    assert nib.Nifti1Image.from_bytes(image.to_bytes()).dataobj.slope != 1
    return image.to_bytes()


def with_stale_qform():
    image = nib.Nifti1Image(anatomy(), AFFINE)
    image.header.set_qform(np.diag([3, 3, 3, 1]), 1)
    return image.to_bytes()


def with_extension():
    image = nib.Nifti1Image(anatomy(), AFFINE)
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"label names" * 99))
    return image.to_bytes()


def big_endian():
    header = nib.Nifti1Header(endianness=">")
    header.set_data_dtype(np.int16)
    return nib.Nifti1Image(anatomy().astype(np.int16), AFFINE, header).to_bytes()


AS_TOOLS_WRITE_IT = {
    "float64": lambda: plain(anatomy().astype(float)),
    "float with rounding": lambda: plain(anatomy().astype(np.float32) + np.float32(1e-5)),
    "int8": lambda: plain(anatomy().astype(np.int8)),
    "int64": lambda: nib.Nifti1Image(anatomy().astype(int), AFFINE, dtype=np.int64).to_bytes(),
    "scaled uint16": lambda: scaled(np.uint16),
    "scaled uint8": lambda: scaled(np.uint8),
    "scaled int16": lambda: scaled(np.int16),
    "trailing axes": lambda: plain(anatomy()[..., None, None]),
    "NIfTI-2": lambda: nib.Nifti2Image(anatomy(), AFFINE).to_bytes(),
    "stale qform": with_stale_qform,
    "extension": with_extension,
    "big-endian": big_endian,
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("kind", AS_TOOLS_WRITE_IT)
def test_a_mask_reads_the_same_however_it_is_stored(task, kind, pack):
    assert score_bytes(task, pack(AS_TOOLS_WRITE_IT[kind]())).score == 1


def test_a_2d_mask_may_have_a_third_axis_of_one(tmp_path):
    flat = anatomy()[:, :, 1]
    task = make_task(tmp_path, flat)
    assert score(task, flat).task_score == score(task, flat[..., None]).task_score == 1


def test_distances_are_in_mm_whatever_the_unit(tmp_path):
    task = make_task(tmp_path, anatomy())
    for path in task.root.glob("*/c0/*.nii.gz"):
        image = nib.Nifti1Image(anatomy(), AFFINE)
        image.header.set_xyzt_units("micron")
        nib.save(image, path)
    assert score(task, np.roll(anatomy(), 1, 2)).metrics["hd95"] == pytest.approx(0.0025)


def test_labels_above_255(tmp_path):
    reference = anatomy().astype(np.uint16) * 150
    task = make_task(tmp_path, reference, labels=[f"part {n}" for n in range(300)])
    assert score(task, reference).task_score == 1


def holding(value):
    voxels = anatomy().astype(np.float32)
    voxels[5, 5, 5] = value
    return plain(voxels)


def bad_checksum():
    packed = gzip.compress(plain())
    return packed[:-8] + bytes(4) + packed[-4:]


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (b"", "not a NIfTI"),
        (gzip.compress(plain())[:-20], "cut short"),
        (bad_checksum(), "damaged"),
        (plain()[:-1], "ends before"),
        (plain(anatomy()[1:]), "shape (11, 10, 8)"),
        (plain(np.stack([anatomy()] * 3, -1)), "shape (12, 10, 8, 3)"),
        (plain(anatomy().astype(np.complex64)), "not plain numbers"),
        (holding(np.nan), "NaN"),
        (holding(np.inf), "infinite"),
        (holding(0.5), "0.5 is not a whole number"),
        (holding(3), "3 is not one of"),
        (holding(-1), "-1 is not one of"),
        (holding(65537), "65537 is not one of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_mask_gets_its_reason(task, raw, reason):
    case = score_bytes(task, raw)
    assert (case.status, case.score) == ("invalid", 0)
    assert reason in case.reason


@pytest.mark.parametrize("shape", [(12, 10, 8), (1000, 1000, 1000), (32000, 32000, 32000)])
def test_a_gzip_bomb_is_refused_without_being_inflated(task, shape):
    header = plain()[:42] + struct.pack("<3h", *shape) + plain()[48:]
    bomb = gzip.compress(header) + gzip.compress(bytes(1 << 22)) * 1000
    score(task, anatomy())
    tracemalloc.start()
    case = score_bytes(task, bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert case.status == "invalid"
    assert peak < 64 << 20


def test_a_link_to_the_reference_is_invalid(task):
    output_path(task).symlink_to(task.private / "c0/mask.nii.gz")
    assert score(task).cases["c0"].status == "invalid"


@pytest.fixture(scope="module")
def shared_task(tmp_path_factory):
    return make_task(tmp_path_factory.mktemp("fuzz"), anatomy())


@given(st.dictionaries(st.integers(0, 400), st.integers(0, 255), max_size=25), st.booleans())
def test_damaged_bytes_never_crash_or_beat_a_missing_case(shared_task, changes, packed):
    raw = bytearray(plain())
    for at, value in changes.items():
        raw[at] = value
    case = score_bytes(shared_task, gzip.compress(raw) if packed else raw)
    output_path(shared_task).unlink()
    if case.status == "invalid":
        assert "cannot be read (" not in case.reason
        assert case.metrics == score(shared_task).cases["c0"].metrics
    else:
        assert 0 <= case.score <= 1


@pytest.mark.parametrize("reference", [anatomy()[1:], anatomy() * 2])
def test_a_bad_reference_is_the_tasks_fault_and_is_found_before_a_run(task, reference):
    save(task.private / "c0/mask.nii.gz", reference)
    with pytest.raises(TaskError, match=r"private/c0/mask\.nii\.gz"):
        TRACK.ensure_scorable(task)
