"""Which pixels a slice's contours hold. The counts are by hand."""

import numpy as np
import pytest

from tracks.segmentation.layouts.contours import fill


def box(low, high, shift=(0, 0)):
    return np.array([[low, low], [high, low], [high, high], [low, high]], float) + shift


DIAMOND = np.array([[5, 4], [6, 5], [5, 6], [4, 5]], float)
CASES = {
    "traced block": ([box(2, 7)], 36),
    "traced block, rounded in the file": ([box(2.01, 6.99)], 36),
    "traced wall": ([box(2, 13), box(3, 12)], 144 - 64),
    "traced wall, one pixel thick": ([DIAMOND, DIAMOND[::-1]], 4),
    "traced block twice": ([box(2, 7), box(2, 7)[::-1]], 36),
    "traced pixel and line": ([np.array([[1.0, 1]]), np.array([[3.0, 3], [6, 6]])], 5),
    "along the pixels' edges": ([box(1.5, 7.5)], 36),
    "between centres and edges": ([box(2.25, 7.25)], 25),
    "two sides through centres": ([box(2, 7, (1e-7, 0.5))], 25),
    "hole": ([box(3.5, 6.5), box(1.5, 9.5)], 64 - 9),
    "hole that touches the outline": ([box(1.5, 9.5), box(1.5, 4.5)], 64 - 9),
    "hole twice": ([box(1.5, 9.5), box(3.5, 6.5), box(3.5, 6.5)], 64 - 9),
    "island": ([box(0.5, 9.5), box(2.5, 7.5), box(4.5, 5.5)], 81 - 25 + 1),
    "wall thinner than a pixel": ([box(1.2, 9.8), box(1.6, 9.4)], 0),
    "crossing": ([box(1.5, 7.5), box(4.5, 10.5)], 36 + 36 - 9),
    "traced crossing": ([box(2, 7), box(5, 10)], 36 + 36 - 9),
    "crossing by less than a pixel": ([box(1.5, 7.5), box(4.5, 7.8)], 36),
    "hole in the overlap of two": ([box(0.5, 8.5), box(2.5, 10.5), box(4.5, 6.5)], 128 - 36 - 4),
    "stored twice": ([box(1.5, 7.5), np.roll(box(1.5, 7.5), 1, axis=0) + 0.004], 36),
    "over the image's edge": ([box(-5.5, 2.5), box(18, 30), box(40.5, 50.5)], 9 + 4),
}


@pytest.mark.parametrize("name", CASES)
def test_a_slice_has_the_pixels_that_were_drawn(name):
    outlines, count = CASES[name]
    assert fill(outlines, (20, 20)).sum() == count


def test_xor_contours_cut_out_every_overlap():
    assert fill([box(1.5, 7.5), box(4.5, 10.5)], (20, 20), xor=True).sum() == 36 + 36 - 18
