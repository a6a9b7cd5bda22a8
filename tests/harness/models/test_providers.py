"""Every design through a strict provider of each protocol, and each provider's known faults."""

import json
import random
from datetime import UTC, datetime
from pathlib import Path

import pytest

from harness.base.errors import InfraError
from harness.base.settings import ModelSettings
from harness.episode.toolset import functions
from harness.models.client import ContextOverflow, GarbledReply, Model
from harness.models.profile import find_profile
from harness.records.trace import read_trace
from tests.support.provider import Fault, Provider, Say, bash, solve_demo
from tests.support.runs import run
from tests.support.strict import AWS, DIALECTS, Strict
from tests.support.strict.base import BLOCKED, GARBLED, RETRIED
from tests.support.strict.journey import DESIGNS, STEPS, judge_faulty, travel

HELLO = [{"role": "user", "content": "hello"}]
TOOLS = functions(["execute_code"])
FAULTS = [(name, fault) for name, dialect in DIALECTS.items() for fault in dialect.faults]


@pytest.fixture(autouse=True)
def aws(monkeypatch):
    for name, value in AWS.items():
        monkeypatch.setenv(name, value)


def ask(provider, messages=HELLO, parameters=None, **settings):
    model = Model(ModelSettings(**provider.settings(**settings)))
    return model.complete(messages, TOOLS, parameters=parameters, sleep=lambda _: None)


def answered(reply):
    results = [{"role": "tool", "tool_call_id": c.call_id, "content": "ok"} for c in reply.calls]
    return [reply.message, *results]


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_conversation_goes_back_through_pictures_and_compaction(dialect, design, tiny, tmp_path):
    result, provider = travel(tmp_path, tiny, dialect, design)
    kinds = [event.type for event in read_trace(Path(result.run_dir, "trace.jsonl"))]
    assert provider.rejected == [] and "model_failure" not in kinds
    assert (result.status, result.scores.task) == ("submitted", 0.75)
    assert "compaction" in kinds and kinds.count("tool_call") == len(STEPS) + 3
    assert any("image_url" in str(request.messages) for request in provider.requests)


@pytest.mark.parametrize(("number", "dialect"), list(enumerate(DIALECTS)))
def test_a_run_can_start_at_a_later_stage(number, dialect, tmp_path):
    with Strict(dialect, solve_demo) as provider:
        agent = provider.settings(agent=DESIGNS[number % len(DESIGNS)])
        result = run(tmp_path, "demo-vqa", agent, start_at="submit")
    assert provider.rejected == []
    assert (result.status, result.scores.s5) == ("submitted", 1)


@pytest.mark.parametrize(("dialect", "fault"), FAULTS)
def test_each_fault_is_told_for_what_it_is(dialect, fault):
    expected = DIALECTS[dialect].faults[fault][0]
    with Strict(dialect, [fault, fault, bash("ls")]) as provider:
        if expected == RETRIED:
            assert ask(provider).calls[0].arguments["code"] == "ls"
        else:
            with pytest.raises(InfraError) as raised:
                ask(provider)
            assert raised.value.cause == ("safety_block" if expected == BLOCKED else "provider")
            assert (raised.type is GarbledReply) is (expected == GARBLED)
    assert len(provider.requests) == (3 if expected == RETRIED else 1)


@pytest.mark.parametrize("seed", range(4))
def test_a_fault_never_lowers_a_score(seed, tiny, tmp_path):
    """A sample of what `benchmarks/providers.py` sweeps."""
    draw = random.Random(seed)
    dialect, design = draw.choice(list(DIALECTS)), DESIGNS[seed]
    clean, provider = travel(tmp_path, tiny, dialect, design)
    for kind in (RETRIED, BLOCKED):
        names = [name for name, fault in DIALECTS[dialect].faults.items() if fault[0] == kind]
        for name in draw.sample(names, min(len(names), 1)):
            at = draw.randrange(len(provider.requests))
            result, _ = travel(tmp_path, tiny, dialect, design, {at: name})
            assert judge_faulty(clean, result, kind) is None


def test_a_block_is_named_and_a_garbled_call_is_the_models_own(tiny, tmp_path):
    blocked, _ = travel(tmp_path, tiny, "gemini", "react", {3: "IMAGE_SAFETY"})
    assert (blocked.scores, blocked.errors, blocked.cause) == (None, (), "safety_block")
    assert "IMAGE_SAFETY" in blocked.reason
    garbled, _ = travel(tmp_path, tiny, "gemini", "react", {1: "malformed", 2: "malformed"})
    assert (garbled.status, garbled.scores.task) == ("stopped", 0)


def test_claudes_blocks_go_back_in_their_order():
    two = Say("First.", [*bash("ls").calls, *bash("pwd").calls])
    with Strict("anthropic", [two, "ok"]) as provider:
        ask(provider, [*HELLO, *answered(ask(provider))])
    kinds = [block["type"] for block in provider.bodies[1]["messages"][1]["content"]]
    assert kinds == ["thinking", "text", "tool_use"] * 2 and provider.rejected == []


@pytest.mark.parametrize(
    ("model", "binds"),
    [
        ("anthropic/claude-haiku-4-5-20251001", False),
        ("anthropic/claude-opus-5-20260901", False),
        ("anthropic/claude-3-7-sonnet-latest", False),
        ("anthropic/kimi-k3", False),
        ("anthropic/claude-fable-5-1", True),
        ("openrouter/anthropic/claude-opus-5.5", True),
    ],
)
def test_only_claude_from_5_1_on_binds_its_thoughts(model, binds):
    settings = ModelSettings(model=model, api_base="http://127.0.0.1:1")
    assert find_profile(settings).binds_reasoning is binds


def test_a_thought_that_a_program_unbound_is_dropped_once_refused():
    with Strict("anthropic", [bash("ls"), "ok"]) as provider:
        edited = [{"role": "user", "content": "A summary."}, *answered(ask(provider))]
        assert ask(provider, edited).text == "ok"
    assert "thinking" not in str(provider.bodies[-1]["messages"])


def test_deepseek_under_another_name_teaches_its_rule():
    earlier = [*HELLO, {"role": "assistant", "content": "Hi."}, *HELLO]
    with Strict("deepseek", ["ok"]) as provider:
        assert ask(provider, earlier, model="openai/lab-model").text == "ok"
    assert len(provider.rejected) == 1


def test_openrouter_passes_on_what_its_provider_said():
    refusal = DIALECTS["openrouter"]().refusal("Unknown name 'strict'")
    with Strict("openrouter", [refusal]) as provider, pytest.raises(InfraError, match="'strict'"):
        ask(provider)


def test_a_server_that_gives_no_reasons_still_has_its_calls_run():
    silent = DIALECTS["chat"]().write({}, "", [("c1", *bash("ls").calls[0])], 9, 1)
    silent["choices"][0]["finish_reason"] = None
    with Provider([Fault(200, body=json.dumps(silent).encode())]) as provider:
        assert ask(provider).calls[0].tool == "execute_code"


def test_a_reply_cut_by_a_full_context_is_an_overflow():
    cut = Say("I", finish="model_context_window_exceeded")
    with Provider([cut]) as provider, pytest.raises(ContextOverflow):
        ask(provider, model="anthropic/claude-haiku-4-5")


@pytest.mark.parametrize(
    ("model", "settings", "asked", "sent"),
    [
        ("anthropic/claude-haiku-4-5", {"reasoning_effort": "high"}, None, 64_000),
        ("anthropic/claude-haiku-4-5", {}, 128_000, 64_000),
        ("anthropic/claude-haiku-4-5", {"max_tokens": 900}, 128_000, 900),
        ("openrouter/anthropic/claude-haiku-4.5", {}, None, 64_000),
        ("litellm_proxy/claude-haiku-4-5", {}, None, 64_000),
        ("openai/gpt-4o", {}, 128_000, 16_384),
        ("openai/gpt-4o", {}, None, None),  # it would count against the account's rate
        ("hosted_vllm/local", {"context_window": 32_768}, 128_000, None),
        ("hosted_vllm/local", {"context_window": 32_768}, 500, 500),
    ],
)
def test_a_reply_may_be_as_long_as_the_model_allows(model, settings, asked, sent):
    with Provider(["ok"]) as provider:
        parameters = {"max_tokens": asked} if asked else {}
        ask(provider, HELLO, parameters, **{"model": model, "max_tokens": None, **settings})
    assert provider.requests[0].body.get("max_tokens") == sent


def test_a_limit_that_an_unknown_server_refuses_is_left_to_it():
    with Strict("vllm", ["ok"]) as provider:
        assert ask(provider, parameters={"max_tokens": 128_000}).text == "ok"
    assert [body.get("max_tokens") for body in provider.bodies] == [128_000, None]


@pytest.mark.parametrize(("given", "sent"), [(None, 32_768), (65_536, 65_536)])
def test_ollama_is_told_the_context_window(given, sent):
    with Strict("ollama", ["ok"]) as provider:
        ask(provider, context_window=given)
    assert provider.bodies[0]["options"]["num_ctx"] == sent


def cost_of(model, usage, **settings):
    body = DIALECTS["chat"]().write({}, "ok", [], 0, 0)
    total = usage["prompt_tokens"] + usage["completion_tokens"]
    body |= {"model": model.partition("/")[2], "usage": usage | {"total_tokens": total}}
    unpriced = dict.fromkeys(("input_price", "output_price", "cached_price"))
    with Provider([Fault(200, body=json.dumps(body).encode())]) as provider:
        return ask(provider, model=model, **unpriced | settings).event.cost_usd


USED = {"prompt_tokens": 100_000, "completion_tokens": 1000}
WRITTEN = {**USED, "prompt_tokens_details": {"cached_tokens": 50_000, "cache_write_tokens": 40_000}}
OWN_KEY = {"is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}


@pytest.mark.parametrize(
    ("model", "usage", "settings", "dollars"),
    [
        ("openai/gpt-5.6", WRITTEN, {}, 0.05 + 0.025 + 0.25 + 0.03),
        ("openai/x", WRITTEN, {"input_price": 4, "output_price": 10}, 0.24 + 0.2 + 0.01),
        ("dashscope/qwen3-max", USED, {}, 0.24 + 0.012),
        ("openrouter/lab/model", {**USED, "cost": 0.123}, {}, 0.123),
        ("openrouter/lab/model", {**USED, "cost": 0}, {}, 0),
        ("openrouter/lab/model", {**USED, "cost": 0.025, **OWN_KEY}, {}, 0.525),
        ("openrouter/lab/model", {**USED, "cost": 9}, {"input_price": 1, "output_price": 0}, 0.1),
    ],
)
def test_a_call_costs_what_the_provider_bills(model, usage, settings, dollars):
    assert cost_of(model, usage, **settings) == pytest.approx(dollars)


def test_deepseek_costs_half_outside_its_peak_hours():
    def share():
        now = datetime.now(UTC)
        return 1 if now.weekday() < 5 and now.hour in (1, 2, 3, 6, 7, 8, 9) else 0.5

    before, cost, after = share(), cost_of("deepseek/deepseek-v4-pro", USED), share()
    assert cost in [pytest.approx((0.132 + 0.00396) * part) for part in (before, after)]
