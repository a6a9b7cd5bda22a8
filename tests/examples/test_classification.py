"""The worked example of a plug-in, installed as a package of its own."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.support.cli import medstage, medstage_json
from tests.support.needs import ROOT
from tests.support.provider import Provider, bash
from tracks.catalog.loading import load_task
from tracks.core.errors import MissingExtra

EXAMPLE = ROOT / "examples/classification"
LOCAL = ("--sandbox", "local")


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", *install, "--target", site, EXAMPLE], check=True)
    return {"PYTHONPATH": site}


def test_it_uses_the_public_api_alone():
    for path in EXAMPLE.rglob("*.py"):
        assert not re.search(r"(from|import) (harness|tracks|sandboxes|briefs)", path.read_text())


def test_the_controls_play_its_track_and_it_is_reported(tmp_path, env):
    baseline, careless = (
        medstage_json("run", "--track", "triage", "--agent", agent, *LOCAL, cwd=tmp_path, env=env)
        for agent in ("baseline", "careless")
    )
    assert (baseline["scores"]["overall"], baseline["errors"]) == (1, [])
    assert (careless["scores"]["task"] < 0.8, careless["scores"]["s3"]) == (True, 0)
    assert "triage" in medstage("report", "runs", "--json", cwd=tmp_path).stdout


def test_its_task_is_prepared_and_its_agent_runs(tmp_path, env):
    for number in range(8):
        folder = tmp_path / "xrays" / ("dark", "light")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), number % 2 * 200 + number).save(folder / f"p{number}.png")
    medstage("prepare", "my-xrays", "--source", "xrays", "--aside", 0, cwd=tmp_path, env=env)
    assert '"medstage-classification"' in (tmp_path / "tasks/my-xrays/task.toml").read_text()
    label_all = (
        'for c in $(ls "$DATA_DIR"); do mkdir -p outputs/$c; echo dark > outputs/$c/label.txt; done'
    )
    with Provider([bash(label_all), "Done.", bash("cat outputs/*/*"), "Fine."]) as provider:
        model = ("--agent", "second-look", "--model", "openai/m", "--api-base", provider.url)
        result = medstage_json("run", "--task", "my-xrays", *model, *LOCAL, cwd=tmp_path, env=env)
    assert (result["status"], result["scores"]["task"]) == ("submitted", 0.5)
    assert (result["agent"], result["outside_sandbox"]) == ("second-look", True)


def test_a_plug_in_keeps_a_name_that_became_one_of_ours(tmp_path, env):
    """The first release's example was called `classification`."""
    site = shutil.copytree(env["PYTHONPATH"], tmp_path / "site")
    for path in (path for path in site.rglob("*") if path.suffix in (".py", ".toml", ".txt")):
        path.write_text(path.read_text().replace("triage", "classification"))
    (demo,) = site.rglob("demo-triage.toml")
    demo.rename(demo.with_stem("demo-classification"))
    old = {"PYTHONPATH": site}
    result = medstage_json("run", "--track", "classification", *LOCAL, cwd=tmp_path, env=old)
    assert (result["scores"]["overall"], result["profile"]) == (1, "default")
    folder = json.loads(Path(result["run_dir"], "run.json").read_text())["task"]["folder"]
    with pytest.raises(MissingExtra, match="medstage-classification"):  # never scored by ours
        load_task(Path(folder))
