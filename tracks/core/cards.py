"""Write a candidate model's folder: its card, its weights and the code that runs them."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from tracks.core.task import CARD, Candidate

_ENOUGH_CASES = 1000
"""Past this, more cases are not what these small models lack."""
_LOAD = """import os, sys
folder = os.path.join(os.environ["MODELS_DIR"], "{name}")
sys.path.insert(0, folder)
from model import load, predict"""


def write_candidate(
    folder: Path,
    *,
    fits: bool,
    code: Path,
    weights: Sequence[str],
    text: str,
    targets: Sequence[str],
    validation_score: float,
    expects: Mapping[str, Any],
) -> Candidate:
    """Finish `folder`, which already holds `weights`, with `code` as `model.py` and a card.

    The card ends in one JSON block: `targets`, the measured `validation_score`, and what the
    model `expects`. It never says whether the model fits; that is for the agent to find.
    """
    shutil.copyfile(code, folder / "model.py")
    facts = {"targets": list(targets), "validation_score": round(validation_score, 3), **expects}
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in facts.items())
    card = f"# {folder.name}\n\n{text.strip()}\n\n```json\n{{\n{lines}\n}}\n```\n"
    (folder / CARD).write_text(card, encoding="utf-8")
    return Candidate(name=folder.name, fits=fits, weights=tuple(weights))


def write_fitted(
    folder: Path, weights: Mapping[str, Any], code: ModuleType, card: str, **facts: Any
) -> Candidate:
    """A candidate of one of our own tracks, whose `weights` are arrays that `code` loads.

    `card` has LOAD where its example imports the model. `facts` go to `write_candidate`.
    """
    import numpy as np

    folder.mkdir()
    np.savez_compressed(folder / "weights.npz", allow_pickle=False, **weights)
    text = card.replace("LOAD", _LOAD.format(name=folder.name))
    source = Path(str(code.__file__))
    return write_candidate(folder, code=source, weights=["weights.npz"], text=text, **facts)


def read_expects(folder: Path) -> dict[str, Any]:
    """The JSON block of a card that `write_candidate` wrote."""
    block = (folder / CARD).read_text(encoding="utf-8").rpartition("```json")[2]
    facts: dict[str, Any] = json.loads(block.strip().rstrip("`"))
    return facts


@dataclass(frozen=True)
class Trial:
    """How a fitted candidate does on the scored cases, when it is used as its card says."""

    score: float
    constant: float
    """The score of one output for all cases."""
    different: int
    """How many different outputs it gives."""

    def caution(self, name: str, scored: int, aside: int) -> str | None:
        faults = []
        if self.score <= self.constant:
            faults.append(
                f"scores {self.score:.3f}, and one output for all cases {self.constant:.3f}"
            )
        if self.different == 1 < scored:
            faults.append("gives every case the same output, which S5 punishes")
        if not faults:
            return None
        why = "The sample is too small" if aside < _ENOUGH_CASES else "The fitted model is too weak"
        return (
            f"{why}: this task cannot be won by following its brief. Fitted on {aside} cases and "
            f"tried on {scored}, {name} {'; it '.join(faults)}. Use the task only to try a set-up. "
            "For scores, give more data, or offer a pretrained model."
        )
