"""The slice with the most of the reference, with outlines of the reference and the output."""

from __future__ import annotations

import nibabel as nib
import numpy as np
from PIL import Image, ImageColor, ImageDraw
from skimage.segmentation import find_boundaries

from tracks.core.task import Case
from tracks.kit.drawing import COLOURS, fit_panel, font, grey, side_by_side
from tracks.segmentation.grid import Array
from tracks.segmentation.masks import Mask, read_reference
from tracks.segmentation.nifti import read_image
from tracks.segmentation.spec import IMAGE, SegmentationSpec

_SOFT_TISSUE_HU = (-160.0, 240.0)
_AIR_HU = -900
_MAX_LEGEND = 7


def picture(case: Case[SegmentationSpec], output: Mask | None) -> Image.Image:
    reference = read_reference(case)
    image = read_image(case.public / IMAGE)[0]
    # Axial slices as radiologists see them; an image of one slice keeps its own plane.
    turn = nib.io_orientation(np.diag([-1, -1, 1, 1]) @ reference.grid.affine)
    spacing = np.array(reference.grid.spacing)[np.argsort(turn[:, 0])]
    truth = nib.apply_orientation(reference.voxels, turn)
    axis = truth.shape.index(1) if 1 in truth.shape[:2] else 2
    shown = _fullest_slice(truth if reference.counts else None, truth.shape[axis], axis, case.spec)
    across, down = np.delete(spacing, axis)

    def cut(voxels: Array) -> Array:
        plane: Array = np.moveaxis(nib.apply_orientation(voxels, turn), axis, 0)[shown].T
        return plane if axis == 2 else plane[::-1]

    plane = cut(image if image.ndim == 3 else image[..., 0])
    base = fit_panel(grey(plane, _SOFT_TISSUE_HU if plane.min() < _AIR_HU else None), down / across)
    panels = {"image": base, "reference": _overlay(base, cut(reference.voxels), case.spec)}
    if output is not None:
        panels["output"] = _overlay(base, cut(output.voxels), case.spec)
    return side_by_side(panels)


def _fullest_slice(truth: Array | None, length: int, axis: int, spec: SegmentationSpec) -> int:
    """Each label weighs the same, so that a small lesion is shown too."""
    if truth is None:
        return length // 2
    bins = max(spec.labels) + 1
    planes = np.moveaxis(truth, axis, 0)
    areas = np.array([np.bincount(plane[plane != 0], minlength=bins) for plane in planes])
    return int(np.sqrt(areas / np.maximum(areas.max(axis=0), 1)).sum(axis=1).argmax())


def _overlay(base: Image.Image, labels: Array, spec: SegmentationSpec) -> Image.Image:
    sized = Image.fromarray(labels.astype(np.int32)).resize(base.size, Image.Resampling.NEAREST)
    regions, pixels = np.asarray(sized), np.array(base, dtype=float)
    opacity = np.where(find_boundaries(regions, mode="inner"), 1.0, 0.25)[..., None]
    colours = {label: COLOURS[n % len(COLOURS)] for n, label in enumerate(spec.labels)}
    present = [label for label in spec.labels if (regions == label).any()]
    for label in present:
        inside = regions == label
        pixels[inside] += opacity[inside] * (ImageColor.getrgb(colours[label]) - pixels[inside])
    panel = Image.fromarray(pixels.astype(np.uint8))
    draw = ImageDraw.Draw(panel)
    for row, label in enumerate(present[:_MAX_LEGEND]):
        name = " ".join(spec.labels[label].split())[:30]
        draw.text(
            (4, 2 + 15 * row), name, colours[label], font(), stroke_width=1, stroke_fill="black"
        )
    return panel
