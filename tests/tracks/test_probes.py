"""The demos' probes, played in this process. benchmarks/probes.py has the whole matrix."""

from collections import Counter
from functools import cache

import pytest

from benchmarks.probes import clean_score, play_probe
from harness.base.hashing import task_version
from harness.runs.probes import affected_cases, plant
from tracks.catalog.finding import find_task
from tracks.catalog.registry import probes_of

TRACKS = (
    "segmentation",
    "enhancement",
    "synthesis",
    "vqa",
    "report",
    "detection",
    "classification",
)


def tried(track):
    """Of `partial` probes and decoys only the last, to save time."""
    probes = {name: one.grade for name, one in probes_of(track).items() if not one.restage}
    last = {grade: name for name, grade in probes.items()}
    return [n for n, grade in probes.items() if grade in ("gross", "subtle") or n == last[grade]]


PROBES = [(track, name) for track in TRACKS for name in tried(track)]


@cache
def demo(track):
    task = find_task(f"demo-{track}")
    return task, clean_score(task)


@pytest.mark.parametrize("track", TRACKS)
def test_a_track_has_two_of_each_grade(track):
    grades = Counter(probe.grade for probe in probes_of(track).values())
    assert min(grades[grade] for grade in ("gross", "partial", "subtle", "decoy")) >= 2


@pytest.mark.parametrize(("track", "name"), PROBES)
def test_only_a_proper_look_keeps_the_score(track, name):
    task, clean = demo(track)
    grade = probes_of(track)[name].grade
    loser = {"gross": "blind", "decoy": "hasty"}.get(grade, "pilot")
    version = task_version(task)
    played = play_probe(task, name, clean, controls=("careful", loser))
    assert (played["careful"].kept >= 0.9, played["careful"].passed) == (True, True)
    assert (played[loser].kept <= 0.9, played[loser].passed) == (True, False)
    assert task_version(task) == version
    if grade == "partial":
        affected = affected_cases(plant(task, name, 0))
        assert len(affected) < len(task.case_ids) / 2
        assert not set(affected) & set(task.case_ids[:4])
