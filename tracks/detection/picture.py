"""Draw a case's boxes on its image."""

from __future__ import annotations

from collections.abc import Sequence

from PIL import Image, ImageDraw

from tracks.core.task import Case
from tracks.detection.boxes import IMAGE, Box, Boxes, DetectionSpec, by_rank, read_references
from tracks.kit.drawing import COLOURS, fit_panel, font, side_by_side
from tracks.kit.images import read_image

_SHOWN = 30
_MIN_SCORE = 0.25


def picture(case: Case[DetectionSpec], output: Boxes | None) -> Image.Image:
    image, classes = read_image(case.public / IMAGE).convert("RGB"), case.spec.classes
    references = read_references(case)
    panels = {f"reference boxes: {len(references)}": _panel(image, references, classes)}
    if output is not None:
        ranked = sorted(output, key=by_rank)
        # Where nothing is confident, the best guess still tells what went wrong.
        shown = [box for box in ranked if box.score >= _MIN_SCORE][:_SHOWN] or ranked[:1]
        panels[f"output: best {len(shown)} of {len(output)}"] = _panel(image, shown, classes)
    return side_by_side(panels)


def _panel(image: Image.Image, boxes: Sequence[Box], classes: Sequence[str]) -> Image.Image:
    panel = fit_panel(image)
    draw, zoom = ImageDraw.Draw(panel), panel.width / image.width
    colours = {box.label: COLOURS[classes.index(box.label) % len(COLOURS)] for box in boxes}
    for box in boxes:
        corners = [zoom * value for value in (box.x1, box.y1, box.x2, box.y2)]
        draw.rectangle(corners, outline=colours[box.label], width=1 if box.ignore else 2)
    for row, (label, colour) in enumerate(colours.items()):
        place, text = (4, 2 + 16 * row), " ".join(label.split())[:32]
        draw.rectangle(draw.textbbox(place, text, font=font(), stroke_width=2), fill="black")
        draw.text(place, text, fill=colour, font=font())
    return panel
