"""Each trip writes one random scan with its mask, and returns how many voxels came back changed.

The prepared files are opened with SimpleITK and compared in the patient's coordinates, so nothing
of medstage takes part in the comparison.
"""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import SimpleITK as sitk
from matplotlib.path import Path as Polygon
from pydicom.uid import generate_uid
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks.round_trips.common import prepared

NAMES = ("kidney", "tumour", "cyst")
LABELS = tuple(f"{name}={name}" for name in NAMES)
_SPACINGS = (0.976562, 0.7, 0.683594, 1.171875, 0.3125, 1.0)


@dataclass(frozen=True)
class Scan:
    """Arrays run along columns, rows and slices. `affine` leads to LPS."""

    image: np.ndarray
    mask: np.ndarray
    affine: np.ndarray

    @property
    def spacing(self):
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def itk(self, voxels):
        image, axes = sitk.GetImageFromArray(voxels.T), voxels.ndim
        image.SetSpacing(self.spacing[:axes].tolist())
        image.SetOrigin(self.affine[:axes, 3].tolist())
        image.SetDirection((self.affine[:3, :3] / self.spacing)[:axes, :axes].ravel().tolist())
        return image


def random_scan(rng, flat=False, upright=False) -> Scan:
    """From speckle to smooth blobs, so with holes, islands, thin walls and single voxels."""
    shape = (*rng.integers(9, 40, 2), 1 if flat else rng.integers(2, 7))
    field = ndimage.gaussian_filter(rng.normal(size=shape), (*[rng.uniform(0, 2.5)] * 2, 0))
    cuts = np.quantile(field, np.cumsum([rng.uniform(0.15, 0.5), 0.15, 0.15]))
    mask = np.array([0, *rng.permutation([1, 2, 3])], np.uint8)[np.digitize(field, cuts)]
    across = rng.choice([*_SPACINGS, round(rng.uniform(0.2, 2), 6)])
    down = across if rng.random() < 0.7 else round(rng.uniform(0.2, 2), 6)
    spacing = (across, down, 1 if flat else round(rng.uniform(0.5, 6), 3))
    turns = (np.eye(3), Rotation.create_group("O")[rng.integers(24)].as_matrix().round())
    turn = (*turns, Rotation.from_quat(rng.normal(size=4)).as_matrix())[rng.integers(3)]
    origin = rng.uniform(-900, 900, 3).round(rng.integers(1, 6))
    if flat:
        turn, origin[2] = Rotation.from_euler("z", rng.uniform(0, 6)).as_matrix(), 0
    affine = nib.affines.from_matvec(turn * spacing, origin)
    image = rng.integers(-1000, 1000, shape).astype(np.int16)
    return Scan(image, mask, np.diag([*spacing, 1]) if upright else affine)


def changed(scan: Scan, source: Path, layout: str, labels=LABELS, **options) -> int:
    task, cases = prepared(source, "segmentation", layout, labels, **options)
    (case,) = cases.values()
    value_of = {name: label for label, name in task.spec.labels.items()}
    mask = np.array([0, *(value_of.get(name, -1) for name in NAMES)])[scan.mask]
    image = _differing(scan, case.public / "image.nii.gz", scan.image)
    return image + _differing(scan, case.private / "mask.nii.gz", mask)


def _differing(scan: Scan, path: Path, wanted) -> int:
    """All voxels count as changed if the file lies over 0.01 voxel from where they were."""
    found = sitk.ReadImage(path)
    corners = (0, 0, 0), tuple(n - 1 for n in found.GetSize())
    points = list(map(found.TransformIndexToPhysicalPoint, corners))
    index = nib.affines.apply_affine(np.linalg.inv(scan.affine), points)
    if np.abs(index - index.round()).max() > 0.01 or found.GetNumberOfPixels() != wanted.size:
        return wanted.size
    nearest = sitk.Transform(), sitk.sitkNearestNeighbor, -9999, sitk.sitkFloat64
    back = sitk.Resample(found, scan.itk(wanted), *nearest)
    return int((wanted != sitk.GetArrayFromImage(back).T).sum())


def _decimals(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def _dataset(**keys):
    made = pydicom.Dataset()
    made.update(keys)
    return made


def _save(made, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    made.ensure_file_meta()
    made.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ExplicitVRLittleEndian)
    made.save_as(path, enforce_file_format=True)


def write_series(scan: Scan, folder: Path, rng, **tags):
    """The slices, whose files are named in no order. A tag of None is left out."""
    common = {
        "SOPClassUID": pydicom.uid.CTImageStorage, "Modality": "CT", "PatientName": "A^B",
        "PatientID": folder.name, "PatientBirthDate": "", "PatientSex": "", "AccessionNumber": "",
        "StudyID": "1", "StudyDate": "20200101", "StudyTime": "1200",
        "StudyInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid(),
        "FrameOfReferenceUID": generate_uid(), "RescaleSlope": 1, "RescaleIntercept": -1024,
        "PixelSpacing": _decimals(scan.spacing[1::-1]),
        "SliceThickness": _decimals(scan.spacing[2]),
        "ImageOrientationPatient": _decimals((scan.affine[:3, :2] / scan.spacing[:2]).T),
    }  # fmt: skip
    slices = []
    for z, name in enumerate(rng.permutation(scan.image.shape[2])):
        keys = common | {"ImagePositionPatient": _decimals((scan.affine @ [0, 0, z, 1])[:3])} | tags
        made = _dataset(**{key: value for key, value in keys.items() if value is not None})
        made.set_pixel_data((scan.image[:, :, z].T + 1024).astype(np.uint16), "MONOCHROME2", 16)
        _save(made, folder / f"{name}.dcm")
        slices.append(pydicom.dcmread(folder / f"{name}.dcm"))
    return slices


def write_contours(scan: Scan, slices, path: Path, regions, kind="CLOSED_PLANAR", digits=6):
    """`regions` maps a name to its contours, each an array of (column, row, slice)."""

    def contour(points):
        mm = nib.affines.apply_affine(scan.affine, points).round(digits)
        return _dataset(ContourGeometricType=kind, ContourData=_decimals(mm))

    frame = _dataset(FrameOfReferenceUID=slices[0].FrameOfReferenceUID)
    made = _dataset(
        SOPClassUID=pydicom.uid.RTStructureSetStorage,
        SOPInstanceUID=generate_uid(),
        SeriesInstanceUID=generate_uid(),
        Modality="RTSTRUCT",
        ReferencedFrameOfReferenceSequence=[frame],
        StructureSetROISequence=[_dataset(ROINumber=n, ROIName=s) for n, s in enumerate(regions)],
        ROIContourSequence=[
            _dataset(ReferencedROINumber=n, ContourSequence=list(map(contour, contours)))
            for n, contours in enumerate(regions.values())
        ],
    )
    _save(made, path)


def rt_utils(rng, source):
    from rt_utils import RTStructBuilder

    scan = random_scan(rng)
    anonymised = {"FrameOfReferenceUID": None} if rng.random() < 0.3 else {}
    write_series(scan, source / "ct", rng, **anonymised)
    made = RTStructBuilder.create_new(str(source / "ct"))
    for label in rng.permutation([1, 2, 3]):
        inside = (scan.mask == label).swapaxes(0, 1)
        made.add_roi(inside, name=NAMES[label - 1], approximate_contours=bool(rng.integers(2)))
    made.ds.save_as(source / "rs.dcm")
    return changed(scan, source, "dicom")


def planning_system(rng, source):
    """Free-hand outlines: one with a hole, one across it, and at times one stored twice.

    Which centres lie inside each is matplotlib's answer.
    """
    scan = random_scan(rng)
    size = np.array(scan.mask.shape[:2])
    centres = np.indices(size).reshape(2, -1).T
    mask, contours = np.zeros_like(scan.mask), []

    def star(centre, least, most):
        """It keeps clear of the pixels' centres, whose side the file's rounding would decide."""
        while True:
            angles = np.linspace(0, 2 * np.pi, rng.integers(12, 40), endpoint=False)
            radii = rng.uniform(least, most, len(angles)) * size.min()
            points = centre + (radii * [np.cos(angles), np.sin(angles)]).T
            shifts = ((0, 0), (0.002, 0), (-0.002, 0), (0, 0.002), (0, -0.002))
            inside = [Polygon(points).contains_points(centres + shift) for shift in shifts]
            if (np.array(inside) == inside[0]).all():
                return points[:: rng.choice([1, -1])], inside[0].reshape(size)

    for z in range(mask.shape[2]):
        centre = size * rng.uniform(0.3, 0.7, 2)
        stars = star(centre, 0.3, 0.45), star(centre, 0.1, 0.25)
        stars += (star(centre + np.array([0.5 * size.min(), 0]), 0.22, 0.23),)
        (_, outer), (_, hole), (_, across) = stars
        mask[:, :, z] = (outer & ~hole) | across
        drawn = [points for points, _ in stars]
        drawn += [np.roll(drawn[rng.integers(3)], 3, axis=0)] * rng.integers(2)
        contours += [np.insert(drawn[n], 2, z, axis=1) for n in rng.permutation(len(drawn))]
    scan = Scan(scan.image, mask, scan.affine)
    write_contours(scan, write_series(scan, source, rng), source / "rs.dcm", {"kidney": contours})
    return changed(scan, source, "dicom", ())


def write_seg(scan: Scan, slices, path: Path, kind="BINARY", **options):
    import highdicom as hd
    from pydicom.sr.codedict import codes

    tissue = codes.SCT.Tissue
    segments = [
        hd.seg.SegmentDescription(number, name, tissue, tissue, "MANUAL")
        for number, name in enumerate(NAMES, 1)
    ]
    uids = (generate_uid(), 2, generate_uid(), 1, "m", "m", "1", "1")
    hd.seg.Segmentation(slices, scan.mask.T, kind, segments, *uids, **options).save_as(path)


def highdicom_seg(rng, source):
    scan = random_scan(rng)
    scan.mask[:, :, 1:-1] *= rng.random(scan.mask.shape[2] - 2) < 0.6  # gaps between frames
    scan.mask[:3, 0, 0] = 1, 2, 3
    kind = rng.choice(["BINARY", "FRACTIONAL", "LABELMAP"])
    slices = write_series(scan, source, rng)
    write_seg(scan, slices, source / "seg.dcm", kind, omit_empty_frames=bool(rng.integers(2)))
    return changed(scan, source, "dicom")


def highdicom_radiograph(rng, source):
    scan = random_scan(rng, flat=True, upright=True)
    unplaced = ("FrameOfReferenceUID", "ImagePositionPatient", "ImageOrientationPatient")
    tags = {"SOPClassUID": pydicom.uid.ComputedRadiographyImageStorage, "Modality": "CR"}
    slices = write_series(scan, source, rng, **tags, **dict.fromkeys(unplaced))
    write_seg(scan, slices, source / "seg.dcm", rng.choice(["BINARY", "FRACTIONAL", "LABELMAP"]))
    return changed(scan, source, "dicom")


def simpleitk(ending, rng, source):
    flat = rng.random() < 0.25
    scan = random_scan(rng, flat)
    for folder, voxels, types in (("images", scan.image, "hifd"), ("labels", scan.mask, "BhHif")):
        image = scan.itk((voxels[..., 0] if flat else voxels).astype(rng.choice(list(types))))
        if not flat and folder == "labels" and rng.integers(2):
            image = sitk.DICOMOrient(image, str(rng.choice(["RAS", "PIR", "SAL"])))
        (source / folder).mkdir(parents=True)
        sitk.WriteImage(image, source / folder / f"a{ending}", bool(rng.integers(2)))
    patterns = {"image": "images/{case}" + ending, "mask": "labels/{case}" + ending}
    return changed(scan, source, "pairs", NAMES, **patterns)


def slicer(rng, source):
    """Segments in any order, in one layer or several, cropped or not."""
    import slicerio

    scan = random_scan(rng)
    low = np.array([*rng.integers(0, 4, 2), 0])
    scan.mask[: low[0]] = scan.mask[:, : low[1]] = 0
    scan.mask[-3:, -1, 0] = 1, 2, 3
    part, layered = scan.mask[low[0] :, low[1] :], rng.integers(2)
    voxels, segments = np.zeros((2, *part.shape), np.uint8), []
    for value, label in enumerate(rng.permutation([1, 2, 3]), 1):
        layer = value % 2 * layered
        voxels[layer][part == label] = value
        segments.append({"name": NAMES[label - 1], "labelValue": value, "layer": int(layer)})
    source.mkdir()
    sitk.WriteImage(scan.itk(scan.image), source / "a.nrrd")
    affine = scan.affine @ nib.affines.from_matvec(np.eye(3), low)
    made = {"voxels": voxels if layered else voxels[0], "ijkToLPS": affine, "segments": segments}
    slicerio.write_segmentation(str(source / "a.seg.nrrd"), made)
    labels = ((), NAMES, LABELS)[rng.integers(3)]
    return changed(scan, source, "pairs", labels, image="{case}.nrrd", mask="{case}.seg.nrrd")


def nnunet_tiff(rng, source):
    """By tifffile, with the spacing files of nnU-Net's `Tiff3DIO`."""
    import tifffile

    scan = random_scan(rng, upright=True)
    spacing = json.dumps({"spacing": scan.spacing[::-1].tolist()})
    for name, voxels in (("imagesTr/a_0000", scan.image), ("labelsTr/a", scan.mask)):
        path = source / f"{name}.tif"
        path.parent.mkdir(parents=True)
        tifffile.imwrite(path, voxels.T, compression=rng.choice([None, "zlib"]))
        path.with_name("a.json").write_text(spacing)
    labels = {name: value for value, name in enumerate(("background", *NAMES))}
    index = {"channel_names": {"0": "CT"}, "labels": labels, "file_ending": ".tif"}
    (source / "dataset.json").write_text(json.dumps(index))
    return changed(scan, source, "nnunet", ())


TRIPS = {
    "rtstruct-rt-utils": rt_utils,
    "rtstruct-free-hand": planning_system,
    "seg-highdicom": highdicom_seg,
    "seg-radiograph": highdicom_radiograph,
    "nifti-simpleitk": partial(simpleitk, ".nii.gz"),
    "nrrd-simpleitk": partial(simpleitk, ".nrrd"),
    "mha-simpleitk": partial(simpleitk, ".mha"),
    "mhd-simpleitk": partial(simpleitk, ".mhd"),
    "seg.nrrd-slicerio": slicer,
    "tiff-nnunet": nnunet_tiff,
}
