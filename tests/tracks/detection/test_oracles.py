"""Published values, out of our own code."""

import csv
import json
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from tests.support.needs import sample
from tracks.catalog.definitions import Definition
from tracks.catalog.loading import load_task
from tracks.catalog.prepare import prepare
from tracks.detection.boxes import Box
from tracks.detection.metrics import Match, average_precisions, froc, match_all


def test_coco_ap_from_the_reader_to_the_score(tmp_path, submit):
    folder = sample("oracles/coco_val2014_100")
    truth = json.loads((folder / "instances_val2014_100.json").read_text())
    (tmp_path / "in").mkdir()
    (tmp_path / "in/instances.json").write_text(json.dumps(truth))
    for image in truth["images"]:
        Image.new("L", (image["width"], image["height"])).save(tmp_path / "in" / image["file_name"])
    definition = Definition(id="coco", track="detection", layout="coco")
    task = prepare(definition, tmp_path / "in", tmp_path / "task").task
    files = json.loads((task.private / "sources.json").read_text())["cases"]
    ids = {image["file_name"]: image["id"] for image in truth["images"]}
    # Scores are tied, and ties go by case id: put the shuffled cases back into COCO's order.
    for case, name in files.items():
        for side in (task.public, task.private):
            (side / case).rename(side / f"{ids[name]:012}")
    task = load_task(task.root)
    names = {category["id"]: category["name"] for category in truth["categories"]}
    rows = defaultdict(list)
    for found in json.loads((folder / "instances_val2014_fakebbox100_results.json").read_text()):
        x, y, width, height = found["bbox"]
        row = (names[found["category_id"]], x, y, x + width, y + height, found["score"])
        rows[found["image_id"]].append(row)
    metrics = submit(task, {case: rows[int(case)] for case in task.case_ids}).metrics
    assert metrics["valid_share"] == 1
    assert (round(metrics["coco_ap"], 6), round(metrics["coco_ap50"], 6)) == (0.504581, 0.696973)


def padilla(kind, extra):
    boxes = {}
    for path in sample(f"oracles/padilla/{kind}").glob("*.txt"):
        boxes[path.stem] = []
        for name, *values in map(str.split, filter(str.strip, path.read_text().splitlines())):
            *score, x, y, width, height = map(float, values)
            boxes[path.stem].append(Box(name, x, y, x + width + extra, y + height + extra, *score))
    return boxes


@pytest.mark.parametrize(("extra", "expected"), [(0, 0.225397), (1, 0.245687)])
def test_padillas_example_with_continuous_and_inclusive_boxes(extra, expected):
    ranked = match_all(padilla("detections", extra), padilla("groundtruths", extra), iou=0.3)
    assert average_precisions(ranked, {"person": 15})["person"] == pytest.approx(expected, abs=1e-6)


def luna(name, delimiter=","):
    scans = defaultdict(list)
    with sample(f"oracles/luna16_froc/{name}.csv").open() as file:
        for scan, *values in list(csv.reader(file, delimiter=delimiter))[1:]:
            scans[int(scan)].append([float(value) for value in values])
    return defaultdict(lambda: np.empty((0, 4)), {k: np.array(v) for k, v in scans.items()})


def within(marks, spheres):
    radii = np.where(spheres[:, 3] < 0, 10, spheres[:, 3]) / 2
    return np.linalg.norm(marks[:, None, :3] - spheres[:, :3], axis=2) < radii


def test_luna16s_curve_from_matches_by_its_own_rules():
    nodules, excluded = luna("newannotations"), luna("newannotations_excluded")
    matches = []
    for scan, marks in luna("dpn26bs32", "\t").items():
        on = within(marks, nodules[scan])
        matches += [Match("", marks[hits, 3].max(), True) for hits in on.T if hits.any()]
        false = ~on.any(1) & ~within(marks, excluded[scan]).any(1)
        matches += [Match("", score, False) for score in marks[false, 3]]
    curve = froc(matches, references=1186, images=888)
    assert np.round(curve, 3).tolist() == [0.692, 0.769, 0.824, 0.865, 0.893, 0.917, 0.933]
    assert round(np.mean(curve), 3) == 0.842
