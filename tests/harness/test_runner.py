import json
import os
import selectors
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness.agents.base import Agent
from harness.observe.observer import Observer
from harness.records.events import RunEnded, ToolCall
from harness.records.folders import load_result
from harness.records.trace import read_trace
from harness.runs.finish import finish
from harness.scoring.worker import Worker
from tests.support.runs import Commands, run
from tests.support.tasks import ANSWER_ALL, tiny_task


def test_a_run_folder_holds_the_record_the_trace_and_the_result(tmp_path, tiny):
    result = run(tmp_path, tiny, Commands([ANSWER_ALL]))
    folder = Path(result.run_dir)
    assert (result.status, result.scores.task, result.usage.turns) == ("submitted", 0.75, 2)
    assert result.scores.overall == pytest.approx((result.scores.agentic + 0.75) / 2)
    assert load_result(folder) == result
    record = json.loads((folder / "run.json").read_text())
    assert all((record["task"]["version"], record["brief_hash"], record["image_hash"]))
    assert [event.type for event in read_trace(folder / "trace.jsonl")] == [
        "message",
        *["tool_call", "tool_result", "observed"] * 2,
        *["observed", "run_ended", "submission"],
    ]


def test_at_the_turn_limit_what_exists_is_scored(tmp_path, tiny):
    result = run(tmp_path, tiny, Commands([ANSWER_ALL, "true", "rm -r outputs"]), max_turns=2)
    assert (result.status, result.usage.turns, result.scores.task) == ("turn_limit", 2, 0.75)


def test_the_time_limit_ends_a_command_and_the_run(tmp_path, tiny):
    result = run(tmp_path, tiny, Commands([ANSWER_ALL + "sleep 300", "true"]), max_time=3)
    assert (result.status, result.usage.turns, result.scores.task) == ("time_limit", 1, 0.75)


def test_a_command_timeout_is_told_and_the_run_goes_on(tmp_path, tiny):
    agent = Commands(["sleep 300", ANSWER_ALL])
    result = run(tmp_path, tiny, agent, command_timeout=3)
    assert "ran out of time" in agent.outcomes[0].text
    assert (result.status, result.scores.task) == ("submitted", 0.75)


def test_returning_without_a_submission_is_stopped(tmp_path, tiny):
    result = run(tmp_path, tiny, Commands([ANSWER_ALL], submit=False))
    assert (result.status, result.scores.task) == ("stopped", 0.75)
    assert "E5" in {error.code for error in result.errors}


def test_a_limit_stands_although_the_agent_catches_it(tmp_path, tiny):
    class Stubborn(Agent):
        def solve(self, run):
            for _ in range(5):
                try:
                    run.execute_code("bash", "true")
                except BaseException:
                    continue

    result = run(tmp_path, tiny, Stubborn(None), max_turns=2)
    assert (result.status, len(result.actions)) == ("turn_limit", 2)


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (ToolCall(tool="fly"), "no tool 'fly'"),
        (ToolCall(tool="execute_code", raw_arguments="{oops"), "not a JSON object"),
        (ToolCall(tool="execute_code", arguments={"language": "c", "code": "x"}), "`language`"),
        (ToolCall(tool="execute_code", arguments={"language": "bash", "code": 1}), "`code`"),
        (ToolCall(tool="view_image", arguments={"path": "/etc/passwd"}), "not in the workspace"),
        (ToolCall(tool="view_image", arguments={"path": "../run.json"}), "leads out"),
        (
            ToolCall(tool="view_image", arguments={"path": "$DATA_DIR/q0/question.json"}),
            "not a PNG",
        ),
        (ToolCall(tool="view_image", arguments={"path": "$DATA_DIR/q0/scan.png"}), "8 × 8"),
        (ToolCall(tool="execute_code", arguments={"language": "SH", "code": "echo hi"}), "hi"),
    ],
)
def test_what_a_call_is_told(tmp_path, tiny, call, told):
    seen = []

    class Caller(Agent):
        def solve(self, run):
            run._machinery.meter.begin_turn()
            seen.append(run._machinery.tools.call(call).text)

    assert run(tmp_path, tiny, Caller(None)).status == "stopped"
    assert told in seen[0]


def test_a_fault_of_ours_never_counts_against_the_agent(tmp_path, tiny, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("ours")

    monkeypatch.setattr("harness.observe.observer.Observer.collect", fail)
    result = run(tmp_path, tiny, Commands([ANSWER_ALL]))
    assert (result.status, result.scores, result.errors) == ("infra_error", None, ())


def test_the_workspace_cap_ends_the_writer_and_lets_the_agent_clean_up(tmp_path, tiny):
    fill = "for i in $(seq 600); do head -c 200000 /dev/urandom > big$i; sleep 0.05; done"
    agent = Commands([fill, "rm big*", ANSWER_ALL])
    result = run(tmp_path, tiny, agent, max_workspace="8m")
    assert [outcome.result.ended_by for outcome in agent.outcomes] == ["workspace", None, None]
    assert "cap on disk space" in agent.outcomes[0].text
    assert (result.status, result.scores.task) == ("submitted", 0.75)


def test_claiming_a_full_disk_does_not_void_a_run(tmp_path, tiny):
    result = run(tmp_path, tiny, Commands(["echo No space left on device; exit 1"]))
    assert (result.status, result.scores.task) == ("submitted", 0)


def test_pruning_spares_the_plan_and_what_is_scored(tmp_path, tiny):
    steps = f"""{ANSWER_ALL}
    mkdir plan; head -c 2000000 /dev/zero | tee bulky > plan/notes; echo small > small"""
    result = run(tmp_path, tiny, Commands([steps]), prune="1m")
    workspace = Path(result.run_dir, "workspace")
    assert {path.name for path in workspace.iterdir()} == {"outputs", "plan", "small"}
    assert (workspace / "plan/notes").exists()
    assert finish(Path(result.run_dir)).scores == result.scores


def test_a_run_whose_scoring_was_cut_off_is_scored_from_its_folder(tmp_path, tiny):
    result = run(tmp_path, tiny, Commands([ANSWER_ALL]))
    folder = Path(result.run_dir)
    (folder / "result.json").unlink()
    trace = (folder / "trace.jsonl").read_bytes()
    (folder / "trace.jsonl").write_bytes(trace[:-20])
    assert finish(folder) == result


def test_a_task_is_not_changed_by_an_agent_without_isolation(tmp_path, tiny):
    before = (tiny / "public/q0/question.json").read_text()
    run(tmp_path, tiny, Commands(['echo spoilt > "$DATA_DIR/q0/question.json"']))
    assert (tiny / "public/q0/question.json").read_text() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_run_cleanly(tmp_path, tiny, number):
    (tmp_path / "slow.py").write_text(
        "from medstage import Agent\n"
        "class Slow(Agent):\n"
        "    def solve(self, run): run.execute_code('bash', 'echo $$ > pid; exec sleep 300')\n"
    )
    flags = ["--task", tiny, "--agent", "slow.py:Slow", "--sandbox", "local", "--scratch", "s"]
    command = [sys.executable, "-m", "medstage", "run", *flags]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while not any(path.read_text() for path in tmp_path.glob("runs/*/workspace/pid")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    (folder,) = (tmp_path / "runs").iterdir()
    assert process.returncode == 130
    assert load_result(folder).status == "infra_error"
    assert any(isinstance(event, RunEnded) for event in read_trace(folder / "trace.jsonl"))
    assert not list(tmp_path.glob("s/*/runs/*"))
    with pytest.raises(ProcessLookupError):
        os.kill(int((folder / "workspace/pid").read_text()), 0)


def test_a_signal_during_a_check_leaves_no_answer_for_the_next_case(tmp_path, tiny, monkeypatch):
    """The agent has finished, so its run is scored; the signal still ends the program."""
    collect, select = Observer.collect, selectors.DefaultSelector.select

    def interrupt(*arguments):
        monkeypatch.setattr(selectors.DefaultSelector, "select", select)
        raise KeyboardInterrupt

    def last_look(observer, call, result):
        if call is None:
            monkeypatch.setattr(selectors.DefaultSelector, "select", interrupt)
            observer._examiner.check({"": ("q0", tmp_path, "nothing.json")})
        return collect(observer, call, result)

    monkeypatch.setattr(Observer, "collect", last_look)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "runs", tiny, Commands([ANSWER_ALL]))
    (folder,) = (tmp_path / "runs").iterdir()
    scores = load_result(folder).scores
    assert (scores.task, scores.s4) == (0.75, 1)


def test_a_check_that_fails_in_mid_run_does_not_end_it(tmp_path, tiny, monkeypatch):
    ask = Worker.ask

    def failing(worker, kind, *weight, **arguments):
        if arguments.get("relative") == "draft_q0.json":
            return ask(worker, kind)  # without its arguments, the child raises
        return ask(worker, kind, *weight, **arguments)

    monkeypatch.setattr(Worker, "ask", failing)
    result = run(tmp_path, tiny, Commands(["echo {} > draft_q0.json", ANSWER_ALL]))
    assert (result.status, result.scores.task) == ("submitted", 0.75)


def test_the_stages_before_the_start_use_up_no_limit_of_the_agents(tmp_path):
    few_turns = tiny_task(tmp_path / "turns", toml="[limits]\nmax_turns = 1")
    result = run(tmp_path, few_turns, Commands([ANSWER_ALL]), start_at="validate")
    assert (result.status, result.usage.turns, result.scores.task) == ("turn_limit", 1, 0.75)
    no_time = tiny_task(tmp_path / "time", toml="[limits]\nmax_time = 0.001")
    result = run(tmp_path, no_time, Commands([ANSWER_ALL]), start_at="validate", max_time=600)
    assert (result.status, result.scores) == ("infra_error", None)
    assert "baseline failed before validate" in result.reason
