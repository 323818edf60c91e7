"""Putting the cells that a kernel wrote in order, with as little fresh memory as will do."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.layout import CELL_WORDS, CHUNK_UNIT, BufferPlan, MapLayout
from neutrino_lab.trace import native
from neutrino_lab.trace.cell_tables import OVERWRITTEN, tabulate
from neutrino_lab.trace.streams import Cells, Counts, Heads, Streams, StreamSource, total
from neutrino_lab.trace.threads import core_count, in_parallel
from neutrino_lab.trace.warp_starts import Origins, origins_of

#: Less than this is not worth starting a thread.
_CELLS_PER_THREAD = 1 << 18
_LANE_BITS = 6
_NO_CHUNKS = np.empty((0, 4), np.int64)
_NO_CELLS = np.empty((0, CELL_WORDS), np.uint32)


def prepare() -> None:
    """Compile the loops now, so that other processes find them on disk."""
    native.prepare("find_chunks", "order_chunks", "compact", "close_gaps")


@dataclass(frozen=True)
class Slabs:
    """Streams that each fit their warp's slab, and so stay where the kernel wrote them.

    `slabs` is indexed `[warp, cell, word]`. Only a part that is read has its gaps closed.
    """

    slabs: Cells
    cell_count: Counts
    event_count: Counts
    dropped: Counts

    def __reduce__(self) -> tuple[object, ...]:
        return Streams, tuple(vars(self.load()).values())

    @property
    def nbytes(self) -> int:
        return self.slabs.nbytes

    def heads(self) -> Heads:
        stamp, time = self.slabs[:, 0].view(np.int64).T
        return Heads(stamp, time, self.cell_count, self.event_count, self.dropped)

    def origins(self) -> Origins:
        return _origins(self.slabs)

    def part(self, warps: range, cells: range) -> Slabs:
        return Slabs(*(each[warps.start : warps.stop] for each in vars(self).values()))

    def first_stream(self, cells: range) -> Cells:
        return self.slabs[0, cells.start : cells.stop]

    def load(self) -> Streams:
        cells, used = self.slabs.reshape(-1, CELL_WORDS), total(self.cell_count)
        if used < len(cells):
            spread, cells = cells, np.empty((used, CELL_WORDS), np.uint32)
            native.call("close_gaps", spread, self.cell_count, cells, self.slabs.shape[1])
        return Streams(cells, self.cell_count, self.event_count, self.dropped)


@dataclass(frozen=True, eq=False)
class Written:
    """A map as its kernel left it in the launch's buffer, with the tally of any dropped records."""

    layout: MapLayout
    plan: BufferPlan
    map_index: int
    cells: Cells
    dropped: Counts | None

    def __call__(self) -> StreamSource:
        return self.compact(range(self.plan.warps))

    def origins(self) -> Origins:
        return _origins(self._slabs)

    def compact(self, warps: range) -> StreamSource:
        """Count the warps' cells and events, and copy them unless they can be read in place."""
        own = slice(warps.start, warps.stop)
        slabs, chunks = self._slabs[own], _within(self._chunks, warps)
        start = self.plan.slab_start(self.map_index) + warps.start * slabs.shape[1]
        chunks = chunks - np.array([warps.start, 0, 0, 0]) if warps.start else chunks
        merger = _Merger(self.layout, self.cells, start, slabs.shape[1], chunks)
        work = slabs.size // CELL_WORDS + int((chunks[:, 3] - chunks[:, 2]).sum())
        count = min(core_count(), len(slabs), 1 + work // _CELLS_PER_THREAD)
        pieces = [range(*p) for p in pairwise(len(slabs) * n // count for n in range(count + 1))]

        cell_count, event_count, excess = counts = merger.count(pieces)
        sizes = [total(cell_count[piece.start : piece.stop]) for piece in pieces]
        lost = excess if self.dropped is None else excess + self.dropped[own]
        # A view keeps the whole buffer alive, so the records must be most of it.
        if not len(chunks) and sum(sizes) > len(self.cells) // 2 and not total(excess):
            return Slabs(slabs, cell_count, event_count, lost)
        ordered = np.empty((sum(sizes), CELL_WORDS), np.uint32)
        outs = np.split(ordered, np.cumsum(sizes)[:-1])
        in_parallel(lambda n: merger.merge(pieces[n], counts, outs[n]), range(count))
        return Streams(ordered, cell_count, event_count, lost)

    @property
    def _slabs(self) -> Cells:
        plan, index = self.plan, self.map_index
        own = self.cells[plan.slab_start(index) : plan.slab_start(index + 1)]
        return own.reshape(plan.warps, plan.slab_cells[index], CELL_WORDS)

    @cached_property
    def _chunks(self) -> Counts:
        return _chunks(self.layout, self.plan, self.map_index, self.cells)


@dataclass(frozen=True)
class _Merger:
    layout: MapLayout
    cells: Cells
    slab_start: int
    slab_cells: int
    chunks: Counts

    def count(self, pieces: list[range]) -> Counts:
        """Rows of each warp's cells, events and events past the cap."""
        # Often every warp has the same counts, which then take no memory.
        self.merge(range(1), first := np.empty((3, 1), np.int64))
        even = np.broadcast_to(first, (3, pieces[-1].stop))
        rests = in_parallel(lambda own: range(self.merge(own, even), own.stop), pieces)
        if not any(rests):
            return even
        counts = np.empty(even.shape, np.int64)
        for piece, rest in zip(pieces, rests, strict=True):
            counts[:, piece.start : rest.start] = first
        in_parallel(lambda own: self.merge(own, counts), rests)
        return counts

    def merge(self, warps: range, counts: Counts, out: Cells = _NO_CELLS) -> int:
        """Without `out`, it fills `counts`. If they are all the same, it finds where they end."""
        schema, is_even = self.layout.schema, not counts.flags.writeable
        stop = native.call(
            "compact",
            *(self.cells, _within(self.chunks, warps), tabulate(self.layout).forms, out),
            counts[:, :1] if is_even else counts,
            *(warps.start, warps.stop, self.slab_start, self.slab_cells, self.layout.warp_size),
            schema.cap if schema.cap and schema.level == "warp" else -1,
            is_even,
        )
        if stop == OVERWRITTEN:
            raise _overwritten(self.layout)
        return stop


def _origins(slabs: Cells) -> Origins:
    return origins_of(slabs.reshape(-1, CELL_WORDS), slabs.shape[1])


def _within(chunks: Counts, warps: range) -> Counts:
    # NumPy's search would first copy the column.
    first, last = (bisect_left(chunks[:, 0], warp) for warp in (warps.start, warps.stop))
    return chunks[first:last]


def _chunks(layout: MapLayout, plan: BufferPlan, map_index: int, cells: Cells) -> Counts:
    """Rows of warp, lane, first cell and end: by warp, by lane, and then as they were taken."""
    if len(cells) <= plan.heap_start:
        return _NO_CHUNKS
    found = np.empty((1 + (len(cells) - plan.heap_start) // CHUNK_UNIT, 4), np.int64)
    count = native.call("find_chunks", cells, found, plan.heap_start, map_index)
    warp, lane = found[:count, 0], found[:count, 1]
    if (warp >= plan.warps).any() or (lane >= layout.warp_size).any():
        raise _overwritten(layout)
    # Sorting keys that end in the row's number is several times quicker than a stable argsort.
    bits = count.bit_length()
    keys = np.sort((warp << _LANE_BITS | lane) << bits | np.arange(count))
    found = found.take(keys & (1 << bits) - 1, 0)
    if plan.shards > 1:
        native.call("order_chunks", cells, found)
    return found


def _overwritten(layout: MapLayout) -> TraceError:
    return TraceError(
        f"The records of map '{layout.schema.name}' were overwritten on the device. "
        "Check the kernel for out-of-bounds writes, with compute-sanitizer for example."
    )
