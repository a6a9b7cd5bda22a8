"""Scores explain themselves, and pictures show what went wrong."""

import json

import numpy as np

from tests.support.runs import Commands, run
from tracks.detection.boxes import Box
from tracks.detection.picture import _panel
from tracks.kit.drawing import PANEL, compared, grey

ANSWERS = """
for pair in 'q0 Yes.' 'q1 no' 'q2 perhaps'; do
  set -- $pair; mkdir -p outputs/$1; echo "{\\"answer\\": \\"$2\\"}" > outputs/$1/answer.json
done
"""


def test_each_answer_says_why_it_scored_so_and_its_words_are_kept_as_text(tmp_path, tiny):
    folder = tmp_path / run(tmp_path / "runs", tiny, Commands([ANSWERS])).run_dir
    score = json.loads((folder / "task_score.json").read_text())
    assert score["why"] == "Accuracy: 1 of 4 answers are right."
    assert [case["why"] or case["reason"] for case in score["cases"].values()] == [
        "The answer matches the reference.",
        "The answer was read as “no”, which is not the reference.",
        "No yes or no could be read in the output.",
        "no answer.json",
    ]
    texts = json.loads((folder / "pictures/texts.json").read_text())
    assert texts["q1"] == {"Question": "Is there a mass?", "Reference": "yes", "Answer": "no"}
    assert "Answer" not in texts["q3"]


def test_boxes_that_are_tiny_or_outside_the_image_get_a_ring():
    def ringed(*corners):
        box = Box("cyst", *corners, 0.9)
        pixels = np.asarray(_panel(grey(np.zeros((PANEL, PANEL))), [box], ["cyst"]))
        return np.argwhere((pixels == (255, 0, 0)).all(axis=-1))

    assert len(ringed(50, 50, 90, 90)) == 0
    assert abs(ringed(100, 60, 100.5, 60.5).mean(axis=0) - (60, 100)).max() < 1
    assert ringed(900, 100, 950, 140)[:, 1].min() > PANEL - 20


def test_the_difference_image_is_red_where_the_output_is_too_bright():
    reference = np.tile(np.arange(8.0), (8, 1))
    error = np.zeros((8, 8))
    error[0], error[-1] = 3, -3
    last = np.asarray(compared(reference, reference, reference + error))[-PANEL:, -1]
    assert last[[0, PANEL // 2, -1]].tolist() == [[255, 0, 0], [255, 255, 255], [0, 0, 255]]
