"""The gate that a change to an agent must pass."""

import random

import numpy as np
import pytest
from scipy import stats

from harness.base.paired import fewest_pairs, keep_change


def test_five_wins_are_enough_and_four_are_not():
    five, four = keep_change([0] * 5, [1] * 5), keep_change([0] * 5, [1, 1, 1, 1, 0])
    assert (five.keep, five.p, five.gain) == (True, 1 / 32, 1)
    assert (four.keep, four.p, fewest_pairs()) == (False, 1 / 16, 5)


def test_right_and_wrong_answers_give_the_binomial_test():
    before, after = [0] * 60 + [1] * 40 + [1] * 900, [1] * 60 + [0] * 40 + [1] * 900
    expected = stats.binomtest(60, 100, alternative="greater").pvalue
    assert keep_change(before, after).p == pytest.approx(expected)


def test_graded_scores_give_scipys_exact_permutation_test():
    gaps = [1, 0.42, -0.3, 0.07, 0.55, -0.61, 0.2, 0.33, 0.9, -0.05]
    exact = stats.permutation_test(
        [gaps], np.mean, permutation_type="samples", alternative="greater"
    )
    assert keep_change([0] * 10, gaps).p == pytest.approx(exact.pvalue)


def test_a_spoiled_run_is_left_out_and_never_counts_as_zero():
    decision = keep_change([None] * 6 + [0.5], [1] * 6 + [0.5])
    assert (decision.keep, decision.pairs, decision.gain) == (False, 1, 0)
    assert not keep_change([], []).keep and not keep_change([1] * 9, [0] * 9).keep


def test_a_change_without_effect_is_seldom_kept():
    draw = random.Random(0)

    def scores():
        return [draw.choice((0, draw.random())) for _ in range(12)]

    assert sum(keep_change(scores(), scores()).keep for _ in range(500)) <= 500 * 0.07
