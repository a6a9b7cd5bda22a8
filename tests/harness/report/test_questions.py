"""Pools of questions: kept apart, with intervals over questions."""

import pytest
from scipy.stats import binomtest, chi2

from harness.report.build import write_report
from harness.report.compare import compare
from harness.report.loading import load_runs
from harness.report.question_statistics import question_difference, question_estimate
from tests.support.provider import Provider
from tests.support.questions import patient, qa_task
from tests.support.reports import result, write_run
from tests.support.runs import Commands, run

MARKUP = "<script>window.ran=1</script>"


@pytest.mark.parametrize(("right", "count"), [(0, 5), (30, 73), (73, 73), (1035, 1089)])
def test_the_interval_is_wilsons_and_repeats_do_not_narrow_it(right, count):
    scores = [1.0] * right + [0.0] * (count - right)
    expected = binomtest(right, count).proportion_ci(method="wilson")
    for repeats in (1, 3):
        found = question_estimate({"task": [scores] * repeats})
        assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-9)


def test_tasks_weigh_the_same_whatever_their_size():
    found = question_estimate({"small": [[1.0] * 10], "large": [[0.0] * 90]})
    expected = binomtest(18, 36).proportion_ci(method="wilson")  # 4 / (1/10 + 1/90) questions
    assert (found.mean, found.low, found.high) == pytest.approx((0.5, *expected))


def test_a_difference_is_paired():
    # 15 questions are won, 5 are lost, and 80 stay.
    a, b = [0] * 15 + [1] * 5 + [1] * 80, [1] * 15 + [0] * 5 + [1] * 80
    found = question_difference({"task": [a]}, {"task": [b]})
    reach = 1.959964 * (21 - 10**2 / 102) ** 0.5 / 102
    assert (found.mean, found.p) == pytest.approx((0.1, chi2.sf(9**2 / 20, 1)))
    assert (found.low, found.high) == pytest.approx((10 / 102 - reach, 10 / 102 + reach))


def test_questions_have_their_own_pool_and_their_text_stays_text(tmp_path):
    runs, task = tmp_path / "runs", qa_task(tmp_path, questions=12)
    write_run(runs, result("imaging", score=0.9))
    with Provider(
        lambda request: f"{MARKUP} Answer: {'B' if patient(request) < 102 else 'A'}"
    ) as p:
        run(runs, task, p.settings(agent="zero-shot", name=MARKUP))
        p.script = lambda request: "Answer: B"
        run(runs, task, p.settings(agent="cot", name="thinks"))
    imaging, questions = write_report(runs, tmp_path / "report").pools
    assert [entry.agent for entry in imaging.boards[0].agents] == ["imaging"]
    (gain,) = questions.crossings[0].gains
    assert (gain.agent, gain.over, gain.finding.verdict) == ("thinks", MARKUP, "higher")
    assert gain.finding.mean == pytest.approx(10 / 12)
    pages = {path: path.read_text() for path in (tmp_path / "report").rglob("*.html")}
    assert not any(MARKUP in page for page in pages.values())
    assert sum("patient 105" in page for page in pages.values()) == 2
    write_report(runs, tmp_path / "report", share=True)
    files = (path for path in (tmp_path / "report").rglob("*") if path.is_file())
    assert not any(b"patient 105" in path.read_bytes() for path in files)


def test_an_agent_that_writes_code_stands_beside_the_direct_answers(tmp_path):
    says_yes = """for c in $(ls $DATA_DIR); do mkdir -p outputs/$c
    echo '{"answer": "yes"}' > outputs/$c/answer.json; done"""
    coder = run(tmp_path, "demo-vqa", Commands([says_yes]))
    with Provider(lambda request: "yes") as provider:
        run(tmp_path, "demo-vqa", provider.settings(agent="cot", name="direct", vision=True))
    (found,) = compare(load_runs(tmp_path).rows, "noop", "direct")
    gap = found.differences["task"]
    assert (found.questions, gap.mean, found.a.flags[-1]) == (20, 0, "writes_code")
    assert gap.a == pytest.approx(coder.scores.task) and gap.a > 0
    staged, direct = write_report(tmp_path, tmp_path / ".report").pools
    assert [len(pool.boards[0].agents) for pool in (staged, direct)] == [1, 2]
