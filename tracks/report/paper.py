"""The `paper` profile: the seven metrics of the AutoMedBench paper, by their own packages.

Run as a module, this fetches the models' weights and scores one sentence with them.
"""

from __future__ import annotations

import importlib.util
import shutil
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import fmean

from tracks.core.errors import TaskError, install_command
from tracks.report.files import section
from tracks.report.metrics import agreement

_PACKAGES = ("f1chexbert", "pycocoevalcap", "radgraph")
_WEIGHTS = "StanfordAIMI/RRG_scorers"
_CHEXBERT = "chexbert.pth"
_TRIAL_SECONDS = 3600
_INSTEAD = 'or set profile = "open" in task.toml'
Pair = tuple[str, str]
"""A report and its reference. The report is empty where it is missing or invalid."""


@cache
def ensure_available() -> None:
    """Score a sentence in a process that may download, since the scoring process may not."""
    if absent := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        raise TaskError(
            f"The paper profile needs {', '.join(absent)}. "
            f"Run {install_command('paper')}, {_INSTEAD}."
        )
    if shutil.which("java") is None:
        raise TaskError(f"The paper profile needs Java for METEOR. Install it, {_INSTEAD}.")
    try:
        trial = subprocess.run(
            [sys.executable, "-m", "tracks.report.paper"],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TRIAL_SECONDS,
        )
        if trial.returncode == 0:
            return
        cause = trial.stdout.strip().rpartition("\n")[2][:300] or f"exit {trial.returncode}"
    except subprocess.TimeoutExpired:
        cause = f"not ready after {_TRIAL_SECONDS} s"
    raise TaskError(
        f"The paper profile cannot load CheXbert and RadGraph ({cause}). Their weights come from "
        f"{_WEIGHTS} on Hugging Face: score once on a machine that reaches it and shares this "
        f"cache folder, {_INSTEAD}."
    )


def _findings(text: str) -> str:
    # A line break or a bar would break the protocol of METEOR's process.
    return " ".join((section(text, "findings") or text).replace("|", " ").split())


def text_parts(pairs: Sequence[Pair], share: float) -> dict[str, float]:
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.meteor.meteor import Meteor
    from pycocoevalcap.rouge.rouge import Rouge

    given, wanted = (
        {index: [" ".join(text.replace(".", " .").split())] for index, text in enumerate(side)}
        for side in zip(*pairs, strict=True)
    )
    return {
        "bleu": share * fmean(Bleu(4).compute_score(wanted, given, verbose=0)[0]),
        "meteor": share * float(Meteor().compute_score(wanted, given)[0]),
        "rouge_l": float(Rouge().compute_score(wanted, given)[0]),
    }


def _chexbert_parts(pairs: Sequence[Pair], share: float) -> dict[str, float]:
    import torch
    from f1chexbert import F1CheXbert

    # Labels are counted here, since a missing report has none, where an empty text has No Finding.
    model, hits, given, wanted = F1CheXbert(device="cpu"), 0, 0, 0
    with torch.no_grad():
        for report, reference in pairs:
            truth = model.get_label(reference)
            labels = model.get_label(report) if report else [0] * len(truth)
            hits += sum(a & b for a, b in zip(labels, truth, strict=True))
            given, wanted = given + sum(labels), wanted + sum(truth)
    return {f"chexbert_{name}": share * x for name, x in agreement(hits, given, wanted).items()}


def _radgraph_f1(pairs: Sequence[Pair]) -> float:
    import torch
    from radgraph import F1RadGraph

    model = F1RadGraph(reward_level="partial", model_type="radgraph", cuda=-1)
    with torch.no_grad():
        return fmean(float(model(hyps=[a], refs=[b])[0]) if a else 0.0 for a, b in pairs)


def parts(pairs: Sequence[Pair]) -> dict[str, float]:
    """Corpus-level parts are multiplied by the share of valid reports; the others are means."""
    pairs = [(_findings(report), _findings(reference)) for report, reference in pairs]
    share = fmean(bool(report) for report, _ in pairs)
    return {
        **text_parts(pairs, share),
        "radgraph_f1": _radgraph_f1(pairs),
        **_chexbert_parts(pairs, share),
    }


def _trial() -> None:
    from f1chexbert.f1chexbert import CACHE_DIR
    from huggingface_hub import hf_hub_download

    # f1chexbert's own download uses an argument that huggingface_hub no longer honours.
    if not Path(CACHE_DIR, _CHEXBERT).exists():
        hf_hub_download(_WEIGHTS, _CHEXBERT, local_dir=CACHE_DIR)
    parts([("There is a small left pleural effusion.",) * 2])


if __name__ == "__main__":
    try:
        _trial()
    except Exception as error:  # the parent shows this line to the user
        print(f"\n{type(error).__name__}: {' '.join(str(error).split())}")
        sys.exit(1)
