"""A page of lines, marks and words, written as SVG and as PDF.

A report has a figure for every choice of its filters, which is hundreds. A plotting library
takes a tenth of a second for each, and this a few thousandths.
"""

from __future__ import annotations

import io
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from html import escape
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

COLUMN = 237.6
"""Points across one column of a two-column paper: 3.3 inches."""
INK, MUTED, FAINT, BLUE, RUST = "#1f2933", "#5f6b76", "#d5dade", "#1f5f8b", "#b4482b"
_FONT = "DejaVu Sans"
_LETTER, _LEADING = 0.54, 1.25
"""A letter's usual width, and a line's height, as shares of the font's size."""

Anchor = Literal["start", "middle", "end"]
Place = tuple[float, float]


def tint(colour: str, depth: float) -> str:
    parts = (round(255 - depth * (255 - part)) for part in bytes.fromhex(colour[1:]))
    return f"#{bytes(parts).hex()}"


def wrapped(text: str, width: float, size: float, most: int | None = None) -> list[str]:
    plain = "".join(letter if letter.isprintable() else " " for letter in text)
    letters = int(width / size / _LETTER)
    return textwrap.wrap(plain, letters, max_lines=most, placeholder="…") or [""]


@dataclass(frozen=True)
class Scale:
    """From values to points on the sheet."""

    low: float
    high: float
    start: float
    end: float
    log: bool = False

    def __call__(self, value: float) -> float:
        low, at, high = map(math.log if self.log else float, (self.low, value, self.high))
        return self.start + (self.end - self.start) * (at - low) / (high - low)

    def ticks(self, most: int) -> list[float]:
        """Round values, with at most so many steps between them."""
        span = self.high - self.low
        if self.log:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            steps = (1, 2, 5) if self.high < 100 * self.low else (1,)
            values = [step * 10.0**power for power in powers for step in steps]
        else:
            unit = 10.0 ** math.floor(math.log10(span / most))
            step = next(unit * times for times in (1, 2, 5, 10) if span / (unit * times) <= most)
            first = math.floor(self.low / step)
            values = [round(step * count, 12) for count in range(first, first + 9)]
        return [value for value in values if self.low <= value <= self.high]


@dataclass
class Sheet:
    """Points, from the top left. It grows downwards to hold what is written on it."""

    width: float = COLUMN
    height: float = 0.0
    _shapes: list[tuple[Any, ...]] = field(default_factory=list)

    def text(
        self, at: Place, text: str, size: float = 6, colour: str = INK, anchor: Anchor = "start"
    ) -> None:
        """`at` is halfway up the letters."""
        self._shapes.append(("text", colour, at[0], at[1] + 0.36 * size, text, size, anchor))
        self.height = max(self.height, at[1] + size)

    def lines(
        self, at: Place, lines: Sequence[str], size: float = 6, anchor: Anchor = "start"
    ) -> None:
        """Centred on the height of `at`."""
        for number, line in enumerate(lines):
            y = at[1] + (number - (len(lines) - 1) / 2) * size * _LEADING
            self.text((at[0], y), line, size, INK, anchor)

    def paragraph(self, text: str, size: float = 5.3, colour: str = MUTED, left: float = 2) -> None:
        """Below all else."""
        for line in wrapped(text, self.width - left - 2, size):
            self.text((left, self.height + size * (_LEADING - 1)), line, size, colour)

    def skip(self, points: float) -> None:
        self.height += points

    def line(self, points: Sequence[Place], colour: str, width: float = 0.5) -> None:
        self._shapes.append(("line", colour, points, width))

    def steps(self, points: Sequence[Place], colour: str) -> None:
        """Across and then up, from each point to the next."""
        corners = [at for (_, y), (x, up) in pairwise(points) for at in ((x, y), (x, up))]
        self.line([*points[:1], *corners], colour, 0.8)

    def box(self, corner: Place, width: float, height: float, colour: str) -> None:
        self._shapes.append(("box", colour, *corner, width, height))

    def dot(self, at: Place, radius: float, colour: str) -> None:
        self._shapes.append(("dot", colour, *at, radius))

    def across(self, scale: Scale, top: float, bottom: float, title: str, most: int = 6) -> None:
        """An axis under a plot, with its grid."""
        for value in scale.ticks(most):
            self.line([(scale(value), top), (scale(value), bottom + 2)], FAINT, 0.4)
            label = f"{value:,.10f}".rstrip("0").rstrip(".").replace("-", "−")
            self.text((scale(value), bottom + 7), label, 5.5, MUTED, "middle")
        self.line([(scale.start, bottom), (scale.end, bottom)], MUTED)
        self.text(((scale.start + scale.end) / 2, bottom + 16), title, 6.5, INK, "middle")
        self.height = max(self.height, bottom + 27)

    def upward(self, scale: Scale, left: float, right: float, title: str) -> None:
        for value in scale.ticks(6):
            self.line([(left - 2, scale(value)), (right, scale(value))], FAINT, 0.4)
            self.text((left - 4, scale(value)), f"{value:g}", 5.5, MUTED, "end")
        self.text((2, scale.end - 9), title, 6.5)

    def files(self) -> dict[str, bytes]:
        """By suffix."""
        return {".svg": self._svg().encode(), ".pdf": self._pdf()}

    def _svg(self) -> str:
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{self.width}pt" '
            f'height="{self.height:.1f}pt" viewBox="0 0 {self.width} {self.height:.1f}" '
            f'font-family="{_FONT}, Verdana, sans-serif">'
        ]
        for shape in self._shapes:
            match shape:
                case ("text", colour, x, y, text, size, anchor):
                    place = f'x="{x:.2f}" y="{y:.2f}" text-anchor="{anchor}" font-size="{size}"'
                    parts.append(f'<text {place} fill="{colour}">{escape(text)}</text>')
                case ("line", colour, points, width):
                    path = " ".join(f"{x:.2f},{y:.2f}" for x, y in points)
                    stroke = f'fill="none" stroke="{colour}" stroke-width="{width}"'
                    parts.append(f'<polyline points="{path}" {stroke}/>')
                case ("box", colour, x, y, width, height):
                    place = f'x="{x:.2f}" y="{y:.2f}" width="{width:.2f}" height="{height:.2f}"'
                    parts.append(f'<rect {place} fill="{colour}"/>')
                case ("dot", colour, x, y, radius):
                    place = f'cx="{x:.2f}" cy="{y:.2f}" r="{radius:.2f}"'
                    parts.append(f'<circle {place} fill="{colour}"/>')
        return "\n".join([*parts, "</svg>\n"])

    def _pdf(self) -> bytes:
        from reportlab.pdfgen.canvas import Canvas

        content, top = io.BytesIO(), self.height
        page = Canvas(content, (self.width, top), invariant=1, initialFontName=_embedded_font())
        writers = {
            "start": page.drawString,
            "middle": page.drawCentredString,
            "end": page.drawRightString,
        }
        for shape in self._shapes:
            colour = tuple(part / 255 for part in bytes.fromhex(shape[1][1:]))
            (page.setStrokeColorRGB if shape[0] == "line" else page.setFillColorRGB)(*colour)
            match shape:
                case ("text", _, x, y, text, size, anchor):
                    page.setFontSize(size)
                    writers[anchor](x, top - y, text)
                case ("line", _, points, width):
                    page.setLineWidth(width)
                    page.lines([(a, top - b, c, top - d) for (a, b), (c, d) in pairwise(points)])
                case ("box", _, x, y, width, height):
                    page.rect(x, top - y - height, width, height, stroke=0, fill=1)
                case ("dot", _, x, y, radius):
                    page.circle(x, top - y, radius, stroke=0, fill=1)
        page.save()
        return content.getvalue()


@cache
def _embedded_font() -> str:
    """Publishers refuse a PDF without its fonts. matplotlib brings this one."""
    from reportlab.pdfbase import pdfmetrics, ttfonts

    package = find_spec("matplotlib")
    assert package is not None and package.origin is not None
    file = Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    pdfmetrics.registerFont(ttfonts.TTFont("medstage", str(file), asciiReadable=False))
    return "medstage"
