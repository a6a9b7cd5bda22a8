import dataclasses
import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandboxes import docker_engine, recipe
from sandboxes.base import SandboxError
from sandboxes.docker import DockerSandbox
from tests.sandboxes.support import bash, eventually, image_of, make, printed, ready
from tests.support.needs import ROOT, need


@pytest.fixture
def api():
    ready("docker")
    with docker_engine.engine("serve the test") as client:
        yield client


def exists(api, name):
    return any(f"/{name}" in found["Names"] for found in api.containers(all=True))


def test_limits_labels_and_removal(api, tmp_path):
    with make("docker", tmp_path, memory_bytes=256 << 20, pids=50, cpus=0.5) as sandbox:
        name = sandbox.container
        details = api.inspect_container(name)
        size = printed(bash(sandbox, "df --output=size -m /dev/shm | tail -1"))
    host = details["HostConfig"]
    assert (host["Memory"], host["MemorySwap"]) == (256 << 20, 256 << 20)
    assert (host["PidsLimit"], host["NanoCpus"], size) == (50, 500_000_000, "128")
    assert details["Config"]["Labels"]["medstage.owner.pid"] == str(os.getpid())
    assert not exists(api, name)


def test_a_silent_command_outlasts_the_clients_timeout(tmp_path):
    with make("docker", tmp_path) as sandbox:
        sandbox._channel._connection.settimeout(0.1)
        assert printed(bash(sandbox, "sleep 0.5; echo done")) == "done"


def test_a_container_removed_from_outside_is_not_the_agents_fault(api, tmp_path):
    with make("docker", tmp_path) as sandbox:
        docker_engine.remove(api, sandbox.container)
        with pytest.raises(SandboxError, match="stopped from outside"):
            bash(sandbox, "true")


def test_a_server_that_the_agent_crashes_is_restarted(api, tmp_path):
    with make("docker", tmp_path) as sandbox:
        first = sandbox.container
        # The server dies when it next asks for memory, which may be within the first command.
        commands = ("echo kept > file; prlimit --pid 1 --as=1", "#" * 400_000, "#" * 20_000_000)
        assert "sandbox_restart" in (bash(sandbox, code).ended_by for code in commands)
        assert printed(bash(sandbox, "cat file")) == "kept"
        assert not exists(api, first)


def test_sweep_removes_only_our_own_dead_runs(api):
    ours = docker_engine.labels()
    dead = ours | {"medstage.owner.started": "1"}
    kinds = {
        "alive": ours,
        "other-host": dead | {"medstage.owner.host": "elsewhere"},
        "other-user": dead | {"medstage.owner.uid": "4242"},
        "unlabelled": {},
        "dead": dead,
    }
    names = {kind: f"sweep-test-{os.getpid()}-{kind}" for kind in kinds}
    try:
        for kind, labels in kinds.items():
            api.create_container(image_of("docker").reference, name=names[kind], labels=labels)
        DockerSandbox.sweep()
        assert [kind for kind in kinds if not exists(api, names[kind])] == ["dead"]
    finally:
        for name in names.values():
            docker_engine.remove(api, name)


def test_runs_build_once_and_leave_no_credentials(api, tmp_path, plain_pip, monkeypatch):
    image_of("docker")
    secret = f"secret-{time.time_ns()}"
    script = f'# {time.time_ns()}\n. "${{0%/*}}/settings.sh"; echo $PIP_INDEX_URL; '
    (tmp_path / "install.sh").write_text(script + "echo ${#PIP_INDEX_URL} > /built")
    (tmp_path / "slim.txt").touch()
    (tmp_path / "full.txt").touch()
    url = f"https://user:{secret}@index.test/simple"
    spec = make("docker", tmp_path).spec
    monkeypatch.setattr(recipe, "FOLDER", tmp_path)
    monkeypatch.setenv("PIP_INDEX_URL", url)
    lines = []
    with ThreadPoolExecutor() as pool:
        one, two = pool.map(lambda _: DockerSandbox.ensure_image("full", lines.append), "12")
    try:
        assert one == two != spec.image
        assert sum(line.startswith("Building") for line in lines) == 1
        assert "https://index.test/simple" in lines
        recorded = [api.inspect_image(one.reference), api.history(one.reference), lines]
        assert secret not in json.dumps(recorded)
        with DockerSandbox(dataclasses.replace(spec, image=one)) as sandbox:
            assert printed(bash(sandbox, "cat /built; ls -A /medstage/build")) == str(len(url))
    finally:
        api.remove_image(one.reference)


def test_the_image_has_git_curl_and_a_compiler(tmp_path):
    program = "echo 'int main() { return puts(\"built\") < 0; }' | gcc -w -xc - && ./a.out"
    with make("docker", tmp_path) as sandbox:
        need(bash(sandbox, "command -v git").exit_code == 0, "needs a base image that has git")
        said = printed(bash(sandbox, f"git init -q . && curl -s file:///dev/null && {program}"))
    assert said == "built"


def test_a_failed_build_says_why(tmp_path, monkeypatch):
    image_of("docker")
    (tmp_path / "install.sh").write_text("echo 'ERROR: no such package' >&2; exit 1")
    (tmp_path / "slim.txt").touch()
    monkeypatch.setattr(recipe, "FOLDER", tmp_path)
    with pytest.raises(SandboxError, match=r"could not be built .* no such package\. Check"):
        DockerSandbox.ensure_image("slim", print)


def test_an_engine_restart_is_not_the_agents_fault(tmp_path, monkeypatch):
    need(os.environ.get("MEDSTAGE_TEST_ENGINES"), "needs the engines of .ci/engines")
    sandbox = make("docker", tmp_path)
    script = ROOT / ".ci" / "engines"
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        try:
            subprocess.run([script, "start", folder, "docker"], check=True)
            monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/docker/sock")
            with sandbox:
                subprocess.run([script, "restart-docker", folder], check=True)
                with pytest.raises(SandboxError, match="Docker was restarted"):
                    bash(sandbox, "true")
            with docker_engine.engine("serve the test") as api:
                eventually(lambda: api.containers(all=True) == [])
        finally:
            subprocess.run([script, "stop", folder], check=True)
