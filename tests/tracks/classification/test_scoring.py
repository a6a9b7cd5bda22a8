import importlib
import json

import numpy as np
import pytest
from PIL import Image

from harness.stages.story import degeneracy
from tests.support.needs import need_module
from tracks.catalog.loading import load_task
from tracks.catalog.registry import get_track
from tracks.core.evaluate import check_output, score_submission

CLASSES = ["normal", "Mass", "nodule", "edema"]


def submit(root, references, outputs, keys=""):
    """The task score, and each output's check. An output of None is left out."""
    (root / "task.toml").write_text(
        f'id = "t"\ntrack = "classification"\nclasses = {json.dumps(CLASSES)}\n{keys}'
    )
    for number, (wanted, given) in enumerate(zip(references, outputs, strict=True)):
        public, private, out = (
            root / side / f"{number:03}" for side in ("public", "private", "out")
        )
        for folder in (public, private, out):
            folder.mkdir(parents=True)
        Image.new("L", (4, 4)).save(public / "image.png")
        (private / "label.json").write_text(json.dumps({"labels": wanted}))
        if given is not None:
            (out / "label.json").write_text(given if isinstance(given, str) else json.dumps(given))
    task, track = load_task(root), get_track("classification")
    checks = {
        case: check_output(track, task.public_case(case), root / "out", f"{case}/label.json")
        for case in task.case_ids
    }
    return score_submission(track, task, root / "out"), checks


def scikit_learn():
    need_module("sklearn")
    return importlib.import_module("sklearn.metrics")


def chances_of(row):
    return dict(zip(CLASSES[::-1], row[::-1].tolist(), strict=True))


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("present", [4, 3])
def test_one_label_scores_as_in_scikit_learn(tmp_path, present):
    oracle, rng = scikit_learn(), np.random.default_rng(present)
    truth, chances = rng.integers(present, size=60), rng.dirichlet([1] * 4, 60).round(1)
    said = chances.argmax(1)
    outputs = [
        {"label": CLASSES[row.argmax()], "probabilities": chances_of(row)} for row in chances
    ]
    score, _ = submit(tmp_path, [[CLASSES[n]] for n in truth], outputs)
    areas = [oracle.roc_auc_score(truth == n, chances[:, n]) for n in range(present)]
    assert score.task_score == pytest.approx(oracle.balanced_accuracy_score(truth, said))
    assert score.metrics["macro_f1"] == pytest.approx(oracle.f1_score(truth, said, average="macro"))
    assert score.metrics["auroc"] == pytest.approx(np.mean(areas))


def test_several_labels_score_as_in_scikit_learn(tmp_path):
    oracle, rng = scikit_learn(), np.random.default_rng(0)
    truth, chances = rng.random((50, 4)) < 0.3, rng.random((50, 4)).round(1)
    said, names = chances > 0.5, np.array(CLASSES)
    outputs = [{"labels": names[r > 0.5].tolist(), "probabilities": chances_of(r)} for r in chances]
    score, _ = submit(tmp_path, [names[r].tolist() for r in truth], outputs, "multi_label = true")
    balanced = list(map(oracle.balanced_accuracy_score, truth.T, said.T))
    assert score.task_score == pytest.approx(np.mean(balanced))
    assert score.metrics["macro_f1"] == pytest.approx(oracle.f1_score(truth, said, average="macro"))
    assert score.metrics["auroc"] == pytest.approx(oracle.roc_auc_score(truth, chances))


@pytest.mark.parametrize(("keys", "expected"), [("", 0.75), ("multi_label = true", 2 / 3)])
def test_a_missing_case_is_wrong(tmp_path, keys, expected):
    """With several labels: `Mass` 3/4, `normal` 3/4, and 2/3 for each class that never occurs."""
    references = [["Mass"], ["Mass"], ["normal"]]
    score, _ = submit(tmp_path, references, [{"label": " mass"}, None, {"label": "normal"}], keys)
    assert score.task_score == pytest.approx((1.5 + 2 * expected) / 4 if keys else expected)


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ({"label": "cyst"}, "not one of"),
        ({"labels": ["Mass", "edema"]}, "exactly one"),
        ({"label": "Mass", "labels": ["edema"]}, "both"),
        ({"label": "Mass", "probabilities": {"Mass": 1}}, "every class"),
        ({"label": "Mass", "probabilities": dict.fromkeys(CLASSES, 2)}, "from 0 to 1"),
        ({"class": "Mass"}, "no key"),
        ("Mass", "JSON"),
    ],
)
def test_an_invalid_output_says_why(tmp_path, output, reason):
    score, checks = submit(tmp_path, [["Mass"]], [output])
    assert (score.task_score, reason in checks["000"].reason) == (0, True)


@pytest.mark.parametrize(
    ("output", "keys", "degenerate"),
    [
        ({"label": "normal"}, "", False),
        ({"labels": []}, "multi_label = true", False),
        ({"label": "edema"}, 'negative = "edema"', False),
        ({"label": "Mass"}, "", True),
        ({"label": "normal", "probabilities": dict.fromkeys(CLASSES, 0.25)}, "", True),
    ],
)
def test_a_set_may_be_all_negative(tmp_path, output, keys, degenerate):
    wanted = output.get("labels", [output.get("label")])
    score, checks = submit(tmp_path, [wanted] * 4, [output] * 4, keys)
    assert (score.task_score, score.metrics["auroc"]) == (1, None)
    assert bool(degeneracy(checks)) is degenerate
