"""Runs without a sandbox: many calls at once, within limits, and none paid for twice."""

import json
import os
import signal
import threading
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

import medstage
from harness.atif.conversations import conversations_of
from harness.atif.exporting import trajectory
from harness.batch import driver
from harness.batch.checks import CHECK_FILE, check_node
from harness.batch.folder import BatchFolder
from harness.batch.start import SECRETS_VARIABLE
from harness.batch.status import settle_dead
from harness.batch.worker import Worker
from harness.records.folders import load_record
from harness.runs.rescore import rescore
from tests.harness.batch.support import Batch, read, wait_until
from tests.support.cli import medstage as command
from tests.support.provider import HANG, Fault, Provider, Say, rate_limit
from tests.support.questions import patient, prompt, qa_task


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return qa_task(tmp_path_factory.mktemp("qa"), questions=20)


def cases(result):
    return json.loads(Path(result.run_dir, "task_score.json").read_text())["cases"]


def test_each_question_has_its_own_answer_turn_and_cost(task, tmp_path):
    def script(request):
        replies = {100: "A", 101: "A or B", 102: "", 103: "Hm. " * 2000 + "\nAnswer: B"}
        return Say(replies.get(patient(request), "B"), seconds=0.3)

    with Provider(script) as provider:
        result = medstage.run(
            task, runs=tmp_path, **provider.settings(concurrency=6, system_prompt="Be brief.")
        )
    assert provider.most_in_flight == 6
    assert (result.scores.task, result.scores.overall) == (17 / 20, 17 / 20)
    assert (result.scores.s4, result.scores.s5) == pytest.approx((19 / 20, 18 / 20))
    assert {error.kind: error.turns for error in result.errors} == {
        "partial": (3,),
        "malformed": (2,),
    }
    costs = {case: own["metrics"]["cost_usd"] for case, own in cases(result).items()}
    assert sum(costs.values()) == pytest.approx(provider.cost)
    assert costs["103"] > 50 * costs["104"]
    assert not rescore(Path(result.run_dir)).changed
    assert len(trajectory(Path(result.run_dir))["steps"]) == 2 + 2 * 20
    chats = conversations_of(Path(result.run_dir), load_record(Path(result.run_dir)))
    sent = [request.messages for request in provider.requests]
    assert len(chats) == 20 and all(chat.messages[:2] in sent for chat in chats)
    assert sent[0][0] == {"role": "system", "content": "Be brief."}
    assert "patient 101" in command("show", result.run_dir, "--turn", 2).stdout


def test_the_cost_limit_is_passed_by_one_call_at_most(task, tmp_path):
    # A reply of 1,000 tokens costs a cent.
    with Provider(lambda request: Say("B" + " " * 3990, seconds=0.05)) as provider:
        settings = provider.settings(max_tokens=1002, max_cost=0.055)
        result = medstage.run(task, runs=tmp_path, **settings)
    assert (result.status, provider.replies, result.scores.task) == ("cost_limit", 6, 6 / 20)
    assert provider.most_in_flight > 1
    assert "ended before 14 of its questions" in result.warnings[0]


def test_one_rate_limit_makes_every_call_wait(task, tmp_path):
    limited = threading.Event()

    def script(request):
        if patient(request) == 105 and not limited.is_set():
            limited.set()
            return rate_limit(1)
        return "B"

    with Provider(script) as provider:
        settings = provider.settings(calls_per_minute=600)
        result = medstage.run(task, runs=tmp_path, **settings)
    gaps = [b.time - a.time for a, b in pairwise(provider.requests[1:])]
    assert (result.scores.task, len(provider.requests)) == (1, 21)
    assert max(gaps) > 0.7 and sum(gaps) > 2.2


def test_a_few_refusals_count_as_wrong_and_many_spoil_the_run(task, tmp_path):
    def refusing(below):
        return lambda r: Fault(400, "content_filter") if patient(r) < below else "B"

    with Provider(refusing(102)) as provider:
        result = medstage.run(task, runs=tmp_path, **provider.settings())
    assert result.scores.task == 18 / 20 and "refused 2 of" in result.warnings[0]
    with Provider(refusing(103)) as provider:
        result = medstage.run(task, runs=tmp_path, **provider.settings())
    assert (result.scores, result.cause) == (None, "safety_block")


def test_a_model_that_takes_no_temperature_is_asked_without(task, tmp_path):
    def script(request):
        return Fault(400, "Unsupported: temperature") if "temperature" in request.body else "B"

    with Provider(script) as provider:
        assert medstage.run(task, runs=tmp_path, **provider.settings()).scores.task == 1
    assert provider.replies == 20


def test_the_same_run_again_goes_on_within_a_question(task, tmp_path):
    def script(request):
        return Fault(402, "No credit") if broke and provider.replies >= 33 else "Answer: B"

    with Provider(script) as provider:
        settings, broke = provider.settings(agent="self-consistency"), True
        first = medstage.run(task, runs=tmp_path, **settings)
        broke = False
        with Path(first.run_dir, "trace.jsonl").open("a") as trace:  # as a kill would leave it
            trace.write('{"type": "model_request", "max_cost_usd": 0.25, "call": "lost"}\n{"ty')
        second = medstage.run(task, runs=tmp_path, **settings)
        assert (first.scores, second.scores.task, second.run_dir) == (None, 1, first.run_dir)
        assert (provider.replies, second.metrics["calls"]) == (100, 100)
        assert second.usage.unanswered_cost_usd == 0.25
        assert second.usage.cost_usd == pytest.approx(provider.cost)
        assert medstage.run(task, runs=tmp_path, **settings).run_dir != second.run_dir
        assert provider.replies == 200


def test_a_killed_batch_resumes_within_its_caps_and_needs_no_engine(task, tmp_path, monkeypatch):
    def script(request):
        if "check of the set-up" in prompt(request):
            return "OK"
        return HANG if stuck and patient(request) >= 110 else Say("B", seconds=0.05)

    batch, stuck = Batch(tmp_path), True
    with Provider(script) as provider:
        agent = provider.settings(name="direct", max_tokens=100, context_window=1000)
        limits = {"budget": 1, "max_cost": 0.1, "max_calls": {"openai": 30}}
        keys = {"tasks": [str(task)], "tiers": ["lite", "standard"], "sandbox": "docker"}
        batch.write(agent, **keys, **limits)
        monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent/docker.sock")
        monkeypatch.setenv(SECRETS_VARIABLE, "[]")  # so that it is put back
        with batch.started("--jobs", "1", "--no-check") as process:
            trace = wait_until(lambda: next(batch.runs.glob(".attempts/*/*/trace.jsonl"), None))
            wait_until(lambda: trace.read_text().count('"answered"') == 10)
            wait_until(lambda: len(provider.requests) == 20)
            process.kill()
            os.kill(json.loads(trace.with_name("worker.json").read_text())["pid"], signal.SIGKILL)
        stuck, provider.most_in_flight = False, 0
        batch.write(agent | {"concurrency": 8}, **keys, **limits | {"max_calls": {"openai": 2}})
        start = driver.prepare(batch.plan(), BatchFolder(batch.runs), "local", print)
        wait_until(lambda: settle_dead(start))
        check_node(start)
        Worker(start).work(lambda: True)
    assert read(start.path / CHECK_FILE)["passed"] == ["model openai/scripted"]
    asked = Counter(patient(r) for r in provider.requests if "patient" in prompt(r))
    assert asked == {number: 1 if number < 110 else 2 for number in range(100, 120)}
    assert provider.most_in_flight == 2
    (result,) = batch.results()
    assert (result["scores"]["task"], result["metrics"]["calls"]) == (1, 20)
    # What was paid, and ten lost requests at their dearest: about 1,200 tokens in and 100 out.
    lost = batch.status()["cost"]["spent_usd"] - provider.cost
    assert lost == pytest.approx(10 * (1200 * 2.5 + 100 * 10) / 1e6, rel=0.02)
