"""How sandboxes start, end and are swept, also when the harness or the engine dies."""

import dataclasses
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sandboxes import served
from sandboxes.base import Mount, SandboxError
from sandboxes.wheelhouse import stage_requirements, wheelhouse_path
from tests.sandboxes.support import (
    BACKENDS,
    LONG,
    bash,
    eventually,
    image_of,
    make,
    make_wheel,
    printed,
    python,
    ready,
    running,
    unique_seconds,
)
from tests.support.needs import ROOT, need

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the host's /proc")

HARNESS = """
import pathlib, sys
from tests.sandboxes.support import bash, make
with make(sys.argv[1], pathlib.Path(sys.argv[2])) as sandbox:
    bash(sandbox, f"setsid sleep {sys.argv[3][1:]} & sleep 200", 200)
"""

AS_USER = """
import pathlib, sys
from sandboxes.base import Places, SandboxSpec
from sandboxes.registry import choose
backend = choose(sys.argv[1], allow_local=False)
folders = [pathlib.Path(name).absolute() for name in "wdmth"]
for folder in folders:
    folder.mkdir()
spec = SandboxSpec(Places(*folders), backend.ensure_image(sys.argv[2], print), pids=32)
with backend(spec) as sandbox:
    code = "id -u; touch made; ls /medstage/python/0/site-packages/tracks 2>/dev/null"
    print(sandbox.execute("bash", code, 100).stdout.split())
    print(sandbox.execute("bash", "for i in $(seq 64); do sleep 30 & done; wait", 100).ended_by)
    print(sandbox.execute("python", "print(1 + 1)", 100).stdout.strip())
"""


@pytest.fixture
def private_tmp(tmp_path, monkeypatch):
    folder = tmp_path / "host-tmp"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("name", BACKENDS)
def test_stop_from_another_thread_ends_everything(name, tmp_path, private_tmp):
    seconds = unique_seconds()
    with make(name, tmp_path) as sandbox, ThreadPoolExecutor() as pool:
        waiting = pool.submit(bash, sandbox, f"(setsid sleep {seconds} &); sleep 100")
        eventually(lambda: running(seconds))
        sandbox.stop()
        assert isinstance(waiting.exception(), SandboxError)
        assert not running(seconds)
    assert list(private_tmp.glob("medstage-sandbox-*")) == []
    with pytest.raises(SandboxError, match="not running"):
        bash(sandbox, "true")


@pytest.mark.parametrize("name", BACKENDS)
def test_a_killed_harness_leaves_no_process_and_is_swept(name, tmp_path, private_tmp):
    image_of(name)
    seconds = unique_seconds()
    command = [sys.executable, "-c", HARNESS, name, tmp_path, f"_{seconds}"]
    with subprocess.Popen(command, cwd=ROOT) as harness:
        try:
            eventually(lambda: running(seconds) or harness.poll() is not None)
            (folder,) = private_tmp.glob("medstage-sandbox-*")
            ready(name).sweep()
            assert folder.exists()
            assert running(seconds)
        finally:
            harness.kill()
    eventually(lambda: not running(seconds))
    assert f"folder {folder}" in ready(name).sweep()


@pytest.mark.parametrize("name", ["bubblewrap", "apptainer"])
def test_an_engine_killed_from_outside_is_not_the_agents_fault(name, tmp_path):
    with make(name, tmp_path) as sandbox:
        os.killpg(sandbox._process.pid, signal.SIGKILL)
        with pytest.raises(SandboxError, match="killed from outside"):
            bash(sandbox, "sleep 30")


@pytest.mark.parametrize("signal_name", ["KILL", "STOP"])
def test_local_restarts_a_server_that_a_command_ends(signal_name, tmp_path, monkeypatch):
    seconds = unique_seconds()
    with make("local", tmp_path) as sandbox:
        bash(sandbox, f"echo kept > file; (setsid sleep {seconds} &)")
        eventually(lambda: running(seconds))
        with monkeypatch.context() as patch:
            patch.setattr(served, "GRACE_SECONDS", 0.5)
            patch.setattr(served, "STOP_SECONDS", 0.5)
            result = bash(sandbox, f"kill -{signal_name} $PPID; sleep 30", timeout=1)
        assert result.ended_by == "sandbox_restart"
        assert "restarted" in result.stderr
        assert printed(bash(sandbox, "cat file")) == "kept"
        eventually(lambda: not running(seconds))


@pytest.mark.parametrize("name", BACKENDS)
def test_a_missing_mount_is_named_and_leaves_nothing(name, tmp_path, private_tmp):
    sandbox = make(name, tmp_path, mounts=(Mount(tmp_path / "absent", "/opt/absent"),))
    with pytest.raises(SandboxError, match="absent does not exist"):
        sandbox.start()
    assert list(private_tmp.glob("medstage-sandbox-*")) == []


def test_an_image_without_python_is_explained(tmp_path):
    backend = ready("apptainer")
    (tmp_path / "empty").mkdir()
    image = backend.ensure_image(str(tmp_path / "empty"), print)
    sandbox = backend(dataclasses.replace(make("apptainer", tmp_path).spec, image=image))
    with pytest.raises(SandboxError, match=r"did not start: .+ bash and Python"):
        sandbox.start()


@pytest.mark.parametrize("name", BACKENDS)
def test_staged_requirements_install_without_a_network(name, tmp_path, plain_pip, monkeypatch):
    wheel = make_wheel(tmp_path / "index")
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel.parent))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    backend, image, wanted = ready(name), image_of(name), ["tinylib==1.0"]
    staged = stage_requirements(backend, image, wanted, tmp_path / "staged", print)
    assert [path.name for path in staged.iterdir()] == [wheel.name]  # the image has NumPy
    assert staged == wheelhouse_path(tmp_path / "staged", image, wanted)
    wheel.unlink()
    assert stage_requirements(backend, image, wanted, tmp_path / "staged", print) == staged
    with make(name, tmp_path, wheelhouse=staged) as sandbox:
        assert printed(bash(sandbox, "pip install -q tinylib && tinytool")) == "tiny 3"
        assert printed(python(sandbox, "import tinylib; tinylib.main()")) == "tiny 3"
    assert list((tmp_path / "home").rglob("tinylib.py"))


def test_an_unknown_requirement_stages_nothing(tmp_path, plain_pip, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(SandboxError, match="No matching distribution found for tinylib"):
        stage_requirements(ready("local"), image_of("local"), ["tinylib"], tmp_path, print)
    assert [path for path in tmp_path.iterdir() if path.is_dir()] == []


@pytest.mark.parametrize("name", ["bubblewrap", "apptainer"])
def test_without_root_and_installed_from_a_wheel(name):
    """The packages lie in site-packages here, where bubblewrap has to cover them."""
    image = image_of(name).reference
    user = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}
    interpreter = "/usr/bin/python3" if user else sys.executable
    need(Path(interpreter).exists(), "needs a Python that another user may run")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        site = Path(scratch, "site-packages")
        shutil.copytree(ROOT / "sandboxes", site / "sandboxes")
        for package in ("medstage", "tracks"):
            (site / package).mkdir()
            (site / package / "generator.py").touch()
        if user:
            os.chown(scratch, 65534, 65534)
        done = subprocess.run(
            [interpreter, "-B", "-c", AS_USER, name, image],
            env={"PATH": os.environ["PATH"], "HOME": scratch, "PYTHONPATH": str(site)}
            | {"APPTAINER_CONFIGDIR": f"{scratch}/config"},
            cwd=scratch,
            capture_output=True,
            text=True,
            timeout=LONG,
            **user,
        )
        uid = user.get("user", os.getuid())
        assert done.stdout == f"['{uid}']\npids\n2\n", done.stderr
        assert Path(scratch, "w", "made").stat().st_uid == uid
