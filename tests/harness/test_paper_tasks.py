"""Each of the paper's tasks, in both tiers: its brief can be followed, and its answers not fetched.

The publishers' servers are out of reach here, so a transfer writes empty files of the names that
were asked for. `tests/harness/test_supplies.py` has real transfers, and
`benchmarks/known_models.py` stages these models from their publishers.
"""

import re
import shlex
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import tomli_w

from briefs import Terms, render_brief
from harness.base.errors import UserError
from harness.base.hashing import files_under, task_version
from harness.base.settings import RunSettings
from harness.machine import downloading, supplies
from harness.machine.network import decide_reach
from harness.machine.staging import staged
from harness.runs.preflight import choose_image
from sandboxes.allowlist import Allowlist
from sandboxes.registry import get_backend
from tracks.catalog.definitions import definitions
from tracks.catalog.finding import describe
from tracks.catalog.loading import open_task

PAPER = {name: known for name, known in definitions().items() if known.paper}
HUB = ("huggingface.co", "hf.co", "cas-bridge.xethub.hf.co")
GITHUB = ("github.com", "codeload.github.com", "raw.githubusercontent.com")
ZENODO, PHYSIONET = ("zenodo.org",), ("physionet.org",)
# From the publishers' pages, the paper's authors' table of sources, and copies that are known.
HOMES = {
    "kits19": GITHUB,
    "feta": (*ZENODO, "www.synapse.org"),
    "aeropath": ZENODO + HUB,
    "totalsegmentator": ZENODO + HUB,
    **dict.fromkeys(("panther-t1", "panther-t2"), ZENODO),
    **dict.fromkeys(("pants-oar", "pants-tumour"), (*HUB, "www.cs.jhu.edu")),
    "ldct-simnict": HUB,
    "fastmri-sr": ("fastmri.med.nyu.edu",),
    "vqa-rad": (*HUB, *GITHUB, "osf.io"),
    **dict.fromkeys(("slake", "medxpertqa-mm"), HUB + GITHUB),
    **dict.fromkeys(("pathvqa", "medframeqa", "pathcap-100", "pathcap-500"), HUB),
    "mimic-cxr": PHYSIONET + HUB + GITHUB,
    "chexpert-plus": (*HUB, "aimi.stanford.edu"),
    "iu-xray": (*HUB, *GITHUB, "openi.nlm.nih.gov"),
    "vindr-cxr": PHYSIONET,
    "bccd": GITHUB,
    "dentex": HUB + ZENODO,
    "grazpedwri-dx": (*HUB, *GITHUB, "figshare.com"),
}
BY_HAND = {
    "feta": "bounti",
    "vindr-cxr": "YOLOv8s",
    **dict.fromkeys(("panther-t1", "panther-t2"), "panther-baseline"),
}


@pytest.fixture(autouse=True)
def transfers(tmp_path, monkeypatch):
    def download(wanted, draft, *_):
        named = [pattern.replace("*", "x") for pattern in wanted.files]
        for name in named or [wanted.address.rpartition("/")[2]]:
            (draft / "files" / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / "files" / name).touch()
        return "c" * 40, draft / "files"

    def wheels(backend, image, lines, folder, progress):
        (folder := folder / str(abs(hash(lines)))).mkdir(parents=True, exist_ok=True)
        for line in lines:
            (folder / line).touch()
        return folder

    monkeypatch.setenv("MEDSTAGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(downloading, "_download", download)
    monkeypatch.setattr(supplies, "stage_requirements", wheels)


def put(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch()


def task_of(name, root, **changes):
    """Its `task.toml` as `prepare` writes it. A stand-in takes the place of a fitted model."""
    known = PAPER[name]
    keys = {"id": name, "track": known.track, **known.task, **changes}
    if known.track == "detection":
        keys["classes"] = ["finding"]
    put(root / "public/case_001/input")
    (root / "task.toml").write_text(tomli_w.dumps(keys))
    if known.aside:
        put(root / "models" / keys.get("lite_model", "fitted") / "weights.npz")
    return open_task(root)


def briefed(task, tier):
    reach = decide_reach(task.spec, RunSettings(task=task.spec.id))
    offered, _ = supplies.offer(task, tier, reach)
    stock = supplies.stage(offered, tier, None, None, None, lambda _: None)
    brief = render_brief(offered, tier, Terms(9, 9, network=reach.mode, allowed_hosts=reach.hosts))
    return reach, offered, stock, brief


def test_the_paper_has_24_tasks():
    assert PAPER.keys() == HOMES.keys() and len(PAPER) == 24


@pytest.mark.parametrize("tier", ["lite", "standard"])
@pytest.mark.parametrize("name", HOMES)
def test_the_brief_can_be_followed_and_no_home_of_the_references_is_reached(tmp_path, name, tier):
    task = task_of(name, tmp_path / "task")
    if name in BY_HAND:
        with pytest.raises(UserError, match=f"Put its files into .*models/{BY_HAND[name]}/"):
            briefed(task, tier)
        put(task.models / BY_HAND[name] / "weights.pt")
    reach, offered, stock, brief = briefed(task, tier)

    assert (reach.mode != "open", reach.references) == (True, False)
    assert [host for host in HOMES[name] if Allowlist(reach.hosts).lists(host, 443)] == []
    for host in () if task.spec.restricted else HOMES[name]:
        assert decide_reach(task.spec, RunSettings(task=name, allow_hosts=[host])).references

    assert not re.search(r"https?://|github\.com|huggingface\.co|must obtain", brief)
    for command in re.findall(r"pip install --no-index ([^`\n]+)", brief):
        assert set(shlex.split(command)) <= set(files_under(stock.wheelhouse))
    named = [c for c in offered.candidates if f"`{c.name}`" in brief]
    assert [c for c in named if c.fits is not False]
    assert len(named) == (1 if tier == "lite" else len(offered.candidates))
    with staged(task, tmp_path / "w", tmp_path, None, False, stock.parts) as places:
        for folder in re.findall(r"\$MODELS_DIR/([^`]+)", brief):
            assert files_under(places.models / folder)
        for candidate in named:
            assert all(line in brief for line in candidate.requirements)
            assert candidate.usage in brief
            check_usage(candidate, places)


def check_usage(candidate, places):
    """Each folder and file that it names is staged, and a library finds what it looks for."""
    whole = [one.to for one in candidate.downloads if not one.files]
    patterns = [f"{one.to}/{file}".lstrip("/") for one in candidate.downloads for file in one.files]
    for path in re.findall(r"`((?:code|clip|parts)/[^`]*|\w[\w/]*\.(?:pt|ckpt))`", candidate.usage):
        if path.endswith("/"):
            assert (places.models / candidate.name / path.partition("/")[0]).is_dir()
        else:
            assert [*(p for p in patterns if fnmatchcase(path, p)), *(t for t in whole if not t)]
    for download in candidate.downloads:
        if download.hub:
            cached = f".cache/huggingface/hub/models--{download.hub.replace('/', '--')}"
            revision = (places.home / cached / "refs/main").read_text()
            assert files_under(places.home / cached / "snapshots" / revision)
        if download.home:
            names = files_under(places.home / download.home)
            assert names and all((places.home / download.home / n).is_file() for n in names)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("mimic-cxr", "radiology report/five_work_mimic_cxr_annotation_v1.1.json"),
        ("mimic-cxr", "generated-radiology-reports/MIMIC-CXR/test_reports.csv"),
        ("grazpedwri-dx", "GRAZPEDWRI-DX/data/labels/test/0020_0163123912_01_WRI-L1_M015.txt"),
        ("pants-tumour", "rsuper_train/metadata_pants.csv"),
    ],
)
def test_references_in_a_models_own_repository_are_not_staged(tmp_path, name, file):
    holders = ("MLRG", "YOLOv9-Fracture-Detection", "R-Super")
    downloads = [one for c in task_of(name, tmp_path).candidates for one in c.downloads]
    holding = [one for one in downloads if one.address.endswith(holders)]
    assert holding
    for download in holding:
        assert download.files and not any(fnmatchcase(file, one) for one in download.files)


LLAVA = "microsoft/llava-med-v1.5-mistral-7b"


def test_a_folder_of_the_first_release_gets_all_that_its_model_needs(tmp_path):
    models = [{"name": LLAVA, "fits": True, "source": f"huggingface.co/{LLAVA}"}]
    task = task_of("slake", tmp_path, models=models, sandbox={"requirements": ["transformers"]})
    version = task_version(task)
    _, _, stock, brief = briefed(task, "lite")
    assert [str(part.place) for part in stock.parts] == [LLAVA, f"{LLAVA}/clip", f"{LLAVA}/code"]
    assert "transformers==4.36.2" in brief
    assert task_version(open_task(tmp_path)) == version


def test_a_folder_of_the_first_release_loses_its_route_to_the_references(tmp_path):
    needs = {
        "hosts": ["huggingface.co", "*.hf.co", "github.com"],
        "reference_hosts": ["zenodo.org"],
    }
    assert briefed(task_of("aeropath", tmp_path, sandbox=needs), "lite")[0].hosts == ("github.com",)


def test_the_first_releases_cpu_task_downloads_no_large_model(tmp_path):
    task = task_of(
        "vqa-rad", tmp_path, models=[{"name": LLAVA, "source": f"huggingface.co/{LLAVA}"}]
    )
    _, offered, stock, _ = briefed(task, "standard")
    assert ([c.name for c in offered.candidates], stock.parts) == (["birch"], ())


def test_licences_and_labels_are_the_publishers():
    licences = {
        "pants-oar": "CC BY-NC-ND 4.0",
        "pants-tumour": "CC BY-NC-ND 4.0",
        "panther-t1": "CC BY-NC 4.0",
        "ldct-simnict": "CC BY-ND 4.0",
        "medframeqa": "CC BY 4.0",
    }
    assert {name: describe(name)["licence"].partition(",")[0] for name in licences} == licences
    labels = PAPER["pants-oar"].task["labels"]
    assert list(map(int, labels)) == [1, 2, 3, 4, 6, *range(8, 18), *range(22, 27), 28]
    assert (labels["17"], labels["28"]) == ("pancreas", "pancreatic_lesion")
    assert all(
        "later release" in describe(n)["follows"] for n in ("aeropath", "pants-oar", "dentex")
    )


@pytest.mark.parametrize(
    ("listed", "image"),
    [
        ("580.65.06, 9.0", "full"),
        ("535.104.05, 8.0", "full-cuda12"),
        ("580.95, 7.0", "full-cuda12"),
    ],
)
def test_the_image_suits_the_driver(tmp_path, monkeypatch, listed, image):
    (tmp_path / "nvidia-smi").write_text(f"#!{sys.executable}\nprint({listed!r})")
    Path(tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    task, docker = task_of("slake", tmp_path / "task"), get_backend("docker")
    assert choose_image(None, task, docker, gpus=True) == image
    assert choose_image(None, task, docker, gpus=False) == "full"
    if image != "full":
        for chosen, may_switch in (("full", True), (None, False)):
            with pytest.raises(UserError, match="--image full-cuda12"):
                choose_image(chosen, task, docker, True, may_switch)
