"""Installing a program, with the real npm and a registry of one package on loopback."""

import base64
import hashlib
import io
import json
import shutil
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.agents.programs.install import NODE, NpmPackage, Site
from harness.base.errors import InfraError
from harness.batch import driver
from harness.batch.driver import choose_sandbox, ensure_images
from sandboxes.registry import get_backend
from tests.harness.batch.support import Batch
from tests.support.provider import Provider
from tests.support.runs import run


def archive():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        member, text = tarfile.TarInfo("package/package.json"), b'{"name":"toy","version":"1.0.0"}'
        member.size = len(text)
        tar.addfile(member, io.BytesIO(text))
    return packed.getvalue()


ARCHIVE = archive()
TOY = NpmPackage(
    "toy", "1", {"any": ("toy@1.0.0", base64.b64encode(hashlib.sha512(ARCHIVE).digest()).decode())}
)


class Registry(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.asked.append(self.path)
        dist = {"tarball": f"http://127.0.0.1:{self.server.server_port}/toy.tgz"}
        versions = {"1.0.0": {"name": "toy", "version": "1.0.0", "dist": dist}}
        listing = json.dumps({"name": "toy", "versions": versions}).encode()
        body = {"/toy": listing, "/toy.tgz": ARCHIVE}.get(self.path)
        self.send_response(200 if body else 404)
        self.end_headers()
        self.wfile.write(body or b"{}")


def site():
    host = get_backend("local")
    return Site(host, host.ensure_image(None, print), print)


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """With an empty cache, and a machine that has no npm of its own."""
    node = NODE.install(site())
    (tmp_path / "cache" / "agents").mkdir(parents=True)
    (tmp_path / "cache" / "agents" / node.name).symlink_to(node)
    monkeypatch.setenv("MEDSTAGE_CACHE", str(tmp_path / "cache"))
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "npm" else which(name))
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.asked = []
        monkeypatch.setenv("npm_config_registry", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_runs_that_start_together_download_once(registry):
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(TOY.install, [site()] * 4))
    assert json.loads((folder / "package.json").read_text())["name"] == "toy"
    assert registry.asked.count("/toy.tgz") == 1


def test_a_file_that_is_not_the_pinned_one_is_not_kept(registry, tmp_path):
    with pytest.raises(InfraError, match="not the pinned file"):
        NpmPackage("toy", "1", {"any": ("toy@1.0.0", "other")}).install(site())
    assert [path.name for path in (tmp_path / "cache" / "agents").glob("*toy*")] == [
        ".toy-1-any.lock"
    ]


def test_a_failed_install_stops_the_run_before_anything_is_spent(registry, tiny, tmp_path):
    told = r"codex 0\.177\.3 could not be installed: .*404.*medstage fetch"
    with Provider([]) as provider, pytest.raises(InfraError, match=told):
        run(tmp_path / "runs", tiny, provider.settings(agent="codex"))
    assert (provider.requests, (tmp_path / "runs").exists()) == ([], False)


def test_fetch_stages_a_grids_programs(tmp_path):
    agent = {
        "name": "a",
        "agent": "codex",
        "model": "openai/a",
        "api_base": "http://127.0.0.1:9/v1",
    }
    plan = Batch(tmp_path).write(agent).plan()
    backend = choose_sandbox(plan)
    staged = driver.fetch(plan, backend, ensure_images(plan, backend, print), print)
    (program,) = (item for item in staged if item.kind == "program")
    assert program.name == "codex" and "codex-0.177.3" in program.place
