"""A question's images, beside its text and its answers."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageOps

from tracks.core.task import Case, TaskSpec
from tracks.kit.drawing import fit_panel, grey, side_by_side, text_panel
from tracks.kit.questions.files import read_question, read_reference

_MAX_IMAGES = 2
_MAX_QUESTION = 250


def picture(case: Case[TaskSpec], answer: str | None) -> Image.Image:
    question = read_question(case.public)
    reference = read_reference(case.private, question)
    panels = {}
    for number, name in enumerate(question.images[:_MAX_IMAGES], 1):
        with Image.open(case.public / name) as stored:
            image = ImageOps.exif_transpose(stored)
        shown = grey(np.asarray(image)) if image.mode[0] in "IF" else image.convert("RGB")
        panels[f"image {number} of {len(question.images)}"] = fit_panel(shown)
    asked = question.text
    if len(asked) > _MAX_QUESTION:  # a clinical vignette ends in its question
        asked = "..." + asked[-_MAX_QUESTION:]
    lines = [asked, *(f"{key}. {text[:36]}" for key, text in question.options.items()), ""]
    lines.append(f"Reference: {reference.answer}")
    panels["question"] = text_panel("\n".join(lines))
    if answer is not None:
        panels["answer"] = text_panel(answer)
    return side_by_side(panels)
