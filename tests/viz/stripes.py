"""A DMAT whose rows are lit in turn, which shows bands if they beat against the pixels."""

import numpy as np

from tests.trace.synthetic import MATRICES, access, dmat_launch


def striped_launch():
    pages = [MATRICES[0] + 4096 * page for page in range(544) if page % 4 < 2]
    warp = [access(time, pages[i : i + 16] * 2) for time in range(16) for i in range(0, 272, 16)]
    return dmat_launch([[warp]])


def assert_even(pixels):
    """Down the middle of the picture, every stretch of a few stripes has as much ink."""
    column = 255.0 - pixels[16:-16, pixels.shape[1] // 2, 0]
    ink = np.convolve(column, np.hanning(24), "valid")
    assert ink.min() > 0.85 * ink.max() > 0
