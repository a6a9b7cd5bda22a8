"""A few seeds of `benchmarks.round_trips`, which runs 500 of each."""

import subprocess
import sys

from tests.support.needs import ROOT, need_module


def test_masks_and_boxes_come_back_exactly():
    for writer in ("SimpleITK", "highdicom", "rt_utils", "slicerio", "datumaro", "ultralytics"):
        need_module(writer)
    # In a process of its own, since Ultralytics patches Pillow and torch when it is imported.
    command = [sys.executable, "-m", "benchmarks.round_trips", "--seeds", "4"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("| 4 | 4 |") == 16
