"""Runs on GPUs, with a stand-in for the driver."""

import dataclasses
import json
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import medstage
from harness.machine.gpus import lease_gpus, wait_for_gpus
from tests.sandboxes.support import ready
from tests.support import cli, fake_gpus
from tests.support.runs import Commands, run
from tests.support.tasks import ANSWER_ALL, tiny_task

CUDA_FAILS = "echo 'RuntimeError: CUDA error: unknown error' >&2; exit 1"


@pytest.fixture
def driver(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # leases of this test alone
    monkeypatch.setattr("tempfile.tempdir", None)
    return fake_gpus.install(tmp_path / "driver", monkeypatch)


@pytest.fixture
def task(tmp_path):
    return tiny_task(tmp_path / "tiny", toml="[sandbox]\ngpus = 1")


def test_a_single_run_takes_a_device_that_no_other_run_holds(driver, task, tmp_path):
    settings = {"agent": "noop", "sandbox": "local", "runs": tmp_path / "runs"}
    flags = [word for name, value in settings.items() for word in (f"--{name}", value)]
    with lease_gpus(["0"], 1):
        from_python = medstage.run(task, **settings).run_dir
        from_shell = cli.medstage_json("run", "--task", task, *flags)["run_dir"]
    for folder in (from_python, from_shell):
        assert json.loads(Path(folder, "run.json").read_text())["gpus"] == ["1"]


def test_a_run_says_once_that_it_waits_and_starts_when_a_device_is_free(driver):
    held, told = threading.Event(), []

    def hold():
        with lease_gpus(["0"], 1):
            held.set()
            while not told:
                time.sleep(0.01)

    threading.Thread(target=hold).start()
    held.wait()
    with wait_for_gpus(["0"], 1, told.append) as leased:
        assert leased == ("0",)
    assert told == ["Waiting for a GPU that no other run of yours holds."]


def test_a_sandbox_without_cuda_is_no_fault_of_the_agent(driver, task, tmp_path):
    ready("apptainer")  # its --nv finds a driver through the system's list alone
    agent = Commands([ANSWER_ALL])
    result = run(tmp_path, task, agent, sandbox="apptainer")
    assert (result.status, result.scores, agent.outcomes) == ("infra_error", None, [])
    assert "CUDA fails in the apptainer sandbox" in result.reason


def test_a_device_that_fails_during_a_run_is_no_fault_of_the_agent(driver, task, tmp_path):
    result = run(tmp_path, task, Commands([f"touch {driver}/broken; {CUDA_FAILS}", ANSWER_ALL]))
    assert (result.status, result.scores) == ("infra_error", None)
    assert "CUDA fails on this machine: the driver gives error 999" in result.reason
    assert result.cause == "gpu"


class LosesItsGpu(Commands):
    """Its sandbox loses the device once `lost` exists in its workspace. The host keeps it."""

    @contextmanager
    def _equip(self, spec):
        yield dataclasses.replace(spec, env={"FAKE_GPUS_BROKEN": "/workspace/lost"})


@pytest.mark.parametrize(("then", "commands"), [(CUDA_FAILS, 0), ("echo on the CPU", 2)])
def test_a_sandbox_that_loses_its_device_has_no_score(then, commands, driver, task, tmp_path):
    ready("bubblewrap")
    agent = LosesItsGpu([f"touch lost; {then}", ANSWER_ALL])
    result = run(tmp_path, task, agent, sandbox="bubblewrap")
    assert (result.scores, result.cause, len(agent.outcomes)) == (None, "gpu", commands)


def test_a_cuda_error_on_a_sound_device_is_the_agents_own(driver, task, tmp_path):
    result = run(tmp_path, task, Commands([CUDA_FAILS, ANSWER_ALL]))
    assert (result.status, result.scores.task) == ("submitted", 0.75)
