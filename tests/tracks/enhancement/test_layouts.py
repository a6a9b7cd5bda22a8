import json
import shutil

import nibabel as nib
import numpy as np
import pydicom
import pytest
from PIL import Image
from scipy import ndimage

from tests.support.needs import sample
from tracks.catalog.definitions import Definition, find_definition
from tracks.catalog.prepare import prepare
from tracks.core.dataset import Request
from tracks.core.errors import TaskError

RNG = np.random.default_rng(0)
CLEAN = ndimage.gaussian_filter(RNG.random((32, 40)), 2) * 8 - 3.5
NOISY = CLEAN + RNG.normal(0, 0.1, CLEAN.shape)


def prepared(layout, source, out, seed=0, aside=0, **options):
    definition = Definition(
        id="x", track="enhancement", layout=layout, aside=aside, options=options
    )
    return prepare(definition, source, out, seed)


def arrays(task, number=0):
    case = task.cases()[number]
    return np.load(case.public / "input.npy"), np.load(case.private / "reference.npy")


def sources(task):
    return json.loads((task.private / "sources.json").read_text())


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, array)
    elif path.suffix == ".gz":
        nib.save(nib.Nifti1Image(array, np.eye(4)), path)
    else:
        Image.fromarray(array).save(path)


@pytest.fixture
def slice_folder(tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copyfile(
        sample("data/ct_slices_tcia/A002304/axial/19001231-076.dcm"), tmp_path / "in/IM1"
    )
    return tmp_path / "in"


def test_ct_padding_becomes_air_and_the_noise_is_seeded(slice_folder, tmp_path):
    (slice_folder / "LICENSE").write_text("CC BY")
    first, again, other = (
        prepared("dicom", slice_folder, tmp_path / f"t{n}", seed)
        for n, seed in enumerate((1, 1, 2))
    )
    noisy, clean = arrays(first.task)
    assert clean.min() == clean[0, 0] == -1024
    assert clean[256, 256] == pydicom.dcmread(slice_folder / "IM1").pixel_array[256, 256] - 1024
    assert np.std(noisy - clean) == pytest.approx(50, rel=1e-3)
    assert np.array_equal(noisy, arrays(again.task)[0])
    assert not np.array_equal(noisy, arrays(other.task)[0])
    assert "LICENSE" in first.notes[0]


def test_padding_above_bone_becomes_air_too(slice_folder, tmp_path):
    data = pydicom.dcmread(slice_folder / "IM1")
    data.PixelData = np.where(data.pixel_array == -2000, 32767, data.pixel_array).tobytes()
    data.PixelPaddingValue = 32767
    data.save_as(slice_folder / "IM1")
    assert arrays(prepared("dicom", slice_folder, tmp_path / "t").task)[1][0, 0] == -1024


@pytest.mark.parametrize("length", [140, 900, 100_000])
def test_a_partial_dicom_file_is_named(slice_folder, tmp_path, length):
    (slice_folder / "IM0").write_bytes((slice_folder / "IM1").read_bytes()[:length])
    with pytest.raises(TaskError, match="IM0"):
        prepared("dicom", slice_folder, tmp_path / "t")
    assert not (tmp_path / "t").exists()


def test_a_repeated_slice_is_left_out_with_a_note(slice_folder, tmp_path):
    shutil.copyfile(slice_folder / "IM1", slice_folder / "IM2")
    result = prepared("dicom", slice_folder, tmp_path / "t")
    assert len(result.task.case_ids) == 1
    assert "IM2" in result.notes[0]


def test_ct_is_split_by_patient(track):
    samples = track.layouts()["dicom"](Request(sample("data/ct_slices_tcia"))).samples
    assert len(samples) == 20
    assert all(s.name.startswith(s.patient + "/") for s in samples)


def test_volumes_are_sliced_halved_and_split_by_patient(tmp_path):
    task = prepared("nifti", sample("data/msd_hippocampus"), tmp_path / "t", aside=6, scale=2).task
    record = sources(task)
    scored, aside = (
        {n.split(":")[0] for n in ns} for ns in (record["cases"].values(), record["aside"])
    )
    assert (len(scored), len(aside), scored & aside) == (28, 2, set())
    assert all(name.startswith("imagesTr/") for name in scored)
    small, clean = arrays(task)
    assert small[1, 2] == pytest.approx(clean[2:4, 4:6].mean())
    assert clean.max() == 1000


@pytest.mark.parametrize("cut", [False, True])
def test_a_partial_decathlon_names_the_volume(tmp_path, cut):
    source = shutil.copytree(
        sample("data/msd_hippocampus"), tmp_path / "in", copy_function=shutil.copyfile
    )
    victim = source / "imagesTr/hippocampus_003.nii.gz"
    victim.parent.chmod(0o755)
    victim.write_bytes(victim.read_bytes()[:-2000]) if cut else victim.unlink()
    with pytest.raises(TaskError, match="hippocampus_003"):
        prepared("nifti", source, tmp_path / "t", scale=2)


@pytest.mark.parametrize(
    ("volume", "remedy"),
    [
        (RNG.normal(-500, 300, (16, 16, 4)), "modality=ct"),
        (RNG.random((16, 16, 4, 2)), "channel="),
        (RNG.random((16, 16, 4)).round(), "looks like a mask"),
    ],
    ids=["ct", "channels", "mask"],
)
def test_a_volume_that_could_be_misread_is_refused(tmp_path, volume, remedy):
    save(tmp_path / "in/a.nii.gz", volume)
    with pytest.raises(TaskError, match=remedy):
        prepared("nifti", tmp_path / "in", tmp_path / "t")


def test_real_pairs_are_kept_as_they_are(tmp_path):
    save(tmp_path / "in/low/p1/A.npy", NOISY[::2, ::2])
    save(tmp_path / "in/full/p1/a.tif", CLEAN.astype(np.float32))
    folders = {"input": "low", "reference": "full"}
    with pytest.raises(TaskError, match="data_range="):
        prepared("pairs", tmp_path / "in", tmp_path / "t", **folders)
    task = prepared("pairs", tmp_path / "in", tmp_path / "t", data_range=1, **folders).task
    assert (task.spec.scale, task.spec.simulated) == (2, "")
    assert np.allclose(arrays(task)[1], CLEAN)


def test_pairs_of_volumes_give_matching_slices(tmp_path):
    for side, image in (("input", NOISY), ("reference", CLEAN)):
        save(tmp_path / f"in/{side}/v.nii.gz", image[..., None] + np.arange(8))
    task = prepared("pairs", tmp_path / "in", tmp_path / "t", data_range=8).task
    assert sorted(sources(task)["cases"].values()) == ["v:2", "v:4", "v:6"]


@pytest.mark.parametrize(
    ("degraded", "name", "message"),
    [
        (NOISY, "b.npy", "no file of the same name"),
        (NOISY * 255, "a.npy", "same units"),
        (NOISY[:-1], "a.npy", "1 times its input"),
        (CLEAN, "a.npy", "gives away its answer"),
    ],
    ids=["unpaired", "units", "shape", "leak"],
)
def test_a_wrong_pair_is_named(tmp_path, degraded, name, message):
    save(tmp_path / "in/input" / name, degraded)
    save(tmp_path / "in/reference/a.npy", CLEAN)
    with pytest.raises(TaskError, match=rf"a\.npy.*{message}"):
        prepared("pairs", tmp_path / "in", tmp_path / "t", data_range=1)


def stage(root, scale, ranges):
    for name in ("P1", "P2"):
        save(root / f"public/{name}/input.npy", NOISY[::scale, ::scale])
        save(root / f"private/{name}/reference.npy", CLEAN)
    rows = "".join(f"P{n},{value}\r\n" for n, value in enumerate(ranges, 1))
    (root / "private/ground_truth.csv").write_text(f"\ufeffpatient_id,data_range\r\n{rows}")
    return root


@pytest.mark.parametrize(("name", "scale"), [("ldct-simnict", 1), ("fastmri-sr", 2)])
def test_the_papers_tasks_prepare_from_staged_folders(tmp_path, name, scale):
    task = prepare(
        find_definition(name), stage(tmp_path / "in", scale, (2, 2)), tmp_path / "t"
    ).task
    assert (task.spec.data_range, task.spec.scale, len(task.case_ids)) == (2, scale, 2)


def test_staged_ranges_that_differ_are_not_hidden(tmp_path):
    source = stage(tmp_path / "in", 1, (2, 3))
    with pytest.raises(TaskError, match="no single data_range"):
        prepared("automedbench", source, tmp_path / "t")
    assert "will differ" in prepared("automedbench", source, tmp_path / "t", data_range=4).notes[0]


def test_a_staged_case_that_is_listed_must_exist(tmp_path):
    with pytest.raises(TaskError, match=r"P3/input\.npy is missing"):
        prepared("automedbench", stage(tmp_path / "in", 1, (2, 2, 2)), tmp_path / "t")


def test_a_range_far_from_the_references_is_noted(tmp_path):
    save(tmp_path / "in/input/a.npy", NOISY)
    save(tmp_path / "in/reference/a.npy", CLEAN)
    assert not prepared("pairs", tmp_path / "in", tmp_path / "a", data_range=2).notes
    assert "4096" in prepared("pairs", tmp_path / "in", tmp_path / "b", data_range=4096).notes[0]


def test_pairs_of_two_bit_depths_are_refused(tmp_path):
    for side, image in (("input", NOISY), ("reference", CLEAN)):
        save(tmp_path / f"in/{side}/a.png", (image * 40 + 100).astype(np.uint8))
        save(tmp_path / f"in/{side}/b.png", (image * 400 + 1000).astype(np.uint16))
    with pytest.raises(TaskError, match=r"b\.png has values up to"):
        prepared("pairs", tmp_path / "in", tmp_path / "t")


def test_a_pair_of_volumes_in_two_orientations_is_refused(tmp_path):
    for side in ("input", "reference"):
        save(tmp_path / f"in/{side}/v.nii.gz", CLEAN[..., None])
    mirrored = nib.Nifti1Image(NOISY[::-1, :, None], np.diag([-1, 1, 1, 1]))
    nib.save(mirrored, tmp_path / "in/input/v.nii.gz")
    with pytest.raises(TaskError, match=r"as LAS .* as RAS"):
        prepared("pairs", tmp_path / "in", tmp_path / "t", data_range=1)
