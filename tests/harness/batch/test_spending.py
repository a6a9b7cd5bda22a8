"""Checks before spending, budgets, caps on calls, and providers that fail."""

import dataclasses
import json
import os
import shutil
import signal

import numpy as np
import pytest

from tests.harness.batch.support import NOOP, Batch, answer, finishes, is_check, read, wait_until
from tests.support.cli import medstage_json
from tests.support.provider import BROKEN_JSON, HANG, Fault, Provider, Say, bash

# Only replies are paid for, at a cent a token. No call can cost more than $1.
DEAR = {"input_price": 0, "cached_price": 0, "output_price": 10_000, "max_tokens": 100}


def test_the_budget_counts_checks_and_killed_attempts_and_is_never_passed(batch):
    def script(request):
        first_run = sum(not is_check(earlier) for earlier in provider.requests) == 2
        return HANG if first_run and request.turn and not is_check(request) else answer(request)

    with Provider(script) as provider:
        agent = provider.settings(name="m", **DEAR)
        batch.write(agent, repeats=4, max_cost=1, budget=5)
        with batch.started("--jobs", "1") as process:
            wait_until(lambda: len(provider.requests) == 4)
            assert batch.status()["cost"]["reserved_usd"] == 2
            os.kill(read(batch.attempts()[0] / "worker.json")["pid"], signal.SIGKILL)
            said = finishes(process, 2)
        assert "Raise `budget`" in said and "the $5.00 budget will not finish the batch" in said
        assert "Forecast: about $" in batch.run("--dry-run").stdout
        status, billed = batch.status(), provider.output_tokens / 100
        assert status["cost"]["spent_usd"] == pytest.approx(billed + 1)  # the answer that was lost
        assert 5 - 2 < status["cost"]["spent_usd"] <= 5 and 0 < len(batch.folders()) < 4
        (lost,) = batch.attempts()
        usage = read(lost / "result.json")["usage"]
        assert status["cost"]["lost_usd"] == pytest.approx(usage["cost_usd"] + 1)
        batch.write(agent, repeats=4, max_cost=1, budget=9).run("--no-check", "--jobs", "1")
    assert [result["scores"]["task"] for result in batch.results()] == [0.75] * 4
    shutil.rmtree(batch.runs / ".batch")  # all but the checks can be counted from the run folders
    assert batch.status()["cost"]["spent_usd"] is None
    runs = sum(result["usage"]["cost_usd"] for result in batch.results())
    counted = json.loads(batch.run("--json").stdout)["cost"]["spent_usd"]
    assert counted == pytest.approx(runs + usage["cost_usd"] + 1)


def test_lost_answers_cannot_take_a_run_past_the_budget(batch):
    with Provider(lambda request: BROKEN_JSON) as provider:
        batch.write(provider.settings(name="m", **DEAR), max_cost=0.5, budget=2.5)
        batch.run("--no-check", status=2)
    assert len(provider.requests) == 2 and batch.status()["cost"]["spent_usd"] == 2
    assert "could pass the budget" in read(batch.attempts()[0] / "result.json")["reason"]


def test_the_judge_is_paid_from_the_budget_and_so_is_its_lost_answer(batch):
    def script(request):
        return BROKEN_JSON if len(judge.requests) == 1 else "no verdict"

    with Provider(answer) as provider, Provider(script) as judge:
        keys = {"judge": judge.settings(**DEAR), "budget": 100, "max_cost": 1}
        batch.write(provider.settings(name="m"), **keys).run("--no-check")
    judged = judge.output_tokens / 100
    assert judged > 0 and batch.results()[0]["judged"]["model"] == "openai/scripted"
    assert batch.status()["cost"]["spent_usd"] == pytest.approx(
        provider.cost + judged + 1, abs=2e-6
    )


def test_calls_are_capped_across_processes(batch):
    def script(request):
        if len(provider.requests) == 1:  # until the other run waits for the slot
            wait_until(lambda: len(list(batch.runs.glob(".attempts/*/*/workspace"))) == 2)
        return dataclasses.replace(answer(request), seconds=2 * (request.turn == 0))

    with Provider(script) as provider:
        batch.write(provider.settings(name="m"), repeats=2, max_calls={"127.0.0.1": 1})
        batch.run("--no-check", "--jobs", "2")
    assert provider.most_in_flight == 1 and len(provider.requests) == 4
    assert len({read(folder / "worker.json")["pid"] for folder in batch.folders()}) == 2


def test_a_provider_that_is_down_for_good_stops_its_agent_early(batch):
    with Provider(lambda request: Fault(500, "no capacity")) as provider:
        batch.write(provider.settings(name="m", max_wait=0), NOOP, repeats=5)
        done = batch.run("--no-check", "--jobs", "1", status=3)
    assert len(provider.requests) == len(batch.attempts()) == 3
    assert "5 of 10 cells have no result" in done.stderr and "no capacity" in done.stderr
    assert [result["name"] for result in batch.results()] == ["noop"] * 5
    counts = batch.status()["counts"]
    assert (counts["finished"], counts["failed"], counts["waiting"]) == (5, 5, 0)
    # No run of it stands, so its settings may still be corrected.
    assert "1 to run" in batch.write(NOOP | {"name": "m"}).run("--dry-run").stdout


def test_a_cell_is_tried_a_bounded_number_of_times(batch):
    def script(request):
        return Fault(500) if request.body["seed"] == 0 else answer(request)

    with Provider(script) as provider:
        batch.write(provider.settings(name="m", max_wait=0), repeats=2, max_attempts=2)
        batch.run("--no-check", "--jobs", "1", status=3)
    assert [request.body["seed"] for request in provider.requests] == [0, 1, 1, 0]
    assert [read(folder / "result.json")["scores"] for folder in batch.attempts()] == [None] * 2


def test_a_safety_block_is_tried_again_a_few_times_and_counted(batch):
    def script(request):
        return answer(request) if request.body["seed"] == 3 else Say(finish="content_filter")

    with Provider(script) as provider:
        batch.write(provider.settings(name="m"), repeats=4, max_attempts=2)
        done = batch.run("--no-check", "--jobs", "1", status=3)
    assert "A safety filter blocked the reply (content_filter)" in " ".join(done.stderr.split())
    report = medstage_json("report", batch.runs, "--out", batch.root / "report")
    counts = {"agent": "m", "runs": 6, "scored": 1, "causes": {"safety_block": 6}}
    assert report["spoiled"] == [counts]
    for page in ("index.html", "summary.md"):
        assert "6 of 7 runs spoiled. Blocked by" in (batch.root / "report" / page).read_text()


def test_a_withdrawn_model_is_warned_of_before_a_batch(batch):
    batch.write({"name": "m", "model": "openai/gpt-5", "api_base": "http://127.0.0.1:1/v1"})
    assert "withdrawn on 2026-12-11" in " ".join(batch.run("--dry-run").stderr.split())


def test_a_model_that_makes_no_tool_call_is_found_before_any_run(batch):
    with Provider(lambda request: "Ready!") as provider:
        batch.write(provider.settings(name="m"), NOOP, repeats=3, max_workspace="9999999g")
        done = batch.run(status=2)
    assert "less than `max_workspace`" in done.stderr
    assert "made none" in done.stderr and all(map(is_check, provider.requests))
    assert batch.folders() == batch.attempts() == []
    assert batch.status()["cost"]["spent_usd"] == pytest.approx(provider.cost, abs=1e-6)


def test_a_tasks_warning_is_given_before_any_run(batch):
    task = batch.root / "blurred"
    for file in ("public/a/input.npy", "private/a/reference.npy"):
        (task / file).parent.mkdir(parents=True)
        np.save(task / file, np.eye(16))
    (task / "task.toml").write_text('id = "blurred"\ntrack = "enhancement"\ndata_range = 4096')
    with Provider(lambda request: "Ready!") as provider:
        done = batch.write(provider.settings(name="m"), tasks=["blurred"]).run(status=2)
    assert "blurred: The task's data_range is 4096" in done.stderr
    assert batch.folders() == []


@pytest.mark.parametrize(
    ("toml", "status", "words"),
    [
        ('[[models]]\nname = "net"', 3, "Git LFS pointer"),
    ],
)
def test_missing_weights_are_found_before_any_call(tmp_path, toml, status, words):
    batch = Batch(tmp_path, toml)
    (batch.task / "models/net").mkdir(parents=True)
    (batch.task / "models/net/w.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    with Provider([bash("true")]) as provider:
        assert words in batch.write(provider.settings(name="m")).run(status=status).stderr
    assert provider.requests == []
