import pytest

from harness.base.errors import UserError
from harness.report.compare import compare
from harness.report.measures import COMPARED
from tests.support.cli import medstage, medstage_json
from tests.support.reports import error, result, rows, write_run


def grid(tasks, repeats):
    """`b` skips validation, and is otherwise like `a` on tasks of very different difficulty."""
    for task in range(tasks):
        for _ in range(repeats):
            score = (task + 1) / (tasks + 1)
            yield result("a", f"t{task}", score, {"s3": 1})
            yield result("b", f"t{task}", score, {"s3": 0}, errors=[error()])


def verdicts(*results):
    (found,) = compare(rows(*results), "a", "b")
    return {name: found.differences[name].verdict for name in COMPARED}


def test_only_what_differs_is_found():
    found = verdicts(*grid(24, 10))
    assert (found.pop("s3"), found.pop("E3")) == ("lower", "higher")
    assert set(found.values()) == {"about the same"}


@pytest.mark.parametrize(("tasks", "repeats"), [(1, 1), (1, 3), (2, 10), (5, 1)])
def test_few_runs_tell_nothing(tasks, repeats):
    assert set(verdicts(*grid(tasks, repeats)).values()) == {"too few runs to tell"}


@pytest.mark.parametrize(("tasks", "repeats"), [(1, 5), (5, 2)])
def test_a_stark_difference_needs_few_runs(tasks, repeats):
    assert verdicts(*grid(tasks, repeats))["s3"] == "lower"


def test_on_these_tasks_overall_is_tested_alone_as_on_the_first_page():
    runs = [result(name, "t", score) for name, score in (("a", 0.2), ("b", 0.8)) for _ in range(6)]
    (found,) = compare(rows(*runs), "a", "b")
    overall, task = (found.differences[name].these_tasks for name in ("overall", "task"))
    assert overall.p_holm == overall.p < 0.05
    assert task.p_holm > task.p
    assert found.differences["overall"].p_holm > found.differences["overall"].p


def test_unshared_cells_probes_and_late_starts_are_left_out():
    apart = [
        result("b", "other", 1),
        result("b", "t0", 1, probe={"name": "flip", "caught": True}),
        result("b", "t0", 1, start_at="submit"),
    ]
    (found,) = compare(rows(*grid(2, 1), *apart), "A", "b")
    assert (found.b.runs, found.b.left_out, found.differences["task"].mean) == (2, 1, 0)


@pytest.mark.parametrize(
    ("b", "message"),
    [("bb", "Choose from: 'b'"), ("a", "two different"), ("b", "share no task.*rubric 2")],
)
def test_what_cannot_be_compared_is_refused_with_the_reason(b, message):
    with pytest.raises(UserError, match=message):
        compare(rows(result("a"), result("b", rubric=2)), "a", b)


def test_cost_is_shown_unless_some_of_it_is_unknown():
    made = [result("a"), result("b", usage={"cost_usd": 2.5})]
    cost = compare(rows(*made), "a", "b")[0].differences["cost_usd"]
    assert (cost.a, cost.b, cost.mean, cost.verdict) == (1, 2.5, 1.5, "not tested")
    (found,) = compare(rows(*made, result("b", usage={"cost_usd": None})), "a", "b")
    assert "cost_usd" not in found.differences and "turns" in found.differences


def test_command(tmp_path):
    for made in grid(1, 2):
        write_run(tmp_path, made)
    text = medstage("compare", tmp_path, "a", "b").stdout
    assert "too few runs to tell" in text and "this task only" in text
    (found,) = medstage_json("compare", tmp_path, "a", "b")["comparisons"]
    assert found["differences"]["s3"]["mean"] == -1
    assert "Traceback" not in medstage("compare", tmp_path, "a", "c", status=2).stderr
