import os
import subprocess
import sys
from random import Random

import numpy as np
import pytest

from tests.support.controls import play
from tests.support.needs import sample
from tests.tracks.helpers import complaints
from tracks.catalog.definitions import find_definition
from tracks.catalog.finding import find_task
from tracks.catalog.prepare import prepare
from tracks.core.errors import TaskError

GOOD = "edge-filters"


@pytest.fixture(scope="module")
def demo():
    return find_task("demo-enhancement")


def test_the_cards_example_runs(demo, tmp_path):
    """In a process of its own, since every candidate's module is called `model`."""
    code = (demo.models / GOOD / "card.md").read_text().split("```python")[1].split("```")[0]
    given, out = demo.public / "case_001/input.npy", tmp_path / "enhanced.npy"
    code = f"import numpy\n{code}"
    code += f"numpy.save({str(out)!r}, enhanced)"
    env = os.environ | {"MODELS_DIR": str(demo.models), "DATA_DIR": str(demo.public)}
    subprocess.run([sys.executable, "-B", "-c", code], env=env, check=True)
    reference = np.load(demo.private / "case_001/reference.npy")
    before, after = (np.abs(np.load(path) - reference).mean() for path in (given, out))
    assert after < before / 2


def test_without_a_model_the_pipeline_still_helps(demo, tmp_path):
    result = play(demo, tmp_path / "run", model=None, checks=False)
    assert result.task_score > result.metrics["input_ssim"]


@pytest.mark.parametrize("name", ["other-units", "flipped-output"])
def test_a_probe_that_could_not_be_found_is_refused(track, make_task, name):
    with pytest.raises(TaskError, match=name):
        track.probes()[name].plant(make_task([(np.eye(16), np.eye(16))]), Random(0))


@pytest.mark.parametrize(
    ("name", "folder", "gain"),
    [("ct-denoise", "ct_slices_tcia", 0.05), ("mri-sr", "msd_hippocampus", 0.03)],
)
def test_the_baseline_improves_real_images(tmp_path, name, folder, gain):
    definition = find_definition(name).model_copy(update={"cases": 4})
    task = prepare(definition, sample(f"data/{folder}"), tmp_path / "task").task
    assert task.spec.simulated.startswith("Simulated low")
    result = play(task, tmp_path / "run", model=GOOD, checks=False)
    assert result.task_score > result.metrics["input_ssim"] + gain
    assert not any(complaints(task, tmp_path / "run/outputs"))
