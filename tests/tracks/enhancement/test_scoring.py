import io
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import ndimage

from tests.support.cli import medstage, medstage_json
from tracks.core.errors import TaskError

RNG = np.random.default_rng(0)
CLEAN = ndimage.gaussian_filter(RNG.random((32, 40)), 2) * 8 - 3.5
NOISY = CLEAN + RNG.normal(0, 0.1, CLEAN.shape)


def saved(array, save=np.save):
    buffer = io.BytesIO()
    save(buffer, array)
    return buffer.getvalue()


def header_only(shape):
    buffer = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, header)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def task(make_task):
    return make_task([(NOISY, CLEAN)] * 2)


def test_a_perfect_submission_scores_one(task, submit):
    result = submit(task, {"c0": CLEAN, "c1": np.asfortranarray(CLEAN.astype(">f8"))})
    assert result.task_score == 1
    assert result.metrics["psnr"] == 99


def test_one_perfect_and_nine_missing_score_a_tenth(make_task, submit):
    result = submit(make_task([(NOISY, CLEAN)] * 10), {"c3": CLEAN})
    assert result.task_score == pytest.approx(0.1)
    assert result.cases["c0"].status == "missing"


def test_the_range_comes_from_the_task(make_task, submit):
    zeros = np.zeros((16, 16), np.float32)
    result = submit(make_task([(zeros + 1, zeros)]), {"c0": zeros + 0.01})
    assert result.task_score == pytest.approx(0.5)


def test_psnr_of_bytes_does_not_wrap(make_task, submit):
    zeros = np.zeros((16, 16), np.uint8)
    result = submit(make_task([(zeros + 1, zeros)], "data_range = 255"), {"c0": zeros + 20})
    assert result.metrics["psnr"] == pytest.approx(22.1102, abs=1e-4)


def test_ssim_is_wangs_formula_with_a_gaussian_window(task, submit):
    window = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.5**2))
    window = np.outer(window, window) / window.sum() ** 2

    def mean(values):
        return (np.lib.stride_tricks.sliding_window_view(values, (11, 11)) * window).sum((2, 3))

    x, y = mean(CLEAN), mean(NOISY)
    spread, shared = mean(CLEAN**2 + NOISY**2) - x**2 - y**2, mean(CLEAN * NOISY) - x * y
    expected = np.mean(
        (2 * x * y + 1e-4) * (2 * shared + 9e-4) / (x**2 + y**2 + 1e-4) / (spread + 9e-4)
    )
    result = submit(task, {"c0": NOISY, "c1": NOISY})
    assert result.task_score == pytest.approx(expected)
    assert submit(task, {}).metrics["input_ssim"] == pytest.approx(expected)


def test_a_negative_ssim_takes_nothing_from_other_cases(task, submit):
    assert submit(task, {"c0": CLEAN, "c1": 1 - CLEAN}).task_score == 0.5


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (CLEAN.T, "shape (40, 32), not (32, 40)"),
        (CLEAN[None], "not 2-D"),
        (np.where(CLEAN > 0.5, np.nan, CLEAN), "not finite"),
        (CLEAN * 1e300, "not finite"),
        (CLEAN.astype(complex), "not real numbers"),
        (CLEAN.astype(object), "not real numbers"),
        (pickle.dumps(CLEAN), "not a .npy"),
        (saved(CLEAN, np.savez), "not a .npy"),
        (b"", "not a .npy"),
        (saved(CLEAN)[:-8], "cut short"),
        (header_only((10**6, 10**6)), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_output_is_invalid_with_its_reason(task, submit, output, reason):
    result = submit(task, {"c0": CLEAN, "c1": output})
    assert (result.task_score, result.cases["c1"].status) == (0.5, "invalid")
    assert reason in result.cases["c1"].reason


def test_a_link_to_the_reference_is_invalid(task, submit):
    result = submit(task, {"c0": task.private / "c0/reference.npy"})
    assert (result.task_score, result.cases["c0"].status) == (0, "invalid")


@given(
    st.binary(max_size=200)
    | st.builds(lambda at, junk: saved(CLEAN)[:at] + junk, st.integers(0, 200), st.binary())
    | arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0)).map(saved)
)
def test_no_malformed_output_scores_above_leaving_it_out(task, submit, content):
    result = submit(task, {"c0": CLEAN, "c1": content})
    assert result.cases["c1"].status == "invalid"
    assert result.metrics == submit(task, {"c0": CLEAN}).metrics


@given(arrays.arrays(np.float32, CLEAN.shape))
def test_any_values_give_a_score_that_json_can_hold(task, submit, output):
    result = submit(task, {"c0": output})
    assert 0 <= result.task_score < 0.5
    json.dumps(result.model_dump(), allow_nan=False)


def test_super_resolution_wants_the_larger_shape(make_task, submit, track):
    small = CLEAN[::2, ::2]
    task = make_task([(small, CLEAN)] * 2, "data_range = 1.0\nscale = 2")
    result = submit(task, {"c0": CLEAN, "c1": small})
    assert [case.status for case in result.cases.values()] == ["ok", "invalid"]
    assert track.trivial(task.public_case("c0"), np.kron(small, np.ones((2, 2)))) == "copy"


def test_a_forgotten_scale_is_the_tasks_fault(make_task, track):
    with pytest.raises(TaskError, match=r"reference\.npy has shape .* `scale`"):
        track.ensure_scorable(make_task([(CLEAN[::2, ::2], CLEAN)]))


@pytest.mark.parametrize("keys", ["", "data_range = 0", "data_range = true", "data_range = nan"])
def test_a_task_needs_its_range(make_task, keys):
    with pytest.raises(TaskError, match="data_range"):
        make_task([(NOISY, CLEAN)], keys)


def test_plausible_and_trivial_need_only_the_input(task, track):
    case = task.public_case("c0")
    for good in (CLEAN, NOISY, ndimage.gaussian_filter(NOISY, 1)):
        assert track.plausible(case, good) is None
    speckled = CLEAN + np.indices(CLEAN.shape).sum(0) % 2 - 0.5
    for bad in (CLEAN[::-1], CLEAN * 255, CLEAN + 0.5, np.full_like(CLEAN, 0.5), speckled):
        assert track.plausible(case, bad)
    outputs = (CLEAN, NOISY, CLEAN * 0, CLEAN * 0 + 3)
    assert [track.trivial(case, o) for o in outputs] == [None, "copy", "empty", "constant"]
    assert len({track.digest(output) for output in outputs}) == 4


def test_taking_off_a_forgotten_intercept_is_plausible(make_task, track):
    noisy, clean = NOISY * 400 - 100, CLEAN * 400 - 100
    keys = 'unit = "HU"\ndata_range = 500\nvalue_range = [-200, 300]'
    task = make_task([(noisy + 1024, clean), (noisy, clean)], keys)
    assert track.plausible(task.public_case("c0"), clean) is None
    assert track.plausible(task.public_case("c0"), clean[::-1])
    assert track.plausible(task.public_case("c1"), clean - 1024)


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (8, 30), (10, 10)])
def test_a_slice_smaller_than_the_window_is_scored(make_task, submit, shape):
    zeros = np.zeros(shape)
    result = submit(make_task([(zeros + 1, zeros)] * 2), {"c0": zeros, "c1": zeros + 0.01})
    assert [case.score for case in result.cases.values()] == pytest.approx([1, 0.5])


def test_a_hand_made_range_far_from_the_references_is_warned_of(make_task, track, tmp_path):
    clean = np.random.default_rng(0).random((16, 16))
    assert not track.cautions(make_task([(clean + 0.1, clean)], "data_range = 2.0"))
    task = make_task([(clean + 0.1, clean)], "data_range = 4096.0")
    warning = "data_range is 4096, but its references span up to 0.99"
    assert warning in medstage("score", task.root, tmp_path, env={"COLUMNS": 200}).stderr
    result = medstage_json("run", "--task", task.root, "--agent", "noop", "--runs", tmp_path)
    assert warning in result["warnings"][0]
