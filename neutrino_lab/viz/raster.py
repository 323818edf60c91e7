"""Count the accesses of a window on a grid of cells that suits the screen."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from neutrino_lab.analysis.access_plane import AccessPlane, power_of_two

# The browser would leave out cells that are smaller than a pixel.
_MIN_CELL_PIXELS = 1.25
_LONE_CELL_PIXELS = 4
_REACH_PIXELS = 5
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
    def covering(cls, low: float, high: float, pixels: int, finest: int = 1) -> Cells:
        per_pixel = (high - low) / max(pixels, 1)
        size, large = (
            power_of_two(max(per_pixel * n, finest)) for n in (_MIN_CELL_PIXELS, _LONE_CELL_PIXELS)
        )
        first = math.floor(low / large)
        last = max(math.ceil(high / large), first + 1)
        return cls(range(first * large, last * large, size), large // size)


@dataclass(frozen=True)
class Raster:
    """`counts[i, j]` is the number of lane accesses in the cell at `offsets[i]` and `times[j]`."""

    times: range
    offsets: range
    counts: NDArray[np.int64]

    def nearest(
        self, place: tuple[float, float], cell_pixels: tuple[float, float]
    ) -> tuple[int, int] | None:
        """The row and column of the closest cell with an access, within reach of a pointer."""
        rows, columns = (
            np.arange(max(int(at - reach), 0), min(math.ceil(at + reach), size))
            for at, reach, size in zip(
                place, np.divide(_REACH_PIXELS, cell_pixels), self.counts.shape, strict=True
            )
        )
        found = np.argwhere(self.counts[np.ix_(rows, columns)])
        if not len(found):
            return None
        cells = found + np.array([rows[0], columns[0]])
        gaps = (np.abs(cells + 0.5 - place) - 0.5).clip(0) * cell_pixels
        row, column = cells[np.hypot(*gaps.T).argmin()].tolist()
        return row, column


def rasterize(plane: AccessPlane, times: Cells, offsets: Cells) -> Raster:
    """Where accesses are few or far apart, cells grow. Spreading them would alter the counts."""
    x, y = times.span, offsets.span
    counts = plane.count(x, y)
    wide = times.coarse if _is_thin(counts > 0) else 1
    tall = offsets.coarse if _is_thin(counts.T > 0) else 1
    if wide * tall > 1:
        x, y = (range(s.start, s.stop, s.step * by) for s, by in ((x, wide), (y, tall)))
        counts = counts.reshape(len(y), tall, len(x), wide).sum((1, 3))
    return Raster(x, y, counts)


def _is_thin(occupied: NDArray[np.bool_]) -> bool:
    """Whether a mostly empty picture is made of dots or upright lines, one cell wide."""
    count = int(occupied.sum())
    if count > _SPARSE_SHARE * occupied.size:
        return False
    beside = sliding_window_view(np.pad(occupied, 1), (3, 3))[occupied][:, :, ::2]
    return count < max(_FEW_CELLS, 2 * int((~beside.any((1, 2))).sum()))
