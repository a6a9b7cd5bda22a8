"""A program as the agent, and the relay that it calls."""

import shlex

import pytest

from harness.agents.registry import make_agent
from harness.base.errors import UserError
from harness.base.settings import AgentSettings
from sandboxes.registry import get_backend
from tests.support.model_runs import play
from tests.support.needs import need
from tests.support.provider import Fault, Say, rate_limit
from tests.support.runs import run
from tests.support.tasks import ANSWER_ALL

KEY = "sk-test-0123456789abcdef"
ASK = """
import json, os, subprocess, urllib.error, urllib.request

def ask(**body):
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    try:
        return json.load(urllib.request.urlopen(url, json.dumps(body).encode()))
    except urllib.error.HTTPError as error:
        return error.code

HELLO = [{"role": "user", "content": "hello"}]
"""
FENCED_LOOP = """
messages = [{"role": "user", "content": open(os.environ["BRIEF_FILE"]).read()}]
while "```" in (text := ask(messages=messages)["choices"][0]["message"]["content"]):
    done = subprocess.run(["bash", "-c", text.split("```")[1][5:]], capture_output=True, text=True)
    told = f"<returncode>{done.returncode}</returncode>\\n<output>\\n{done.stdout}</output>"
    messages += [{"role": "assistant", "content": text}, {"role": "user", "content": told}]
"""


def need_sandbox(name):
    why = get_backend(name).unavailable()
    need(why is None, str(why))


def program(code):
    return {"command": f"python -c {shlex.quote(ASK + code)}"}


@pytest.mark.parametrize("sandbox", ["local", "docker", "apptainer"])
def test_fenced_commands_become_actions_with_their_results(sandbox, tmp_path):
    need_sandbox(sandbox)
    script = ["```bash\necho hi; exit 3\n```", rate_limit(0), f"```bash\n{ANSWER_ALL}```", "Done."]
    played = play(tmp_path, script, program(FENCED_LOOP), sandbox=sandbox)
    assert (played.result.status, played.result.scores.task) == ("submitted", 0.75)
    assert [(c.turn, c.tool) for c in played.events("tool_call")] == [
        (1, "execute_code"),
        (2, "execute_code"),
        (3, "submit_results"),
    ]
    first = played.events("tool_result")[0]
    assert (first.turn, first.exit_code, first.stdout) == (1, 3, "hi\n")
    assert "finish, which submits" in played.sent(0)[0]["content"]


@pytest.mark.parametrize(
    ("script", "limit", "status"),
    [
        (lambda _: "Hm.", {"max_turns": 2}, "turn_limit"),
        (lambda _: "Hm.", {"max_cost": 1e-6}, "cost_limit"),
        (lambda _: Say("Hm.", seconds=0.3), {"max_time": 1}, "time_limit"),
        (lambda _: Fault(401), {}, "infra_error"),
    ],
)
def test_a_program_that_never_stops_is_ended(script, limit, status, tmp_path):
    played = play(tmp_path, script, program("while True: ask(messages=HELLO)"), **limit)
    assert played.result.status == status
    assert len(played.provider.requests) <= 5
    assert played.result.usage.cost_usd == pytest.approx(played.provider.cost)


def test_a_refusal_is_the_programs_to_mend_but_not_to_be_blamed_for(tmp_path):
    script = [Fault(400, "prompt is too long"), Fault(400, "unknown field")]
    code = "assert ask(messages=HELLO) == ask(messages=HELLO) == 400; exit(1)"
    played = play(tmp_path, script, program(code))
    assert (played.result.status, len(played.provider.requests)) == ("infra_error", 2)
    assert "unknown field" in played.result.reason


def test_a_program_chooses_its_sampling_but_not_the_model(tmp_path):
    code = """
print([ask(messages=messages) for messages in ([], "text", [1], None)])
ask(messages=HELLO, model="dear", n=1, user="me", temperature=1, top_p=0.5)
"""
    played = play(tmp_path, ["ok"], {**program(code), "temperature": 0})
    assert "[400, 400, 400, 400]" in played.events("tool_result")[0].stdout
    (request,) = played.provider.requests
    sent = {name: value for name, value in request.body.items() if name != "messages"}
    wanted = {"model": "scripted", "max_tokens": 8000, "seed": 0, "temperature": 0, "top_p": 0.5}
    assert sent == wanted


def test_what_cannot_be_passed_on_ends_the_run_without_a_score(tmp_path):
    code = f"os.system({ANSWER_ALL!r}); ask(messages=HELLO, tools=[dict(type='web_search')])"
    played = play(tmp_path, ["ok"], program(code))
    result = played.result
    assert (result.scores, result.cause, played.provider.requests) == (None, "relay", [])
    assert "cannot pass on the tool 'web_search'" in result.reason


def test_a_question_that_is_asked_again_is_paid_once(tmp_path):
    code = """
import socket
for patience in (0.2, 0.2, 60):
    socket.setdefaulttimeout(patience)
    try:
        print(ask(messages=HELLO)["choices"][0]["message"]["content"])
    except OSError:
        print("gave up")
print(ask(messages=HELLO)["choices"][0]["message"]["content"])
"""
    played = play(tmp_path, [Say("first", seconds=3), "second"], program(code))
    assert played.events("tool_result")[0].stdout == "gave up\ngave up\nfirst\nsecond\n"
    assert (played.result.usage.turns, len(played.provider.requests)) == (2, 2)


@pytest.mark.parametrize(
    ("command", "cause", "score"),
    [("echo no flag >&2; exit 1", "launch", None), (f"{ANSWER_ALL}exit 1", None, 0.75)],
)
def test_failing_before_any_model_call_is_scored_only_with_outputs(command, cause, score, tmp_path):
    result = play(tmp_path, [], {"command": command}).result
    assert (result.cause, result.scores and result.scores.task) == (cause, score)


@pytest.mark.parametrize(
    ("ending", "status", "score"),
    [("", "submitted", 0.75), ("exit 4", "agent_error", 0.75), ("absent", "infra_error", None)],
)
def test_a_program_without_a_model_is_one_action(ending, status, score, tiny, tmp_path):
    (tmp_path / "solve.sh").write_text(ANSWER_ALL)
    agent = {
        "command": f'bash "$SOLVE"; {ending}',
        "mounts": [f"{tmp_path}/solve.sh:/opt/solve.sh:ro"],
        "env": {"SOLVE": "/opt/solve.sh"},
    }
    result = run(tmp_path / "runs", tiny, agent)
    assert (result.status, result.scores and result.scores.task) == (status, score)
    assert result.actions[0].turn == 1


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"agent": "command", "command": None}, "Give --command"),
        ({"agent": "react"}, "not for react"),
        ({"mounts": ["/no/such/path"]}, "does not exist"),
        ({"mounts": [".:relative"]}, "absolute path"),
        ({"mounts": [".:/data/q0"]}, "cannot go to"),
        ({"mounts": [".:/opt/x:rw"]}, "always read-only"),
        ({"env": {"TOKEN": KEY}}, "TOKEN holds one of your keys"),
        ({"command": f"x --key {KEY}"}, "holds one of your keys"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(settings, told, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(UserError, match=told):
        make_agent(AgentSettings(**{"command": "true", **settings}))


@pytest.mark.parametrize("shown", ["..", ".", "private/q0"])
def test_no_mount_may_show_the_references(shown, tiny, tmp_path):
    with pytest.raises(UserError, match="references"):
        run(tmp_path / "runs", tiny, {"command": "true", "mounts": [f"{tiny / shown}:/opt/x"]})
