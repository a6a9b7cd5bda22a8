"""DICOM series written by pydicom, with masks written by pydicom, highdicom and pynrrd."""

import sys

import nibabel as nib
import numpy as np
import pydicom
import pytest
from pydicom.dataset import Dataset
from pydicom.uid import CTImageStorage, RTStructureSetStorage, generate_uid
from scipy.spatial.transform import Rotation

from tests.support.needs import need_module
from tests.tracks.segmentation.helpers import anatomy, first_case, prepared, scan
from tracks.core.errors import TaskError

ROTATION = Rotation.from_rotvec([0.3, -0.2, 0.5]).as_matrix()
LPS = nib.affines.from_matvec(ROTATION * [0.8, 1.1, 2.5], [-30, 12, 100])
NAMES = ("Kidney L", "GTV")


@pytest.fixture(autouse=True)
def _extra():
    need_module("highdicom")
    need_module("nrrd")


@pytest.fixture
def source(tmp_path):
    return tmp_path / "download"


def dataset(**keys):
    made = Dataset()
    made.update(keys)
    return made


def decimals(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def write(made, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    made.ensure_file_meta()
    made.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    made.save_as(path, enforce_file_format=True)


def write_series(folder, seed=0):
    """Oblique, with file names out of order and without an ending."""
    common = {
        "SOPClassUID": CTImageStorage, "Modality": "CT", "PatientName": "Doe^Jane",
        "PatientID": "1", "PatientBirthDate": "", "PatientSex": "", "AccessionNumber": "",
        "StudyID": "1", "StudyDate": "20200101", "StudyTime": "1200", "SliceThickness": 2.5,
        "StudyInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid(),
        "FrameOfReferenceUID": "1.2.3", "RescaleSlope": 1, "RescaleIntercept": -1024,
        "PixelSpacing": [1.1, 0.8], "ImageOrientationPatient": decimals(ROTATION.T[:2]),
    }  # fmt: skip
    slices = []
    for z in range(8):
        made = dataset(**common, ImagePositionPatient=decimals((LPS @ [0, 0, z, 1])[:3]))
        made.set_pixel_data(
            (scan(seed=seed)[:, :, z].T + 1024).astype(np.uint16), "MONOCHROME2", 16
        )
        write(made, folder / f"{seed}-{z * 3 % 8}")
        slices.append(pydicom.dcmread(folder / f"{seed}-{z * 3 % 8}"))
    return slices


def write_rtstruct(path, slices, boxes=None, names=NAMES):
    def contour(x0, x1, y0, y1, z):
        corners = np.array([[x0, y0, z], [x1, y0, z], [x1, y1, z], [x0, y1, z]]) - [0.5, 0.5, 0]
        points = decimals(nib.affines.apply_affine(LPS, corners))
        return dataset(ContourGeometricType="CLOSED_PLANAR", ContourData=points)

    boxes = boxes or [[(1, 5, 1, 4, z) for z in (1, 2)], [(2, 4, 4, 5, z) for z in (0, 1, 2)]]
    images = [dataset(ReferencedSOPInstanceUID=s.SOPInstanceUID) for s in slices]
    series = dataset(SeriesInstanceUID=slices[0].SeriesInstanceUID, ContourImageSequence=images)
    study = dataset(RTReferencedSeriesSequence=[series])
    made = dataset(
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID=generate_uid(),
        SeriesInstanceUID=generate_uid(),
        Modality="RTSTRUCT",
        ReferencedFrameOfReferenceSequence=[dataset(RTReferencedStudySequence=[study])],
        StructureSetROISequence=[dataset(ROINumber=n, ROIName=s) for n, s in enumerate(names, 5)],
        ROIContourSequence=[
            dataset(ReferencedROINumber=n, ContourSequence=[contour(*box) for box in region])
            for n, region in enumerate(boxes, 5)
        ],
    )
    write(made, path)


def write_seg(path, slices, mask=None, kind="BINARY", spacing=True):
    import highdicom as hd
    from pydicom.sr.codedict import codes

    tissue = codes.SCT.Tissue
    segments = [
        hd.seg.SegmentDescription(number, name, tissue, tissue, "MANUAL")
        for number, name in enumerate(NAMES, 1)
    ]
    voxels = (anatomy() if mask is None else mask).T
    made = hd.seg.Segmentation(
        slices, voxels, kind, segments, generate_uid(), 2, generate_uid(), 1, "m", "m", "1", "1"
    )
    if not spacing:
        made.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].pop(0x00180088, None)
    path.parent.mkdir(parents=True, exist_ok=True)
    made.save_as(path)


def write_nrrd(path, slices, layered=False, origin=(5, 1, 0, 1)):
    """Cropped, and reversed along its first axis."""
    import nrrd

    part = anatomy()[5:0:-1, 1:6, :4]
    directions = (LPS[:3, :3] * [-1, 1, 1]).T
    header = {"space": "left-posterior-superior", "space origin": (LPS @ origin)[:3]}
    for n, name in enumerate(NAMES):
        header[f"Segment{n}_Name"] = name
        header[f"Segment{n}_Layer"] = str(n * layered)
        header[f"Segment{n}_LabelValue"] = str(1 if layered else n + 1)
    if layered:
        part = np.stack([part == 1, part == 2]).astype(np.uint8)
        directions = np.vstack([np.full(3, np.nan), directions])
    nrrd.write(str(path.with_suffix(".seg.nrrd")), part, header | {"space directions": directions})


WRITERS = {
    "rtstruct": write_rtstruct,
    "seg": write_seg,
    "fractional seg": lambda *given: write_seg(*given, kind="FRACTIONAL"),
    "label map seg": lambda *given: write_seg(*given, kind="LABELMAP"),
    "nrrd": write_nrrd,
    "layered nrrd": lambda *given: write_nrrd(*given, layered=True),
}


def as_written(result):
    """The image and the mask, turned to the axes in which they were made."""
    image, mask = first_case(result)
    made = np.diag([-1, -1, 1, 1]) @ LPS
    turn = nib.orientations.ornt_transform(*map(nib.io_orientation, (image.affine, made)))
    assert np.allclose(image.as_reoriented(turn).affine, made, atol=1e-3)
    return np.asarray(image.as_reoriented(turn).dataobj), nib.apply_orientation(mask, turn)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_mask_lands_on_its_own_oblique_series(source, kind):
    slices = write_series(source / "p1/ct")
    write_series(source / ("p1/other" if "nrrd" in kind else "p1/ct"), seed=1)
    (source / "LICENSE").write_text("not DICOM")
    WRITERS[kind](source / "p1/ct/mask.dcm", slices)
    result = prepared(source, "dicom", ("kidney_l=kidney", "gtv=tumour"))
    image, mask = as_written(result)
    assert np.array_equal(image, scan()) and np.array_equal(mask, anatomy())
    assert result.task.spec.labels == {1: "kidney", 2: "tumour"}
    assert result.notes == ("Left out 1 series without a mask.",)


def test_a_contour_inside_another_is_a_hole(source):
    boxes = [[(1, 6, 1, 6, 3), (3, 4, 3, 4, 3)]]
    write_rtstruct(source / "rs.dcm", write_series(source), boxes)
    mask = as_written(prepared(source, "dicom"))[1]
    assert (mask.sum(), mask[3, 3, 3]) == (24, 0)


def test_segments_on_scattered_slices_keep_their_places(source):
    mask = np.zeros_like(anatomy())
    mask[2:5, 2:5, [0, 2]], mask[6:8, 6:8, 7] = 1, 2
    write_seg(source / "seg.dcm", write_series(source), mask, spacing=False)
    assert np.array_equal(as_written(prepared(source, "dicom", NAMES))[1], mask)


@pytest.mark.parametrize(
    ("kind", "cause"), [("rtstruct", "1 images that"), ("seg", "1 images that"), ("nrrd", "evenly")]
)
def test_a_missing_slice_is_an_error(source, kind, cause):
    WRITERS[kind](source / "mask.dcm", write_series(source))
    (source / "0-6").unlink()
    with pytest.raises(TaskError, match=cause):
        prepared(source, "dicom")


@pytest.mark.parametrize("name", ["0-6", "mask.dcm"])
@pytest.mark.parametrize("kind", ["rtstruct", "seg"])
def test_a_file_cut_short_is_named(source, name, kind):
    WRITERS[kind](source / "mask.dcm", write_series(source))
    (source / name).write_bytes((source / name).read_bytes()[:-40])
    with pytest.raises(TaskError, match=name):
        prepared(source, "dicom")


def test_an_rtstruct_cut_between_two_contours_is_not_read_as_whole(source):
    write_rtstruct(source / "rs.dcm", write_series(source))
    raw = (source / "rs.dcm").read_bytes()
    (source / "rs.dcm").write_bytes(raw[: raw.rindex(b"\xfe\xff\x00\xe0")])
    with pytest.raises(TaskError, match=r"rs\.dcm.*cut short"):
        prepared(source, "dicom")


def test_a_mask_between_voxels_is_not_resampled(source):
    write_nrrd(source / "mask", write_series(source), origin=(5.5, 1, 0, 1))
    with pytest.raises(TaskError, match=r"mask\.seg\.nrrd does not lie on the voxels"):
        prepared(source, "dicom")


def test_an_nrrd_beside_two_series_is_ambiguous(source):
    write_series(source / "a")
    write_nrrd(source / "mask", write_series(source / "b", seed=1))
    with pytest.raises(TaskError, match="any of 2 series"):
        prepared(source, "dicom")


def test_two_outlines_of_one_structure_need_a_choice(source):
    slices = write_series(source)
    write_rtstruct(source / "rs.dcm", slices)
    write_seg(source / "seg.dcm", slices, anatomy()[::-1])
    with pytest.raises(TaskError, match="both outline"):
        prepared(source, "dicom")
    assert np.array_equal(
        as_written(prepared(source, "dicom", NAMES, masks="RTSTRUCT"))[1], anatomy()
    )


@pytest.mark.parametrize(("choice", "cases"), [("skip", 1), ("empty", 2)])
def test_a_structure_that_was_not_drawn_needs_a_choice(source, choice, cases):
    write_rtstruct(source / "a.dcm", write_series(source))
    write_rtstruct(source / "b.dcm", write_series(source, seed=1), names=("Kidney L", "GTV-1"))
    with pytest.raises(TaskError, match=r"b\.dcm has no 'GTV'"):
        prepared(source, "dicom", NAMES)
    assert len(prepared(source, "dicom", NAMES, incomplete=choice).task.case_ids) == cases


def test_without_the_extra_the_error_says_what_to_install(source, monkeypatch):
    write_series(source)
    monkeypatch.setitem(sys.modules, "highdicom", None)
    with pytest.raises(TaskError, match=r"pip install .*\[dicom\]"):
        prepared(source, "dicom")
