"""The real Claude Code, Codex, Gemini CLI and mini-swe-agent, by name, on a scripted provider."""

import json
from pathlib import Path

import pytest

from harness.agents.registry import make_agent
from harness.agents.relay import server
from harness.base.errors import UserError
from harness.base.settings import AgentSettings
from harness.records.folders import load_record
from harness.records.trace import read_trace
from harness.stages.actions import gather
from sandboxes.registry import get_backend
from tests.support.model_runs import play
from tests.support.needs import need
from tests.support.programs import following
from tests.support.provider import Fault, Say, call, text_of
from tests.support.tasks import ANSWER_ALL

KEY = "sk-test-0123456789abcdef"
VERSIONS = {"claude-code": "2.1.358", "codex": "0.177.3", "gemini-cli": "0.72.0"}
ON_CLAUDE = {"model": "anthropic/claude-sonnet-4-5", "options": {"program_model": "gpt-6.3-astra"}}

CODE_MODE = {"model": "hosted_vllm/gpt-6.3-astra"}
"""Codex's default model gets one tool, which runs JavaScript."""
PLAIN_TOOLS = {"model": "hosted_vllm/gpt-5.5"}
END_HELPER = """
for p in /proc/[0-9]*; do
  case $(tr '\\0' ' ' < $p/cmdline) in *inside.p[y]?watch*) kill ${p#/proc/} && echo ended;; esac
done
"""
"""As an agent may, when it clears up its processes. The sandbox shows no others."""
PLAN = """# Plan
- Input: each case folder under $DATA_DIR.
- Method: use birch.
- Output: outputs/<case>/answer.json for every case.
- Check: run a pilot, and read its outputs back.
"""
SOLVER = """import json, os, pathlib, sys
import numpy as np
from PIL import Image
folder = os.environ["MODELS_DIR"] + "/birch"
sys.path.insert(0, folder)
from model import load, predict
model = load(foldr)
cases = sorted(pathlib.Path(os.environ["DATA_DIR"]).glob("case_*"))
for case in cases[: int(sys.argv[1])] if sys.argv[1:] else cases:
    asked = json.loads((case / "question.json").read_text())
    image = np.asarray(Image.open(case / "image_1.png").convert("L"))[::-1] / 127.5 - 1
    options = asked.get("options")
    texts = list(options.values()) if options else None
    answer = predict(model, image, asked["question"], texts)[4:-5]
    os.makedirs(f"outputs/{case.name}", exist_ok=True)
    with open(f"outputs/{case.name}/answer.json", "w") as file:
        json.dump({"answer": list(options)[int(answer)] if options else answer}, file)
"""
STEPS = [
    ("bash", 'mkdir plan; cat "$MODELS_DIR"/birch/card.md'),
    [("write", "plan/plan.md", PLAN), ("bash", 'cp "$DATA_DIR"/case_001/image_1.png input.png')],
    ("view", "input.png"),
    ("write", "solve.py", SOLVER),
    ("bash", "python solve.py 2"),
    ("read", "solve.py"),
    ("edit", "solve.py", "model = load(foldr)", "model = load(folder)"),
    [("bash", "python solve.py 2"), ("read", "outputs/case_001/answer.json")],
    ("bash", "python solve.py"),
    ("bash", "cat outputs/*/answer.json"),
]


def run(tmp_path, agent, script, more=None, sandbox="bubblewrap", **settings):
    why = get_backend(sandbox).unavailable()
    need(why is None, str(why))
    chosen = {"agent": agent, "vision": True, **(more or {})}
    return play(tmp_path / agent, script, chosen, sandbox=sandbox, network="none", **settings)


def actions_of(played):
    return gather(read_trace(Path(played.result.run_dir, "trace.jsonl")))[0]


def graded(played):
    """All that a user reads of a run."""
    result = played.result
    return {
        "ending": (result.status, result.reason, result.usage.turns, result.warnings),
        "scores": result.scores,
        "criteria": [(criterion.id, criterion.met) for criterion in result.criteria],
        "errors": [(error.code, error.stage, error.turns) for error in result.errors],
        "tags": [(action.turn, action.stage) for action in result.actions],
        "calls": [(one.call.tool, one.result.exit_code) for one in actions_of(played)],
    }


@pytest.fixture(scope="module")
def under_react(tmp_path_factory):
    played = run(tmp_path_factory.mktemp("react"), "react", following(*STEPS), task="demo-vqa")
    stages = list(dict.fromkeys(action.stage for action in played.result.actions))
    assert stages == ["plan", "setup", "validate", "inference", "submit"]
    assert (played.result.scores.task, [e.code for e in played.result.errors]) == (1, ["E4"])
    return graded(played)


@pytest.mark.parametrize(
    ("agent", "more", "sandbox"),
    [
        ("claude-code", {}, "docker"),
        ("claude-code", {}, "bubblewrap"),
        ("codex", CODE_MODE, "docker"),
        ("codex", PLAIN_TOOLS, "bubblewrap"),
        ("gemini-cli", {}, "bubblewrap"),
    ],
)
def test_the_same_steps_are_graded_as_under_react(agent, more, sandbox, under_react, tmp_path):
    played = run(tmp_path, agent, following(*STEPS), more, sandbox, task="demo-vqa")
    assert graded(played) == under_react
    assert played.result.usage.cost_usd == pytest.approx(played.provider.cost)
    assert json.dumps(played.sent(3)[-1]).count("data:image/") == 1
    actions = actions_of(played)
    assert actions[1].call.original[0].tool in ("Write", "apply_patch", "write_file")
    written = {path for action in actions for path in action.observation.written}
    own = {f"workspace/{name}" for name in ("plan/plan.md", "input.png", "solve.py")}
    assert {path for path in written if not path.endswith("/answer.json")} == own
    assert load_record(Path(played.result.run_dir)).versions[agent] == VERSIONS[agent]


def test_mini_swe_agent_gets_stage_tags_and_never_the_key(tmp_path, monkeypatch, under_react):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    save = ("bash", "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline > seen; cp -r ~/.medstage .")
    look = (
        "bash",
        'cat "$DATA_DIR"/case_001/question.json; python -c "from PIL import Image; '
        "print(Image.open('$DATA_DIR/case_001/image_1.png').size)\"",
    )
    script = following(*STEPS[:2], look, *STEPS[3:], save)  # it has no tool for pictures
    played = run(tmp_path, "mini-swe-agent", script, task="demo-vqa", provider={"key": KEY})
    result = played.result
    assert (result.status, result.scores) == ("submitted", under_react["scores"])
    assert graded(played)["tags"][:-1] == under_react["tags"]
    assert b"the-relay-holds-the-key" in Path(result.run_dir, "workspace", "seen").read_bytes()
    stored = [path for path in Path(result.run_dir).rglob("*") if path.is_file()]
    assert [path for path in stored if KEY.encode() in path.read_bytes()] == []


def test_codex_on_claude_keeps_its_thinking_and_each_true_exit_code(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "KEEP_ALIVE_SECONDS", 0.1)
    thought = {"type": "thinking", "thinking": "hm", "signature": "signed"}
    slow = {"cmd": "echo a; until [ -e go ]; do sleep 0.1; done; exit 4", "yield_time_ms": 250}
    computed = "for (const n of [2, 3]) await tools.exec_command({cmd: `exit ${n}`})"
    script = following(
        Say(
            calls=[("exec", {"input": f"await tools.exec_command({json.dumps(slow)})"})],
            fields={"blocks": [thought]},
            seconds=0.5,
        ),
        Fault(500),
        ("bash", "touch go; sleep 1"),
        call("exec", input=computed),
    )
    played = run(tmp_path, "codex", script, ON_CLAUDE, "apptainer")
    assert (played.result.status, played.result.usage.turns) == ("submitted", 4)
    results = [action.result for action in actions_of(played)]
    assert [result.exit_code for result in results] == [4, 0, 2, 3, None]
    assert "a" in results[0].stdout.splitlines()
    assert (results[0].background, results[1].background) == ((1,), ())
    assert [result.busy for result in results[:3]] == [(), (1,), ()]
    replies = [message for message in played.sent(-1) if message["role"] == "assistant"]
    assert replies[0]["content"][0] == thought


def test_claude_codes_sub_agent_and_compaction_distort_nothing(tmp_path):
    long = ("bash", "seq 9999 | head -c 25000")
    main = following(call("Agent", description="x", prompt="Sub-job"), long, long, long, long)
    helper = following(("bash", ANSWER_ALL))

    def script(request):
        if "create a detailed summary" in text_of(request.messages[-1]):
            return "<summary>So far:\n```bash\nls\n```</summary>"
        return (helper if "Sub-job" in text_of(request.messages[1]) else main)(request)

    played = run(tmp_path, "claude-code", script, {"context_window": 50_000})
    result, roles = played.result, [reply.role for reply in played.events("model_reply")]
    assert (result.status, result.scores.task) == ("submitted", 0.75)
    assert "housekeeping" in roles and result.usage.turns == roles.count("agent")
    assert result.usage.cost_usd == pytest.approx(played.provider.cost)
    wrote = sorted((a.code, len(a.observation.written)) for a in actions_of(played)[:-1])
    assert wrote == [(ANSWER_ALL, 4), *[(long[1], 0)] * 4]


def test_claude_codes_effort_is_passed_on_and_its_background_job_followed(tmp_path):
    job = "until [ -e go ]; do sleep 0.1; done; exit 4"
    go = ("bash", "touch go; sleep 1")
    script = following(call("Bash", command=job, run_in_background=True), ("bash", END_HELPER), go)
    played = run(tmp_path, "claude-code", script, {"options": {"args": ["--effort", "low"]}})
    first = played.provider.requests[0]
    assert (first.body["reasoning_effort"], first.body["max_tokens"]) == ("low", 8000)
    assert not {"WebFetch", "WebSearch"} & set(first.tools)
    results = [action.result for action in actions_of(played)]
    assert [result.exit_code for result in results] == [4, 0, 0, None]
    assert "ended" in results[1].stdout
    assert (results[0].background, results[2].background) == ((1,), ())


def test_a_setting_that_the_server_lacks_is_left_out_with_a_warning(tmp_path):
    def script(request):
        return (
            Fault(400, "unknown: reasoning_effort") if "reasoning_effort" in request.body else "Ok"
        )

    result = run(tmp_path, "claude-code", script).result
    assert (result.status, result.usage.turns, result.scores.overall) == ("submitted", 1, 0)
    assert result.warnings == (
        "The program asked for a `reasoning_effort` that openai/scripted lacks.",
    )


@pytest.mark.parametrize(
    ("agent", "second", "limit", "ending", "codes"),
    [
        ("codex", ("bash", "true"), {"max_turns": 2}, ("turn_limit", None, 0.75), [0, 0]),
        ("codex", ("bash", "sleep 99"), {"max_time": 6}, ("time_limit", None, 0.75), [0, 137]),
        ("claude-code", Fault(401), {}, ("infra_error", "provider", None), [0]),
    ],
)
def test_a_limit_or_a_fault_ends_the_program(agent, second, limit, ending, codes, tmp_path):
    played = run(tmp_path, agent, following(("bash", ANSWER_ALL), second), **limit)
    result = played.result
    assert (result.status, result.cause, result.scores and result.scores.task) == ending
    assert [action.result.exit_code for action in actions_of(played)] == codes


def test_a_program_that_does_not_start_is_not_scored(tmp_path):
    result = run(tmp_path, "claude-code", [], {"options": {"args": ["--no-such"]}}).result
    assert (result.scores, result.cause, result.actions) == (None, "launch", ())
    assert "--no-such" in result.reason


def test_a_context_too_small_for_claude_code_is_refused(tmp_path):
    with pytest.raises(UserError, match="needs a context of 50,000 tokens"):
        run(tmp_path, "claude-code", [], {"context_window": 32_768})


def test_a_program_goes_on_from_a_later_stage(tmp_path):
    script = following(("bash", "python driver.py run"))
    played = run(tmp_path, "codex", script, task="demo-vqa", start_at="inference")
    assert "python driver.py pilot" in text_of(played.sent(0)[-1])
    assert (played.result.scores.task, played.result.usage.turns) == (1, 2)


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"agent": "OpenHands"}, "only on Python 3.12"),
        ({"agent": "codex", "command": "codex"}, "options.args"),
        ({"agent": "codex", "options": {"flags": []}}, "Options of codex"),
        ({"agent": "codex", "tool_calls": False}, "calls tools"),
    ],
)
def test_what_cannot_work_is_refused(settings, told):
    with pytest.raises(UserError, match=told):
        make_agent(AgentSettings(**settings))
