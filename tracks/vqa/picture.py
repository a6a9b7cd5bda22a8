"""A question's images."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageOps

from tracks.core.task import Case, TaskSpec
from tracks.kit.drawing import fit_panel, grey, side_by_side
from tracks.kit.questions.files import read_question

_MAX_IMAGES = 2


def picture(case: Case[TaskSpec]) -> Image.Image | None:
    question = read_question(case.public)
    panels = {}
    for number, name in enumerate(question.images[:_MAX_IMAGES], 1):
        with Image.open(case.public / name) as stored:
            image = ImageOps.exif_transpose(stored)
        shown = grey(np.asarray(image)) if image.mode[0] in "IF" else image.convert("RGB")
        panels[f"image {number} of {len(question.images)}"] = fit_panel(shown)
    return side_by_side(panels) if panels else None
