"""Draw a case's boxes on its image."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from PIL import Image, ImageDraw

from tracks.core.task import Case
from tracks.detection.boxes import IMAGE, Box, Boxes, DetectionSpec, by_rank, read_references
from tracks.kit.drawing import COLOURS, fit_panel, font, side_by_side
from tracks.kit.images import read_image

_SHOWN = 30
_MIN_SCORE = 0.25
_VISIBLE, _RING = 4, 12
"""In pixels of the panel: a thinner box gets a ring at this distance."""


def picture(case: Case[DetectionSpec], output: Boxes | None) -> Image.Image:
    image, classes = read_image(case.public / IMAGE).convert("RGB"), case.spec.classes
    references = read_references(case)
    panels = {f"reference boxes: {len(references)}": _panel(image, references, classes)}
    if output is not None:
        ranked = sorted(output, key=by_rank)
        # Where nothing is confident, the best guess still tells what went wrong.
        shown = [box for box in ranked if box.score >= _MIN_SCORE][:_SHOWN] or ranked[:1]
        panels[f"output: the surest {len(shown)} of {len(output)} boxes"] = _panel(
            image, shown, classes
        )
    return side_by_side(panels)


def _panel(image: Image.Image, boxes: Sequence[Box], classes: Sequence[str]) -> Image.Image:
    panel = fit_panel(image)
    draw, zoom = ImageDraw.Draw(panel), panel.width / image.width
    colours = {box.label: COLOURS[classes.index(box.label) % len(COLOURS)] for box in boxes}
    ends, notes = (panel.width - 1, panel.height - 1) * 2, Counter[str]()
    for box in boxes:
        corners = [zoom * value for value in (box.x1, box.y1, box.x2, box.y2)]
        x1, y1, x2, y2 = (min(max(at, 0), end) for at, end in zip(corners, ends, strict=True))
        draw.rectangle((x1, y1, x2, y2), outline=colours[box.label], width=1 if box.ignore else 2)
        if min(x2 - x1, y2 - y1) < _VISIBLE:
            ring = (x1 - _RING, y1 - _RING, x2 + _RING, y2 + _RING)
            draw.rounded_rectangle(ring, _RING, outline="red", width=2)
            outside = corners[0] > x1 or corners[1] > y1 or min(corners[2:]) < 0
            notes["outside the image" if outside else "too small to see"] += 1
    for row, (note, count) in enumerate(notes.items(), 1):
        _write(draw, (4, panel.height - 18 * row), f"red ring: {count} {note}", "#ff8080")
    for row, (label, colour) in enumerate(colours.items()):
        # At the right, since boxes that are fractions of the image gather at the top left.
        text = " ".join(label.split())[:32]
        _write(draw, (panel.width - 4 - draw.textlength(text, font()), 2 + 16 * row), text, colour)
    return panel


def _write(draw: ImageDraw.ImageDraw, place: tuple[float, float], text: str, colour: str) -> None:
    draw.rectangle(draw.textbbox(place, text, font=font(), stroke_width=2), fill="black")
    draw.text(place, text, fill=colour, font=font())
