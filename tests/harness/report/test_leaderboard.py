import pytest

from harness.report import leaderboard, wording
from harness.report.pools import arms_of, cautions, split
from tests.support.reports import criterion, error, result, rows

# Liu et al., arXiv 2606.01961: Overall, then segmentation, enhancement, VQA, report, detection.
PAPER = {
    "Opus 4.6": (66.5, 67.2, 78.3, 55.5, 55.8, 85.7),
    "GLM-5": (61.6, 58.0, 68.8, 64.0, 48.6, 83.3),
    "Gemini 3.1 Pro": (59.0, 54.7, 70.9, 62.3, 47.7, 77.2),
    "GPT-5.4": (55.3, 59.4, 75.1, 36.5, 40.8, 73.8),
    "MiniMax-M2.5": (51.6, 46.5, 74.5, 55.8, 28.9, 80.0),
    "Qwen3.5": (51.2, 42.8, 63.5, 57.0, 38.7, 81.4),
}
# Runs per task, in tens. Five of the eight segmentation tasks had twice as many.
PAPER_RUNS = ([2] * 5 + [1] * 3, [1] * 2, [1] * 5, [1] * 5, [1] * 4)


def board(own, *weighting):
    return leaderboard.board(arms_of(own), *weighting)


def boards(own):
    return leaderboard.boards(arms_of(own))


def ranks(found):
    return {entry.agent: entry.rank for entry in found.agents}


def test_the_papers_track_scores_give_its_overall_figures():
    made = [
        result(agent, f"{track}-{task}", score / 100, track=str(track))
        for agent, (_, *scores) in PAPER.items()
        for track, score in enumerate(scores)
        for task, runs in enumerate(PAPER_RUNS[track])
        for _ in range(runs)
    ]
    found = board(rows(*made), "runs")
    assert [entry.agent for entry in found.agents] == list(PAPER)
    for entry in found.agents:
        assert 100 * entry.mean("overall") == pytest.approx(PAPER[entry.agent][0], abs=0.1)


def test_an_easy_task_that_only_one_agent_ran_does_not_lift_it():
    found = board(rows(result("a", "hard", 0.3), result("a", "easy", 1), result("b", "hard", 0.4)))
    assert [(e.agent, e.mean("overall"), e.left_out) for e in found.agents] == [
        ("b", 0.4, 0),
        ("a", 0.3, 1),
    ]
    assert "Left out: 1 run" in wording.scope_note(found)
    assert "this task only" in wording.scope_note(found)


def test_agents_that_share_no_cell_are_not_ranked():
    found = board(rows(result("a", tier="lite"), result("b", tier="standard")))
    assert ranks(found) == {"a": None, "b": None}
    assert wording.scope_note(found).startswith("Not ranked")


def test_an_agent_tried_once_is_set_apart_and_narrows_nobody():
    made = [result(name, task) for name in "ab" for task in "wxyz"] + [result("new", "w", 1)]
    found = board(rows(*made))
    assert ranks(found) == {"a": 1, "b": 1, "new": None}
    assert found.shared_cells == 4


def test_an_unknown_score_or_cost_is_not_zero():
    unknown = result(scores={"s2": None}, usage={"cost_usd": None})
    (entry,) = board(rows(unknown, result(score=0.7))).agents
    assert (entry.mean("s2"), entry.mean("cost_usd"), entry.full_cost) == (0.7, 1.0, None)
    assert not entry.pareto


def test_pareto_front_is_of_models_alone():
    points = {"cheap": (1, 0.4), "best": (9, 0.8), "beaten": (5, 0.4), "script": (0, 1.0)}
    made = [
        result(name, score=score, usage={"cost_usd": cost}, scripted=name == "script")
        for name, (cost, score) in points.items()
    ]
    assert {e.agent for e in board(rows(*made)).agents if e.pareto} == {"cheap", "best"}


def test_there_is_a_board_for_each_track_task_and_tier():
    made = rows(
        result(task="x", score=0.2),
        result(task="x", score=0.4, tier="standard"),
        result(task="y", score=0.9, track="vqa"),
    )
    means = {(b.track, b.task, b.tier): b.agents[0].mean("overall") for b in boards(made)}
    assert means[None, None, None] == pytest.approx(0.6)
    assert means[None, None, "lite"] == pytest.approx(0.55)
    assert means["segmentation", None, None] == pytest.approx(0.3)
    assert means["segmentation", "x", "standard"] == 0.4
    assert ("vqa", "y", "standard") not in means


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("rubric", 2, "rubric 2"),
        ("evidence", "inferred", "inferred evidence"),
        ("profile", "paper", "profile paper"),
        ("task_version", "f00d", "task version f00d"),
        ("synthetic", True, "Synthetic"),
    ],
)
def test_runs_that_were_scored_differently_are_not_pooled(field, value, words):
    usual, other = split(rows(result(), result(), result(**{field: value})))
    assert (len(usual.rows), len(other.rows)) == (2, 1)
    assert words in other.basis.label and words not in usual.basis.label


def test_each_track_has_its_own_profile_and_each_task_its_version():
    report = result(task="y", track="report", profile="open", task_version="2")
    assert len(split(rows(result(task_version="1"), report))) == 1


def test_judged_scores_form_a_pool_of_their_own():
    judged = {
        "model": "j",
        "s1": 1,
        "s2": 0,
        "s3": 1,
        "criteria": [criterion("s2.model_ran", False)],
    }
    made = result(errors=[error(), error("E5", "partial", "submit")], judged=judged)
    (by_evidence,), (by_judge,) = (pool.rows for pool in split(rows(made)))
    assert (by_evidence.values["overall"], by_evidence.values["E3"]) == (0.5, 1)
    assert by_judge.values["agentic"] == pytest.approx(0.25 + 0.35 + 0.5 * 0.25)
    assert by_judge.values["overall"] == pytest.approx((0.725 + 0.5) / 2)
    assert [fault.kind for fault in by_judge.faults] == ["partial", "s2.model_ran"]


def test_a_run_that_the_judge_failed_on_has_no_judged_overall():
    _, by_judge = rows(result(judged={"model": "j", "s1": 1.0}))
    assert [by_judge.values[name] for name in ("s1", "s3", "overall", "E3")] == [
        1,
        None,
        None,
        None,
    ]


def test_cautions_name_what_weakens_a_score():
    made = [result(references_reachable=True, warnings=["No GPU."]), result(model="other")]
    notes = " ".join(cautions(rows(*made)))
    assert "a, 1 run: The task's references" in notes
    assert "several models: made-up, other" in notes and "1 run: No GPU." in notes
