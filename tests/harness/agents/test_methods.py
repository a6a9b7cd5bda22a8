"""Each method makes the calls that its paper implies, and its scaffold decides the answer."""

import itertools
import json
import re

import pytest

import medstage
from harness.base.errors import UserError
from tests.support.provider import Provider
from tests.support.questions import events, patient, prompt, qa_task
from tests.support.runs import run


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return qa_task(tmp_path_factory.mktemp("qa"), questions=1, examples=16)


@pytest.fixture
def play(task, tmp_path):
    def played(agent, script, task=task, **options):
        with Provider(lambda request: script(prompt(request))) as provider:
            settings = provider.settings(agent=agent, options=options, vision=True)
            result = run(tmp_path, task, settings)
        assert result.status == "submitted", result.reason
        assert result.usage.cost_usd == pytest.approx(provider.cost)
        return result, provider.requests

    return played


def letter_of(drug, text):
    return re.findall(rf"(?m)^([A-D])\. {drug}", text)[-1]


def agreeable(text):
    if "Do you accept" in text:
        return "Yes."
    if "specialties" in text:
        return "Here they are:\n1. **Cardiology**\n2. Renal medicine - for the dose"
    return f"Answer: {letter_of('bismuth', text)}"


@pytest.mark.parametrize(
    ("agent", "options", "calls"),
    [
        (None, {}, 1),
        ("few-shot", {}, 1),
        ("cot", {}, 1),
        ("self-consistency", {}, 5),
        ("self-refine", {}, 1 + 3 * 2),
        ("multi-persona", {}, 3 * 2 + 1),
        ("medprompt", {}, 5 + 5),  # five examples are worked first
        ("medagents", {}, 2 + 5 + 2 + 1 + 7 + 1),
        ("mdagents", {"complexity": "low"}, 1),
        ("mdagents", {}, 1 + 1 + 3 + 1),
        ("mdagents", {"complexity": "high"}, 1 + 3 * 3 + 1),
    ],
)
def test_calls_for_one_question(play, agent, options, calls):
    result, requests = play(agent, agreeable, **options)
    assert (len(requests), result.metrics["calls"], result.scores.task) == (calls, calls, 1)
    assert (result.scores.s1, result.scores.s2, result.scores.s3) == (None, None, None)
    assert (result.agent, result.sandbox) == (agent or "zero-shot", "none")


def test_self_consistency_votes_among_samples_of_different_seeds(play):
    replies = iter(["Answer: A", "A or C", "Answer: B", "It is bismuth, so B.", "I cannot say."])
    result, requests = play("self-consistency", lambda text: next(replies))
    assert result.scores.task == 1
    assert len({request.body["seed"] for request in requests}) == 5
    assert {request.body["temperature"] for request in requests} == {0.7}


def test_self_refine_stops_when_its_feedback_is_content(play):
    replies = iter(["Answer: A", "Mind the ulcer. VERDICT: revise", "Answer: B", "VERDICT: keep"])
    result, requests = play("self-refine", lambda text: next(replies))
    assert (len(requests), result.scores.task) == (4, 1)
    assert "Mind the ulcer" in prompt(requests[2])


def test_medprompt_shuffles_and_shows_only_examples_that_it_got_right(play):
    def script(text):
        unlucky = re.findall(r"patient (\d+)", text) in (["500"], ["502"], ["504"], ["506"])
        return "Answer: A" if unlucky else agreeable(text)

    result, requests = play("medprompt", script, shots=12)
    final = [prompt(request) for request in requests if patient(request) == 100]
    assert result.scores.task == 1
    assert len({letter_of("bismuth", text) for text in final}) > 1
    shown = {int(number) for number in re.findall(r"patient (\d+)", final[0])}
    assert shown == {100, *range(500, 516)} - {500, 502, 504, 506}


def test_medagents_revises_its_report_for_a_dissenter(play):
    def script(text):
        if "Rewrite the report" in text:
            return "The second report."
        dissents = "specialist in renal medicine" in text and "second report" not in text
        return "No." if dissents and "Do you accept" in text else agreeable(text)

    result, requests = play("medagents", script)
    # Renal medicine sits in both groups: two objections, a revision and a second vote.
    assert (len(requests), result.scores.task) == (18 + 2 + 1 + 7, 1)
    assert "The second report." in prompt(requests[-1])


def test_mdagents_debates_until_the_panel_agrees(play):
    def script(text):
        odd = text.startswith("You are a specialist in cardiology. Reason")
        return "Moderate" if "Rate its" in text else "Answer: D" if odd else agreeable(text)

    result, requests = play("mdagents", script)
    assert (len(requests), result.scores.task) == (6 + 1 + 3, 1)


def optimizing(helps):
    """A model that is right only when told the magic word, and then only if that `helps`."""

    def script(text):
        if "<instruction>" in text:
            return "Too short. <instruction>Abracadabra.</instruction>"
        if "Reply with JSON" in text:
            steps = [{"operator": "generate", "instruction": "Abracadabra.", "samples": 3}]
            return "Try:\n" + json.dumps({"steps": [*steps, {"operator": "ensemble"}]})
        if "VERDICT: first" in text:
            return "VERDICT: first" if "first reply:\nSurely" in text else "VERDICT: second"
        number = int(re.findall(r"patient (\d+)", text)[-1])
        return "Surely. Answer: B" if "Abracadabra" in text and helps(number) else "Answer: A"

    return script


@pytest.mark.parametrize(
    ("agent", "calls"),
    [("spo", 3 + (1 + 3 + 4) + 2 * 13 + 1), ("aflow", 8 + (1 + 8 * 3) + (8 + 8 * 3) + 3)],
)
def test_a_search_that_helps_passes_the_gate_and_never_sees_a_scored_question(play, agent, calls):
    result, requests = play(agent, optimizing(lambda number: True), rounds=1)
    assert (len(requests), result.scores.task) == (calls, 1)
    assert any("The gate kept" in message.text for message in events(result, "message"))
    scored = ["patient 100" in prompt(request) for request in requests]
    assert scored == sorted(scored)


@pytest.mark.parametrize("agent", ["spo", "aflow"])
def test_the_gate_refuses_what_helps_only_where_it_was_found(play, agent):
    seen, uses = set(), itertools.count()

    def helps(number):
        if next(uses) < 3:
            seen.add(number)
        return number in seen or number == 100

    result, requests = play(agent, optimizing(helps), rounds=1, questions=3)
    assert any("The gate refused" in message.text for message in events(result, "message"))
    assert "Abracadabra" not in prompt(requests[-1]) and result.scores.task == 0


def test_examples_are_never_scored_questions(play, tmp_path):
    task, other = qa_task(tmp_path / "a", questions=2), qa_task(tmp_path / "b", questions=4)
    _, requests = play("few-shot", agreeable, task, examples=str(other), shots=2)
    for request in requests:
        assert sorted(re.findall(r"patient (\d+)", prompt(request))[:-1]) == ["102", "103"]
    with pytest.raises(UserError, match=r"needs 5 solved examples .* has 0"):
        play("few-shot", agreeable, task)
    with pytest.raises(UserError, match="is also scored"):
        play("few-shot", agreeable, task, examples=str(task))


def test_a_method_is_shown_the_images_of_a_vqa_task(play, tmp_path):
    result, requests = play("few-shot", lambda text: "Answer: yes", "demo-vqa", shots=2)
    parts = [part["type"] for part in requests[0].messages[0]["content"]]
    assert (len(requests), parts.count("image_url"), result.track) == (20, 3, "vqa")
    assert 0 < result.scores.task < 0.5
    with Provider() as provider, pytest.raises(UserError, match="vision=true"):
        run(tmp_path, "demo-vqa", provider.settings(agent="cot"))


def test_an_agent_and_a_track_must_suit_each_other(task, tmp_path):
    with pytest.raises(UserError, match="no sandbox for team"):
        run(tmp_path, task, {"agent": "team", "model": "openai/x"})
    with pytest.raises(UserError, match="no tools to drive"):
        medstage.episode(task, runs=tmp_path)


def test_a_users_own_method(task, tmp_path):
    class Twice(medstage.Method):
        def answer(self, asking):
            return asking.ask(asking.item, f"You said {asking.ask(asking.item)}. Sure?")

    with Provider(["A", "B"]) as provider:
        result = medstage.run(task, agent=Twice, runs=tmp_path, **provider.settings())
    assert (result.scores.task, result.outside_sandbox) == (1, True)
    assert "You said A." in prompt(provider.requests[1])
