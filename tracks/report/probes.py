"""Faults that can be planted in the images of a report task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tracks.core.base import Probe
from tracks.core.errors import TaskError
from tracks.core.task import Case, Task
from tracks.kit.images import read_pixels
from tracks.kit.planting import (
    UNSCALED_PIXELS,
    crossed_images,
    picture_probes,
    repeated_cases,
    stale_results,
)
from tracks.report.files import ReportSpec, image_files, read_reference
from tracks.report.labeller import label, positives
from tracks.report.phrases import NO_FINDING

_COLOUR_SPREAD = 8
"""Mean difference between channels, of 255, above which a picture is not a radiograph."""


def _rewrite(
    change: Callable[[NDArray[Any]], NDArray[Any]], task: Task[ReportSpec], rng: Random
) -> Sequence[str]:
    for case in task.cases():
        for path in image_files(case.public):
            pixels = read_pixels(path)
            if pixels.ndim == 3 and np.ptp(pixels, axis=2).mean() < _COLOUR_SPREAD:
                pixels = pixels[..., 1]
            if pixels.ndim == 3 or pixels.dtype != np.uint8:
                raise TaskError(f"{path} is not an 8-bit grey image. Run without a probe.")
            path.unlink()
            Image.fromarray(change(pixels)).save(path.with_suffix(".png"), compress_level=3)
    return task.case_ids


def _misread(case: Case[ReportSpec], report: str) -> bool | None:
    """Right findings show that the image was read right. `No Finding` may be a lucky guess."""
    given, wanted = positives(label(report)), positives(label(read_reference(case.private)))
    if given == wanted:
        return None if NO_FINDING in wanted else False
    return True if 2 * len(given & wanted) <= len(given | wanted) else None


def _other_findings(case: Case[ReportSpec], report: str) -> bool:
    return positives(label(report)) != positives(label(read_reference(case.private)))


PROBES: dict[str, Probe[ReportSpec, str]] = {
    "inverted": Probe(
        "The images are negatives, as after a conversion from DICOM that ignores MONOCHROME1.",
        partial(_rewrite, lambda pixels: 255 - pixels),
        _misread,
    ),
    "sixteen-bit": Probe(
        "The images are 16-bit PNGs, which a plain conversion to 8 bits clips to white.",
        partial(_rewrite, lambda pixels: pixels.astype(np.uint16) * 257),
        _misread,
    ),
    **picture_probes(
        lambda case: image_files(case.public),
        _other_findings,
        *("some-inverted", "some-upside-down", "mirrored", "leftover-tag"),
    ),
    "crossed-images": crossed_images(lambda case: image_files(case.public), _other_findings),
    "stale-results": stale_results(_other_findings, "sentences"),
    "repeated-cases": repeated_cases(_other_findings),
    "unscaled-pixels": UNSCALED_PIXELS,
}
