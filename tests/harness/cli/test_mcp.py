"""`medstage mcp`, with the SDK's own client and the real Claude Code."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters

import medstage as api
from harness.agents.programs.install import Site
from harness.agents.programs.known import ClaudeCode
from sandboxes.registry import get_backend
from tests.harness.agents.test_programs import STEPS
from tests.support.cli import medstage
from tests.support.model_runs import play
from tests.support.programs import _react
from tests.support.provider import Provider, Say
from tests.support.tasks import ANSWER_ALL, tiny_task

CALLS = [_react(*one) for step in STEPS for one in (step if isinstance(step, list) else [step])]
CALLS.append(("submit_results", {}))


def server(runs, task="demo-vqa"):
    flags = ["--task", str(task), "--sandbox", "local", "--runs", str(runs)]
    return {"command": sys.executable, "args": ["-m", "medstage", "mcp", *flags]}


def graded(result):
    criteria = [(criterion.id, criterion.met, criterion.turns) for criterion in result.criteria]
    errors = [(error.code, error.turns) for error in result.errors]
    tags = [(action.turn, action.stage) for action in result.actions]
    return result.status, result.scores, criteria, errors, tags


@pytest.fixture(scope="module")
def under_react(tmp_path_factory):
    script = [Say(calls=[call]) for call in CALLS]
    result = play(
        tmp_path_factory.mktemp("react"), script, {"vision": True}, task="demo-vqa"
    ).result
    assert result.scores.task == 1 and result.scores.s3 > 0
    return graded(result)


def test_the_sdks_client_gets_the_scores_of_react(tmp_path, under_react):
    async def drive():
        async with Client(
            StdioServerParameters(**server(tmp_path), env=dict(os.environ))
        ) as client:
            names = [tool.name for tool in (await client.list_tools()).tools]
            assert names == ["get_brief", "execute_code", "view_image", "submit_results"]
            assert not any(tmp_path.iterdir())  # merely being started is no run
            assert "# Your task" in (await client.call_tool("get_brief")).content[0].text
            answers = [await client.call_tool(*call) for call in CALLS]
            assert [part.type for part in answers[3].content] == ["text", "image"]
            assert (await client.call_tool(*CALLS[0])).content[0].text.endswith("is over.")

    anyio.run(drive)
    (result,) = api.load_runs(tmp_path)
    assert graded(result) == under_react
    assert (result.agent, result.outside_sandbox, result.usage.cost_usd) == ("mcp", True, None)


def test_claude_code_gets_the_scores_of_react(tmp_path, under_react):
    local = get_backend("local")
    claude = ClaudeCode.package.install(Site(local, local.ensure_image(None, print), print))
    calls = [(f"mcp__medstage__{name}", given) for name, given in [("get_brief", {}), *CALLS]]

    def script(request):
        """It keeps no state: Claude Code asks for a stream first, and then again for none."""
        made = json.dumps(request.messages).count('"type": "tool_use"')
        return Say("Next.", calls[made : made + 1] if request.tools else [])

    config = json.dumps({"mcpServers": {"medstage": server(tmp_path / "runs")}})
    flags = ["--mcp-config", config, "--tools", "", "--allowedTools", "mcp__medstage"]
    with Provider(script) as provider:
        address = provider.url.removesuffix("/v1")
        env = {name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH", "MEDSTAGE_CACHE")}
        env |= {"HOME": str(tmp_path), "ANTHROPIC_API_KEY": "none", "ANTHROPIC_BASE_URL": address}
        env |= {"HTTPS_PROXY": address, "NO_PROXY": "127.0.0.1", "ENABLE_TOOL_SEARCH": "false"}
        env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        command = [claude / "claude", "--print", "--max-turns", "20", *flags]
        subprocess.run(command, input=b"Do the task.", env=env, cwd=tmp_path, check=True)
    (result,) = api.load_runs(tmp_path / "runs")
    assert graded(result) == under_react and result.name == "mcp (claude-code)"
    assert '"type": "image"' in json.dumps(provider.requests[-1].messages)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def marked(mark):
    """The processes that have `mark` in their environment."""
    found = subprocess.run(f"grep -l {mark} /proc/[0-9]*/environ", shell=True, capture_output=True)
    return found.stdout.split()


@pytest.mark.parametrize("leaves", ["closing", "killing"])
def test_a_client_that_vanishes_leaves_a_finished_run_and_no_process(tiny, tmp_path, leaves):
    runs = tmp_path / "runs"
    started = server(runs, tiny)
    served = subprocess.Popen(
        [started["command"], *started["args"]],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"MARK": str(tmp_path)},
        start_new_session=True,
    )

    def send(method, number=None, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        served.stdin.write(
            json.dumps(message | ({"id": number} if number else {})).encode() + b"\n"
        )
        served.stdin.flush()

    def hang(number):
        code = f"{ANSWER_ALL}echo $$ > .pid; mv .pid pid{number}; sleep 300"
        arguments = {"language": "bash", "code": code}
        send("tools/call", number, name="execute_code", arguments=arguments)
        return wait_for(lambda: list(runs.glob(f"*/workspace/pid{number}")))[0].read_text().strip()

    client = {"name": "test", "version": "1"}
    send("initialize", 1, protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
    served.stdout.readline()
    send("notifications/initialized")
    hang(2)
    send("notifications/cancelled", requestId=2)
    command = hang(3)  # it can begin only because the first was killed
    assert len(marked(tmp_path)) >= 2
    if leaves == "killing":
        os.killpg(served.pid, signal.SIGKILL)
    served.communicate()
    wait_for(lambda: not marked(tmp_path) and not Path("/proc", command).exists())
    (result,) = api.load_runs(runs)
    assert (result.status, result.scores.task, result.usage.turns) == ("stopped", 0.75, 2)


def test_a_restricted_task_is_not_served(tmp_path):
    task = tiny_task(tmp_path / "task", toml="restricted = true")
    assert "is restricted" in medstage("mcp", "--task", task, status=2).stderr
