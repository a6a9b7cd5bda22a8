"""Facts of a file: the few numbers and words by which a look at it can be recognised."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

Facts = dict[str, float | str]
"""By a name that reads after "the", such as `mean` or `ml of liver`."""

SIZE = "size"
"""Starts the name of a fact that tells nothing of the content: bytes, or an axis's length."""
GRAIN = "grain"
"""An array's mean step between neighbours, in deviations. Rescaling or flipping keeps it."""
MAX_FACTS = 48
MAX_CHARACTERS = 300
MAX_FILE_BYTES = 256 << 20
_MAX_TEXT_BYTES = 1 << 20
_MAX_VALUES = 1 << 27
_MAX_LABELS = 12
_PICTURES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".dcm")


def facts_of(value: object) -> Facts:
    """Of an array, a text, or anything shaped like JSON."""
    return dict(islice(_walk("", value), MAX_FACTS))


def facts_of_file(path: Path, read_pixels: Callable[[Path], Any]) -> Facts:
    """Raises whatever its reader raises. A file of an unknown kind has no facts."""
    name = path.name.lower()
    if name.endswith((".nii", ".nii.gz")):
        import nibabel

        image: Any = nibabel.load(path)
        small = math.prod(image.shape) <= _MAX_VALUES
        spacing = facts_of({"spacing": [float(mm) for mm in image.header.get_zooms()]})
        return (facts_of(image.dataobj[...]) if small else {}) | spacing
    if name.endswith(".npy"):
        import numpy

        return facts_of(numpy.load(path, mmap_mode="r", allow_pickle=False))
    if name.endswith(_PICTURES):
        return facts_of(read_pixels(path))
    if name.endswith((".json", ".txt")) and path.stat().st_size <= _MAX_TEXT_BYTES:
        text = path.read_text("utf-8-sig")
        return facts_of(json.loads(text) if name.endswith(".json") else text)
    return {}


def bounded(facts: Mapping[str, Any]) -> Facts:
    """As a trace may hold them: few, short, finite and valid UTF-8."""
    kept: Facts = {}
    for name, value in islice(facts.items(), MAX_FACTS):
        if isinstance(value, str):
            kept[_short(name)] = _short(value)
        elif math.isfinite(value):
            kept[_short(name)] = float(f"{value:.9g}")
    return kept


def _short(text: str) -> str:
    return text[:MAX_CHARACTERS].encode(errors="replace").decode()


def _walk(name: str, value: Any) -> Iterator[tuple[str, float | str]]:
    of = f" of {name}" if name else ""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, str):
        if value.strip():
            yield name or "text", value
            if len(words := value.split()) > 3:
                yield f"number of words{of}", len(words)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield name or "value", value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _walk(f"{key}{of}", item)
    elif isinstance(value, list | tuple):
        yield f"count{of}", len(value)
        for number, item in enumerate(value, 1):
            yield from _walk(f"{name or 'item'} {number}", item)
    elif hasattr(value, "dtype") and value.dtype.kind in "buif":
        yield from ((fact + of, number) for fact, number in _statistics(value))


def _statistics(array: Any) -> Iterator[tuple[str, float]]:
    import numpy as np

    yield from ((f"{SIZE} along axis {axis}", length) for axis, length in enumerate(array.shape))
    if not 0 < array.size <= _MAX_VALUES:
        return
    values = np.atleast_1d(np.asarray(array, np.float32))
    low, high, spread = float(values.min()), float(values.max()), float(values.std(dtype=float))
    yield from (("minimum", low), ("maximum", high), ("deviation", spread))
    yield "mean", float(values.mean(dtype=float))
    if spread > 0:
        long = [axis for axis, length in enumerate(values.shape) if length > 4]
        steps = [float(np.abs(np.diff(values, axis=axis)).mean()) for axis in long]
        yield GRAIN, sum(steps) / max(len(steps), 1) / spread
    if 0 <= low <= high < _MAX_LABELS and (values == values.round()).all():
        counts = np.bincount(values.astype(np.uint8).ravel()).tolist()
        yield from ((f"count of label {n}", count) for n, count in enumerate(counts) if count)
