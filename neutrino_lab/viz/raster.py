"""Count the accesses of a window on a grid of cells."""

from __future__ import annotations

import math
from dataclasses import dataclass

import datashader
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from neutrino_lab.analysis.accesses import PageAccesses
from neutrino_lab.analysis.time_bases import TimeBase

# The browser would leave out cells that are smaller than a pixel.
_MIN_CELL_PIXELS = 1.25
_LONE_CELL_PIXELS = 4
_FEW_CELLS = 100
_SPARSE_SHARE = 0.03


@dataclass(frozen=True)
class Cells:
    """Equal cells along one axis. `coarse` of them together are large enough to see alone.

    Sizes are powers of two, as tiles are, and edges are their multiples. Otherwise cells would
    hold unequal shares of pages or tiles, and the picture would show stripes that are not there.
    """

    span: range
    coarse: int

    @classmethod
    def covering(cls, low: float, high: float, pixels: int) -> Cells:
        per_pixel = (high - low) / max(pixels, 1)
        size, large = (_power_of_two(per_pixel * n) for n in (_MIN_CELL_PIXELS, _LONE_CELL_PIXELS))
        first = math.floor(low / large)
        last = max(math.ceil(high / large), first + 1)
        return cls(range(first * large, last * large, size), large // size)


@dataclass(frozen=True)
class Raster:
    """`counts[i, j]` is the number of lane accesses in the cell at `rows[i]` and `times[j]`."""

    times: range
    rows: range
    counts: NDArray[np.float64]


def rasterize(accesses: PageAccesses, time: TimeBase, times: Cells, rows: Cells) -> Raster:
    """Where accesses are few or far apart, cells grow. Spreading them would alter the counts."""
    x, y = times.span, rows.span
    # The points are integers, so edges halfway between them are safe from rounding.
    canvas = datashader.Canvas(
        len(x), len(y), (x.start - 0.5, x.stop - 0.5), (y.start - 0.5, y.stop - 0.5)
    )
    counts = np.zeros((len(y), len(x)))
    for frame in accesses.frames(**{time: x, "row": y}):
        counts += np.nan_to_num(canvas.points(frame, time, "row", datashader.sum("lanes")).data)
    wide = times.coarse if _is_thin(counts > 0) else 1
    tall = rows.coarse if _is_thin(counts.T > 0) else 1
    x, y = x[::wide], y[::tall]
    return Raster(x, y, counts.reshape(len(y), tall, len(x), wide).sum((1, 3)))


def _is_thin(occupied: NDArray[np.bool_]) -> bool:
    """Whether a mostly empty picture is made of dots or upright lines, one cell wide."""
    count = int(occupied.sum())
    if count > _SPARSE_SHARE * occupied.size:
        return False
    beside = sliding_window_view(np.pad(occupied, 1), (3, 3))[occupied][:, :, ::2]
    return count < max(_FEW_CELLS, 2 * int((~beside.any((1, 2))).sum()))


def _power_of_two(at_least: float) -> int:
    return 1 << max(math.ceil(at_least) - 1, 0).bit_length()
