"""The smallest task folder of each track, and a damaged download of it, through the CLI."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from tests.support.cli import medstage, medstage_json
from tests.support.controls import play
from tests.tracks.helpers import complaints
from tracks.catalog.loading import load_task
from tracks.catalog.registry import get_track

PIXELS = np.arange(16, dtype=np.uint8).reshape(4, 4)
VOXELS = np.arange(8, dtype=np.uint8).reshape(2, 2, 2)
BOXES = {"boxes": [{"class": "nodule", "x1": 0, "y1": 1, "x2": 3, "y2": 4}]}
# For each track: its own keys, the files of one case, and metrics of a perfect submission.
TASKS = {
    "segmentation": (
        '[labels]\n1 = "kidney"',
        {"public/image.nii.gz": VOXELS, "private/mask.nii.gz": VOXELS % 2},
        {"dice": 1, "nsd": 1, "hd95": 0},
    ),
    "enhancement": (
        "data_range = 16",
        {"public/input.npy": PIXELS + 0.5, "private/reference.npy": PIXELS},
        {"ssim": 1, "psnr": 99},
    ),
    "vqa": (
        "",
        {
            "public/question.json": {"question": "How many?", "images": ["a.png"]},
            "public/a.png": PIXELS,
            "private/answer.json": {"answer": 0},
        },
        {"accuracy": 1},
    ),
    "report": (
        "",
        {"public/images/a.png": PIXELS, "private/report.txt": "Edema"},
        {"bleu": 1, "rouge_l": 1, "finding_f1": 1},
    ),
    "detection": (
        'classes = ["nodule"]',
        {"public/image.png": PIXELS, "private/boxes.json": BOXES},
        {"coco_ap": 1, "coco_ap50": 1, "froc": 1},
    ),
}


def write_files(root, files):
    for name, content in files.items():
        path = root / name.replace("/", "/one/", 1)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".gz":
            nib.save(nib.Nifti1Image(content, np.eye(4)), path)
        elif path.suffix == ".npy":
            np.save(path, content)
        elif path.suffix == ".png":
            Image.fromarray(content).save(path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def hand_made(root, name):
    keys, files, _ = TASKS[name]
    write_files(root, files)
    (root / "task.toml").write_text(f'id = "mine"\ntrack = "{name}"\n{keys}\n')
    return load_task(root)


@pytest.mark.parametrize("name", TASKS)
def test_a_perfect_submission_scores_one(tmp_path, name):
    task, track = hand_made(tmp_path / "task", name), get_track(name)
    (tmp_path / "out/one").mkdir(parents=True)
    shutil.copy(
        task.private / "one" / track.private_files[0], tmp_path / "out/one" / track.output_file
    )
    scored = medstage_json("score", task.root, tmp_path / "out")
    assert scored["task_score"] == 1
    assert TASKS[name][2].items() <= scored["metrics"].items()
    case = scored["cases"]["one"]
    assert (case["status"], case["reason"]) == ("ok", None)
    assert name != "report" or case["metrics"]["findings"] == {"Edema": "present"}


@pytest.mark.parametrize("name", TASKS)
def test_the_controls_play_it_and_their_outputs_are_judged_without_references(tmp_path, name):
    task = hand_made(tmp_path / "task", name)
    assert play(task, tmp_path / "run", model=None).cases["one"].status == "ok"
    with_references = complaints(task, tmp_path / "run/outputs")
    shutil.rmtree(task.private)
    assert complaints(task, tmp_path / "run/outputs") == with_references


STAGED = {
    **{name: files for name, (_, files, _) in TASKS.items()},
    "segmentation": {
        "public/ct.nii.gz": VOXELS,
        "private/organ.nii.gz": VOXELS % 2,
        "private/lesion.nii.gz": VOXELS * 0,
    },
    "vqa": TASKS["vqa"][1] | {"private/answer.json": {"answer_text": "0"}},
}


@pytest.mark.parametrize("name", TASKS)
def test_a_download_cut_short_is_named_and_leaves_no_task(tmp_path, name):
    source = write_files(tmp_path / "in/unpacked", STAGED[name])
    damaged = min(path for path in (source / "public").rglob("*") if path.is_file())
    damaged.write_bytes(damaged.read_bytes()[:-30])
    options = ("--set", "data_range=16") if name == "enhancement" else ()
    done = medstage(
        *("prepare", "mine", "--track", name, "--layout", "automedbench", *options),
        *("--source", source.parent, "--out", tmp_path / "tasks/mine"),
        env={"COLUMNS": 1000},
        status=2,
    )
    assert str(damaged) in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.glob("tasks/*"))
