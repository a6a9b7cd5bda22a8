"""The turn loop against a provider that refuses what real ones refuse."""

import json
from pathlib import Path

import pytest

from tests.support.model_runs import play
from tests.support.provider import (
    HANG,
    Fault,
    Say,
    bash,
    call,
    rate_limit,
    solve_demo,
    submit,
    text_of,
)
from tests.support.tasks import ANSWER_ALL

CLAUDE = {"model": "anthropic/claude-sonnet-4-5"}
LOOK = call("view_image", path="$DATA_DIR/q0/scan.png")


def test_malformed_and_parallel_calls_are_all_answered(tmp_path):
    good = {"language": "bash", "code": ANSWER_ALL}
    broken = ['{"code": "ls', "[1]", '{"code": NaN}', '{"code": "\\ud83d"}', "[" * 5000]
    calls = [
        *(("execute_code", raw) for raw in broken),
        ("no such<tool>", {}),
        ("execute_code", good),
    ]
    twin = {"id": "same", "function": {"name": "execute_code", "arguments": json.dumps(good)}}
    twins = Say(fields={"tool_calls": [twin, twin]})
    played = play(tmp_path, [Say("odd \ud83d", calls), twins, LOOK, submit()])
    assert (played.result.status, played.result.scores.task) == ("submitted", 0.75)
    assert [event.raw_arguments for event in played.events("tool_call")[:5]] == broken
    answers = [m["content"] for m in played.sent(3) if m["role"] == "tool"]
    assert all("not a JSON object" in answer for answer in answers[:5])
    assert "no tool" in answers[5]
    assert answers[6:] == [*["exit_code: 0"] * 3, "Error: you do not have the tool view_image."]
    assert played.provider.requests[0].tools == ["execute_code", "submit_results"]


def test_one_nudge_and_a_second_silence_stops_the_run(tmp_path):
    played = play(tmp_path, ["Hm.", bash(ANSWER_ALL), Say(""), "I am done.", submit()])
    assert (played.result.status, played.result.scores.task) == ("stopped", 0.75)
    assert [event.turn for event in played.events("message") if event.kind == "nudge"] == [1, 3]


def test_a_call_that_was_cut_off_does_not_run(tmp_path):
    cut = Say(calls=bash("touch half").calls, finish="length")
    unparsed = Fault(500, "Failed to parse tool call arguments as JSON")
    played = play(tmp_path, [cut, unparsed, submit()])
    assert played.result.status == "submitted"
    assert not Path(played.result.run_dir, "workspace", "half").exists()
    assert "cut off" in played.sent(1)[-1]["content"]


def test_waits_and_hangs_are_off_the_clock_and_thinking_is_on_it(tmp_path):
    slow = Say(calls=submit().calls, seconds=0.3)
    played = play(tmp_path, [rate_limit(2), HANG, slow], {"request_timeout": 2.5}, max_time=4)
    usage, requests = played.result.usage, played.provider.requests
    assert played.result.status == "submitted"
    assert requests[1].time - requests[0].time >= 2
    assert usage.wait_seconds >= 2 and 0.3 <= usage.seconds < 4
    assert usage.unanswered_cost_usd == played.events("model_request")[1].max_cost_usd > 0


def test_an_outage_is_not_scored_and_its_cost_is_kept(tmp_path):
    played = play(tmp_path, [bash(ANSWER_ALL), Fault(500)], {"max_wait": 0})
    assert (played.result.status, played.result.scores) == ("infra_error", None)
    assert played.result.usage.cost_usd == pytest.approx(played.provider.cost)


@pytest.mark.parametrize(
    ("limit", "status"), [({"max_turns": 1}, "turn_limit"), ({"max_cost": 1e-6}, "cost_limit")]
)
def test_a_limit_ends_the_run_and_what_exists_is_scored(limit, status, tmp_path):
    played = play(tmp_path, lambda _: bash(ANSWER_ALL), **limit)
    assert (played.result.status, played.result.scores.task) == (status, 0.75)
    assert played.provider.replies == 1


def test_a_budget_is_not_passed_blindly_when_no_tokens_are_counted(tmp_path):
    played = play(tmp_path, lambda _: Say(calls=bash("ls").calls, usage=False), max_cost=5)
    assert (played.result.status, played.provider.replies) == ("infra_error", 1)
    assert played.result.usage.cost_usd is None


@pytest.mark.parametrize("known", [None, 4000])
def test_a_full_context_is_compacted(known, tmp_path):
    steps = [*[bash("seq 700")] * 6, bash("seq 9000"), bash(ANSWER_ALL), submit()]
    played = play(tmp_path, steps, {"context_window": known}, provider={"context_window": 4000})
    assert (played.result.status, played.result.scores.task) == ("submitted", 0.75)
    assert played.events("compaction") and len(played.events("tool_result")) == 9
    assert played.sent(-1)[1]["content"].startswith(played.sent(0)[1]["content"])
    assert "seq 700 -> exit_code: 0" in played.sent(-1)[1]["content"]
    assert bool(played.events("model_failure")) is (known is None)


def test_a_context_too_small_for_the_brief_is_not_scored(tmp_path):
    result = play(tmp_path, [], provider={"context_window": 100}).result
    assert (result.status, result.cause, result.scores) == ("infra_error", "provider", None)
    assert "give the server a longer context" in result.reason


def test_the_prefix_is_stable_and_reasoning_goes_back(tmp_path):
    thought = Say(calls=bash("ls").calls, fields={"reasoning_content": "first, look"})
    settings = {"model": "deepseek/deepseek-reasoner", "tool_calls": True}
    played = play(tmp_path, [thought, bash("pwd"), submit()], settings)
    assert played.sent(2)[: len(played.sent(1))] == played.sent(1)
    assert played.sent(1)[2]["reasoning_content"] == "first, look"
    assert played.events("model_reply")[0].reasoning == "first, look"
    assert played.result.usage.cached_tokens == played.provider.cached_tokens > 0


@pytest.mark.parametrize("prefix", ["openai", "deepseek"])
def test_an_image_reaches_a_model_that_can_see(prefix, tmp_path):
    both = Say(calls=LOOK.calls + bash("ls").calls)
    played = play(tmp_path, [both, submit()], {"model": f"{prefix}/scripted", "vision": True})
    assert "data:image/png;base64," in json.dumps(played.sent(1)[-1])


def test_claude_gets_its_thinking_back_with_cache_marks_and_images(tmp_path):
    blocks = [
        {"type": "thinking", "thinking": "hm", "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "c2VjcmV0"},
    ]
    steps = [Say(calls=bash("ls").calls, fields={"blocks": blocks}), LOOK, submit()]
    played = play(tmp_path, steps, {**CLAUDE, "reasoning_effort": "low"})
    assert played.result.status == "submitted"
    assert played.sent(1)[1]["content"][:2] == blocks
    for number in range(3):
        assert played.sent(number)[-1]["content"][-1]["cache_control"] == {"type": "ephemeral"}
        assert json.dumps(played.sent(number)).count("cache_control") == 1
    assert played.sent(2)[-1]["content"][-1]["type"] == "image"


@pytest.mark.parametrize("tool_calls", [True, False])
def test_earlier_stages_are_handed_over_as_turns(tool_calls, tmp_path):
    agent = {"tool_calls": tool_calls}
    played = play(tmp_path, solve_demo, agent, task="demo-vqa", start_at="inference")
    first = played.provider.requests[0]
    assert first.turn == sum(event.given for event in played.events("tool_call")) > 3
    assert text_of(first.messages[-1]).endswith("Go on from Inference.")
    assert bool(first.tools) is tool_calls
    assert (played.result.status, played.result.usage.turns) == ("submitted", 3)
    assert played.result.scores.task > 0.9
