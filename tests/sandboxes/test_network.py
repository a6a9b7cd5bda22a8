"""The network modes from inside real sandboxes. Every server is a mock on loopback."""

import socketserver
import tempfile
from pathlib import Path

import pytest

from sandboxes import docker_engine
from tests.sandboxes.support import (
    BACKENDS,
    ISOLATING,
    bash,
    make,
    make_wheel,
    printed,
    python,
    ready,
    serving,
)
from tests.support.needs import need

GET = """import os, urllib.error, urllib.request
try:
    print(urllib.request.urlopen({}).read().decode())
except urllib.error.HTTPError as error:
    print(error.code)"""


@pytest.fixture
def service():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        path = f"{folder}/relay.sock"
        with serving(server_class=socketserver.ThreadingUnixStreamServer, address=path):
            yield Path(path)


@pytest.mark.parametrize("name", BACKENDS)
def test_allowlist_and_service(name, tmp_path, web, service, names, plain_pip, monkeypatch):
    port, wheel = web.server_port, make_wheel(tmp_path / "index")
    web.pages["/simple/tinylib/"] = f'<a href="/{wheel.name}">{wheel.name}</a>'.encode()
    web.pages[f"/{wheel.name}"] = wheel.read_bytes()
    monkeypatch.setenv("PIP_INDEX_URL", f"http://user:password@index.test:{port}/simple")
    monkeypatch.setenv("PIP_TRUSTED_HOST", "index.test")
    allowed = (f"index.test:{port}", f"127.0.0.1:{port}")
    settings = {"network": "allowlist", "allowed_hosts": allowed, "services": {"RELAY": service}}
    with make(name, tmp_path, **settings) as sandbox:
        result = bash(sandbox, "pip install -q tinylib && tinytool")
        assert printed(result) == "tiny 3"
        assert {(h.host, h.port, h.outcome) for h in result.hosts} == {
            ("index.test", port, "allowed")
        }
        assert sum(h.bytes_received for h in result.hosts) > wheel.stat().st_size

        result = python(sandbox, GET.format(f"'http://other.test:{port}/'"))
        assert printed(result) == "403"
        assert [(h.host, h.outcome) for h in result.hosts] == [("other.test", "refused")]

        result = python(sandbox, GET.format("os.environ['RELAY']"))
        assert (printed(result), result.hosts) == ("hello", ())
        assert "password" not in printed(bash(sandbox, "env"))
        if sandbox.isolated:
            direct = f"import socket; print(socket.socket().connect_ex({web.server_address}) != 0)"
            assert printed(python(sandbox, direct)) == "True"


@pytest.mark.parametrize("name", ISOLATING)
def test_a_service_needs_no_network(name, tmp_path, service):
    with make(name, tmp_path, services={"RELAY": service}) as sandbox:
        assert printed(python(sandbox, GET.format("os.environ['RELAY'], b'posted'"))) == "posted"


@pytest.mark.parametrize("name", BACKENDS)
def test_open_reaches_out(name, tmp_path, web, names):
    if name == "docker":
        ready(name)
        with docker_engine.engine("list its networks") as api:
            bridged = api.networks(names=["bridge"])
        need(not bridged, "needs an engine without a bridge, to reach a server on loopback")
    with make(name, tmp_path, network="open") as sandbox:
        code = GET.format(f"'http://127.0.0.1:{web.server_port}/'")
        assert printed(python(sandbox, code)) == "hello"
