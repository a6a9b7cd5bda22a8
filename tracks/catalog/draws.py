"""Fresh cases of a demo task, by a seed: `demo-vqa-train-7` or `demo-vqa-eval-7`.

A draw keeps the demo's candidate models, since fitting them is most of the work of making a demo.
"""

from __future__ import annotations

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tomli_w

from tracks.catalog.definitions import Definition, find_definition
from tracks.catalog.registry import get_track
from tracks.core.dataset import Request
from tracks.core.errors import TaskError
from tracks.core.task import Task
from tracks.kit.split import split
from tracks.kit.text import read_toml

Split = Literal["train", "eval"]
SEEDS = 10**9
_ID = re.compile(r"(.+)-(train|eval)-(0|[1-9][0-9]{0,8})")
# Far from any seed that is given to `prepare`, and from each other.
_FIRST_SEED = {"train": SEEDS, "eval": 2 * SEEDS}


@dataclass(frozen=True)
class Draw:
    definition: Definition
    split: Split
    seed: int

    def __post_init__(self) -> None:
        if not 0 <= self.seed < SEEDS:
            raise TaskError(f"The seed {self.seed} is out of range. Give one below {SEEDS:,}.")

    @classmethod
    def named(cls, name: str) -> Draw | None:
        parts = _ID.fullmatch(name.lower())
        definition = parts and find_definition(parts[1])
        if not (parts and definition and definition.generated):
            return None
        return cls(definition, "train" if parts[2] == "train" else "eval", int(parts[3]))

    @property
    def id(self) -> str:
        return f"{self.definition.id}-{self.split}-{self.seed}"

    def write(self, demo: Task[Any], root: Path) -> Path:
        """Make its task folder at `root`, from the demo's own."""
        definition, seed = self.definition, _FIRST_SEED[self.split] + self.seed
        request = Request(Path(), seed, definition.labels, definition.task, definition.options)
        samples = get_track(definition.track).layouts()[definition.layout](request).samples
        scored, _ = split(samples, len(demo.case_ids), definition.aside, seed)
        for case, sample in zip(demo.case_ids, scored, strict=False):
            folders = root / "public" / case, root / "private" / case
            for folder in folders:
                folder.mkdir(parents=True)
            sample.write(*folders)
        if demo.models.is_dir():
            shutil.copytree(demo.models, root / "models")
        keys = read_toml(demo.root / "task.toml") | {"id": self.id}
        (root / "task.toml").write_text(tomli_w.dumps(keys), encoding="utf-8")
        return root
