"""A run that the caller drives, and what a plug-in can do with the public names alone."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import medstage
from tests.sandboxes.support import ready
from tests.support.needs import ROOT
from tests.support.provider import Provider, call, submit
from tests.support.tasks import ANSWER_ALL

PICTURE = "/data/q0/scan.png"


@pytest.fixture
def opened(tiny, tmp_path):
    def open_(**settings):
        return medstage.episode(tiny, **{"sandbox": "local", "runs": tmp_path / "runs", **settings})

    return open_


def bash(episode, code):
    return episode.step("execute_code", {"language": "bash", "code": code})


def test_an_episode_is_stepped_and_scored(opened):
    with opened(name="mine") as episode:
        assert "outputs/<case>/answer.json" in episode.brief
        names = [tool["function"]["name"] for tool in episode.tools]
        assert names == ["execute_code", "view_image", "submit_results"]
        assert bash(episode, "ls $DATA_DIR") == medstage.Step(
            "exit_code: 0\nstdout:\nq0\nq1\nq2\nq3\n", (), False
        )
        assert episode.step("view_image", {"path": PICTURE}).images[0].startswith("data:image/png")
        episode.step("execute_code", json.dumps({"language": "bash", "code": ANSWER_ALL}))
        with pytest.raises(RuntimeError, match="once it is closed"):
            episode.result  # noqa: B018
        assert episode.step("submit_results", {}).done and bash(episode, "rm -r outputs").done
    result = episode.result
    assert (result.status, result.scores.task, result.usage.turns) == ("submitted", 0.75, 4)
    assert (result.name, result.outside_sandbox, result.usage.cost_usd) == ("mine", True, None)
    assert episode.close() == result == medstage.load_runs(result.run_dir)[0]


def test_a_bad_call_comes_back_as_text(opened):
    calls = [("shell", {}), ("execute_code", "{"), ("execute_code", [1]), ("view_image", None)]
    calls += [("execute_code", {"language": "bash", "code": object()})]
    with opened() as episode:
        steps = [episode.step(*bad) for bad in calls]
    assert all(step.text.startswith("Error: ") and not step.done for step in steps)
    assert (episode.result.status, episode.result.scores.overall) == ("stopped", 0)


def test_the_last_turn_that_is_allowed_is_done(opened):
    with opened(max_turns=2) as episode:
        assert [bash(episode, ANSWER_ALL).done for _ in range(3)] == [False, True, True]
    assert (episode.result.status, episode.result.usage.turns) == ("turn_limit", 2)


def test_jobs_end_at_the_time_limit_while_the_driver_idles(opened, monkeypatch):
    monkeypatch.setattr("harness.runs.runner._GRACE_SECONDS", 0)
    with opened(max_time=3) as episode:
        bash(episode, f"(sleep 4; {ANSWER_ALL}) > /dev/null 2>&1 &")
        time.sleep(5)
        assert episode.done
    assert (episode.result.status, episode.result.scores.task) == ("time_limit", 0)


def test_a_driver_that_crashes_leaves_no_score(opened):
    with pytest.raises(ConnectionError), opened() as episode:
        raise ConnectionError("the trainer's own server")
    assert (episode.result.scores, episode.result.cause) == (None, "interrupted")


def test_a_later_start_is_told_in_the_brief(tmp_path):
    with medstage.episode("demo-vqa", start_at="submit", sandbox="local", runs=tmp_path) as episode:
        assert "Go on from Submit" in episode.brief and "driver.py run" in episode.brief
        bash(episode, "ls outputs")
        episode.step("submit_results")
    assert (episode.result.scores.s3, episode.result.scores.s5) == (None, 1)


def held():
    """This process's children, threads and descriptors, among which are its watches."""
    tasks = Path("/proc/self/task")
    children = {pid for file in tasks.glob("*/children") for pid in file.read_text().split()}
    return children, set(threading.enumerate()), len(list(Path("/proc/self/fd").iterdir()))


def test_thirty_two_episodes_at_once_give_what_each_gives_alone(opened):
    ready("bubblewrap")
    everyone = threading.Barrier(32)

    def play(number, together=True):
        code = ANSWER_ALL.replace("yes", ("yes", "no")[number % 2])
        with opened(sandbox="bubblewrap") as episode:
            if together:
                everyone.wait(500)
            for step in ("cat $DATA_DIR/q0/*.json", code, "cat outputs/*/*"):
                bash(episode, step)
            episode.step("submit_results")
        result = episode.result
        return result.scores, result.actions, result.errors, result.evidence

    alone = [play(number, together=False) for number in range(2)]
    children, threads, descriptors = held()
    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(play, range(32))) == alone * 16
    assert [scores.task for scores, *_ in alone] == [0.75, 0.25]
    after = held()
    assert after[0] <= children and after[1] <= threads and after[2] <= descriptors


def test_a_run_with_a_model_patches_no_library(tiny, tmp_path):
    code = """import sys, httpx, medstage
def attributes():
    return [dict(vars(kind)) for kind in (httpx.Client, httpx.HTTPTransport, httpx.Response)]
before = attributes()
result = medstage.run(sys.argv[1], model="openai/x", api_base=sys.argv[2], sandbox="local")
assert result.status == "submitted" and attributes() == before"""
    with Provider([submit()]) as provider:
        subprocess.run([sys.executable, "-c", code, tiny, provider.url], cwd=tmp_path, check=True)


class WithATool(medstage.Agent):
    def solve(self, run):
        assert run.view_image(PICTURE).image_url.startswith("data:image/png")
        answer = medstage.Tool(
            "answer_all",
            "Give every case one answer.",
            {"answer": {"type": "string"}},
            lambda answer: run.execute_code("bash", ANSWER_ALL.replace("yes", answer)).text,
        )
        run.chat(tools=[answer, "submit_results"]).work()


def test_an_agent_adds_a_tool_and_uses_the_shared_loop(tiny, tmp_path):
    script = [call("answer_all", reply="no"), "Hm.", call("answer_all", answer="no"), submit()]
    with Provider(script) as provider:
        settings = provider.settings(sandbox="local", runs=tmp_path)
        result = medstage.run(tiny, agent=WithATool, **settings)
    assert (result.status, result.scores.task) == ("submitted", 0.25)
    assert provider.requests[0].tools == ["submit_results", "answer_all"]
    assert provider.requests[1].messages[-1]["content"] == "Error: answer_all takes answer."


PLUG_IN = """import json, sys, medstage

def plant(task, random):
    for case in task.case_ids:
        (task.root / "private" / case / "answer.json").write_text('{"answer": "no"}')
    return task.case_ids

PROBE = medstage.Probe("Every answer is no.", plant, lambda case, output: True)

class Plain(medstage.ProcessSandbox):
    name, isolated = "plain", False
    unavailable = classmethod(lambda cls: None)
    unenforced = classmethod(lambda cls: {})
    ensure_image = classmethod(lambda cls, image, progress: medstage.Image("host", "1"))

    def command(self):
        assert any(bind.writable for bind in self.binds)
        return ["env", sys.executable, *self.server_arguments()]
"""


def test_a_package_adds_a_backend_and_a_probe_for_a_built_in_track(tiny, tmp_path):
    (tmp_path / "lab-1.dist-info").mkdir()
    (tmp_path / "lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    points = "[medstage.probes]\nvqa.all-no = lab:PROBE\n[medstage.sandboxes]\nplain = lab:Plain\n"
    (tmp_path / "lab-1.dist-info/entry_points.txt").write_text(points)
    (tmp_path / "lab.py").write_text(PLUG_IN)
    flags = ["--task", tiny, "--sandbox", "plain", "--probe", "all-no", "--command", ANSWER_ALL]
    done = subprocess.run(
        [sys.executable, "-m", "medstage", "run", "--json", *flags],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT}"},
        stdout=subprocess.PIPE,
    )
    result = json.loads(done.stdout)
    assert (result["sandbox"], result["status"], result["scores"]["task"]) == (
        "plain",
        "submitted",
        0,
    )
    assert (result["probe"]["name"], result["probe"]["caught"]) == ("all-no", False)
