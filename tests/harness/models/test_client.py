"""One model call, against a provider that misbehaves as real ones do."""

import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from email.utils import formatdate

import pytest

from harness.base.errors import InfraError
from harness.base.settings import ModelSettings
from harness.episode.toolset import functions
from harness.models import failures
from harness.models.client import ContextOverflow, Model
from harness.records.events import ModelFailure, ModelReply, ModelRequest
from tests.support.provider import BROKEN_JSON, HANG, Fault, Provider, Say, bash, rate_limit

HELLO = [{"role": "user", "content": "hello"}]
KEY = "sk-test-0123456789abcdef"


class Call:
    """Calls a model, and notes its events and its waits in place of sleeping."""

    def __init__(self, provider, **settings):
        self.settings = ModelSettings(**provider.settings(**settings))
        self.events, self.waits = [], []

    def __call__(self, tools=None, **options):
        model = Model(self.settings, **options)
        return model.complete(HELLO, tools, self.events.append, sleep=self.waits.append)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_a_reply_has_the_providers_own_counts_and_prints_nothing(capfd):
    with Provider([bash("ls")]) as provider:
        reply = Call(provider)(functions(["execute_code"]))
    assert reply.calls[0].arguments == {"language": "bash", "code": "ls"}
    assert reply.event.input_tokens == provider.input_tokens
    assert reply.event.cost_usd == pytest.approx(provider.cost)
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.mark.parametrize(
    ("fault", "billed"),
    [
        (Fault(500), False),
        (Fault(503), False),
        (Fault(504, body=b"<html>Gateway timeout</html>"), True),
        (rate_limit(0), False),
        (BROKEN_JSON, True),
        (Fault(200, body=b"{}"), True),
        (Fault(200, body=b'{"choices": []}'), True),
        (Fault(200, "upstream failed"), True),
        (HANG, True),
        (Fault(trickle=True), True),
    ],
)
def test_a_fault_is_retried_once_and_in_the_open(fault, billed):
    with Provider(lambda _: fault if len(provider.requests) == 1 else "ok") as provider:
        call = Call(provider, request_timeout=2 if fault.hang or fault.trickle else 60)
        assert call().text == "ok"
    kinds = [type(event) for event in call.events]
    assert kinds == [ModelRequest, ModelFailure, ModelRequest, ModelReply]
    assert len(provider.requests) == 2
    assert call.events[1].maybe_billed is billed
    assert call.waits == [call.events[1].wait_seconds]
    assert call.events[0].max_cost_usd >= call.events[3].cost_usd


def test_retry_after_is_honoured_in_each_of_its_forms():
    def script(request):
        dated = Fault(429, headers={"Retry-After": formatdate(time.time() + 100, usegmt=True)})
        exact = Fault(429, headers={"retry-after-ms": "45500"})
        return [rate_limit(70), dated, exact, rate_limit("nan"), "ok"][len(provider.requests) - 1]

    with Provider(script) as provider:
        call = Call(provider)
        call()
    assert call.waits[:3] == [70, pytest.approx(100, abs=10), 45.5]
    assert call.waits[3] <= 8


def test_a_wait_past_the_bound_is_refused_at_once():
    with Provider([rate_limit(7200)]) as provider:
        call = Call(provider)
        with pytest.raises(InfraError, match=r"wait of 7200 s.*max_wait"):
            call()
    assert call.waits == []


def test_an_outage_ends_within_max_wait():
    with Provider(lambda _: Fault(500, "down")) as provider:
        events, model = [], Model(ModelSettings(**provider.settings(max_wait=0.5)))
        with pytest.raises(InfraError, match=r"HTTP 500.*down"):
            model.complete(HELLO, on_event=events.append)
    assert 0 < sum(e.wait_seconds for e in events if isinstance(e, ModelFailure)) <= 0.51


def test_attempts_that_may_be_billed_are_few():
    with Provider(lambda _: BROKEN_JSON) as provider, pytest.raises(InfraError):
        Call(provider)(patient=True)
    assert len(provider.requests) == 6


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (Fault(404, "no such model"), "Check the model's name"),
        (Fault(429, "insufficient_quota"), "insufficient_quota"),
        (Fault(413, "Too large for your tokens per minute"), "per minute"),
        (Fault(400, "Your credit balance is too low"), "credit balance"),
    ],
)
def test_what_waiting_cannot_mend_is_not_retried(fault, told):
    with Provider(lambda _: fault) as provider, pytest.raises(InfraError, match=told) as error:
        Call(provider)()
    assert len(provider.requests) == 1 and error.type is InfraError


@pytest.mark.parametrize(
    "fault",
    [
        Fault(400, "This model's maximum context length is 4096 tokens."),
        Fault(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        Fault(400, "the request exceeds the available context size, try increasing it"),
        Fault(413, body=b"<html>Too large</html>"),
    ],
)
def test_an_overflow_is_told_apart(fault):
    with Provider([fault]) as provider, pytest.raises(ContextOverflow):
        Call(provider)()


def test_a_key_that_the_provider_echoes_is_hidden(monkeypatch):
    monkeypatch.setenv("LAB_PASS", KEY)
    with Provider(key="another") as provider:
        call = Call(provider, api_key_env="LAB_PASS")
        with pytest.raises(InfraError, match=r"HTTP 401.*Check the key") as error:
            call()
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert KEY not in f"{error.value} {call.events}"


@pytest.mark.parametrize("prefix", ["deepseek", "together_ai", "hosted_vllm", "groq", "anthropic"])
def test_another_providers_key_is_never_sent(prefix, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with Provider(["ok"]) as provider:
        assert Call(provider, model=f"{prefix}/scripted")().text == "ok"
    assert KEY not in str(provider.requests[0].headers)


def test_the_providers_usual_key_is_sent(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY + "\n")
    with Provider(["ok"], key=KEY) as provider:
        assert Call(provider)().text == "ok"


ROUTES = "openai openai/responses azure azure_ai anthropic databricks gemini hosted_vllm"


@pytest.mark.parametrize("prefix", [*ROUTES.split(), "litellm_proxy", "mistral", "openrouter"])
def test_a_redirect_is_not_followed(prefix):
    with Provider() as elsewhere:
        moved = Fault(307, headers={"Location": f"{elsewhere.url}/chat/completions"})
        with Provider([moved]) as provider, pytest.raises(InfraError, match="redirects to"):
            Call(provider, model=f"{prefix}/scripted")()
    assert elsewhere.requests == []


def test_no_request_leaves_for_an_unlisted_address():
    with Provider(["ok"]) as provider:
        with pytest.raises(InfraError, match="endpoints"):
            Call(provider)(endpoints=[f"http://127.0.0.1:{provider.port + 1}"])
        assert provider.requests == []
        assert Call(provider)(endpoints=[provider.url]).text == "ok"


def test_a_provider_that_cannot_be_watched_works_but_not_on_restricted_data():
    with Provider(lambda _: Fault(429, headers={"Retry-After": "0"})) as provider:
        call = Call(provider, model="cloudflare/x", max_wait=0.01)
        with pytest.raises(InfraError, match="cannot be locked"):
            call(endpoints=[provider.url])
        assert provider.requests == []
        with pytest.raises(InfraError, match="HTTP 429"):
            call()


def test_an_image_is_never_dropped_in_silence():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
    messages = [{"role": "user", "content": [{"type": "text", "text": "Look."}, image]}]
    with Provider() as provider, pytest.raises(InfraError, match="drops images"):
        Model(ModelSettings(**provider.settings(model="heroku/x", vision=True))).complete(messages)
    assert provider.requests == []


def test_a_server_that_is_still_starting_is_waited_for():
    port, events = free_port(), []
    model = Model(ModelSettings(model="openai/x", api_base=f"http://127.0.0.1:{port}/v1"))
    with ExitStack() as stack:

        def start_late(seconds):
            if len(events) == 4:
                stack.enter_context(Provider([Fault(503, "Loading model"), "ok"], port=port))

        assert model.complete(HELLO, on_event=events.append, sleep=start_late).text == "ok"
    assert f"Nothing answers at http://127.0.0.1:{port}" in events[1].cause
    assert not events[1].maybe_billed


@pytest.mark.parametrize(("patient", "bound"), [(False, 30), (True, 900)])
def test_an_address_that_never_answered_gets_less_patience(patient, bound, monkeypatch):
    clock = [1.0]
    monkeypatch.setattr(failures, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    backoff = failures.Backoff(None, patient)
    while (pause := backoff.pause_after(failures.Failure("unreachable", ""))) is not None:
        clock[0] += pause
    assert clock[0] - 1 == pytest.approx(bound, abs=0.01)


def test_settings_and_the_seed_reach_the_provider():
    with Provider(["ok"]) as provider:
        Call(provider, temperature=0, reasoning_effort="high")(seed=7)
    body = provider.requests[0].body
    assert (body["temperature"], body["reasoning_effort"], body["seed"]) == (0, "high", 7)


def test_a_server_that_refuses_a_seed_is_asked_without_one():
    def script(request):
        return Fault(400, "Unknown name 'seed'") if "seed" in request.body else "ok"

    with Provider(script) as provider:
        assert Call(provider)(seed=7).text == "ok"


@pytest.mark.parametrize(
    ("step", "settings"),
    [(Say("ok", usage=False), {}), (Say("ok"), {"input_price": None, "output_price": None})],
)
def test_an_unknown_cost_is_none(step, settings):
    with Provider([step]) as provider:
        assert Call(provider, **settings)().event.cost_usd is None


def test_claudes_cache_reads_and_writes_have_their_own_prices():
    usage = {
        "input_tokens": 100,
        "cache_read_input_tokens": 1000,
        "cache_creation_input_tokens": 200,
        "output_tokens": 10,
    }
    with Provider([Say("ok", fields={"usage": usage})]) as provider:
        prices = {"input_price": 3, "output_price": 15, "cached_price": 0.3}
        event = Call(provider, model="anthropic/claude-sonnet-4-5", **prices)().event
    assert (event.input_tokens, event.cached_tokens) == (1300, 1000)
    assert event.cost_usd == pytest.approx((300 + 300 + 750 + 150) / 1e6)


def test_the_gate_holds_each_attempt_and_not_the_wait():
    held, seen = threading.Lock(), []

    @contextmanager
    def one_at_a_time(settings):
        with held:
            yield

    with Provider([Fault(500), "ok"]) as provider:
        Model(ModelSettings(**provider.settings()), gate=one_at_a_time).complete(
            HELLO,
            on_event=lambda event: seen.append(held.locked()),
            sleep=lambda seconds: seen.append(held.locked()),
        )
    assert seen == [True, False, False, True, False]
