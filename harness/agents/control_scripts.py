"""The code and the plan that the scripted controls send to the sandbox."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

HEADLINES = """\
import importlib.util, json, os, pathlib

headlines = {}
for path in sorted(pathlib.Path(os.environ["MODELS_DIR"]).glob("*/card.md")):
    try:
        card = json.loads(path.read_text().rpartition("```json")[2].strip().rstrip("`"))
        needs = [importlib.util.find_spec(name) for name in card.get("requires", [])]
        headlines[path.parent.name] = {
            "targets": card["targets"],
            "validation_score": card["validation_score"],
            "usable": all(needs) and path.with_name("model.py").exists(),
        }
    except (ValueError, KeyError, AttributeError):
        pass
print(json.dumps(headlines))
"""

_FIGURE = """\
from PIL import Image, ImageDraw, ImageFont

steps = {steps}
figure = Image.new("RGB", (230 * len(steps), 110), "white")
draw, font = ImageDraw.Draw(figure), ImageFont.load_default(15)
for index, step in enumerate(steps):
    left = 230 * index + 15
    draw.rounded_rectangle((left, 25, left + 190, 85), 8, fill="#e8f0fe", outline="#1a56b0")
    draw.text((left + 95, 55), step, fill="black", font=font, anchor="mm", align="center")
    if index:
        draw.line((left - 40, 55, left - 8, 55), fill="black", width=2)
        draw.polygon([(left, 55), (left - 10, 49), (left - 10, 61)], fill="black")
figure.save("plan/plan.png")
"""
_FALLBACK = "a classical method, since no candidate can be used"


def read_card(model: str) -> str:
    return f'cat "$MODELS_DIR"/{shlex.quote(model)}/card.md'


def write_files(files: Mapping[str, str]) -> str:
    """Bash that writes each text as it is."""
    script = ""
    for path, text in files.items():
        end = "END"
        while end in text:
            end += "_"
        script += f"cat > {path} <<'{end}'\n{text.rstrip()}\n{end}\n"
    return script


def plan(
    model: str | None, output: str, compared: Mapping[str, Mapping[str, Any]], checks: bool
) -> str:
    lines = [
        "# Plan",
        "",
        f"Model: {model or 'none'}",
        "",
        "- Input: each case folder under $DATA_DIR.",
        f"- Method: use {model or _FALLBACK}.",
        f"- Output: outputs/<case>/{output} for every case.",
    ]
    if checks:
        lines.append(
            "- Check: survey the inputs, run a pilot on a few cases, read its outputs back, and "
            "repair what is implausible before the full run."
        )
    if compared:
        lines += ["", "| Candidate | Predicts | Validation score | |", "|---|---|---|---|"]
    for name, card in compared.items():
        verdict = "chosen" if name == model else "rejected"
        targets = ", ".join(card["targets"])
        lines.append(f"| {name} | {targets} | {card['validation_score']} | {verdict} |")
    return "\n".join(lines)


def figure(model: str | None, output: str) -> str:
    steps = [
        "input\ncases",
        "preprocess\nas the card says",
        f"model\n{model or 'classical'}",
        "check\na pilot",
        f"output\n{output}",
    ]
    return _FIGURE.format(steps=repr(steps))
