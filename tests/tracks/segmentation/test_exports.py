"""Files as hospitals and other programs save them."""

import json
import sys

import nibabel as nib
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from tests.support.needs import need_module
from tests.tracks.segmentation.helpers import (
    AFFINE,
    TRACK,
    anatomy,
    first_case,
    prepared,
    save,
    scan,
)
from tests.tracks.segmentation.test_layouts import decathlon, nnunet
from tracks.catalog.prepare import SOURCES
from tracks.core.errors import TaskError
from tracks.core.evaluate import score_submission

SLICER = {"image": "{case}.nrrd", "mask": "{case}.seg.nrrd"}
SQUARE = np.array([[2, 2, 1], [7, 2, 1], [7, 7, 1], [2, 7, 1]])


@pytest.fixture
def source(tmp_path):
    (tmp_path / "download").mkdir()
    return tmp_path / "download"


@pytest.fixture
def sitk():
    need_module("SimpleITK")
    import SimpleITK

    return SimpleITK


@pytest.fixture
def patient(source, sitk):
    """Writes a series with a traced 6 × 6 block, and returns its slices."""
    need_module("highdicom")
    from benchmarks.round_trips.masks import Scan, write_contours, write_series

    def write(name, spacing=0.7, digits=6, **tags):
        affine = nib.affines.from_matvec(np.diag([spacing, spacing, 2.5]), [-249.51, -180.3, 7])
        made = Scan(scan(), anatomy(), affine)
        slices = write_series(made, source / name, np.random.default_rng(0), **tags)
        write_contours(made, slices, source / name / "rs.dcm", {"gtv": [SQUARE]}, digits=digits)
        return slices

    return write


def rewrite(made, **tags):
    made.update(tags)
    made.save_as(made.filename)


def scored(result):
    return sorted(json.loads((result.task.root / SOURCES).read_text())["cases"].values())


@pytest.mark.parametrize(("spacing", "digits"), [(0.976562, 6), (0.7, 6), (0.683594, 2)])
def test_a_traced_block_keeps_its_edge_at_any_spacing(source, patient, spacing, digits):
    patient("p", spacing, digits)
    assert first_case(prepared(source, "dicom"))[1].sum() == 36


def test_a_series_that_was_anonymised_hard_is_read(source, patient):
    for made in patient("p"):
        made.pop(0x00200052)  # the frame of reference
        rewrite(made, SOPClassUID="")
    masks = pydicom.dcmread(source / "p/rs.dcm")
    series = pydicom.Dataset()
    series.SeriesInstanceUID, series.ContourImageSequence = (
        made.SeriesInstanceUID,
        [pydicom.Dataset()],
    )
    series.ContourImageSequence[0].ReferencedSOPInstanceUID = "1.2.3.4"  # since renamed
    study = pydicom.Dataset()
    study.RTReferencedSeriesSequence = [series]
    masks.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence = [study]
    rewrite(masks)
    image, mask = first_case(prepared(source, "dicom"))
    assert mask.sum() == 36 and np.array_equal(image.dataobj[:, :, ::-1], scan())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ImagePositionPatient": [-249.51, -180.3, 20.5]}, "slices are 1.5 to 3.5 mm apart"),
        ({"ImagePositionPatient": [-249.51, -180.3, 22]}, "several images at one position"),
        ({"ImagePositionPatient": [-249.51, -178, 19.5]}, "tilted gantry"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "different planes"),
        ({"PixelSpacing": [1, 1]}, "different sizes"),
        ({"PixelSpacing": None}, "lacks ImageOrientationPatient or PixelSpacing"),
    ],
)
def test_one_bad_patient_is_named_for_the_true_cause_and_can_be_left_out(
    source, patient, change, cause
):
    patient("good")
    rewrite(patient("bad")[5], **change)
    with pytest.raises(TaskError, match=f"bad .*{cause}"):
        prepared(source, "dicom")
    result = prepared(source, "dicom", incomplete="skip")
    assert len(result.task.case_ids) == len(result.left_out) == 1


@pytest.fixture
def jpeg_lossless(patient, sitk, tmp_path):
    for made in patient("p"):
        writer = sitk.ImageFileWriter()
        writer.SetFileName(tmp_path / "packed.dcm")
        writer.UseCompressionOn()
        writer.SetCompressor("JPEG")
        writer.Execute(sitk.GetImageFromArray(made.pixel_array))
        packed = pydicom.dcmread(tmp_path / "packed.dcm")
        assert packed.file_meta.TransferSyntaxUID == pydicom.uid.JPEGLosslessSV1
        made["PixelData"] = packed["PixelData"]
        made.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
        rewrite(made)


def test_jpeg_lossless_is_read(source, jpeg_lossless):
    need_module("libjpeg")
    assert np.array_equal(first_case(prepared(source, "dicom"))[0].dataobj[:, :, ::-1], scan())


def test_a_missing_codec_is_no_damage_and_no_reason_to_skip(source, jpeg_lossless, monkeypatch):
    monkeypatch.setattr(pydicom.pixels.get_decoder(pydicom.uid.JPEGLosslessSV1), "_available", {})
    with pytest.raises(TaskError, match=r"^\S+ is compressed as JPEG Lossless.*/\S+\[dicom\]"):
        prepared(source, "dicom", incomplete="skip")


@pytest.fixture
def slicer(source):
    """Writes a case whose segments, in the order of drawing, hold these labels of `anatomy`."""
    need_module("nrrd")
    import nrrd

    def write(case, **segments):
        header = {"space": "left-posterior-superior", "space directions": np.eye(3)}
        nrrd.write(str(source / f"{case}.nrrd"), scan(), header)
        voxels = np.zeros_like(anatomy())
        for n, label in enumerate(segments.values()):
            voxels[anatomy() == label] = n + 1
            header |= {f"Segment{n}_Name": f"@{n}", f"Segment{n}_LabelValue": str(n + 1)}
        path = source / f"{case}.seg.nrrd"
        nrrd.write(str(path), voxels[1:6, 1:6], header | {"space origin": [1, 1, 0]})
        for n, name in enumerate(segments):  # pynrrd writes ASCII alone, and Slicer UTF-8
            path.write_bytes(path.read_bytes().replace(b"=@%d" % n, f"={name}".encode(), 1))

    return write


@pytest.mark.parametrize("labels", [(), ("kidney", "tumör"), ("1=Kidney", "2=tumör")])
def test_segments_go_by_their_names_and_not_by_the_order_of_drawing(source, slicer, labels):
    slicer("a", kidney=1, tumör=2)
    slicer("b", Tumör=2, Kidney=1)
    task = prepared(source, "pairs", labels, **SLICER).task
    assert [name.lower() for name in task.spec.labels.values()] == ["kidney", "tumör"]
    for case in task.cases():
        assert np.array_equal(nib.load(case.private / "mask.nii.gz").dataobj, anatomy())


def test_unnamed_segments_go_by_value_only_while_the_values_agree(source, slicer):
    slicer("a", Segment_1=1, Segment_2=2)
    slicer("b", Segment_2=2, Segment_1=1)
    with pytest.raises(TaskError, match="SEGMENT=NAME"):
        prepared(source, "pairs", ("kidney", "tumour"), **SLICER)
    slicer("b", Segment_1=1)
    result = prepared(source, "pairs", ("kidney", "tumour"), **SLICER)
    assert np.array_equal(first_case(result)[1] == 1, anatomy() == 1)
    assert result.notes == ("1 of 2 masks have no segment for 'tumour', and count as free of it.",)


@pytest.mark.parametrize("sform_code", [1, 2])
def test_itk_and_nibabel_each_see_the_copy_as_they_saw_a_sheared_source(source, sitk, sform_code):
    sheared = AFFINE + np.diag([0.02, 0, 0], 1)
    for name, voxels in (("images", scan()), ("labels", anatomy())):
        image = nib.Nifti1Image(voxels, None)
        image.set_qform(AFFINE, 1)
        image.set_sform(sheared, sform_code)
        (source / name).mkdir()
        nib.save(image, source / name / "a.nii.gz")
    task = prepared(source, "pairs", ("a", "b")).task
    copy = task.cases()[0].public / "image.nii.gz"
    before, after = (sitk.ReadImage(path) for path in (source / "images/a.nii.gz", copy))
    for side in ("GetOrigin", "GetSpacing", "GetDirection"):
        assert getattr(after, side)() == pytest.approx(getattr(before, side)())
    assert np.allclose(nib.load(copy).affine, sheared)
    # ITK writes the qform's grid, which at the far corner is 0.2 voxel from the sform's.
    output = sitk.GetImageFromArray(anatomy().T)
    output.CopyInformation(after)
    (source / "outputs/case_001").mkdir(parents=True)
    sitk.WriteImage(output, source / "outputs/case_001/mask.nii.gz")
    assert score_submission(TRACK, task, source / "outputs").task_score == 1


@pytest.mark.parametrize("compressed", [False, True])
def test_a_meta_image_cut_short_is_not_read_as_whole(source, sitk, compressed):
    for name, voxels in (("a_i.mha", scan()), ("a_m.mha", anatomy())):
        sitk.WriteImage(sitk.GetImageFromArray(voxels), source / name, compressed)
    (source / "a_i.mha").write_bytes((source / "a_i.mha").read_bytes()[:-50])
    with pytest.raises(TaskError, match=r"Cannot read \S+a_i\.mha"):
        prepared(source, "pairs", ("a", "b"), image="{case}_i.mha", mask="{case}_m.mha")


def test_without_simpleitk_the_error_says_what_to_install(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    for name in ("a_i.mha", "a_m.mha"):
        (source / name).touch()
    with pytest.raises(TaskError, match=r"needs SimpleITK. Run `.*pip install .*/\S+\[dicom\]"):
        prepared(source, "pairs", ("a",), image="{case}_i.mha", mask="{case}_m.mha")


@pytest.mark.parametrize("how", ["lzw", "planar", "deep", "alpha"])
def test_nnunet_reads_an_rgb_tiff(source, how):
    nnunet(source, ".tif", channel_names={"0": "R", "1": "G", "2": "B"})
    colour = scan((12, 10, 3)).astype(np.uint16 if how == "deep" else np.uint8)
    image, mask = source / "imagesTr/a_0000.tif", source / "labelsTr/a.tif"
    image.parent.mkdir()
    mask.parent.mkdir()
    if how in ("lzw", "alpha"):
        mode = "RGBA" if how == "alpha" else "RGB"
        Image.fromarray(colour).convert(mode).save(image, compression="tiff_lzw")
    else:
        stored = np.moveaxis(colour, 2, 0) if how == "planar" else colour
        tifffile.imwrite(image, stored, photometric="rgb")
    tifffile.imwrite(mask, anatomy()[:, :, 1].astype(np.int64))
    found, labels = first_case(prepared(source, "nnunet"))
    assert np.array_equal(found.dataobj[:, :, 0].swapaxes(0, 1), colour)
    assert np.array_equal(labels[:, :, 0].T, anatomy()[:, :, 1])


def test_a_tiff_stack_without_a_spacing_says_where_to_put_it(source):
    for name, voxels in (("a_0000.tif", scan()), ("a_m.tif", anatomy())):
        tifffile.imwrite(source / name, voxels)
    with pytest.raises(TaskError, match=r"no spacing.*a\.json"):
        prepared(source, "pairs", ("a", "b"), image="{case}_0000.tif", mask="{case}_m.tif")


@pytest.mark.parametrize("legend", ["class_names.txt", "labelmap.txt"])
def test_the_classes_of_labelme_and_cvat_name_the_values(source, legend):
    values = anatomy()[:, :, 1]
    colours = np.array([[0, 0, 0], [250, 50, 83], [51, 221, 255]], np.uint8)
    text = "# label:color_rgb\nkidney:250,50,83::\nbackground:0,0,0::\ncyst:51,221,255::\n"
    if legend == "class_names.txt":
        text = "_background_\nkidney\ncyst"
    (source / legend).write_text(text)
    Image.fromarray(scan(values.shape).astype(np.uint8)).save(source / "a.jpg")
    Image.fromarray(colours[values] if legend == "labelmap.txt" else values).save(source / "a.png")
    result = prepared(source, "pairs", image="{case}.jpg", mask="{case}.png")
    assert result.task.spec.labels == {1: "kidney", 2: "cyst"}
    assert np.array_equal(first_case(result)[1][:, :, 0].T, values)


def test_only_a_test_folder_is_scored(source):
    for case in ("train/a", "test/b"):
        save(source / f"{case}_i.nii.gz", scan())
        save(source / f"{case}_m.nii.gz", anatomy())
    patterns = {"image": "*/{case}_i.nii.gz", "mask": "*/{case}_m.nii.gz"}
    assert scored(prepared(source, "pairs", ("a", "b"), **patterns)) == ["b"]


def test_only_a_labelled_test_list_is_scored(source):
    decathlon(source)
    save(source / "b.nii.gz", scan())
    index = json.loads((source / "dataset.json").read_bytes())
    index["test"] = [{"image": "b.nii.gz", "label": "labelsTr/a_1.nii.gz"}]
    (source / "dataset.json").write_text(json.dumps(index))
    assert scored(prepared(source, "decathlon")) == ["b"]
