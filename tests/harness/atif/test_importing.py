import json
import shutil
from pathlib import Path

import pytest

from harness.atif.exporting import export_run
from harness.atif.importing import Known, import_run
from harness.atif.replaying import replay_run
from harness.base.errors import UserError
from harness.records.events import ToolCall, ToolResult
from harness.records.trace import read_trace
from tests.support.cli import medstage, medstage_json
from tests.support.runs import run
from tracks.catalog.finding import find_task

SCRIPT = """\
import os, sys, json, numpy as np
weights = np.load(os.environ["MODELS_DIR"] + "/alder/weights.npz")
cases = sorted(os.listdir(os.environ["DATA_DIR"]))
for case in cases[: int(sys.argv[1])] if len(sys.argv) > 1 else cases:
    question = json.load(open(f"{os.environ['DATA_DIR']}/{case}/question.json"))
    os.makedirs(f"outputs/{case}", exist_ok=True)
    words = np.array([word in question["question"] for word in weights["words"]])
    answer = "yes" if words @ weights["w"] > 0 else "no"
    json.dump({"answer": answer}, open(f"outputs/{case}/answer.json", "w"))
"""


def step(tool, output="", **arguments):
    return {
        "source": "agent",
        "message": "",
        "tool_calls": [{"tool_call_id": "1", "function_name": tool, "arguments": arguments}],
        "observation": {"results": [{"source_call_id": "1", "content": output}]},
    }


def write(path, *steps, **more):
    numbered = [{"step_id": number, **each} for number, each in enumerate(steps, 1)]
    agent = {"name": "other", "version": "1", "model_name": "m"}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"agent": agent, "steps": numbered, **more}))
    return path


def events(result, kind):
    return [e for e in read_trace(Path(result.run_dir, "trace.jsonl")) if isinstance(e, kind)]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    original = run(folder, "demo-vqa", "baseline")
    export_run(Path(original.run_dir), folder / "run.atif.json")
    return original, folder / "run.atif.json"


def test_another_harnesss_run_gets_stage_tags(tmp_path):
    first = find_task("demo-vqa").case_ids[0]
    write(
        tmp_path / "job" / "trajectory.json",
        {"source": "user", "message": [{"type": "text", "text": "Answer the questions."}]},
        step("Write", file_path="plan/plan.md", content="# Plan\nUse alder."),
        step("Bash", "ok", command="pip install numpy"),
        step("Write", file_path="answer.py", content=SCRIPT),
        step("Bash", command="python answer.py 1"),
        step("Read", '{"answer": "yes"}', file_path=f"outputs/{first}/answer.json"),
        step("Bash", command="python answer.py"),
        step("finish"),
    )
    (tmp_path / "job" / "torn.atif.json").write_text("{")
    done = medstage_json("import", "job", "--task", "demo-vqa", cwd=tmp_path)
    (result,) = done["runs"]
    assert len(done["skipped"]) == 1
    assert (result["name"], result["evidence"]) == ("other (m)", "inferred")
    assert [action["stage"] for action in result["actions"]] == [
        *("plan", "setup", "validate", "validate", "validate", "inference", "submit")
    ]
    unknown = (result["scores"]["task"], result["scores"]["overall"], result["usage"]["cost_usd"])
    assert unknown == (None, None, None)
    assert "from code and output alone" in medstage("report", "runs", cwd=tmp_path).stdout


def test_our_export_comes_back_with_its_commands_outputs_and_labels(exported, tmp_path):
    original, path = exported
    outputs = Path(original.run_dir, "workspace/outputs")
    result = import_run(path, tmp_path, Known(find_task("demo-vqa"), outputs))
    assert (result.evidence, result.scripted, result.synthetic) == ("inferred", True, True)
    assert result.scores.task == original.scores.task > 0
    assert result.usage.turns == original.usage.turns
    for kind, fields in ((ToolCall, {"tool", "arguments"}), (ToolResult, {"exit_code", "stdout"})):
        before, after = (
            [e.model_dump(include=fields) for e in events(each, kind)]
            for each in (original, result)
        )
        assert before == after
    with pytest.raises(UserError, match="already, with outputs"):
        import_run(path, tmp_path, Known())


def test_an_output_that_links_to_its_reference_earns_nothing(exported, tmp_path):
    task = find_task("demo-vqa")
    shutil.copytree(task.root / "private", tmp_path / "outputs", copy_function=_link)
    result = import_run(exported[1], tmp_path / "runs", Known(task, tmp_path / "outputs"))
    assert result.scores.task == 0


def _link(source, target):
    Path(target).symlink_to(source)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_same_trajectory_however_saved_is_one_run(tmp_path, encoding):
    path = write(tmp_path / "t.json", step("bash", command="ls"))
    first = import_run(path, tmp_path / "runs", Known())
    text = json.dumps(json.loads(path.read_text()), indent=4).replace("\n", "\r\n")
    path.write_bytes(text.encode(encoding))
    assert import_run(path, tmp_path / "runs", Known()) == first
    assert list((tmp_path / "runs").iterdir()) == [Path(first.run_dir)]


def test_time_cost_code_blocks_and_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "sk-made-up-key")
    reply = {"source": "agent", "message": "Look:\n```bash\nenv\n```"}
    seen = {"results": [{"content": "<returncode>3</returncode> sk-made-up-key"}]}
    path = write(
        tmp_path / "t.json",
        {**reply, "timestamp": "2026-01-01T10:00:00Z", "observation": seen},
        {"source": "agent", "message": "Done.", "timestamp": "2026-01-01T11:01:30+01:00"},
        final_metrics={"total_cost_usd": 1.25},
    )
    result = import_run(path, tmp_path / "runs", Known())
    assert (result.usage.seconds, result.usage.cost_usd, result.usage.turns) == (90, 1.25, 2)
    (outcome,) = events(result, ToolResult)
    assert outcome.exit_code == 3 and "sk-made-up-key" not in outcome.model_dump_json()


def test_a_command_that_outlives_its_yield_is_one_action_with_its_true_end(tmp_path):
    running = "Wall time: 10 seconds\nProcess running with session ID 7\nOutput:\na\n"
    ended = "Wall time: 2 seconds\nProcess exited with code 4\nOutput:\nb\n"
    path = write(
        tmp_path / "t.json",
        step("update_plan", plan=[]),
        step("exec_command", running, cmd="python run.py"),
        step("write_stdin", ended, session_id=7),
    )
    result = import_run(path, tmp_path / "runs", Known())
    (call,), last = events(result, ToolCall), events(result, ToolResult)[-1]
    assert (last.action, last.exit_code, last.stdout) == (call.action, 4, "a\nb\n")
    assert call.original[0].model_dump() == {
        "tool": "exec_command",
        "arguments": {"cmd": "python run.py"},
    }


@pytest.mark.parametrize(
    ("steps", "more", "message"),
    [
        ((), {}, "`steps`"),
        (({"source": "tool"},), {}, "`steps.0.source`"),
        ((step("bash", command="ls"),), {"schema_version": "ATIF-v2.0"}, "not a version 1"),
        ((step("click", x=1),), {}, "its tools are .'click'."),
    ],
)
def test_what_cannot_be_read_is_refused_and_leaves_nothing(tmp_path, steps, more, message):
    with pytest.raises(UserError, match=f"t.json .*{message}"):
        import_run(write(tmp_path / "t.json", *steps, **more), tmp_path / "runs", Known())
    assert not (tmp_path / "runs").exists()


def test_a_replay_is_observed_and_scored_as_the_run_was(exported, tmp_path):
    original, path = exported
    options = ("--replay", "--task", "demo-vqa", "--sandbox", "local")
    (result,) = medstage_json("import", path, *options, cwd=tmp_path)["runs"]
    assert (result["evidence"], result["name"]) == ("events", "baseline, replayed")
    assert result["scores"] == original.scores.model_dump()
    assert [one["stage"] for one in result["actions"]] == [one.stage for one in original.actions]


def test_a_replay_says_when_a_call_ends_otherwise(tmp_path):
    path = write(tmp_path / "t.json", step("Bash", "fine", command="cat gone.txt"))
    with pytest.raises(UserError, match="Give --task"):
        replay_run(path, tmp_path, Known())
    result = replay_run(path, tmp_path, Known(find_task("demo-vqa")), "local")
    assert "1 of 1 calls ended otherwise" in result.warnings[-1]
    assert (result.status, result.model) == ("submitted", "m")
