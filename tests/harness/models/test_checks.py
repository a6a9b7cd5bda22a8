"""What is refused before a call. No test here sends a request."""

import pytest

from harness.base.errors import UserError
from harness.base.settings import ModelSettings, parse_settings
from harness.models.addresses import is_listed
from harness.models.checks import check_model
from harness.models.pricing import Tokens, find_prices
from harness.runs.preflight import get_ready
from tests.support.tasks import tiny_task

LOCAL = {"model": "openai/local", "api_base": "http://127.0.0.1:8000/v1"}


def ready(tmp_path, agent, toml="", **settings):
    task = str(tiny_task(tmp_path / "task", toml=toml))
    return get_ready(parse_settings({"task": task, "agent": agent, "sandbox": "local", **settings}))


@pytest.mark.parametrize(
    ("agent", "settings", "told"),
    [
        ({"model": "nobody/x"}, {}, "Unknown provider"),
        ({**LOCAL, "model": "smollm2"}, {}, "`openai/smollm2`"),
        ({"model": "openai/"}, {}, "Unknown provider"),
        ({"agent": "react"}, {}, "react needs a model"),
        ({"agent": "team", "roles": {"planner": LOCAL}}, {}, "for its engineer"),
        ({**LOCAL, "roles": {"critic": {}}}, {}, "no role 'critic'"),
        ({"model": "openai/gpt-4o"}, {}, "Set OPENAI_API_KEY"),
        ({"model": "anthropic/claude-sonnet-4-5"}, {}, "Set ANTHROPIC_API_KEY"),
        ({"model": "hosted_vllm/x"}, {}, "Give --api-base"),
        ({**LOCAL, "api_base": "localhost:8000"}, {}, "not an HTTP URL"),
        ({**LOCAL, "api_key_env": "ABSENT_VARIABLE"}, {}, "ABSENT_VARIABLE.*is not set"),
        (LOCAL, {"max_cost": 1}, "cannot be enforced"),
        ({**LOCAL, "input_price": 1}, {"max_cost": 1}, "cannot be enforced"),
        (LOCAL, {"judge": {"model": "openai/gpt-4o"}}, "Set OPENAI_API_KEY"),
        ({**LOCAL, "model": "openai/gpt-4o", "reasoning_effort": "high"}, {}, "does not take"),
        ({**LOCAL, "options": {"depth": 2}}, {}, "`depth` is not a known key"),
    ],
)
def test_a_mistake_gets_one_line(agent, settings, told, tmp_path):
    with pytest.raises(UserError, match=told) as error:
        ready(tmp_path, agent, **settings)
    assert "\n" not in str(error.value)


def test_a_key_given_in_place_of_its_name_is_not_echoed():
    with pytest.raises(UserError) as error:
        check_model(ModelSettings(**LOCAL, api_key_env="sk-secret-0123456789"))
    assert "secret" not in str(error.value)


def test_the_settings_in_force_are_recorded_per_role(tmp_path):
    critic = {"model": "openai/gpt-4o", "api_base": "https://user:word@gateway.example/v1?k=word"}
    agent = {**LOCAL, "agent": "reflect", "context_window": 4096, "roles": {"critic": critic}}
    models = ready(tmp_path, agent).record.agent.models
    wanted = {"input_price": None, "context_window": 4096, "vision": False, "tool_calls": True}
    assert wanted.items() <= models["agent"].items()
    wanted = {"input_price": 2.5, "cached_price": 1.25, "context_window": 128_000, "vision": True}
    assert wanted.items() <= models["critic"].items()
    assert models["critic"]["address"] == "https://gateway.example/v1"


@pytest.mark.parametrize(
    ("url", "listed"),
    [
        ("https://llm.example/v1", True),
        ("HTTPS://LLM.example.:443/other", True),
        ("http://127.0.0.1:8000/v1", True),
        ("http://llm.example/v1", False),
        ("https://llm.example:8443/v1", False),
        ("https://llm.example.other.example/v1", False),
        ("https://llm.example@other.example/v1", False),
        ("http://127.0.0.1:80001/v1", False),
    ],
)
def test_endpoints_match_by_scheme_host_and_port(url, listed):
    assert is_listed(url, ["llm.example", "http://127.0.0.1:8000/v1", "http://"]) is listed


def test_a_restricted_task_holds_the_judge_to_its_endpoints(tmp_path):
    toml = 'restricted = true\nendpoints = ["http://127.0.0.1:8000"]'
    judge = {**LOCAL, "api_base": "http://127.0.0.1:8001/v1"}
    with pytest.raises(UserError, match=r"called at http://127\.0\.0\.1:8001"):
        ready(tmp_path, LOCAL, toml, judge=judge)


def test_an_address_in_the_environment_is_where_calls_go(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789")
    settings, endpoints = ModelSettings(model="openai/gpt-4o"), ["https://api.openai.com"]
    assert check_model(settings, endpoints)["address"] == "https://api.openai.com/v1"
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/v1")
    with pytest.raises(UserError, match=r"gateway\.example"):
        check_model(settings, endpoints)


def test_an_unknown_address_does_not_pass_for_a_listed_one():
    with pytest.raises(UserError, match="is not known"):
        check_model(ModelSettings(model="bedrock/amazon.nova-pro-v1:0"), ["llm.example"])


def test_a_long_prompt_has_its_own_price():
    entry = {
        "input_cost_per_token": 1e-6,
        "output_cost_per_token": 10e-6,
        "input_cost_per_token_above_200k_tokens": 2e-6,
        "output_cost_per_token_above_200k_tokens": 15e-6,
    }
    prices = find_prices(ModelSettings(), entry)
    assert prices.cost(Tokens(input=200_000, output=1000)) == pytest.approx(0.21)
    assert prices.cost(Tokens(input=300_000, output=1000)) == pytest.approx(0.615)
    own = find_prices(ModelSettings(input_price=0.5, output_price=1), entry)
    assert own.cost(Tokens(input=300_000, cached=100, output=1000)) == pytest.approx(0.151)
