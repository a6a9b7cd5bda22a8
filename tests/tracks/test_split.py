from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracks.core.dataset import Sample
from tracks.core.errors import TaskError
from tracks.kit.split import split


def samples(patients, test=lambda number: None):
    return [Sample(f"s{n}", f"p{p}", Path(), print, test(n)) for n, p in enumerate(patients)]


@given(st.lists(st.integers(0, 5), max_size=20), st.integers(0, 99))
def test_no_patient_is_on_both_sides_and_the_order_read_does_not_matter(more, seed):
    found = samples([*range(6), *more])
    scored, aside = split(found, None, 2, seed)
    assert not {s.patient for s in scored} & {s.patient for s in aside}
    assert (len(scored) + len(aside), len(aside) >= 2) == (len(found), True)
    assert split(found[::-1], None, 2, seed) == (scored, aside)


def test_a_datasets_own_training_cases_are_set_aside_and_never_scored():
    scored, aside = split(samples(range(10), lambda number: number < 4), 3, 0.5, 0)
    assert ([s.test for s in scored], [s.test for s in aside]) == ([True] * 3, [False] * 5)


def test_setting_everything_aside_is_refused():
    with pytest.raises(TaskError, match="left to score"):
        split(samples([0, 0, 0]), None, 1, 0)
