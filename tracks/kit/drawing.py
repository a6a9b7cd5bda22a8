"""Small pieces from which each track builds its pictures."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

PANEL = 280
"""The longer side of a panel, in pixels."""
# Okabe and Ito's colours, which people with any colour vision tell apart.
COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7")
_TITLE = 20
_GAP = 6
_FONT_SIZE = 13


def font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(_FONT_SIZE)


def grey(values: NDArray[Any], window: tuple[float, float] | None = None) -> Image.Image:
    """A 2-D array as an RGB image; by default from its 0.5th to its 99.5th percentile."""
    values = np.nan_to_num(values.astype(np.float32))
    low, high = window or np.percentile(values, (0.5, 99.5))
    scaled = np.clip((values - low) / max(float(high - low), 1e-12), 0, 1)
    return Image.fromarray((scaled * 255).astype(np.uint8)).convert("RGB")


def fit_panel(image: Image.Image, aspect: float = 1.0) -> Image.Image:
    """Scale to a panel. `aspect` is a pixel's height over its width."""
    scale = PANEL / max(image.width, image.height * aspect)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * aspect * scale)))
    return image.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS)


def text_panel(text: str) -> Image.Image:
    lines = [part for line in text[:2000].splitlines() for part in textwrap.wrap(line, 42) or [""]]
    room = PANEL // (_FONT_SIZE + 4)
    if len(lines) > room:
        lines = [*lines[: room - 1], "..."]
    panel = Image.new("RGB", (PANEL, PANEL), "#f4f4f4")
    ImageDraw.Draw(panel).multiline_text((5, 4), "\n".join(lines), fill="black", font=font())
    return panel


def compared(
    given: NDArray[Any],
    reference: NDArray[Any],
    output: NDArray[Any] | None,
    same_units: bool = True,
) -> Image.Image:
    """Slices in the reference's window, and the output's error in red and blue."""
    low, high = np.percentile(reference, (0.5, 99.5))
    window = (low, high) if same_units else None
    panels = {"input": grey(given, window), "reference": grey(reference, (low, high))}
    if output is not None:
        panels[f"output, from {output.min():.3g} to {output.max():.3g}"] = grey(output, (low, high))
        error = output.astype(np.float64) - reference
        full = max(float(np.percentile(np.abs(error), 99)), float(high - low) / 20, 1e-12)
        above, below = (np.clip(sign * error / full, 0, 1) for sign in (1, -1))
        colours = 1 - np.stack([below, above + below, above], axis=-1)
        title = f"error: red is +{full:.3g}, blue is -{full:.3g}"
        panels[title] = Image.fromarray((255 * colours).astype(np.uint8))
    return side_by_side({title: fit_panel(panel) for title, panel in panels.items()})


def with_texts(picture: Image.Image, texts: Mapping[str, str]) -> Image.Image:
    """A row of `side_by_side`, with a further panel for each text."""
    if not texts:
        return picture
    more = side_by_side({title.lower(): text_panel(text) for title, text in texts.items()})
    size = (picture.width + _GAP + more.width, max(picture.height, more.height))
    row = Image.new("RGB", size, "white")
    row.paste(picture)
    row.paste(more, (picture.width + _GAP, 0))
    return row


def side_by_side(panels: Mapping[str, Image.Image]) -> Image.Image:
    """The panels in a row, each under its title."""
    width = sum(panel.width + _GAP for panel in panels.values()) - _GAP
    height = max(panel.height for panel in panels.values()) + _TITLE
    row = Image.new("RGB", (width, height), "white")
    draw, x = ImageDraw.Draw(row), 0
    for title, panel in panels.items():
        draw.text((x, 2), title, fill="#333333", font=font())
        row.paste(panel, (x, _TITLE))
        x += panel.width + _GAP
    return row
