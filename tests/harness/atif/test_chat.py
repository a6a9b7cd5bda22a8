"""The export for fine-tuning, held against the very requests that the provider received."""

import json
import shutil
from pathlib import Path

import pytest

import medstage as api
from harness.atif.chat import Wanted, chat_file
from harness.atif.exporting import trajectory
from tests.harness.agents import test_programs as programs
from tests.support.cli import medstage, medstage_json
from tests.support.model_runs import play
from tests.support.programs import following
from tests.support.provider import Say, bash, call, problem_with, submit
from tests.support.runs import run
from tests.support.strict.journey import DESIGNS, WINDOW, journey
from tests.support.tasks import ANSWER_ALL, tiny_task


def exported(result, out, **wanted):
    with chat_file(out, Wanted(**wanted)) as file:
        file.add(Path(result.run_dir))
    return [json.loads(line) for line in (out / "chat.jsonl").read_text().splitlines()]


def gist(message):
    """All that a model reads of a message. Text in parts reads as the same text in one."""
    content = message.get("content") or ""
    if isinstance(content, list) and all("text" in part for part in content):
        content = "\n\n".join(part["text"] for part in content)
    calls = [(c["id"], *c["function"].values()) for c in message.get("tool_calls") or ()]
    return message["role"], content, message.get("tool_call_id"), [sorted(c) for c in calls]


def asked(lines):
    """The request behind each reply that the export trains on."""
    return sorted(
        json.dumps([[*map(gist, line["messages"][:at])], line.get("tools")], sort_keys=True)
        for line in lines
        for at, message in enumerate(line["messages"])
        if message["role"] == "assistant" and message.get("weight", 1)
    )


def received(requests):
    return sorted(
        json.dumps([[*map(gist, r.messages)], r.body.get("tools")], sort_keys=True)
        for r in requests
    )


@pytest.mark.parametrize("design", DESIGNS)
def test_each_design_through_pictures_and_compaction(tmp_path, design):
    played = play(tmp_path, journey, {"agent": design, "vision": True, "context_window": WINDOW})
    lines = exported(played.result, tmp_path)
    assert played.events("compaction") and "data:image/png;base64,iVBOR" in json.dumps(lines)
    assert asked(lines) == received(played.provider.requests)
    assert all(line["messages"][-1]["role"] == "assistant" for line in lines)
    assert len(lines) < len(played.provider.requests) / 2


def test_a_model_that_writes_fenced_blocks(tmp_path):
    script = ["```bash\nls\n```", "Hm.", f"```bash{ANSWER_ALL}```", "```submit_results\n```"]
    played = play(tmp_path, script, {"tool_calls": False})
    (line,) = exported(played.result, tmp_path)
    assert asked([line]) == received(played.provider.requests) and "tools" not in line
    assert [m["content"] for m in line["messages"] if m["role"] == "assistant"] == script
    sources = [step["source"] for step in trajectory(Path(played.result.run_dir))["steps"]]
    assert sources[:3] == ["system", "user", "agent"]


@pytest.mark.parametrize(
    "agent",
    [
        "claude-code",
        *(
            pytest.param(n, marks=pytest.mark.llm)
            for n in ("codex", "gemini-cli", "mini-swe-agent")
        ),
    ],
)
def test_an_agent_program(tmp_path, agent):
    view = [("view", "a.png")] * (agent != "mini-swe-agent")
    steps = [[("bash", "cp $DATA_DIR/q0/scan.png a.png"), ("bash", ANSWER_ALL)], *view]
    played = programs.run(tmp_path, agent, following(*steps))
    lines = exported(played.result, tmp_path)
    assert asked(lines) == received(r for r in played.provider.requests if r.tools)
    assert len(lines) == 1


def test_a_faulty_reply_is_context_and_a_key_is_hidden(tmp_path, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "sk-0123456789")
    thought = Say("sk-0123456789", bash("true").calls, fields={"reasoning_content": "Because."})
    script = [thought, Say(calls=[("execute_code", "{")]), call("view_image", path="a"), submit()]
    result = play(tmp_path, script, {"vision": True}).result
    (line,) = exported(result, tmp_path)
    replies = [m for m in line["messages"] if m["role"] == "assistant"]
    assert [m.get("weight") for m in replies] == [None, 0, None, None]
    assert replies[0]["content"] == "[hidden]" and "reasoning_content" not in replies[0]
    first, second = exported(result, tmp_path, trl=True)
    assert [len(one["completion"]) for one in (first, second)] == [1, 3]
    (reply,) = first["completion"]
    assert reply["tool_calls"][0]["function"]["arguments"] == {"language": "bash", "code": "true"}
    assert reply["reasoning_content"] == "Because."


@pytest.mark.parametrize("tool_calls", [True, False])
def test_a_run_that_kept_no_requests_is_rebuilt_from_its_trace(tmp_path, tool_calls):
    native = [Say("Two.", bash("ls").calls * 2), "Hm.", submit()]
    script = native if tool_calls else ["```bash\nls\n```", "Hm.", "```submit_results\n```"]
    played = play(tmp_path, script, {"tool_calls": tool_calls})
    Path(played.result.run_dir, "conversations.jsonl").unlink()
    assert asked(exported(played.result, tmp_path)) == received(played.provider.requests)


def test_an_outside_drivers_actions_make_a_conversation(tiny, tmp_path):
    with api.episode(tiny, sandbox="local", runs=tmp_path / "runs") as episode:
        shown = episode.step("view_image", {"path": "/data/q0/scan.png"})
        episode.step("submit_results")
    (line,) = exported(episode.result, tmp_path)
    brief, _, answer, picture, _ = line["messages"]
    assert (brief["content"], answer["content"]) == (episode.brief, shown.text)
    assert picture["content"][1]["image_url"]["url"] == shown.images[0]
    assert line["tools"] == episode.tools and not problem_with(line["messages"][:-1])
    (line,) = exported(episode.result, tmp_path, trl=True)
    assert line["completion"][2]["content"][1] == {"type": "image"}
    assert Path(*line["image_files"]).read_bytes().startswith(b"\x89PNG")


def test_filters_and_the_runs_that_stay_out(tmp_path):
    runs, out = tmp_path / "runs", tmp_path / "out"
    good = run(runs, "demo-vqa", "baseline")
    run(runs, "demo-vqa", "noop")
    run(runs, tiny_task(tmp_path / "t", toml="restricted = true"), "noop")
    damaged = shutil.copytree(good.run_dir, runs / "torn", symlinks=True)
    (damaged / "conversations.jsonl").write_text('{"role": "agent"}\n')
    everything = medstage_json("export", runs, "--format", "chat", "--out", out)
    assert (everything["conversations"], everything["scripted"]) == (2, 2)
    reasons = " ".join(skipped["reason"] for skipped in everything["skipped"])
    assert "is restricted" in reasons and "line 1, is damaged" in reasons

    filters = ["--format", "chat", "--out", out, "--stage", "Validate"]
    medstage("export", runs, *filters, "--min", "task=0.5", "--min", "S3=1")
    line = json.loads((out / "chat.jsonl").read_text())
    trained = [m for m in line["messages"] if m["role"] == "assistant" and "weight" not in m]
    codes = [json.loads(m["tool_calls"][0]["function"]["arguments"])["code"] for m in trained]
    assert codes == ["python driver.py pilot", "python driver.py review"]
    assert json.loads((out / "chat.sources.jsonl").read_text())["run"] == good.run_dir

    assert "meets the filters" in medstage("export", runs, *filters, "--role", "x", status=2).stderr
    assert json.loads((out / "chat.jsonl").read_text()) == line
