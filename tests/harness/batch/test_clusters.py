"""A real Slurm with two nodes and fake GPUs; and nodes that reach nothing but a proxy."""

import contextlib
import ctypes
import itertools
import json
import os
import shutil
import signal
import socket
import socketserver
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from harness.batch.folder import BatchFolder
from harness.batch.slurm_client import job_name
from harness.records.trace import read_trace
from sandboxes.registry import get_backend
from tests.harness.batch.support import (
    Batch,
    answer,
    devices_held,
    finishes,
    is_check,
    program,
    read,
    wait_until,
)
from tests.sandboxes.support import make_wheel, serving
from tests.support.cli import medstage_json
from tests.support.needs import need
from tests.support.provider import Provider, bash
from tests.support.tasks import ANSWER_ALL

IN_SLURM = {"prefix": ["in-slurm"]}
KEY = "sk-never-stored-7f3a9"
REVISION = "a" * 40


@pytest.fixture
def slurm():
    need(shutil.which("in-slurm"), "needs the Slurm of .ci/engines")

    def ask(*command):
        return subprocess.run(
            ["in-slurm", *command], check=True, capture_output=True, text=True
        ).stdout

    return ask


def engine(name):
    """Its image is built here, where the package index can be reached."""
    why = get_backend(name).unavailable()
    need(why is None, str(why))
    get_backend(name).ensure_image(None, print)
    return name


def beside_the_nodes(make):
    """A socket stays in the network namespace of the thread that opened it."""

    def enter_and_make():
        pid = Path(os.environ["MEDSTAGE_TEST_ENGINES"], "slurm/munge.pid").read_text().strip()
        with Path(f"/proc/{pid}/ns/net").open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        return make()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_make).result()


def queued(slurm, batch):
    return slurm("squeue", "-h", "-r", "-o", "%i", "-n", job_name(BatchFolder(batch.runs))).split()


def test_a_grid_on_two_nodes_with_apptainer_and_a_requeued_job(slurm, tmp_path):
    batch = Batch(tmp_path, "[sandbox]\ngpus = 1\n[limits]\nmax_time = 600")
    release = threading.Event()

    def script(request):
        if request.turn == 0:
            return bash("echo $CUDA_VISIBLE_DEVICES > seen\n" + ANSWER_ALL)
        if not is_check(request):
            release.wait(500)
        return answer(request)

    def held():
        return sum(request.turn == 1 and not is_check(request) for request in provider.requests)

    with beside_the_nodes(lambda: Provider(script, key=KEY)) as provider:
        agent = provider.settings(name="m", api_key_env="OWN")
        options = {"partition": "gpu", "comment": "a test", "setup": [f"echo >> {tmp_path}/setup"]}
        batch.write(agent, repeats=5, sandbox=engine("apptainer"), memory="1g", slurm=options)
        with batch.started("--executor", "slurm", env={"OWN": KEY}, **IN_SLURM) as process:
            wait_until(lambda: held() == 4 or process.poll() is not None)
            assert process.poll() is None, finishes(process)
            victim = batch.attempts()[0]
            job = read(victim / "worker.json")["job"]
            shown = slurm("scontrol", "show", "job", job)
            # 600 s and a quarter, 900 s for retries, and 20 minutes.
            assert "TimeLimit=00:48:00" in shown and "Comment=a test" in shown
            assert "ArrayTaskId" in shown
            slurm("scontrol", "requeue", job)
            wait_until((victim / "result.json").exists)
            release.set()
            output = finishes(process)
    assert "Passed: task tiny, model openai/scripted" in output
    results = batch.results()
    assert [(r["sandbox"], r["scores"]["task"]) for r in results] == [("apptainer", 0.75)] * 5
    assert batch.attempts() == [victim] and read(victim / "result.json")["scores"] is None
    assert read(batch.runs / victim.parent.name / "worker.json")["job"] == job
    devices = devices_held([*batch.folders(), victim])
    assert set(devices) == set(itertools.product(("n1", "n2"), "01"))
    assert all(a[1] <= b[0] for spans in devices.values() for a, b in itertools.pairwise(spans))
    for folder in batch.folders():
        assert (folder / "workspace/seen").read_text().split() == read(folder / "run.json")["gpus"]
    assert (tmp_path / "setup").read_text().count("\n") == 1 + 5 + 1
    assert batch.files_holding(KEY) == [] and queued(slurm, batch) == []


def test_jobs_outlive_their_batch_requeue_on_a_warning_and_are_cancelled(slurm, batch):
    agent = program("p", "touch began; sleep 500") | {"env": {"ANY": KEY}}
    flags = ("--executor", "slurm", "--no-check")
    batch.write(agent, memory="1g")

    def began():
        return len(list(batch.runs.glob(".attempts/*/*/workspace/began")))

    try:
        with batch.started(*flags, **IN_SLURM) as process:
            wait_until(began)
            process.kill()
        (job,) = queued(slurm, batch)
        with batch.started(*flags, **IN_SLURM) as process:
            slurm("scancel", "--signal=USR2", job)  # as Slurm does near the time limit
            wait_until(lambda: began() == 2)
            assert queued(slurm, batch) == [job]
            process.send_signal(signal.SIGINT)
            finishes(process, 130)
        assert queued(slurm, batch) == []
    finally:
        slurm("scancel", "-n", job_name(BatchFolder(batch.runs)))
    reasons = [read(folder / "result.json")["reason"] for folder in batch.attempts()]
    assert reasons == ["The run was interrupted."] * 2 and batch.files_holding(KEY) == []


@pytest.mark.parametrize(
    ("options", "flags", "status", "words"),
    [
        ({"partition": "nowhere"}, (), 2, "invalid partition"),
        ({"setup": ["echo no such module; exit 1"]}, (), 3, "no such module"),
        ({"setup": ["echo no such module; exit 1"]}, ("--no-check",), 3, "before it began"),
    ],
)
def test_a_job_that_cannot_start_is_explained(slurm, batch, options, flags, status, words):
    batch.write(slurm=options, max_attempts=1, memory="1g")
    with batch.started("--executor", "slurm", *flags, **IN_SLURM) as process:
        output = finishes(process, status)
    assert words in output and "Traceback" not in output


def test_a_batch_waits_for_a_controller_that_does_not_answer(slurm, batch):
    working, own = Path(os.environ["SLURM_CONF"]).read_text(), batch.root / "slurm.conf"
    own.write_text(f"{working}SlurmctldPort=17009\nMessageTimeout=1\n")  # nothing listens there
    flags, env = ("--executor", "slurm", "--no-check"), {"SLURM_CONF": str(own)}
    with batch.write(memory="1g").started(*flags, env=env, **IN_SLURM) as process:
        assert any("Waiting for Slurm" in line for line in process.stdout)
        own.with_suffix(".new").write_text(working)
        own.with_suffix(".new").replace(own)
        finishes(process)
    assert len(batch.results()) == 1 and batch.attempts() == []


class Hub(BaseHTTPRequestHandler):
    """As much of a model hub as its client needs for one repository with one file."""

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        file = {"type": "file", "path": "weights.txt", "size": 7, "oid": "b" * 40}
        info = {"id": "lab/net", "sha": REVISION, "siblings": [{"rfilename": "weights.txt"}]}
        body = json.dumps([file] if "/tree/" in self.path else info).encode()
        body = b"trained" if "/resolve/" in self.path else body
        self.send_response(200)
        headers = {"Content-Length": len(body), "ETag": "b" * 40, "X-Repo-Commit": REVISION}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


class Tunnel(socketserver.StreamRequestHandler):
    """A proxy that takes any CONNECT to the provider, and plays the provider's TLS itself."""

    rbufsize = 0

    def handle(self):
        self.server.asked.append(self.rfile.readline().split()[1].decode())
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with (
            self.server.tls.wrap_socket(self.connection, server_side=True) as client,
            socket.create_connection(("127.0.0.1", self.server.target)) as provider,
        ):
            threading.Thread(target=pump, args=(client, provider), daemon=True).start()
            pump(provider, client)


def pump(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)


def certify(folder, host):
    need(shutil.which("openssl"), "needs openssl")
    files = ("-keyout", folder / "key.pem", "-out", folder / "cert.pem")
    names = ("-subj", f"/CN={host}", "-addext", f"subjectAltName=DNS:{host}")
    command = ("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *names)
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return tls


def test_nodes_that_reach_only_a_proxy_finish_a_fetched_grid(slurm, tmp_path):
    models = '[[models]]\nname = "net"\nsource = "https://huggingface.co/lab/net"\n'
    models += '[[models]]\nname = "other"\nsource = "https://elsewhere.test/other.zip"\n'
    batch = Batch(tmp_path, f'{models}[sandbox]\nrequirements = ["tinylib==1.0"]')
    work = "pip install -q tinylib && tinytool && cat $HF_HOME/hub/*/snapshots/*/weights.txt"
    # The provider stays outside the nodes' network, under a name that resolves nowhere.
    proxy = beside_the_nodes(lambda: socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel))
    proxy.daemon_threads = True

    def script(request):
        return answer(request) if request.turn or is_check(request) else bash(work + ANSWER_ALL)

    with Provider(script) as provider, serving(server_class=lambda *_: proxy):
        proxy.asked, proxy.target, proxy.tls = [], provider.port, certify(tmp_path, "provider.test")
        agent = provider.settings(name="m", api_base="https://provider.test/v1")
        keys = {"sandbox": engine("apptainer"), "network": "none", "memory": "1g"}
        batch.write(agent, repeats=2, model_cache="models", scratch="scratch", **keys)
        cache = {"MEDSTAGE_CACHE": str(tmp_path / "cache")}
        with serving(Hub) as hub:
            index = {"PIP_FIND_LINKS": make_wheel(tmp_path / "index").parent, "PIP_NO_INDEX": "1"}
            hosts = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_TOKEN": None}
            env = cache | index | hosts | {"HF_HOME": tmp_path / "hf", "no_proxy": "127.0.0.1"}
            staged = medstage_json("fetch", batch.grid, env=env)["staged"]
        shutil.rmtree(tmp_path / "index")
        found = [(item["kind"], item["place"] is not None) for item in staged]
        assert found == [("image", True), ("packages", True), ("weights", True), ("weights", False)]

        env = dict.fromkeys(
            ("HTTPS_PROXY", "https_proxy"), "http://{}:{}".format(*proxy.server_address)
        )
        env |= cache | {"SSL_CERT_FILE": str(tmp_path / "cert.pem")}
        with batch.started("--executor", "slurm", env=env, **IN_SLURM) as process:
            finishes(process)
    assert [result["scores"]["task"] for result in batch.results()] == [0.75] * 2
    assert set(proxy.asked) == {"provider.test:443"}
    for folder in batch.folders():
        printed = [e.stdout for e in read_trace(folder / "trace.jsonl") if e.type == "tool_result"]
        assert printed[0] == "tiny 3\ntrained"
