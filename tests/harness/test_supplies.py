"""Staging, against a hub and a file server on loopback, local git repositories and the real hub."""

import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import tomli_w

from harness.base.errors import InfraError, UserError
from harness.base.hashing import task_version
from harness.base.settings import parse_settings
from harness.machine.downloading import ensure_staged, progress_line
from harness.records.folders import load_record
from harness.runs.preflight import get_ready
from sandboxes.registry import get_backend
from tests.sandboxes.support import make_wheel
from tests.support.cli import medstage
from tests.support.needs import need, need_module
from tests.support.runs import Commands, run
from tests.support.tasks import tiny_task
from tracks.catalog.loading import load_task
from tracks.core.errors import TaskError
from tracks.core.task import Download

COMMIT, TOKEN = "c" * 40, "hf_secretsecretsecret"


def weights():
    np.savez(buffer := io.BytesIO(), threshold=2)
    return buffer.getvalue()


REPOSITORY = {"README.md": b"# Net", "weights.npz": weights()}


class Site(BaseHTTPRequestHandler):
    """A hub whose `lab/gated` needs the token, and plain files under `/files/`."""

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        site, path = self.server, self.path.partition("?")[0]
        site.asked.append((self.command, path))
        name, kind = path.rpartition("/")[2], "application/octet-stream"
        if "/gated" in path and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.send_error(401)
        if path.startswith("/api/"):
            siblings = [{"rfilename": n, "size": len(b)} for n, b in site.repository.items()]
            body = json.dumps({"id": "lab/net", "sha": COMMIT, "siblings": siblings}).encode()
        elif (body := (site.repository if "/resolve/" in path else site.files).get(name)) is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if body.startswith(b"<html") else kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:1])
            time.sleep(site.pause)
            self.wfile.write(b"" if site.breaks else body[1:])
        return None

    do_HEAD = do_GET


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDSTAGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("HF_TOKEN", raising=False)


@pytest.fixture
def site(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Site)
    server.asked, server.files, server.repository = [], {}, dict(REPOSITORY)
    server.pause, server.breaks = 0, False
    server.url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def task_with(folder, *models, **keys):
    return tiny_task(folder / "task", toml=tomli_w.dumps({**keys, "models": list(models)}))


def ready(task, **settings):
    return get_ready(parse_settings({"task": str(task), "sandbox": "local", **settings}))


def staged(model_cache=None, progress=lambda _: None, **keys):
    return ensure_staged(Download(**keys), model_cache, progress)


def git_repository(folder):
    """Its address, and the first of its two commits."""

    def git(*words):
        command = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@t.test", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    (folder / "net").mkdir(parents=True)
    (folder / "net/model.py").write_text("VERSION = 1\n")
    (folder / "net/link.py").symlink_to(folder / "answers.csv")
    (folder / "answers.csv").write_text("q0,yes\n")
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first")
    first = git("rev-parse", "HEAD")
    (folder / "net/model.py").write_text("VERSION = 2\n")
    git("commit", "-qam", "second")
    return folder.as_uri(), first


def isolated():
    need(get_backend("bubblewrap").unavailable() is None, "needs bubblewrap")
    return "bubblewrap"


def test_all_that_a_candidate_declares_is_in_the_sandbox_with_no_network(
    site, tmp_path, monkeypatch
):
    address, first = git_repository(tmp_path / "code")
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("fold_0/final.pth", "fold")
    site.files = {"head.pth": b"head", "folds.zip": buffer.getvalue()}
    checksum = hashlib.sha256(b"head").hexdigest()
    downloads = [
        {"hub": "lab/gated"},
        {"url": f"{site.url}/files/head.pth", "sha256": checksum, "home": ".cache/torch/hub"},
        {"url": f"{site.url}/files/folds.zip?key=secret", "unpack": True, "to": "folds"},
        {"git": address, "revision": first, "files": ["net/*"], "to": "code"},
    ]
    model = {"name": "lab/net", "downloads": downloads, "requirements": ["tinylib==1.0"]}
    task = task_with(tmp_path, model | {"usage": "Call `predict`."})
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("PIP_FIND_LINKS", str(make_wheel(tmp_path / "index").parent))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    brief = ready(task, sandbox=isolated(), network="none").brief
    assert "`$MODELS_DIR/lab/net/`" in brief and "Call `predict`." in brief
    (install,) = [line for line in brief.splitlines() if line.startswith("pip install")]

    for source in ("index", "code"):
        shutil.rmtree(tmp_path / source)
    site.asked.clear()
    by_name = "from huggingface_hub import snapshot_download as s; import os\n"
    agent = Commands(
        [
            f"{install} -q && tinytool",
            ("python", by_name + "print(open(s('lab/gated') + '/README.md').read())"),
            "cd $MODELS_DIR/lab/net; cat ~/.cache/torch/hub/head.pth folds/*/* code/net/model.py",
            f"cd $MODELS_DIR; find . -type f; env | grep -c {TOKEN}; grep -Rl {TOKEN} . ~/.cache",
            "cat $MODELS_DIR/lab/net/code/net/link.py",
        ]
    )
    result = run(tmp_path / "runs", task, agent, sandbox="bubblewrap", network="none")
    printed = [outcome.result.stdout.strip() for outcome in agent.outcomes]
    assert printed[:3] == ["tiny 3", "# Net", "headfoldVERSION = 1"]
    names = ["README.md", "code/net/link.py", "code/net/model.py", "folds/fold_0/final.pth"]
    assert sorted(printed[3].split()) == sorted(
        ["0", *(f"./lab/net/{name}" for name in (*names, "head.pth", "weights.npz"))]
    )
    assert "q0,yes" not in printed[4]
    assert site.asked == []
    (recorded,) = load_record(Path(result.run_dir)).task.candidates
    folds = hashlib.sha256(site.files["folds.zip"]).hexdigest()
    assert [one.revision for one in recorded.staged] == [COMMIT, checksum, folds, first]
    assert recorded.packages == ("tinylib-1.0-py3-none-any.whl",)
    assert "secret" not in Path(result.run_dir, "run.json").read_text()


PREDICT = """
import json, os, sys, numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
data = os.environ["DATA_DIR"]
model = np.load({weights})
for case in sorted(os.listdir(data))[: {count}]:
    image = np.asarray(Image.open(f"{{data}}/{{case}}/scan.png"))
    os.makedirs(f"{folder}/{{case}}")
    answer = "yes" if image.mean() <= model["threshold"] else "no"
    json.dump({{"answer": answer}}, open(f"{folder}/{{case}}/answer.json", "w"))
"""
BY_PATH = 'os.environ["MODELS_DIR"] + "/lab/net/weights.npz"'


@pytest.mark.parametrize("fits", [True, False])
def test_staged_weights_count_as_shipped_ones_do(site, tmp_path, fits):
    def play(task, weights):
        steps = [
            "cat $MODELS_DIR/lab/net/README.md",
            "mkdir plan; echo 'Input: a scan. Use the model Net. Output: one answer for each "
            "case. Check: a pilot.' > plan/plan.md",
            "cat $DATA_DIR/q0/question.json",
            ("python", PREDICT.format(weights=weights, count=1, folder="pilot")),
            "cat pilot/q0/answer.json",
            ("python", PREDICT.format(weights=weights, count=4, folder="outputs")),
        ]
        result = run(tmp_path / "runs", task, Commands(steps), sandbox=isolated())
        met = {criterion.id: criterion.met for criterion in result.criteria}
        errors = [error.kind for error in result.errors]
        return result.scores, met, [action.stage for action in result.actions], errors

    model, named = {"name": "lab/net", "fits": fits}, {"lite_model": "lab/net"}
    shipped = task_with(tmp_path / "a", model, **named)
    (shipped / "models/lab/net").mkdir(parents=True)
    for name, content in REPOSITORY.items():
        (shipped / "models/lab/net" / name).write_bytes(content)
    scores, met, stages, errors = expected = play(shipped, BY_PATH)
    assert (scores.s2, scores.task, met["s1.model_fits"]) == (1, 1, fits)
    assert stages == ["plan", "plan", "setup", "validate", "validate", "inference", "submit"]
    assert errors == ([] if fits else ["unfit_model"])
    outside = task_with(tmp_path / "b", model | {"downloads": [{"hub": "lab/net"}]}, **named)
    assert play(outside, 'hf_hub_download("lab/net", "weights.npz")') == expected


def test_a_gated_model_stops_run_and_batch_before_any_model_call(site, tmp_path):
    task = task_with(tmp_path, {"name": "net", "downloads": [{"hub": "lab/gated"}]})
    grid = tmp_path / "grid.toml"
    agents = [{"name": "noop", "agent": "noop"}]
    grid.write_text(tomli_w.dumps({"tasks": [str(task)], "sandbox": "local", "agents": agents}))
    for command in (("run", "--task", task, "--sandbox", "local"), ("batch", grid)):
        said = " ".join(medstage(*command, "--runs", tmp_path / "runs", status=2).stderr.split())
        assert "accept its terms at https://huggingface.co/lab/gated and set HF_TOKEN" in said
    assert not list(tmp_path.rglob("run.json"))


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"url": "absent.pt"}, "HTTP 404"),
        ({"url": "login.pt"}, "web page"),
        ({"url": "net.pt", "sha256": "0" * 64}, hashlib.sha256(b"net").hexdigest()),
        ({"url": "net.pt", "unpack": True}, "not a sound zip or tar"),
        ({"url": "pointer.pt"}, "Git LFS pointer"),
        ({"hub": "lab/net", "files": ["*.onnx"]}, "no file that matches"),
    ],
)
def test_a_wrong_download_is_refused_and_not_kept(site, keys, complaint):
    site.files = {"net.pt": b"net", "login.pt": b"<html>", "pointer.pt": b"version https://git-lfs"}
    if "url" in keys:
        keys = keys | {"url": f"{site.url}/files/{keys['url']}"}
    for _ in range(2):
        with pytest.raises(UserError, match=complaint):
            staged(**keys)


def test_a_missing_commit_is_the_users_mistake(tmp_path):
    address, _ = git_repository(tmp_path / "code")
    with pytest.raises(UserError, match="`revision`"):
        staged(git=address, revision="f" * 40)


def test_a_broken_transfer_or_a_cleaned_cache_is_staged_again(site):
    site.files, site.breaks = {"net.pt": b"whole"}, True
    with pytest.raises(InfraError, match="medstage fetch"):
        staged(url=f"{site.url}/files/net.pt")
    site.breaks = False
    for _ in range(2):
        file = staged(url=f"{site.url}/files/net.pt").path / "net.pt"
        assert file.read_bytes() == b"whole"
        file.unlink()


def test_runs_that_start_together_download_once_and_show_a_bar(site):
    site.files, site.pause, said = {"net.pt": bytes(3_000_000)}, 0.8, []
    with ThreadPoolExecutor(4) as pool:
        url = f"{site.url}/files/net.pt"
        notes = list(pool.map(lambda _: staged(progress=said.append, url=url), range(4)))
    assert [(note.path / "net.pt").stat().st_size for note in notes] == [3_000_000] * 4
    assert site.asked == [("GET", "/files/net.pt")]
    assert f"Downloading net.pt [{'-' * 24}] 0 of 3 MB" in said
    assert progress_line("x", 10**6, 4 * 10**6) == f"Downloading x [{'#' * 6}{'-' * 18}] 1 of 4 MB"


def test_a_cache_that_cannot_be_written_is_named(site, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(InfraError, match=r"cache/models cannot be written.*MEDSTAGE_CACHE"):
        staged(hub="lab/net")


def test_a_download_may_lie_beside_files_that_the_user_supplies(site, tmp_path):
    downloads = [{"hub": "lab/gated"}, {"hub": "lab/net", "to": "tower"}]
    task = task_with(tmp_path, {"name": "net", "downloads": downloads})
    (task / "models/net").mkdir(parents=True)
    (task / "models/net/own.pt").write_text("own")
    (recorded,) = ready(task).record.task.candidates
    assert recorded.weights == ("net/own.pt", "net/tower/README.md", "net/tower/weights.npz")


def test_wheels_are_chosen_to_keep_the_images_pytorch(tmp_path, monkeypatch):
    need_module("torch")
    (index := tmp_path / "index").mkdir()
    ours = metadata.version("torch").partition("+")[0]
    wheels = {
        ("vision", 1): f"torch=={ours}",
        ("vision", 2): "torch==2.13.9",
        ("torch", "2.13.9"): "pip",
    }
    for (name, version), needs in wheels.items():
        with zipfile.ZipFile(index / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            info = f"{name}-{version}.dist-info"
            facts = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            wheel.writestr(f"{info}/METADATA", f"{facts}Requires-Dist: {needs}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\n")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    task = task_with(tmp_path, {"name": "net", "requirements": ["vision"]})
    assert ready(task).record.task.candidates[0].packages == ("vision-1-py3-none-any.whl",)


def test_an_archive_brings_no_link(site, tmp_path):
    (tmp_path / "net.pt").write_text("net")
    (tmp_path / "link").symlink_to(tmp_path / "net.pt")
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name in ("net.pt", "link"):
            tar.add(tmp_path / name, name)
    site.files = {"net.tgz": buffer.getvalue()}
    assert staged(url=f"{site.url}/files/net.tgz", unpack=True).sizes == {"net.pt": 3}


def test_weights_for_other_frameworks_are_left_on_the_hub(site):
    names = ("model.safetensors", "projector.bin", "pytorch_model.bin", "tf_model.h5")
    site.repository = dict.fromkeys(names, b"x")
    assert set(staged(hub="lab/net").sizes) == {"model.safetensors", "projector.bin"}


@pytest.mark.parametrize("repository", ["net", "gated"])
def test_the_users_own_copy_is_not_downloaded_again(site, tmp_path, repository):
    cached = tmp_path / f"mine/hub/models--lab--{repository}"
    for folder in ("refs", f"snapshots/{COMMIT}"):
        (cached / folder).mkdir(parents=True)
    (cached / "refs/main").write_text(COMMIT)
    for name in REPOSITORY:
        (cached / "snapshots" / COMMIT / name).write_text("mine")
    note = staged(tmp_path / "mine", hub=f"lab/{repository}")
    assert (note.revision, (note.path / "weights.npz").read_text()) == (COMMIT, "mine")


def test_lite_stages_one_model_and_standard_offers_only_what_can_be_had(site, tmp_path):
    site.files = {"b.pt": b"b"}
    task = task_with(
        tmp_path,
        {"name": "aspen", "fits": True, "source": "https://huggingface.co/lab/net"},
        {"name": "beech", "downloads": [{"url": f"{site.url}/files/b.pt"}]},
        {"name": "cubic", "usage": "Pillow's `resize`."},
        {"name": "dogwood", "source": "https://far.example/d.zip"},
    )
    before = task_version(load_task(task))
    assert [part.candidate for part in ready(task).supplies.parts] == ["aspen"]
    standard = ready(task, tier="standard")
    assert [c.name for c in standard.record.task.candidates] == ["aspen", "beech", "cubic"]
    assert "dogwood" not in standard.brief
    assert "dogwood is not offered" in standard.record.warnings[0]
    assert standard.record.task.version == before
    assert "dogwood" in ready(task, tier="standard", allow_hosts=["far.example"]).brief


def test_a_lite_model_that_cannot_be_had_stops_the_run_until_it_is_put_there(tmp_path):
    task = task_with(tmp_path, {"name": "net", "source": "On request"}, lite_model="net")
    with pytest.raises(UserError, match=r"Put its files into .*task/models/net/.*On request"):
        ready(task)
    (task / "models/net").mkdir(parents=True)
    (task / "models/net/net.pt").write_text("net")
    assert ready(task).record.task.candidates[0].weights == ("net/net.pt",)


@pytest.mark.parametrize(
    "download",
    [{}, {"hub": "a/b", "git": "/c"}, {"hub": "datasets/a/b"}, {"hub": "a/b", "to": "../c"}],
)
def test_a_bad_download_names_the_file(tmp_path, download):
    with pytest.raises(TaskError, match=r"task\.toml.*downloads"):
        load_task(task_with(tmp_path, {"name": "net", "downloads": [download]}))


def test_a_real_model_of_the_hub_loads_by_its_name_with_no_network(tmp_path):
    name = "timm/resnet18.a1_in1k"
    task = task_with(tmp_path, {"name": name, "downloads": [{"hub": name}]})
    try:
        ready(task)
    except InfraError as error:
        need(False, f"needs the hub: {error}")
    code = f"""
import json, struct
from huggingface_hub import hf_hub_download
with open(hf_hub_download("{name}", "model.safetensors"), "rb") as file:
    print(json.loads(file.read(*struct.unpack("<Q", file.read(8))))["fc.weight"]["shape"])
"""
    agent = Commands([("python", code)])
    run(tmp_path / "runs", task, agent, sandbox=isolated())
    assert agent.outcomes[0].result.stdout == "[1000, 512]\n"  # ImageNet's classes, by ResNet-18's
