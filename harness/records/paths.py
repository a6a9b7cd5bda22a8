"""What an observed path is, as far as its name can tell."""

from __future__ import annotations

import re
from collections.abc import Iterable

PLAN = "workspace/plan/plan.md"
FIGURE = "workspace/plan/plan.png"
OUTPUTS = "workspace/outputs/"
PROGRAM_STATE = "home/.medstage"
"""Where an agent program keeps its own settings, logs and sessions."""
SOME_WEIGHTS = "?.weights"
"""Stands for weights that were not seen to be opened."""
WRITABLE = ("workspace", "tmp", "home")
READ_ONLY = ("data", "models", "cache")

SCRIPTS = (
    *(".py", ".sh", ".bash", ".pl", ".pm", ".awk", ".c", ".cpp", ".R", ".jl", ".js", ".rb", ".mk"),
    *("/Makefile", "/makefile"),
)
PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".svg", ".pdf", ".tif", ".tiff", ".webp")
WEIGHTS = (
    *(".pt", ".pth", ".ckpt", ".safetensors", ".onnx", ".gguf", ".bin", ".h5", ".hdf5", ".keras"),
    *(".npz", ".pkl", ".joblib", ".tflite", ".pb", ".ts", ".model", ".weights", ".msgpack"),
)
_TEXT = (".md", ".rst", ".log", ".out", ".err", ".pid", ".toml", ".yaml", ".yml", ".cfg", ".pyc")
_CARD = re.compile(r"(^|/)(card|readme|model_?card|licen[cs]e)[^/]*$|\.md$", re.I)
_HUB_BLOB = re.compile(r"/models--[^/]+/blobs/")
_NAMED_WEIGHTS = re.compile(r"(weights?|checkpoint|params|coef\w*)[^/]*\.(npy|json)$", re.I)
_LIBRARY = re.compile(r"/((site|dist)-packages|\.?venv)/")
_PLANNING = re.compile(
    r"^workspace/(plan/|[^/]*(?<![a-z])plan(s|ning)?(?![a-z])[^/]*\.(md|txt|png)$)", re.I
)
_TOKEN = re.compile(r"[^\W\d_]+|\d+")


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def suffix_of(path: str) -> str:
    """In lower case, with `.nii` and `.nii.gz` alike."""
    name = name_of(path).lower().removesuffix(".gz")
    return name[name.rfind(".") :] if "." in name else ""


def is_script(path: str) -> bool:
    return path.endswith(SCRIPTS)


def is_picture(path: str) -> bool:
    return path.lower().endswith(PICTURES)


def is_card(path: str) -> bool:
    return bool(_CARD.search(path))


def is_log(path: str) -> bool:
    """Text about the work, and not a product of it."""
    return path.lower().endswith(_TEXT) or bool(re.search(r"(^|[/_.])logs?[/_.]", path))


def is_planning(path: str) -> bool:
    return bool(_PLANNING.match(path))


def in_library(path: str) -> bool:
    return bool(_LIBRARY.search(path))


def looks_like_weights(path: str) -> bool:
    if path.endswith(".pth") and path.rpartition("/")[0].endswith("-packages"):
        return False  # Python's own path files
    return path.lower().endswith(WEIGHTS) or bool(
        _HUB_BLOB.search(path) or _NAMED_WEIGHTS.search(path)
    )


class CaseIndex:
    """Finds the case that a path is named after, in time that does not grow with the cases."""

    def __init__(self, cases: Iterable[str]) -> None:
        self.cases = frozenset(cases)
        self._longest = max(map(len, self.cases), default=0)

    def of(self, path: str) -> str | None:
        """A folder or file named exactly so wins; else the longest id between word breaks."""
        parts = path.split("/")[1:]
        exact = next((part for part in parts if part in self.cases), None)
        return exact or next(filter(None, map(self._within, reversed(parts))), None)

    def _within(self, name: str) -> str | None:
        spans = [token.span() for token in _TOKEN.finditer(name)]
        found = (
            name[start:end]
            for index, (start, _) in enumerate(spans)
            for _, end in spans[index : index + self._longest]
        )
        return max((text for text in found if text in self.cases), key=len, default=None)
