import json

import pytest
from PIL import Image

from tests.tracks.helpers import submitter
from tracks.catalog.loading import load_task
from tracks.catalog.registry import get_track


def _document(boxes):
    keys = ("class", "x1", "y1", "x2", "y2", "score")
    entries = [b if isinstance(b, dict) else dict(zip(keys, b, strict=False)) for b in boxes]
    return json.dumps({"boxes": entries})


@pytest.fixture(scope="session")
def track():
    return get_track("detection")


@pytest.fixture(scope="session")
def make_task(tmp_path_factory):
    """A hand-made task of 100×80 images, from each case's (class, x1, y1, x2, y2) rows."""

    def make(references, classes=("a", "b")):
        root = tmp_path_factory.mktemp("task")
        keys = f'id = "made"\ntrack = "detection"\nclasses = {json.dumps(classes)}\n'
        (root / "task.toml").write_text(keys)
        for case, boxes in references.items():
            for side in ("public", "private"):
                (root / side / case).mkdir(parents=True)
            Image.new("L", (100, 80)).save(root / "public" / case / "image.png")
            (root / "private" / case / "boxes.json").write_text(_document(boxes))
        return load_task(root)

    return make


@pytest.fixture(scope="session")
def submit(track, tmp_path_factory):
    """Outputs are rows, each with an optional score."""
    return submitter(track, tmp_path_factory, lambda path, rows: path.write_text(_document(rows)))
