"""No GPU is needed: the driver is a stand-in, and the engines' arguments are checked."""

from pathlib import Path

import pytest

from sandboxes import docker_engine, gpus
from sandboxes.base import SandboxError
from tests.sandboxes.support import bash, make, printed
from tests.support import fake_gpus


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    return fake_gpus.install(tmp_path / "driver", monkeypatch)


def test_an_index_is_not_the_device_files_number(two_gpus):
    assert gpus.leased(("0",)) == [gpus.Gpu("GPU-aaaa", Path("/dev/nvidia2"))]
    assert gpus.visible_devices(("GPU-bbbb", "0")) == "GPU-bbbb,GPU-aaaa"
    with pytest.raises(SandboxError, match="no GPU '2'"):
        gpus.leased(("2",))


def test_bubblewrap_is_given_only_the_leased_device(two_gpus, tmp_path):
    with make("bubblewrap", tmp_path, gpus=("0",)) as sandbox:
        assert printed(bash(sandbox, "echo $CUDA_VISIBLE_DEVICES")) == "GPU-aaaa"
        assert "/dev/nvidia2" in sandbox._process.args
        assert "/dev/nvidia0" not in sandbox._process.args


@pytest.mark.parametrize("name", ["bubblewrap", "local"])
def test_a_driver_outside_the_systems_folders_is_found(name, two_gpus, tmp_path):
    (two_gpus / "notes.txt").write_text("no part of the driver")
    with make(name, tmp_path, gpus=("0",)) as sandbox:
        gpus.GpuCheck(sandbox).again()
        assert printed(bash(sandbox, "nvidia-smi --query-gpu=index")).split() == ["0", "1"]
        assert bash(sandbox, f"cat {two_gpus}/notes.txt").exit_code == sandbox.isolated


OLD_DRIVER = """import types
version = types.SimpleNamespace(cuda="13.0")
def ones(*shape, device):
    raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")
"""


def test_a_driver_that_starts_but_launches_no_kernel_is_refused(two_gpus, tmp_path):
    with make("bubblewrap", tmp_path, gpus=("0",), env={"FAKE_GPUS_NO_KERNEL": "1"}) as sandbox:
        with pytest.raises(SandboxError, match="error 209 in cuLaunchKernel"):
            gpus.GpuCheck(sandbox)
        (tmp_path / "workspace/torch.py").write_text(OLD_DRIVER)
        with pytest.raises(SandboxError, match=r"CUDA 13.0 says: .* too old.*full-cuda12"):
            gpus.GpuCheck(sandbox)


def test_apptainer_names_the_leased_device(two_gpus, tmp_path):
    with make("apptainer", tmp_path, gpus=("1",)) as sandbox:
        assert printed(bash(sandbox, "echo $CUDA_VISIBLE_DEVICES")) == "GPU-bbbb"
        assert "--nv" in sandbox._process.args


def test_docker_asks_for_only_the_leased_device_by_its_uuid(two_gpus, tmp_path, monkeypatch):
    sandbox = make("docker", tmp_path, gpus=("1",))
    with pytest.raises(SandboxError, match="NVIDIA Container Toolkit"):
        sandbox.start()
    with docker_engine.engine("serve the test") as api:
        monkeypatch.setattr(gpus, "SHARED_DEVICES", ("/dev/null",))
        config = sandbox._host_config(api, api.info(), False)
        (request,) = config["DeviceRequests"]
        mounted = [m["Source"] for found in api.containers(all=True) for m in found["Mounts"]]
    assert request["DeviceIDs"] == ["GPU-bbbb"]
    assert [device["PathOnHost"] for device in config["Devices"]] == ["/dev/null"]
    assert str(tmp_path / "workspace") not in mounted


@pytest.mark.parametrize("name", ["bubblewrap", "apptainer", "local"])
def test_no_lease_shows_no_device(name, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with make(name, tmp_path) as sandbox:
        assert printed(bash(sandbox, "echo [${CUDA_VISIBLE_DEVICES-unset}]")) == "[]"
