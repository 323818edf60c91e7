"""The compact records of a map, wherever they are kept."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Cells = NDArray[np.uint32]
Counts = NDArray[np.int64]


def total(counts: Counts) -> int:
    """Counts that are the same for every warp are a broadcast, which need not be read."""
    return int(counts.sum() if counts.strides[0] or not len(counts) else counts[0] * len(counts))


class Heads(NamedTuple):
    """What is known of each warp without its records. The first two are its header's halves."""

    stamp: Counts
    time: Counts
    cell_count: Counts
    event_count: Counts
    dropped: Counts


class StreamSource(Protocol):
    """Streams in memory or in a saved trace."""

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""

    def heads(self) -> Heads: ...

    def part(self, warps: range, cells: range) -> StreamSource:
        """Some warps, which have those cells. Nothing is read or copied."""

    def first_stream(self, cells: range) -> Cells:
        """Those cells of its first warp, without reading the others."""

    def load(self) -> Streams: ...


@dataclass(frozen=True)
class Streams:
    """All that is stored of a map: the warps' streams end to end, and three counts per warp.

    `cells` is indexed `[cell, word]`.
    """

    cells: Cells
    cell_count: Counts
    event_count: Counts
    dropped: Counts

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values() if array.strides[0])

    def heads(self) -> Heads:
        count = self.cell_count
        if count[0] > 0 and count[0] * len(count) == len(self.cells) and (count == count[0]).all():
            headers = self.cells[:: count[0]]
        else:
            headers = self.cells.take(count.cumsum() - count, 0, mode="clip")
        stamp, time = headers.view(np.int64).T
        return Heads(stamp, time, count, self.event_count, self.dropped)

    def part(self, warps: range, cells: range) -> Streams:
        own = slice(warps.start, warps.stop)
        counts = self.cell_count[own], self.event_count[own], self.dropped[own]
        return Streams(self.cells[cells.start : cells.stop], *counts)

    def first_stream(self, cells: range) -> Cells:
        return self.cells[cells.start : cells.stop]

    def load(self) -> Streams:
        return self
