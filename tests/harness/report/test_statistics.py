import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import intervals
from harness.report.statistics import difference, estimate, holm


def by_task(*tasks):
    return {(f"t{number}", "lite"): list(values) for number, values in enumerate(tasks)}


def test_interval_is_students_with_a_task_of_0_and_one_of_1():
    means = [0.6, 0.7, 0.5, 0.65, 0.4, 0.55]
    padded = [*means, 0, 1]
    expected = stats.t.interval(0.95, 7, loc=sum(padded) / 8, scale=stats.sem(padded))
    found = estimate(by_task(*([mean] for mean in means)))
    assert (found.mean, found.low, found.high) == pytest.approx((3.4 / 6, *expected))


def test_repeats_are_averaged_within_a_cell_and_cells_within_a_task():
    sample = {("a", "lite"): [1, 1, 1], ("a", "standard"): [0], ("b", "lite"): [0.1]}
    assert estimate(sample).mean == pytest.approx((0.5 + 0.1) / 2)
    assert estimate(sample, "runs").mean == pytest.approx(3.1 / 5)


def test_repeats_narrow_the_interval_of_one_task_but_not_of_several():
    one, more = (estimate(by_task([0.5] * n)) for n in (3, 30))
    assert more.high - more.low < (one.high - one.low) / 4
    one, more = (estimate(by_task([0.4] * n, [0.6] * n, [0.5] * n)) for n in (3, 30))
    assert (more.low, more.high) == pytest.approx((one.low, one.high))


def test_nothing_gives_no_estimate_and_one_amount_no_interval():
    assert estimate({}) is None
    assert estimate(by_task([12.0]), share=False).low is None


@given(
    st.lists(st.lists(st.floats(0, 1), min_size=1, max_size=6), min_size=1, max_size=30),
    st.sampled_from(["tasks", "runs"]),
)
def test_interval_holds_its_mean_and_never_collapses(tasks, weighting):
    found = estimate(by_task(*tasks), weighting)
    assert 0 <= found.low <= found.mean <= found.high <= 1
    assert found.high - found.low > 0.05


def test_holm_on_a_worked_example():
    adjusted = holm({"a": 0.01, "b": 0.04, "c": 0.03, "d": 0.005})
    assert adjusted == pytest.approx({"a": 0.03, "b": 0.06, "c": 0.06, "d": 0.02})


def test_with_many_repeats_the_test_is_the_paired_t_test():
    a, b = [0.2, 0.9, 0.5, 0.7, 0.3], [0.3, 0.95, 0.7, 0.75, 0.5]
    gap = difference(*(by_task(*([x] * 5000 for x in side)) for side in (a, b)))
    expected = stats.ttest_rel(b, a)
    assert gap.p == pytest.approx(expected.pvalue, rel=1e-3)
    assert (gap.low, gap.high) == pytest.approx(expected.confidence_interval(), abs=1e-3)


def test_one_task_of_passes_and_failures_is_tested_as_by_mantel_and_haenszel():
    gap = difference(by_task([1] * 2 + [0] * 8), by_task([1] * 8 + [0] * 2))
    assert gap.p == pytest.approx(stats.chi2.sf(19 * (8 * 8 - 2 * 2) ** 2 / 10**4, 1))


def test_one_run_each_of_one_task_gives_no_test():
    gap = difference(by_task([0.0]), by_task([1.0]))
    assert (gap.mean, gap.p, gap.low) == (1.0, None, None)


@pytest.mark.parametrize("tasks", [1, 5, 24])
@pytest.mark.parametrize("world", ["middle", "ceiling", "ceiling, one task in ten fails"])
def test_intervals_cover_the_truth(world, tasks):
    assert intervals.coverage(intervals.WORLDS[world], tasks, repeats=10, trials=400) >= 0.92


@pytest.mark.parametrize("tasks", [1, 5, 24])
@pytest.mark.parametrize("world", ["ceiling", "middle, all or nothing"])
def test_equal_agents_are_seldom_told_apart(world, tasks):
    assert intervals.false_findings(intervals.WORLDS[world], tasks, 5, trials=150) <= 0.07


@pytest.mark.parametrize("tasks", [1, 5, 24])
def test_a_large_gap_is_mostly_found(tasks):
    _, power = intervals.true_gap(intervals.WORLDS["ceiling"], tasks, repeats=10, trials=200)
    assert power > 0.6


def test_on_these_tasks_the_interval_narrows_with_repeats():
    a, b = ([0.1 + gain, 0.3 + gain] * 50 for gain in (0, 0.05))
    few, many = (estimate(by_task(a[:n], [x + 0.6 for x in a[:n]])) for n in (4, 100))
    assert many.high - many.low > 0.9 and few.these_tasks.high - few.these_tasks.low < 0.6
    # Two strata with a variance of 1/99 each, and two made-up runs that weigh 1/200.
    reach = stats.t.ppf(0.975, 199) * (2 / 4 / 99 / 100 + 2 * (0.5 / 200) ** 2) ** 0.5 / 1.01
    assert (many.these_tasks.low, many.these_tasks.high) == pytest.approx(
        (0.5 - reach, 0.5 + reach)
    )
    gap = difference(by_task(a, a), by_task(b, b))
    assert gap.low < 0 < gap.these_tasks.low


@pytest.mark.parametrize("tasks", [2, 24])
@pytest.mark.parametrize("world", ["ceiling", "middle, all or nothing"])
def test_on_these_tasks_intervals_cover_the_truth_and_seldom_mislead(world, tasks):
    world = intervals.WORLDS[world]
    assert intervals.coverage(world, tasks, 5, trials=200, on="these") >= 0.92
    assert intervals.true_gap(world, tasks, 5, trials=200, on="these")[0] >= 0.92
    assert intervals.false_findings(world, tasks, 5, trials=40, on="these") <= 0.08


def test_the_repeats_that_it_asks_for_find_the_gap():
    def gap(repeats):
        sides = ([random.normal(mean, 0.15, repeats) for _ in range(4)] for mean in (0.5, 0.56))
        return difference(*(by_task(*side) for side in sides)).these_tasks

    random = np.random.default_rng(0)
    needed = gap(2000).repeats
    assert 25 <= needed <= 35  # 2 × (2.8 × 0.15 / 0.06)² / 4 is 24.5, before the made-up runs
    assert 0.75 <= np.mean([gap(needed).p < 0.05 for _ in range(200)]) <= 0.92
