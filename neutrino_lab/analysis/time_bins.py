"""Amounts over time, in bins whose width need not be known before the first batch."""

from dataclasses import dataclass
from typing import Any, SupportsInt

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.analysis.compiling import Integers
from neutrino_lab.errors import TraceError

MOST_BINS = 4096


def check_bins(bins: int) -> None:
    if not isinstance(bins, int) or not 1 <= bins <= MOST_BINS:
        raise TraceError(f"bins must be a whole number from 1 to {MOST_BINS}, not {bins!r}.")


def bin_shift(last: SupportsInt, bins: int) -> int:
    """Bins of `1 << shift` ticks are the narrowest of which `bins` reach past the tick `last`."""
    return (int(last) // bins).bit_length()


@dataclass(frozen=True)
class Binned:
    """`sums[row, bin]`, in bins of `1 << shift` ticks. Widening them loses nothing."""

    sums: NDArray[np.float64]
    shift: int

    @classmethod
    def of(cls, rows: Integers, times: Integers, amounts: NDArray[Any], bins: int) -> "Binned":
        if not len(times):
            return cls(np.zeros((0, 0)), 0)
        shift = bin_shift(last := times.max(), bins)
        shape = rows.max() + 1, (last >> shift) + 1
        cells = rows * shape[1] + (times >> shift)
        sums = np.bincount(cells, amounts, shape[0] * shape[1]).astype(np.float64)
        return cls(sums.reshape(shape), shift)

    def __add__(self, other: "Binned") -> "Binned":
        shift, (first, second) = Binned.aligned(self, other)
        return Binned(first + second, shift)

    @staticmethod
    def aligned(*parts: "Binned") -> tuple[int, list[NDArray[np.float64]]]:
        """Their sums with the same rows and bins."""
        shift = max(part.shift for part in parts)
        wide = [part._widened(shift) for part in parts]
        rows, bins = np.max([sums.shape for sums in wide], 0)
        return shift, [np.pad(x, [(0, rows - len(x)), (0, bins - x.shape[1])]) for x in wide]

    def _widened(self, shift: int) -> NDArray[np.float64]:
        starts = np.arange(0, self.sums.shape[1], 1 << shift - self.shift)
        return np.add.reduceat(self.sums, starts, 1)
