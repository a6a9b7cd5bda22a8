import json

import pytest
from PIL import Image

from tracks.catalog.loading import load_task


@pytest.fixture
def make_task(tmp_path):
    """A hand-made task from (question, answer) or (question, answer, options) rows."""

    def make(*rows):
        root = tmp_path / "task"
        for number, (question, answer, *options) in enumerate(rows):
            public, private = root / f"public/q{number}", root / f"private/q{number}"
            public.mkdir(parents=True)
            private.mkdir(parents=True)
            Image.new("L", (16, 16), 90).save(public / "scan.png")
            fields = {"question": question, "images": ["scan.png"]}
            fields |= {"options": options[0]} if options else {}
            (public / "question.json").write_text(json.dumps(fields))
            (private / "answer.json").write_text(json.dumps({"answer": answer}))
        (root / "task.toml").write_text('id = "own"\ntrack = "vqa"\n')
        return load_task(root)

    return make
