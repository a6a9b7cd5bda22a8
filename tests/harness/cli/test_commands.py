import shlex
import subprocess
import sys

import pytest

from tests.support.cli import medstage, medstage_json
from tests.support.tasks import tiny_task

CONTRACT = {
    *("format", "run_dir", "task", "track", "tier", "agent", "model", "sandbox", "status"),
    *("evidence", "judged", "scores", "criteria", "errors", "actions", "usage"),
}
NO_ENGINE = {"PATH": "/nonexistent", "DOCKER_HOST": "unix:///nonexistent/docker.sock"}


def test_run_show_and_score_agree(tmp_path):
    result = medstage_json("run", "--track", "VQA", "--sandbox", "local", cwd=tmp_path)
    assert set(result) >= CONTRACT
    assert (result["agent"], result["model"], result["usage"]["cost_usd"]) == ("baseline", None, 0)
    assert medstage_json("show", "runs", cwd=tmp_path) == result
    shown = medstage("show", result["run_dir"]).stdout
    assert "baseline (scripted) on demo-vqa (synthetic), lite" in shown
    assert "s3.pilot" in shown
    assert "# Your task" in medstage("show", result["run_dir"], "--turn", 0).stdout
    scored = medstage_json("score", "demo-vqa", f"{result['run_dir']}/workspace/outputs")
    assert scored["task_score"] == result["scores"]["task"]
    assert {case["status"] for case in scored["cases"].values()} == {"ok"}


def test_a_bad_run_still_exits_0_with_a_scorecard(tmp_path, tiny):
    done = medstage("run", "--task", tiny, "--agent", "noop", "--sandbox", "local", cwd=tmp_path)
    assert "Overall 0.0" in done.stdout
    assert "turn   1" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "told"),
    [
        (["--track", "segmentaton"], 2, "Choose one of: classification,"),
        (["--task", "msd-hipocampus"], 2, "Did you mean msd-hippocampus?"),
        (["--task", "msd-hippocampus"], 2, "medstage prepare msd-hippocampus --source"),
        ([], 2, "Give --track or --task"),
        (["--task", "tiny", "--track", "report"], 2, "tiny is a vqa task"),
        (["--task", "tiny", "--tier", "pro"], 2, "'lite' or 'standard'"),
        (["--task", "tiny", "--max-turns", "0"], 2, "`max_turns`"),
        (["--task", "tiny", "--set", "temprature=0"], 2, "temprature` is not a known key"),
        (["--task", "tiny", "--agent", "wizard"], 2, "baseline"),
        (["--task", "tiny", "--sandbox", "jail"], 2, "bubblewrap"),
        (["--task", "bad"], 2, "task.toml: `limits.max_turn` is not a known key"),
        (["--task", "tiny", "--model", "openai/gpt-4o"], 2, "OPENAI_API_KEY"),
        (["--task", "tiny", "--sandbox", "docker"], 3, "Docker"),
        (["--task", "tiny", "--model", "openai/m", "--api-base", "http://127.0.0.1:9"], 3, "local"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_runs(tmp_path, tiny, arguments, status, told):
    tiny_task(tmp_path / "bad", toml="[limits]\nmax_turn = 3")
    env = {**NO_ENGINE, "OPENAI_API_KEY": None}
    done = medstage("run", *arguments, "--json", cwd=tmp_path, env=env, status=status)
    assert told in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert not (tmp_path / "runs").exists()


def test_tasks_tells_which_are_ready(tmp_path):
    tiny_task(tmp_path / "tasks/mine")
    rows = {row["id"]: row for row in medstage_json("tasks", cwd=tmp_path)}
    assert [rows[name]["ready"] for name in ("mine", "demo-vqa", "bccd")] == [True, True, False]
    assert sum(row["paper"] for row in rows.values()) == 24
    assert "Access" in medstage("tasks", "bccd", cwd=tmp_path).stdout


def test_doctor_gives_a_remedy_for_each_absent_engine():
    found = medstage_json("doctor", env=NO_ENGINE)
    assert found["auto"] == "local"
    assert all(found["sandboxes"][name]["unavailable"] for name in ("docker", "bubblewrap"))
    assert "network" in found["sandboxes"]["local"]["unenforced"]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "medstage", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"litellm", "numpy", "pydantic", "docker", "jinja2"}


@pytest.mark.parametrize(
    ("arguments", "env", "told"),
    [
        (["--runs", "file/runs"], {}, "Choose another --runs"),
        (["--scratch", "file/scratch"], {}, "Choose another --scratch"),
        (["--model-cache", "."], {}, "holds the task's references"),
        (["--task", "demo-vqa"], {"MEDSTAGE_CACHE": "file/cache"}, "Set MEDSTAGE_CACHE"),
    ],
)
def test_a_folder_that_cannot_serve_is_named_with_its_remedy(tmp_path, tiny, arguments, env, told):
    (tmp_path / "file").touch()
    flags = ("--task", tiny, "--sandbox", "local", *arguments)
    done = medstage("run", *flags, cwd=tmp_path, env=env, status=2)
    assert (told in done.stderr, done.stderr.count("\n")) == (True, 1)
    assert not (tmp_path / "runs").exists()


def test_a_run_that_cannot_be_scored_says_how_to_score_it_later(tmp_path, tiny):
    (tmp_path / "mishap.py").write_text(
        "from medstage import Agent\n"
        "class Mishap(Agent):\n"
        "    def solve(self, run): open('tiny/private/q0/answer.json', 'w').close()\n"
    )
    flags = ("--task", tiny, "--sandbox", "local", "--agent", "mishap.py:Mishap")
    done = medstage("run", *flags, "--runs", "my runs", cwd=tmp_path, status=2)
    (tiny / "private/q0/answer.json").write_text('{"answer": "yes"}')
    command = shlex.split(done.stderr.rpartition("To score it: medstage ")[2])
    assert "Rescored 1 run:" in medstage(*command, cwd=tmp_path).stdout
    shown = medstage("show", "my runs", cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"})
    assert "Overall 0.0" in shown.stdout
