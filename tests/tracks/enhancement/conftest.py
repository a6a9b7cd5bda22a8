import numpy as np
import pytest

from tests.tracks.helpers import submitter
from tracks.catalog.loading import load_task
from tracks.catalog.registry import get_track


@pytest.fixture(scope="session")
def track():
    return get_track("enhancement")


@pytest.fixture(scope="session")
def make_task(tmp_path_factory):
    """A hand-made task from (input, reference) pairs, with cases c0, c1, ..."""

    def make(pairs, keys="data_range = 1.0"):
        root = tmp_path_factory.mktemp("task")
        (root / "task.toml").write_text(f'id = "made"\ntrack = "enhancement"\n{keys}\n')
        for number, pair in enumerate(pairs):
            for path, array in zip(("public/input", "private/reference"), pair, strict=True):
                side, name = path.split("/")
                (root / side / f"c{number}").mkdir(parents=True)
                np.save(root / side / f"c{number}" / name, array)
        return load_task(root)

    return make


@pytest.fixture(scope="session")
def submit(track, tmp_path_factory):
    return submitter(track, tmp_path_factory, np.save)
