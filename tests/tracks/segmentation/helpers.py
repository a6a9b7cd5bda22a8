"""Small hand-made tasks, and files as other tools write them."""

import nibabel as nib
import numpy as np

from tracks.catalog.definitions import Definition
from tracks.catalog.loading import load_task
from tracks.catalog.prepare import prepare
from tracks.catalog.registry import get_track
from tracks.core.evaluate import check_output, score_submission

TRACK = get_track("segmentation")
AFFINE = np.array([[0.8, 0, 0, -10], [0, 1.1, 0, 20], [0, 0, 2.5, 5], [0, 0, 0, 1]])


def save(path, voxels, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels, affine, dtype=voxels.dtype), path)
    return path


def load(path):
    return np.asarray(nib.load(path).dataobj)


def anatomy():
    """Two labels, with no symmetry along any axis."""
    mask = np.zeros((12, 10, 8), np.uint8)
    mask[1:5, 1:4, 1:3] = 1
    mask[2:4, 4:5, 0:3] = 2
    return mask


def scan(shape=(12, 10, 8), seed=0):
    return np.random.default_rng(seed).integers(-500, 500, shape).astype(np.int16)


def make_task(root, *references, labels=("kidney", "tumour"), affine=AFFINE, keys=""):
    for number, reference in enumerate(references):
        save(root / f"task/public/c{number}/image.nii.gz", scan(reference.shape), affine)
        save(root / f"task/private/c{number}/mask.nii.gz", reference, affine)
    table = "".join(f'{number} = "{name}"\n' for number, name in enumerate(labels, 1))
    text = f'id = "t"\ntrack = "segmentation"\n{keys}\n[labels]\n{table}'
    (root / "task/task.toml").write_text(text)
    return load_task(root / "task")


def output_path(task, case="c0"):
    path = task.root.parent / "outputs" / case / "mask.nii.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def score(task, *outputs, affine=AFFINE):
    for number, output in enumerate(outputs):
        save(output_path(task, f"c{number}"), output, affine)
    return score_submission(TRACK, task, task.root.parent / "outputs")


def check(task, output):
    path = save(output_path(task), output)
    return check_output(TRACK, task.public_case("c0"), path.parent, path.name)


def prepared(source, layout, labels=(), **options):
    definition = Definition(
        id="mine", track="segmentation", layout=layout, labels=labels, options=options
    )
    return prepare(definition, source, source.parent / "prepared")


def first_case(result):
    case = result.task.cases()[0]
    return nib.load(case.public / "image.nii.gz"), load(case.private / "mask.nii.gz")
