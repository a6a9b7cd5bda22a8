"""Recorded answers, `curate` and `screen`, against what MedicalAgentsBench published."""

import json
from pathlib import Path

import pytest

from harness.base.errors import UserError
from harness.base.settings import AgentSettings
from harness.report.build import write_report
from harness.runs import curate, recorded, screen
from tests.support.cli import medstage_json
from tests.support.needs import sample
from tests.support.provider import Provider
from tests.support.questions import prepare_table, prompt, qa_task, row, write_rows
from tests.support.runs import Commands, run
from tests.support.tasks import ANSWER_ALL, tiny_task
from tracks.catalog.loading import load_task
from tracks.catalog.recorded import read_answers
from tracks.core.errors import TaskError


@pytest.fixture(scope="module")
def published():
    return sample("oracles/medagentsbench")


@pytest.fixture(scope="module")
def mmlu(published, tmp_path_factory):
    return prepare_table(published / "test.jsonl", tmp_path_factory.mktemp("qa") / "mmlu").task


@pytest.fixture(scope="module")
def hard(published, mmlu):
    answers = ("--answers", published / "zero_shot_answers.csv")
    return medstage_json("curate", mmlu.root, *answers, "--out", mmlu.root.with_name("hard"))


def imported(task, table, runs, *names, prices=None):
    chosen = [one for one in read_answers([table], task) if not names or one.who.name in names]
    return {r.name: r for r in recorded.import_answers(task, chosen, runs, prices or {})}


def test_the_published_hard_set(published, hard):
    assert hard["ids"] == (published / "hard_ids.txt").read_text().split()
    task = load_task(Path(hard["task_dir"]))
    assert sorted(task.case_ids) == sorted(hard["ids"]) and len(task.spec.curated.agents) == 10
    assert len(load_task(task.examples).case_ids) == 200


def test_the_published_accuracies(published, mmlu, tmp_path):
    expected = {"DeepSeek-R1": 95.04, "gpt-4o": 91.28, "claude-3-5-haiku": 79.71}
    results = imported(mmlu, published / "zero_shot_answers.csv", tmp_path, *expected)
    assert {name: round(100 * r.scores.task, 2) for name, r in results.items()} == expected


def test_the_published_distances(published, mmlu):
    path = published / "completions.jsonl"
    rows = map(json.loads, path.read_text().splitlines())
    found, others = screen.from_completions(mmlu, path)
    assert [(one.model, one.id, one.distance) for one in found] == [
        (one["model"], str(one["realidx"]), one["levenshtein_distance"]) for one in rows
    ]
    assert (len(found), others) == (300, 0)


def test_the_report_of_the_published_table(published, mmlu, hard, tmp_path):
    task, table = load_task(Path(hard["task_dir"])), published / "hard_set_answers.csv"
    results = imported(task, table, tmp_path / "runs")
    reread = recorded.rereadings(task, read_answers([table], task))
    assert {(one.case, one.right) for one in reread} == {(c, True) for c in ("628", "1358", "7339")}
    assert "read as places" in results["medagents (gpt-4o)"].warnings[0]
    (pool,) = write_report(tmp_path / "runs", tmp_path / "report", run_pages="examples").pools
    (crossing,) = pool.crossings
    assert (len(crossing.models), len(crossing.methods), len(crossing.gains)) == (10, 11, 30)
    front = [entry.agent for entry in pool.boards[1].agents if entry.pareto]
    assert (front[0], front[-1]) == ("zero_shot (DeepSeek-R1)", "zero_shot (gpt-4o-mini)")
    assert "hard was curated from the failures" in pool.cautions[0]
    with pytest.raises(TaskError, match="answered 73 of the 1,089 questions"):
        read_answers([table], mmlu)


@pytest.fixture
def quiz(tmp_path):
    return load_task(qa_task(tmp_path, questions=4))


def test_a_table_with_tokens_prices_gaps_and_repeats(quiz, tmp_path):
    table, prices = tmp_path / "answers.csv", tmp_path / "prices.csv"
    lines = [
        "100;B;1.010;1",
        "101;The answer is (b).;10;1",
        "102;A;10;1",
        "102;B;10;1",
        "999;B;1;1",
    ]
    text = "\r\n".join(f"Mine;CoT;{line}" for line in lines)
    table.write_text(f"\ufeffModel;Method;ID;Answer;Input tokens;Output tokens\r\n{text}")
    prices.write_text("model,input_price,output_price\nopenai/mine,2,30\n")
    for _ in range(2):
        found = imported(quiz, table, tmp_path / "runs", prices=recorded.read_prices(prices))
    result = found["CoT (Mine)"]
    assert (result.scores.task, result.agent, len(result.warnings)) == (0.5, "cot", 2)
    assert result.usage.cost_usd == pytest.approx((1030 * 2 + 3 * 30) / 1e6)
    assert len(list((tmp_path / "runs").iterdir())) == 1


def test_the_benchmarks_own_files_are_checked_against_the_task(quiz, tmp_path):
    path = tmp_path / "gpt-4o-mmlu-pro-test_hard-cot_sc-5.json"

    def read(rows):
        path.write_text(json.dumps(rows))
        return read_answers([path], quiz)

    (one,) = read([row(n, answer="bismuth", predicted_answer="ABCD"[n]) for n in range(4)])
    assert (one.who.name, one.answers["103"].text) == ("cot_sc-5 (gpt-4o)", "D")
    with pytest.raises(TaskError, match="no column of recorded answers"):
        read([row(100 + n, answer="bismuth") for n in range(4)])
    with pytest.raises(TaskError, match="`answer_idx` is not that of the question 100"):
        read([row(n, answer_idx="C", predicted_answer="C") for n in range(4)])
    with pytest.raises(TaskError, match="If they are places"):
        read([{"id": n, "answer": "B"} for n in range(4)])


def test_exactly_half_is_not_hard_and_a_cap_follows_its_seed(quiz, tmp_path):
    table = tmp_path / "answers.csv"
    table.write_text("id,one,two\n100,B,A\n101,A,A\n102,,C\n103,D,D\n")
    choosers, _ = curate.from_answers(quiz, [table])
    assert curate.curate(quiz, choosers, tmp_path / "all").ids == ["101", "102", "103"]
    table.write_text("id,one,seen by\n100,B,Ann\n101,A,\n102,C,Bob\n103,D,\n")
    with pytest.raises(TaskError, match="nothing under 'seen by' is an answer"):
        curate.from_answers(quiz, [table])
    capped = [
        tuple(curate.curate(quiz, choosers, tmp_path / f"cap-{n}", cap=2, seed=n // 2).ids)
        for n in range(12)
    ]
    assert capped[::2] == capped[1::2] and len(set(capped)) > 1 and len(capped[0]) == 2


def test_any_track_is_curated_from_runs_and_its_choosers_are_marked(tmp_path):
    task = load_task(tiny_task(tmp_path / "task"))
    with pytest.raises(UserError, match="holds no scored run"):
        curate.from_runs(task, tmp_path)
    run(tmp_path / "runs", task.root, Commands([ANSWER_ALL]))  # right on three of four
    choosers, _ = curate.from_runs(task, tmp_path / "runs")
    made = curate.curate(task, choosers, tmp_path / "hard").task
    assert (len(made.case_ids), made.spec.id, made.spec.curated.agents) == (1, "hard", ("noop",))
    again = run(tmp_path / "later", made.root, Commands([ANSWER_ALL]))
    other = run(tmp_path / "later", made.root, {"agent": "noop", "name": "other"})
    assert (again.scores.task, again.chose_cases, other.chose_cases) == (0, True, False)
    (pool,) = write_report(tmp_path / "later", tmp_path / "report").pools
    assert "agents or their models: noop." in pool.cautions[0]


def test_a_model_is_screened_and_never_asked_twice(tmp_path):
    texts = ["One two three four five six seven eight.", "Which nerve supplies the thumb's pad?"]
    source = write_rows(tmp_path / "q.jsonl", [row(n, question=q) for n, q in enumerate(texts)])
    task, out = prepare_table(source, tmp_path / "task").task, tmp_path / "kept.jsonl"

    def script(request):
        return texts[0] + " A. Nine" if prompt(request).endswith("four") else "... the heart?"

    with Provider(script) as provider:
        for _ in range(2):
            screen.ask_model(task, AgentSettings(**provider.settings()), out, None, print)
    assert len(provider.requests) == 2
    assert not any("eight" in prompt(request) for request in provider.requests)
    found = {one.id: one for one in screen.from_completions(task, out)[0]}
    assert (found["0"].distance, found["0"].similarity) == (0, 1) and found["1"].similarity < 0.5
