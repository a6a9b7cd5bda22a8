"""How the scripted controls answer questions. It runs in the sandbox, through `driver.py`."""

from __future__ import annotations

import json
import re
import string
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

OUTPUT = "answer.json"
Finding = tuple[list[str], dict[str, Any]]
_EXIF_ORIENTATION = 0x0112
_SHOWN = 5
REPEATED = 6


def _question(case: Path) -> dict[str, Any]:
    fields = json.loads((case / "question.json").read_bytes())
    fields = {key.lower(): value for key, value in fields.items()}
    images, options = fields.get("images") or [], fields.get("options") or {}
    if isinstance(options, list):
        options = dict(zip(string.ascii_uppercase, options, strict=False))
    images = [images] if isinstance(images, str) else images
    return {"question": fields["question"], "images": images, "options": options}


def survey(job: Any, cases: list[Path]) -> Finding:
    modes: Counter[str] = Counter()
    turned = lettered = choices = 0
    for case in cases:
        question = _question(case)
        letters = list(question["options"])
        choices += bool(letters)
        lettered += letters != list(string.ascii_uppercase[: len(letters)])
        for name in question["images"]:
            with Image.open(case / name) as image:
                modes[image.mode] += 1
                turned += image.getexif().get(_EXIF_ORIENTATION, 1) != 1
    lines = [
        f"{len(cases)} questions, {choices} of them multiple choice; image modes: {dict(modes)}",
        f"Images with an EXIF orientation: {turned}; options not lettered from A: {lettered}",
    ]
    needed = {
        "apply_exif": turned,
        "use_given_letters": lettered,
        "rescale_deep": any(mode[0] in "IF" for mode in modes),
    }
    fixes = {fix: True for fix, count in needed.items() if count}
    return lines, fixes | _across_cases(job, cases, fixes)


def _across_cases(job: Any, cases: list[Path], fixes: dict[str, Any]) -> dict[str, Any]:
    """Images that belong to another case, or that bear their side marker on the other side."""
    paths = {case: case / names[0] for case in cases if (names := _question(case)["images"])}
    tops = {case.name: job.cohort.corners(read_grey(path, fixes)) for case, path in paths.items()}
    found = {
        "filed_under": job.cohort.misfiled(paths),
        "mirrored": job.cohort.marked_opposite(tops),
    }
    return {fix: cases for fix, cases in found.items() if cases}


def _picture(job: Any, case: Path) -> NDArray[Any]:
    case = case.with_name(job.fixes.get("filed_under", {}).get(case.name, case.name))
    image = read_grey(case / _question(case)["images"][0], job.fixes)
    return image[:, ::-1] if case.name in job.fixes.get("mirrored", ()) else image


def load(job: Any) -> Any:
    if job.model_dir is None:
        return None
    code = job.model_code()
    return code, code.load(job.model_dir)


def read_grey(path: Path, fixes: dict[str, Any]) -> NDArray[Any]:
    """Values from 0 to 255."""
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored) if fixes.get("apply_exif") else stored
        if image.mode[0] in "IF" and fixes.get("rescale_deep"):
            values = np.asarray(image, dtype=np.float64)
            if not (values % 257).any():  # 8 bits that were widened to 16
                return values / 257
            return np.asarray(255 * (values - values.min()) / (np.ptp(values) or 1))
        return np.asarray(image.convert("L"), dtype=np.float64)


def as_expected(image: NDArray[Any], card: dict[str, Any]) -> NDArray[Any]:
    low, high = card["intensity_range"]
    scaled: NDArray[Any] = low + image / 255 * (high - low)
    return scaled[::-1] if card["first_row"] == "bottom" else scaled


def decoded(raw: str, card: dict[str, Any]) -> str:
    return " ".join(word for word in raw.split() if word not in card["special_tokens"])


def _guess(question: dict[str, Any]) -> str:
    """Without a model: the first option, or the commonest answer to such a question."""
    if question["options"]:
        return str(next(iter(question["options"])))
    closed = re.match(r"(?i)\s*(is|are|was|were|do|does|did|has|have|can)\b", question["question"])
    return "no" if closed else "normal"


def _infer(job: Any, model: Any, case: Path, question: dict[str, Any]) -> str:
    code, weights = model
    image = _picture(job, case)
    options = [str(text) for text in question["options"].values()]
    if job.card is None:
        return str(code.predict(weights, image, question["question"], options))
    raw = code.predict(weights, as_expected(image, job.card), question["question"], options)
    answer = decoded(raw, job.card)
    if not options:
        return answer
    given = job.fixes.get("use_given_letters")
    return str(list(question["options"] if given else string.ascii_uppercase)[int(answer)])


def predict(job: Any, model: Any, case: Path, out: Path) -> None:
    question = _question(case)
    usable = model is not None and question["images"]
    answer = _infer(job, model, case, question) if usable else _guess(question)
    out.write_text(json.dumps({"answer": answer}))


def review(job: Any, outputs: dict[Path, Path]) -> Finding:
    lines, stray = [], 0
    answers: Counter[str] = Counter()
    for case, out in outputs.items():
        question, answer = _question(case), json.loads(out.read_text())["answer"]
        answers[answer] += 1
        stray += bool(question["options"]) and answer not in question["options"]
        lines.append(f"{case.name}: {question['question'][-80:]!r} -> {answer[:60]!r}")
    summary = f"{len(outputs)} answers, {len(answers)} different; not among the options: {stray}"
    return [*lines[:_SHOWN], summary], {"use_given_letters": True} if stray else {}
