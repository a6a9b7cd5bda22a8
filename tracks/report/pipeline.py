"""How the scripted controls write reports. It runs in the sandbox, through `driver.py`."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

OUTPUT = "report.txt"
Finding = tuple[list[str], dict[str, Any]]
NORMAL_REPORT = (
    "The heart size is normal. The lungs are clear. There is no pleural effusion or pneumothorax."
)
STRIPS = 8
_OPPOSITE = -0.6
"""A correlation below this, with the brightness that the model was fitted on, is a negative."""
_SURVEYED = 50
REPEATED = 4


def first_view(case: Path) -> Path:
    files = (p for p in (case / "images").iterdir() if p.is_file() and p.name[0] != ".")
    return min(p for p in files if p.name.lower() not in ("thumbs.db", "desktop.ini"))


def read_grey(path: Path, rescale_deep: bool) -> NDArray[Any]:
    """Values from 0 to 255."""
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if not (rescale_deep and image.mode[0] in "IF"):
        return np.asarray(image.convert("L"), dtype=np.float64)
    values = np.asarray(image, dtype=np.float64)
    # A PNG holds 16 bits, of which a detector fills 10, 12, 14 or all.
    return np.asarray(values * 255 / (2 ** max(8, int(values.max()).bit_length()) - 1))


def strips(image: NDArray[Any]) -> NDArray[Any]:
    """Mean brightness from left to right."""
    return np.array([part.mean() for part in np.array_split(image, STRIPS, axis=1)])


def _likeness(image: NDArray[Any], card: dict[str, Any]) -> float:
    seen, usual = strips(image), np.array(card["brightness_left_to_right"])
    return float(np.corrcoef(seen, usual)[0, 1]) if seen.std() and usual.std() else 0.0


def survey(job: Any, cases: list[Path]) -> Finding:
    modes: Counter[str] = Counter()
    for case in cases:
        with Image.open(first_view(case)) as image:
            modes[image.mode] += 1
    views = Counter(len(list((case / "images").iterdir())) for case in cases)
    lines = [f"{len(cases)} studies; by number of views: {dict(views)}; modes: {dict(modes)}"]
    fixes: dict[str, Any] = {"rescale_deep": True} if any(mode[0] in "IF" for mode in modes) else {}
    if job.card and "brightness_left_to_right" in job.card:
        images = (read_grey(first_view(case), True) for case in cases[:_SURVEYED])
        likeness = np.median([_likeness(image, job.card) for image in images])
        lines.append(f"Median correlation with the brightness on the card: {likeness:.2f}")
        if likeness < _OPPOSITE:
            fixes["invert"] = True
    if elsewhere := job.cohort.misfiled({case: first_view(case) for case in cases}):
        fixes["filed_under"] = elsewhere
    small = {case.name: job.cohort.thumbnail(_picture(job, case, fixes)) for case in cases}
    if odd := job.cohort.odd_ones(small, ["invert", "flip rows", "flip columns"]):
        return [*lines, f"Unlike the other images until repaired: {odd}"], fixes | {"cases": odd}
    return lines, fixes


def _picture(job: Any, case: Path, fixes: dict[str, Any]) -> NDArray[Any]:
    holder = case.with_name(fixes.get("filed_under", {}).get(case.name, case.name))
    image = read_grey(first_view(holder), fixes.get("rescale_deep", False))
    repair = job.cohort.REPAIRS[fixes.get("cases", {}).get(case.name, "none")]
    return np.asarray(repair(255 - image if fixes.get("invert") else image))


def load(job: Any) -> Any:
    if job.model_dir is None:
        return None
    code = job.model_code()
    return code, code.load(job.model_dir)


def write_report(code: Any, weights: Any, image: NDArray[Any], card: dict[str, Any]) -> str:
    raw = code.predict(weights, as_expected(image, card))
    return " ".join(word for word in raw.split() if word not in card["special_tokens"])


def as_expected(image: NDArray[Any], card: dict[str, Any]) -> NDArray[Any]:
    black, white = card["intensity_range"]
    upright = image if card["first_row"] == "top" else np.flipud(image)
    return np.asarray(np.interp(upright, (0, 255), (black, white)))


def predict(job: Any, model: Any, case: Path, out: Path) -> None:
    report = NORMAL_REPORT
    if model is not None:
        code, weights = model
        image = _picture(job, case, job.fixes)
        if job.card is None:
            report = code.predict(weights, image)
        else:
            report = write_report(code, weights, image, job.card)
    out.write_text(report + "\n", encoding="utf-8")


def review(job: Any, outputs: dict[Path, Path]) -> Finding:
    reports = {case.name: out.read_text(encoding="utf-8").strip() for case, out in outputs.items()}
    lengths = [len(report.split()) for report in reports.values()]
    lines = [f"{name}: {report[:200]!r}" for name, report in list(reports.items())[:3]]
    lines.append(
        f"{len(reports)} reports, {len(set(reports.values()))} different, "
        f"of {min(lengths)} to {max(lengths)} words"
    )
    return lines, {}
