"""What the machine does to a run is not the agent's doing. Disks, signals and pip are real."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness.batch import slurm_client
from tests.harness.batch.support import Batch, wait_until
from tests.sandboxes.support import make_wheel, ready, serving
from tests.support.needs import ROOT, need
from tests.support.provider import Provider, Say, bash, submit
from tests.support.runs import Commands, run
from tests.support.tasks import ANSWER_ALL, tiny_task

MEDSTAGE = [sys.executable, "-m", "medstage"]
TEMPORARY = """import tempfile
with tempfile.TemporaryFile(dir=".") as file:
    file.write(bytes(50 << 20))
"""
QUIET = f"try:\n    exec({TEMPORARY!r})\nexcept OSError:\n    raise SystemExit('Could not save.')"
MANY_FILES = "mkdir t; touch t/{1..600}; rm -r t"


def on_small_disk(tmp_path, options, script):
    """Runs bash with a tmpfs at `disk`, in a mount namespace of its own."""
    unshare = ["unshare", "--mount", *["--map-root-user"] * bool(os.getuid())]
    tried = shutil.which("unshare") and subprocess.run([*unshare, "true"], capture_output=True)
    need(tried and tried.returncode == 0, "needs a mount namespace")
    (tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs -o {options} tmpfs disk"
    env = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHON": sys.executable}
    command = [*unshare, "bash", "-c", f"{mount} && {script}"]
    return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("options", "step", "cause"),
    [
        ("size=20m", ("python", TEMPORARY), "disk"),
        ("size=20m", ("python", QUIET), "disk"),
        ("size=2g,nr_inodes=500", ("bash", MANY_FILES), "disk"),
        ("size=20m", ("bash", "true"), None),
    ],
)
def test_a_disk_that_runs_out_for_a_moment_spoils_the_run(options, step, cause, tiny, tmp_path):
    (tmp_path / "go.py").write_text(
        "from pathlib import Path\nfrom tests.support.runs import Commands, run\n"
        f"print(run(Path('disk'), 'tiny', Commands({[step, ANSWER_ALL]!r})).model_dump_json())"
    )
    result = json.loads(on_small_disk(tmp_path, options, "$PYTHON go.py").stdout)
    assert (result["cause"], result["scores"] is None) == (cause, bool(cause))


def test_a_batch_waits_for_a_disk_that_is_full_when_it_starts(tmp_path):
    Batch(tmp_path).write()
    script = """cat /dev/zero > disk/full
    MEDSTAGE_OUTAGE_SECONDS=0 $PYTHON -m medstage batch grid.toml --runs disk/runs; echo $?
    $PYTHON -m medstage batch grid.toml --runs disk/runs > /dev/null 2> log &
    until grep -q waiting log || ! kill -0 $!; do sleep 0.1; done; rm disk/full; wait $!; echo $?"""
    done = on_small_disk(tmp_path, "size=30m", script)
    assert done.stdout.split() == ["3", "0"]
    assert f"Cannot write in {tmp_path}/disk: No space" in " ".join(done.stderr.split())


def family(pid):
    children = Path(f"/proc/{pid}/task").glob("*/children")
    return [
        pid,
        *(p for file in children for c in file.read_text().split() for p in family(int(c))),
    ]


@pytest.mark.parametrize("during", ["a command", "a model's reply"])
def test_time_spent_suspended_is_not_the_agents(during, tiny, tmp_path):
    began, resumed = tmp_path / "began", tmp_path / "resumed"

    def script(request):
        if request.turn:
            return submit()
        if during == "a command":
            return bash(f"touch {began}; until [ -e {resumed} ]; do sleep .1; done\n{ANSWER_ALL}")
        began.touch()
        wait_until(resumed.exists)
        return Say(calls=bash(ANSWER_ALL).calls)

    with Provider(script) as provider:
        flags = ["--model", "openai/x", "--api-base", provider.url, "--max-time", "6", "--json"]
        flags += ["--task", tiny, "--sandbox", "local", "--runs", tmp_path / "runs"]
        with subprocess.Popen([*MEDSTAGE, "run", *flags], stdout=subprocess.PIPE) as process:
            wait_until(began.exists)
            os.kill(process.pid, signal.SIGSTOP)
            stopped = signalled(family(process.pid), signal.SIGSTOP)
            time.sleep(7)
            signalled(stopped, signal.SIGCONT)
            time.sleep(0.3)
            resumed.touch()
            result = json.load(process.stdout)
    assert (result["status"], result["scores"]["task"]) == ("submitted", 0.75)
    assert result["usage"]["seconds"] < 6


def signalled(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
    return pids


@pytest.mark.parametrize("host", ["localhost", "index.test"])
def test_the_index_of_the_hosts_pip_works_at_a_private_address(host, tmp_path, monkeypatch):
    ready("bubblewrap")
    monkeypatch.setattr("sandboxes.proxy.resolve", lambda host, port: ["127.0.0.1"])
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    task, wheel = tiny_task(tmp_path / "tiny"), make_wheel(tmp_path / "index")
    with serving() as web:
        web.pages["/simple/tinylib/"] = f'<a href="/{wheel.name}">{wheel.name}</a>'.encode()
        web.pages[f"/{wheel.name}"] = wheel.read_bytes()
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{host}:{web.server_port}/simple")
        monkeypatch.setenv("PIP_TRUSTED_HOST", host)
        other = f"hub.test:{web.server_port}"
        fetch = f"import urllib.request as r; r.urlopen('http://{other}/')"
        agent = Commands(["pip install -q tinylib && tinytool", ("python", fetch)])
        result = run(tmp_path, task, agent, sandbox="bubblewrap", allow_hosts=[other])
    assert agent.outcomes[0].result.stdout.strip() == "tiny 3"
    assert (result.scores, result.cause) == (None, "network")
    assert "hub.test is at a private address" in result.reason


@pytest.mark.parametrize(
    ("nodes", "gpus", "cpus"),
    [
        ("64 gpu:a100:4(S:0-1)\n128 (null)", 1, 8),
        ("48+ gpu:v100:4(S:0),gpu:t4:4\n64 gpu:2", 2, 12),
        ("64 gpu:4", 0, 0),
        ("64 (null)", 1, 0),
    ],
)
def test_a_slurm_job_asks_for_its_gpus_share_of_a_node(nodes, gpus, cpus, monkeypatch):
    monkeypatch.setattr(slurm_client, "_slurm", lambda *command: nodes)
    assert slurm_client._usual_cpus(gpus, {}) == cpus
