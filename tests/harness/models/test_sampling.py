"""`top_p`, `logprobs` and `extra_body` reach the provider, or the call is refused."""

import pytest

from harness.base.errors import InfraError, UserError
from harness.base.settings import ModelSettings
from harness.batch.providers import names_of
from harness.models.checks import check_model
from harness.models.client import Model
from tests.support.model_runs import play
from tests.support.provider import Say
from tests.support.strict import Strict

LOGPROBS = {"content": [{"token": "a", "logprob": -0.25, "bytes": [97], "top_logprobs": []}]}


def test_they_are_sent_and_what_comes_back_is_kept(tmp_path):
    script = [Say(calls=[("submit_results", {})], beside={"logprobs": LOGPROBS, "token_ids": [7]})]
    extra = {"return_token_ids": True, "chat_template_kwargs": {"enable_thinking": False}}
    played = play(tmp_path, script, {"top_p": 0.9, "top_logprobs": 2, "extra_body": extra})
    expected = {"top_p": 0.9, "logprobs": True, "top_logprobs": 2, **extra}
    assert {key: played.provider.requests[0].body[key] for key in expected} == expected
    assert played.events("model_reply")[0].returned == {"logprobs": LOGPROBS, "token_ids": [7]}


@pytest.mark.parametrize(
    ("dialect", "setting"),
    [("responses", {"extra_body": {"k": 1}}), ("gemini", {"logprobs": True})],
)
def test_a_request_from_which_litellm_drops_one_is_not_sent(dialect, setting):
    with Strict(dialect, ["hello"]) as provider, pytest.raises(InfraError, match="litellm drops"):
        model = Model(ModelSettings(**provider.settings(**setting)))
        model.complete([{"role": "user", "content": 'the "logprobs": and "k": of a message'}])
    assert provider.bodies == []


def test_extra_body_is_checked_and_works_in_a_batch():
    settings = {"model": "openai/x", "api_base": "http://127.0.0.1:1/v1"}
    with pytest.raises(UserError, match="may not set `stream`"):
        check_model(ModelSettings(**settings, extra_body={"stream": True}))
    assert "openai" in names_of(ModelSettings(**settings, extra_body={"top_k": [1]}))
