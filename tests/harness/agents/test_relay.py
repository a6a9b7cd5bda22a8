"""The relay's protocols, as read by clients that are not ours."""

import dataclasses
import shutil

import httpx
import pytest

from harness.agents.base import Agent
from harness.agents.relay import (
    anthropic_messages,
    gemini_content,
    openai_chat,
    openai_responses,
    server,
)
from harness.agents.relay.protocol import Unsupported
from harness.agents.relay.server import RelayServer
from harness.agents.relay.turns import Relay
from harness.base.settings import parse_settings
from harness.models.library import litellm
from harness.records.trace import read_trace
from harness.runs.preflight import get_ready
from harness.runs.runner import carry_out
from sandboxes.owner import make_folder
from tests.support.provider import Provider, Say, text_of

URL = "http://localhost/v1"  # never resolved: the clients use the relay's unix socket
SCHEMA = {"name": "shell", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": SCHEMA}]
HELLO = {"role": "user", "content": "hello"}
RESULT = "Exit code 2\nno such file"


def through_litellm(model, client, stream):
    messages = [HELLO]
    for _ in range(2):
        reply = litellm().completion(
            model, messages, tools=TOOLS, stream=stream, api_key="x", **client
        )
        reply = litellm().stream_chunk_builder(list(reply)) if stream else reply
        message = reply.choices[0].message
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or ():
            messages.append({"role": "tool", "tool_call_id": call.id, "content": RESULT})
    return message.content


def openai_client(http):
    from openai import OpenAI

    return OpenAI(base_url=URL, api_key="x", http_client=http)


def chat(http, stream):
    return through_litellm("openai/any", {"client": openai_client(http), "api_base": URL}, stream)


def messages(http, stream):
    client = {"client": litellm().HTTPHandler(client=http), "api_base": URL}
    return through_litellm("anthropic/claude-sonnet-4-5", client, stream)


def gemini(http, stream):
    client = {"client": litellm().HTTPHandler(client=http), "api_base": URL}
    return through_litellm("gemini/gemini-2.5-flash", client, stream)


def responses(http, stream):
    api, items = openai_client(http).responses, [HELLO]
    for _ in range(2):
        asked = {"model": "any", "input": items, "tools": [{"type": "function", **SCHEMA}]}
        if stream:
            with api.stream(**asked) as events:
                reply = events.get_final_response()
        else:
            reply = api.create(**asked)
        items += [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
        for call in (item for item in reply.output if item.type == "function_call"):
            items.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}
            )
    return reply.output_text


class Caller(Agent):
    """Calls a relay from this process, whole and then streamed, to spare a client's start-up."""

    def __init__(self, client):
        self.client, self.answers = client, []

    def solve(self, run):
        folder = make_folder()
        transport = httpx.HTTPTransport(uds=str(folder / "relay"))
        with RelayServer(folder / "relay") as served, httpx.Client(transport=transport) as http:
            served.relay = Relay(run._machinery)
            self.answers = [self.client(http, stream) for stream in (False, True)]
        shutil.rmtree(folder)


@pytest.mark.parametrize("client", [chat, messages, responses, gemini])
def test_a_client_gets_its_calls_and_the_provider_its_results(client, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(server, "KEEP_ALIVE_SECONDS", 0.02)
    calls = [("shell", {"command": "ls é"}), ("shell", {"command": "pwd"})]
    acting = Say("Looking.", calls, fields={"reasoning_content": "hm"}, seconds=0.1)
    caller = Caller(client)
    with Provider([acting, "Done."] * 2) as provider:
        chosen = {"task": str(tiny), "agent": provider.settings(), "sandbox": "local"}
        ready = dataclasses.replace(get_ready(parse_settings(chosen)), agent=caller)
        result = carry_out(ready, tmp_path / "run")
    assert (caller.answers, provider.rejected) == (["Done."] * 2, []), result.reason
    for request in provider.requests[1::2]:
        assert request.tools == ["shell"]
        assert [text_of(m) for m in request.messages] == ["hello", "Looking.", RESULT, RESULT]
        assert request.messages[1]["reasoning_content"] == "hm"
    events = read_trace(tmp_path / "run" / "trace.jsonl")
    assert [e.arguments["code"] for e in events if e.type == "tool_call"] == ["ls é\npwd"] * 2
    assert [e.exit_code for e in events if e.type == "tool_result"] == [2, 2]
    assert result.usage.cost_usd == pytest.approx(provider.cost)


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


LINK = "http://127.0.0.1:9/a.png"


@pytest.mark.parametrize(
    ("module", "body", "named"),
    [
        (openai_chat, {"n": 2}, "'n'"),
        (openai_chat, {"mock_response": "x"}, "mock_response"),
        (openai_chat, {"messages": user({"type": "input_audio"})}, "input_audio"),
        (
            openai_chat,
            {"messages": user({"type": "image_url", "image_url": {"url": LINK}})},
            "link",
        ),
        (anthropic_messages, {"tools": [{"type": "web_search_20250305"}]}, "web_search"),
        (anthropic_messages, {"mcp_servers": [{}]}, "mcp_servers"),
        (anthropic_messages, {"context_management": {"edits": [{}]}}, "edit the context"),
        (
            anthropic_messages,
            {"messages": user({"type": "image", "source": {"url": LINK}})},
            "link",
        ),
        (openai_responses, {"previous_response_id": "a"}, "previous_response_id"),
        (openai_responses, {"input": [{"type": "item_reference"}]}, "item_reference"),
        (openai_responses, {"tools": [{"type": "image_generation"}]}, "image_generation"),
        (gemini_content, {"tools": [{"googleSearch": {}}]}, "googleSearch"),
        (gemini_content, {"contents": [{"parts": [{"fileData": {}}]}]}, "fileData"),
        (gemini_content, {"generationConfig": {"candidateCount": 2}}, "candidateCount"),
    ],
)
def test_what_cannot_be_passed_on_is_named(module, body, named):
    key = {openai_responses: "input", gemini_content: "contents"}.get(module, "messages")
    with pytest.raises(Unsupported, match=named):
        module.PROTOCOL.read({key: [], **body})
