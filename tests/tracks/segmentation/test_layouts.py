"""Each reader on a made-up copy of its layout."""

import gzip
import json
import zlib

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from tests.support.needs import need_module
from tests.tracks.segmentation.helpers import AFFINE, anatomy, first_case, prepared, save, scan
from tracks.catalog.definitions import definitions
from tracks.catalog.prepare import SOURCES, prepare
from tracks.core.dataset import Request
from tracks.core.errors import TaskError
from tracks.segmentation.layouts import pairs

PAPER = {n: d for n, d in definitions().items() if d.paper and d.track == "segmentation"}


@pytest.fixture
def source(tmp_path):
    return tmp_path / "download"


def decathlon(source, image=None):
    save(source / "imagesTr/a_1.nii.gz", scan() if image is None else image)
    save(source / "labelsTr/a_1.nii.gz", anatomy().astype(np.float32))
    (source / "imagesTr/._a_1.nii.gz").write_bytes(b"left by macOS")
    index = {
        "labels": {"0": "background", "1": "liver", "2": "cancer"},
        "modality": {"0": "CT"},
        "numTraining": 1,
        "training": [{"image": "./imagesTr/a_1.nii.gz", "label": "./labelsTr/a_1.nii.gz"}],
    }
    (source / "dataset.json").write_text(json.dumps(index), encoding="utf-8-sig")


def nnunet(source, ending=".nii.gz", **index):
    source.mkdir(exist_ok=True)
    index = {
        "channel_names": {"0": "T1", "1": "T2"},
        "labels": {"background": 0, "core": 2, "edema": 1},
        "numTraining": 1,
        "file_ending": ending,
    } | index
    (source / "dataset.json").write_text(json.dumps(index))
    if ending == ".nii.gz":
        for channel in (0, 1):
            save(source / f"imagesTr/p_7_000{channel}.nii.gz", scan(seed=channel))
        save(source / "labelsTr/p_7.nii.gz", anatomy())


def save_mha(path, voxels):
    """Columns run towards the back, and rows towards the patient's right."""
    need_module("SimpleITK")
    header = (
        "ObjectType = Image\nNDims = 3\nBinaryDataByteOrderMSB = False\nCompressedData = True\n"
        "TransformMatrix = 0 1 0 -1 0 0 0 0 1\nOffset = 10 20 30\nElementSpacing = 1 2 3\n"
        "DimSize = 12 10 8\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header.encode() + zlib.compress(voxels.astype("<i2").tobytes("F")))


def test_decathlon_keeps_the_voxels_and_drops_the_header(source):
    decathlon(source / "Task03_Liver")
    named = nib.Nifti1Image(scan().astype(float), AFFINE)
    named.header["descrip"] = "Jane Doe"
    named.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"Jane Doe"))
    nib.save(named, source / "Task03_Liver/imagesTr/a_1.nii.gz")
    result = prepared(source, "decathlon")
    image, mask = first_case(result)
    assert result.task.spec.labels == {1: "liver", 2: "cancer"}
    assert np.array_equal(image.dataobj, scan()) and np.array_equal(mask, anatomy())
    assert np.allclose(image.affine, AFFINE)
    assert b"Jane" not in gzip.decompress(
        (result.task.cases()[0].public / "image.nii.gz").read_bytes()
    )


def test_a_mask_stored_another_way_round_is_turned(source):
    decathlon(source)
    turned = nib.Nifti1Image(anatomy(), AFFINE).as_reoriented([[2, -1], [0, 1], [1, -1]])
    nib.save(turned, source / "labelsTr/a_1.nii.gz")
    assert np.array_equal(first_case(prepared(source, "decathlon"))[1], anatomy())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "cut short"),
        (lambda path: path.write_text("version https://git-lfs.github.com"), "not a NIfTI"),
        (lambda path: save(path, anatomy(), np.eye(4)), "same_grid"),
        (lambda path: save(path, anatomy() * 2), "ignore=4"),
        (lambda path: save(path, anatomy() / 2), "not a label map"),
    ],
)
def test_a_bad_download_names_the_file_and_leaves_nothing(source, damage, cause):
    decathlon(source)
    damage(source / "labelsTr/a_1.nii.gz")
    with pytest.raises(TaskError, match=rf"labelsTr/a_1\.nii\.gz.*{cause}"):
        prepared(source, "decathlon")
    assert list(source.parent.iterdir()) == [source]


def test_same_grid_overrules_a_wrong_header(source):
    decathlon(source)
    save(source / "labelsTr/a_1.nii.gz", anatomy(), np.eye(4))
    assert np.array_equal(first_case(prepared(source, "decathlon", same_grid="true"))[1], anatomy())


def test_another_decathlon_task_is_not_taken_for_the_hippocampus(source, tmp_path):
    decathlon(source)
    with pytest.raises(TaskError, match="liver, cancer, but this task needs anterior"):
        prepare(definitions()["msd-hippocampus"], source, tmp_path / "out")


def test_an_image_that_is_its_mask_is_refused(source):
    decathlon(source, image=anatomy() * np.float32(50))
    with pytest.raises(TaskError, match="gives away its answer"):
        prepared(source, "decathlon")


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [(("1=organ", "2=organ"), {}, anatomy() > 0), (("organ",), {"ignore": "2"}, anatomy() == 1)],
)
def test_values_can_be_merged_or_ignored(source, labels, options, expected):
    decathlon(source)
    result = prepared(source, "decathlon", labels, **options)
    assert result.task.spec.labels == {1: "organ"}
    assert np.array_equal(first_case(result)[1], expected)


def test_nnunet_stacks_channels(source):
    nnunet(source)
    result = prepared(source, "nnunet")
    assert result.task.spec.labels == {1: "edema", 2: "core"}
    assert result.task.spec.channels == ("T1", "T2")
    assert np.array_equal(first_case(result)[0].dataobj[..., 1], scan(seed=1))


def test_nnunet_reads_colour_pictures(source):
    nnunet(source, ".png", channel_names={"0": "R", "1": "G", "2": "B"})
    colour = scan((12, 10, 3)).astype(np.uint8)
    for name, pixels in (("imagesTr/a_0000.png", colour), ("labelsTr/a.png", anatomy()[:, :, 1])):
        (source / name).parent.mkdir()
        Image.fromarray(pixels).save(source / name)
    image, mask = first_case(prepared(source, "nnunet"))
    assert image.shape == (10, 12, 1, 3)
    assert np.array_equal(mask[:, :, 0].T, anatomy()[:, :, 1])


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ({"channel_names": {"0": "T1"}}, r"p_7_0001\.nii\.gz is a channel that"),
        ({"numTraining": 2}, "numTraining as 2"),
        ({"channel_names": dict(enumerate("abc"))}, r"p_7_0002\.nii\.gz is missing"),
        ({"labels": {"background": 0, "whole": [1, 2], "core": 2}}, "overlapping regions"),
        ({"labels": {"background": 0, "a": 1, "ignore": 2}}, "`ignore` label"),
    ],
)
def test_nnunet_refuses_what_it_cannot_score(source, index, cause):
    nnunet(source, **index)
    with pytest.raises(TaskError, match=cause):
        prepared(source, "nnunet")


def test_kits_leaves_out_only_the_unlabelled_test_cases(source):
    for case in ("case_00000", "case_00210"):
        save(source / f"data/{case}/imaging.nii.gz", scan())
    save(source / "data/case_00000/segmentation.nii.gz", anatomy())
    assert prepared(source, "kits").notes == ("Left out 1 test cases, whose masks are not public.",)
    save(source / "data/case_00001/segmentation.nii.gz", anatomy())
    with pytest.raises(TaskError, match=r"case_00001/imaging\.nii\.gz is missing"):
        prepared(source / "data", "kits")


def test_meta_image_geometry(source):
    save_mha(source / "a_img.MHA", scan())
    save_mha(source / "a_seg.mha", anatomy())
    result = prepared(source, "pairs", ("x", "y"), image="{case}_img.mha", mask="{case}_seg.mha")
    image, mask = first_case(result)
    assert np.array_equal(image.affine[:3], [[0, 2, 0, -10], [-1, 0, 0, -20], [0, 0, 3, 30]])
    assert np.array_equal(image.dataobj, scan()) and np.array_equal(mask, anatomy())


def structures(source, *cases):
    for case in cases:
        save(source / case / "ct.nii.gz", scan())
        save(source / case / "segmentations/liver.nii.gz", (anatomy() > 0).astype(np.uint8) * 255)
        save(source / case / "segmentations/Cyst.nii", (anatomy() == 2) * np.float32(1.0000001))


@pytest.mark.parametrize("labels", [("liver", "cyst"), ("cyst", "liver")])
def test_the_smaller_structure_keeps_a_shared_voxel(source, labels):
    structures(source, "s1")
    mask = first_case(prepared(source, "structures", labels))[1]
    assert np.array_equal(mask == labels.index("cyst") + 1, anatomy() == 2)
    assert np.array_equal(mask == labels.index("liver") + 1, anatomy() == 1)


def test_structures_follow_the_published_split(source):
    structures(source, "s1", "s2")
    (source / "meta.csv").write_text("\ufeffimage_id;age;split\r\ns1;50;train\r\ns2;60;Test\r\n")
    task = prepared(source, "structures").task
    assert task.spec.labels == {1: "Cyst", 2: "liver"}
    assert list(json.loads((task.root / SOURCES).read_text())["cases"].values()) == ["s2"]


def test_a_misspelt_split_is_not_taken_for_training(source):
    structures(source, "s1")
    (source / "meta.csv").write_text("image_id;split\ns1;test.\n")
    with pytest.raises(TaskError, match=r"meta\.csv gives s1 the split 'test\.'"):
        prepared(source, "structures")


def test_a_missing_structure_is_not_taken_as_empty(source):
    structures(source, "s1", "s2")
    (source / "s2/segmentations/liver.nii.gz").unlink()
    with pytest.raises(TaskError, match=r"s2/segmentations/liver\.nii\.gz is missing"):
        prepared(source, "structures")
    with pytest.raises(TaskError, match=r"no structure 'lever'.*'Cyst', 'liver'"):
        prepared(source, "structures", ("lever",))


def test_having_keeps_the_cases_that_show_a_structure(source):
    structures(source, "s1", "s2")
    save(source / "s2/segmentations/Cyst.nii", anatomy() * 0)
    assert prepared(source, "structures", having="cyst").notes == (
        "Left out 1 cases without cyst.",
    )


@pytest.mark.parametrize("private", ["private", "private/masks"])
def test_the_authors_organ_and_lesion_become_one_map(source, private):
    save(source / "public/Cruz_1/ct.nii.gz", scan())
    save(source / private / "Cruz_1/organ.nii.gz", (anatomy() > 0).astype(np.uint8))
    save(source / private / "Cruz_1/lesion.nii.gz", (anatomy() == 2).astype(np.uint8))
    assert np.array_equal(first_case(prepared(source, "automedbench"))[1], anatomy())


def test_the_authors_multi_class_folders(source):
    save(source / "public/sub-1/t2w.nii.gz", scan())
    save(source / "private/sub-1/dseg.nii.gz", anatomy())
    assert np.array_equal(first_case(prepared(source, "automedbench", ("a", "b")))[1], anatomy())


DOWNLOADS = {
    "kits19": ("data/case_00003/imaging.nii.gz", "data/case_00003/segmentation.nii.gz"),
    "feta": tuple(f"sub-001/anat/sub-001_rec-mial_{kind}.nii.gz" for kind in ("T2w", "dseg")),
    "aeropath": ("AeroPath/1/1_CT_HR.nii.gz", "AeroPath/1/1_CT_HR_label_{}.nii.gz"),
    "panther-t1": ("ImagesTr/10000_0001_0000.mha", "LabelsTr/10000_0001.mha"),
    "panther-t2": ("ImagesTr/10303_0000.mha", "LabelsTr/10303.mha"),
    "totalsegmentator": ("s0011/ct.nii.gz", "s0011/segmentations/{}.nii.gz"),
    **dict.fromkeys(
        ("pants-tumour", "pants-oar"),
        ("ImageTe/PanTS_00009001/ct.nii.gz", "LabelTe/PanTS_00009001/segmentations/{}.nii.gz"),
    ),
}


@pytest.mark.parametrize("name", DOWNLOADS)
def test_each_task_of_the_paper_prepares_from_a_copy_of_its_layout(source, tmp_path, name):
    assert PAPER.keys() == DOWNLOADS.keys()
    image, mask = DOWNLOADS[name]
    write = save_mha if image.endswith(".mha") else save
    write(source / image, scan())
    for structure in PAPER[name].task["labels"].values():
        values = anatomy() if write is save_mha else (anatomy() == 1).astype(np.uint8)
        write(source / mask.format(structure), values)
    result = prepare(PAPER[name], source, tmp_path / "out")
    assert np.array_equal(first_case(result)[1] > 0, anatomy() == 1)
    assert list(result.task.spec.labels.values()) == list(PAPER[name].task["labels"].values())


def test_the_background_among_the_labels_shifts_no_name(source):
    save(source / "images/a.nii.gz", scan())
    save(source / "labels/a.nii.gz", anatomy())
    with pytest.raises(TaskError, match="0 is the background"):
        prepared(source, "pairs", ("0=kidney", "1=tumour"))
    task = prepared(source, "pairs", ("Background", "kidney", "tumour")).task
    assert task.spec.labels == {1: "kidney", 2: "tumour"}


@pytest.mark.parametrize("pattern", [r"(p\d)_\d", "^[^_]+"])
def test_the_patient_is_the_first_group_or_the_match(source, pattern):
    for name in ("images/p1_1", "labels/p1_1", "images/p1_2", "labels/p1_2"):
        save(source / f"{name}.nii.gz", anatomy())
    dataset = pairs.read(Request(source, labels=("a",), options={"patient": pattern}))
    assert [sample.patient for sample in dataset.samples] == ["p1", "p1"]


def test_a_palette_image_and_a_grey_mask_saved_as_rgb(source):
    image = Image.fromarray(np.array([[0, 1, 2], [2, 1, 0]], np.uint8))
    image.putpalette([200] * 3 + [10] * 3 + [90] * 3)
    mask = Image.fromarray(np.array([[1, 1, 0], [0, 0, 0]], np.uint8)).convert("RGB")
    source.mkdir()
    image.save(source / "a_scan.png")
    mask.save(source / "a_mask.png")
    done = prepared(source, "pairs", ("a",), image="{case}_scan.png", mask="{case}_mask.png")
    written, labels = first_case(done)
    assert written.get_fdata()[:, :, 0].T.tolist() == [[200, 10, 90], [90, 10, 200]]
    assert labels[:, :, 0].T.tolist() == [[1, 1, 0], [0, 0, 0]]
