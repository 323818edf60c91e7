"""The records of a saved map, which are read and checked a part at a time."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.probes.layout import MOST_EVENTS
from neutrino_lab.trace.storage.arrays import ArraySpec
from neutrino_lab.trace.storage.folder import Folder, explained
from neutrino_lab.trace.streams import Cells, Heads, Streams

_DAMAGED_OR_REPLACED = "is damaged, or was replaced after it was opened"


@dataclass(frozen=True, slots=True)
class Extent:
    """The `wanted` rows of an array, out of those that one map has `stored` there.

    `checksums` cover the stored rows within each chunk. They tie the map to its rows, as a chunk
    of another trace, or in another place, passes its own checksum.
    """

    folder: Folder
    spec: ArraySpec
    name: str
    stored: range
    checksums: Sequence[int]
    wanted: range

    def part(self, rows: range) -> Extent:
        wanted, size = self.wanted[rows.start : rows.stop], self.spec.chunk_rows
        first, stop = wanted.start // size, -(-wanted.stop // size)
        stored = range(max(self.stored.start, first * size), min(self.stored.stop, stop * size))
        skipped = self.stored.start // size
        checksums = self.checksums[first - skipped : stop - skipped]
        return Extent(self.folder, self.spec, self.name, stored, checksums, wanted)

    def pieces(self) -> Iterator[NDArray[Any]]:
        """The wanted rows, a chunk at a time."""
        size, at = self.spec.chunk_rows, self.stored.start
        for checksum in self.checksums:
            number, first = divmod(at, size)
            count = min(size - first, self.stored.stop - at)
            with explained(self.folder.place, _DAMAGED_OR_REPLACED):
                rows = self.folder.rows(self.spec, number, slice(first, first + count))
                if len(rows) != count or zlib.crc32(rows.data) != checksum:
                    raise ValueError(f"the records of map '{self.name}' fail their checksum")
            yield rows[max(0, self.wanted.start - at) : self.wanted.stop - at]
            at += count

    def read(self, order: Any = "C") -> NDArray[Any]:
        rows, done = np.empty((len(self.wanted), self.spec.columns), self.spec.dtype, order), 0
        for piece in self.pieces():
            rows[done : done + len(piece)] = piece
            done += len(piece)
        return rows


@dataclass(frozen=True, slots=True)
class StoredStreams:
    warps: Extent
    cells: Extent

    def __reduce__(self) -> tuple[Any, ...]:
        if self.cells.folder.place.is_private:
            return Streams, tuple(vars(self.load()).values())
        return StoredStreams, (self.warps, self.cells)

    @property
    def nbytes(self) -> int:
        return 0

    def heads(self) -> Heads:
        heads = Heads(*self.warps.read("F").T)
        cells, events = heads.cell_count, heads.event_count
        # The decoder trusts these. Every stream has a header, and every record a cell.
        records = -(-events // MOST_EVENTS)
        sound = (events >= 0) & (records < cells) & (heads.dropped >= 0)
        if not sound.all() or cells.sum(dtype=np.float64) != len(self.cells.wanted):
            with explained(self.cells.folder.place):
                raise ValueError(f"the counts of map '{self.cells.name}' are inconsistent")
        return heads

    def part(self, warps: range, cells: range) -> StoredStreams:
        return StoredStreams(self.warps.part(warps), self.cells.part(cells))

    def first_stream(self, cells: range) -> Cells:
        return self.cells.part(cells).read()

    def load(self) -> Streams:
        heads = self.heads()
        return Streams(self.cells.read(), heads.cell_count, heads.event_count, heads.dropped)
