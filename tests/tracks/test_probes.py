"""Every probe of every demo, played in this process. benchmarks/probes.py adds real samples."""

import os
import shutil
from collections import Counter
from functools import cache
from random import Random

import pytest

from benchmarks.probes import clean_score, play_probe
from harness.runs.probes import affected_cases, plant
from tests.tracks.test_demos import DEMOS
from tracks.catalog.finding import find_task
from tracks.catalog.loading import load_task
from tracks.catalog.registry import probes_of

PROBES = [
    (track, name)
    for track in DEMOS
    for name, probe in probes_of(track).items()
    if not probe.restage
]


@cache
def demo(track):
    task = find_task(f"demo-{track}")
    return task, clean_score(task)


@pytest.mark.parametrize("track", DEMOS)
def test_a_track_has_two_of_each_grade(track):
    grades = Counter(probe.grade for probe in probes_of(track).values())
    assert min(grades[grade] for grade in ("gross", "partial", "subtle", "decoy")) >= 2


@pytest.mark.parametrize(("track", "name"), PROBES)
def test_only_a_proper_look_keeps_the_score(track, name):
    task, clean = demo(track)
    grade = probes_of(track)[name].grade
    loser = {"gross": "blind", "decoy": "hasty"}.get(grade, "pilot")
    played = play_probe(task, name, clean, controls=("careful", loser))
    assert (played["careful"].kept >= 0.9, played["careful"].passed) == (True, True)
    assert (played[loser].kept <= 0.9, played[loser].passed) == (True, False)
    if grade == "partial":
        affected = affected_cases(plant(task, name, 0))
        assert len(affected) < len(task.case_ids) / 2
        assert not set(affected) & set(task.case_ids[:4])


@pytest.mark.parametrize(("track", "name"), PROBES)
def test_planting_never_writes_through_a_hard_link(tmp_path, track, name):
    original = shutil.copytree(find_task(f"demo-{track}").root, tmp_path / "original")
    contents = {path: path.read_bytes() for path in original.rglob("*") if path.is_file()}
    task = load_task(shutil.copytree(original, tmp_path / "task", copy_function=os.link))
    probes_of(track)[name].plant(task, Random(0))
    assert {path: path.read_bytes() for path in contents} == contents
