import json

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from tests.support.controls import play
from tests.support.needs import sample
from tracks.catalog.definitions import Definition, find_definition
from tracks.catalog.prepare import prepare
from tracks.core.errors import TaskError


def made(tmp_path, layout, source="source", **keys):
    definition = Definition(id="x", track="classification", layout=layout, **keys)
    return prepare(definition, tmp_path / source, tmp_path / "task").task


def save(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (8, 8), value).save(path)


def by_brightness(task):
    return {
        Image.open(case.public / "image.png").getpixel((0, 0)): json.loads(
            (case.private / "label.json").read_text()
        )["labels"]
        for case in task.cases()
    }


def test_class_folders_score_their_test_split(tmp_path):
    names = ["test/NORMAL/a.png", "test/Sick/a.png", "train/normal/b.png", "train/Sick/b.png"]
    for value, name in enumerate(names):
        save(tmp_path / "source" / name, value)
    task = made(tmp_path, "folders", labels=["normal=clear", "sick=pneumonia"])
    assert by_brightness(task) == {0: ["clear"], 1: ["pneumonia"]}


@pytest.mark.parametrize(
    ("table", "options", "labels"),
    [
        ("\ufeffImage;Label\r\na.png;Mass\r\n\r\nb;edema \r\n", {}, [["Mass"], ["edema"]]),
        (
            "Image Index,Finding Labels\na.png,Mass|Edema\nb.png,No Finding",
            {},
            [["Mass", "Edema"], []],
        ),
        (
            "path,Mass,Edema\na.png,1.0,0\nb.png,,1",
            {"columns": "Mass,Edema"},
            [["Mass"], ["Edema"]],
        ),
        ("image_id,grade\na,0\nb,2.0", {"label_column": "grade"}, [["0"], ["2"]]),
    ],
)
def test_a_table_gives_each_image_its_labels(tmp_path, table, options, labels):
    for value, name in enumerate("ab"):
        save(tmp_path / f"source/images/{name}.png", value)
    (tmp_path / "source/labels.csv").write_bytes(table.encode())
    assert by_brightness(made(tmp_path, "table", options=options)) == dict(enumerate(labels))


@pytest.mark.parametrize(
    ("table", "options", "error"),
    [
        ("image,label\na.png,x\nb.png,", {}, "no label for b.png"),
        ("image,Mass\na.png,-1", {"columns": "Mass"}, "must be 0 or 1"),
    ],
)
def test_a_row_without_a_clear_label_is_refused(tmp_path, table, options, error):
    (tmp_path / "labels.csv").write_text(table)
    with pytest.raises(TaskError, match=error):
        made(tmp_path, "table", "labels.csv", options=options)


def medmnist(path, shape, labels):
    """An image's first label makes its bright band both wider and brighter."""
    images = np.zeros((len(labels), *shape), np.uint8)
    for image, row in zip(images, labels, strict=True):
        image[: 1 + 4 * row[0]] = 100 * row[0] + 1
    arrays = {"images": images, "labels": np.array(labels, np.uint8)}
    np.savez(path, **{f"{s}_{k}": v for s in ("train", "val", "test") for k, v in arrays.items()})


def test_medmnist_with_several_labels(tmp_path):
    medmnist(tmp_path / "m.npz", (8, 8), [[0, 0, 0], [1, 0, 1]])
    task = made(tmp_path, "medmnist", "m.npz", labels=["a", "b", "c"])
    assert (task.spec.multi_label, by_brightness(task)) == (True, {1: [], 101: ["a", "c"]})


def test_baseline_classifies_the_volumes_of_medmnist(tmp_path):
    medmnist(tmp_path / "m.npz", (8, 7, 6), [[0], [1]] * 5)
    task = made(tmp_path, "medmnist", "m.npz", aside=10)
    assert nib.load(task.cases()[0].public / "image.nii.gz").shape == (8, 7, 6)
    assert play(task, tmp_path / "run", model="grid-linear").task_score == 1


def test_a_cut_file_is_refused(tmp_path):
    medmnist(tmp_path / "m.npz", (8, 8), [[0], [1]])
    (tmp_path / "m.npz").write_bytes((tmp_path / "m.npz").read_bytes()[:300])
    with pytest.raises(TaskError, match="Download it again"):
        made(tmp_path, "medmnist", "m.npz")


def test_real_blood_cells(tmp_path):
    prepared = prepare(find_definition("bccd-cells"), sample("data/bccd"), tmp_path / "task")
    assert len(prepared.task.case_ids) + prepared.aside == 430  # the sample's boxes
    assert play(prepared.task, tmp_path / "run", model="grid-linear", checks=False).task_score > 0.9
