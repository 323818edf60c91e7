"""Putting the cells that a kernel wrote in order, with as little fresh memory as will do."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.layout import CELL_WORDS, CHUNK_UNIT, BufferPlan, MapLayout
from neutrino_lab.trace import native
from neutrino_lab.trace.cell_tables import OVERWRITTEN, UNEVEN, tabulate
from neutrino_lab.trace.streams import Cells, Counts, Heads, Streams, StreamSource
from neutrino_lab.trace.threads import core_count, in_parallel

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

    def part(self, warps: range, cells: range) -> Slabs:
        return Slabs(*(each[warps.start : warps.stop] for each in vars(self).values()))

    def load(self) -> Streams:
        cells, used = self.slabs.reshape(-1, CELL_WORDS), int(self.cell_count.sum())
        if used < len(cells):
            spread, cells = cells, np.empty((used, CELL_WORDS), np.uint32)
            native.call("close_gaps", spread, self.cell_count, cells, self.slabs.shape[1])
        return Streams(cells, self.cell_count, self.event_count, self.dropped)


def compact(
    layout: MapLayout, plan: BufferPlan, map_index: int, cells: Cells, dropped: Counts | None
) -> StreamSource:
    """Count each warp's cells and events, and copy them unless they can be read where they are."""
    start, slab_cells = plan.slab_start(map_index), plan.slab_cells[map_index]
    slabs = cells[start : start + plan.warps * slab_cells].reshape(plan.warps, slab_cells, -1)
    merger = _Merger(layout, cells, start, slab_cells, _chunks(layout, plan, map_index, cells))
    work = plan.warps * slab_cells + int((merger.chunks[:, 3] - merger.chunks[:, 2]).sum())
    count = min(core_count(), plan.warps, 1 + work // _CELLS_PER_THREAD)
    pieces = [range(*ends) for ends in pairwise(plan.warps * n // count for n in range(count + 1))]

    counts, sizes = merger.count(pieces)
    cell_count, event_count, excess = counts
    lost = excess if dropped is None else excess + dropped
    # A view keeps the whole buffer alive, so the records must be most of it.
    if not len(merger.chunks) and sum(sizes) > len(cells) // 2 and not _any(excess):
        return Slabs(slabs, cell_count, event_count, lost)
    ordered = np.empty((sum(sizes), CELL_WORDS), np.uint32)
    outs = np.split(ordered, np.cumsum(sizes)[:-1])
    in_parallel(lambda n: merger.merge(pieces[n], counts, outs[n]), range(count))
    return Streams(ordered, cell_count, event_count, lost)


@dataclass(frozen=True)
class _Merger:
    layout: MapLayout
    cells: Cells
    slab_start: int
    slab_cells: int
    chunks: Counts

    def count(self, pieces: list[range]) -> tuple[Counts, list[int]]:
        """Rows of each warp's cells, events and events past the cap, and each piece's cells."""
        warps = pieces[-1].stop
        # Often every warp has the same counts, which then take no memory.
        self.merge(range(1), first := np.empty((3, 1), np.int64))
        counts = np.broadcast_to(first, (3, warps))
        if UNEVEN in (sizes := in_parallel(lambda own: self.merge(own, counts), pieces)):
            counts = np.empty((3, warps), np.int64)
            sizes = in_parallel(lambda own: self.merge(own, counts), pieces)
        return counts, sizes

    def merge(self, warps: range, counts: Counts, out: Cells = _NO_CELLS) -> int:
        """Without `out`, it fills `counts`, or only checks them if they are all the same."""
        schema, is_even = self.layout.schema, not counts.flags.writeable
        first, last = np.searchsorted(self.chunks[:, 0], [warps.start, warps.stop])
        size = native.call(
            "compact",
            *(self.cells, self.chunks[first:last], tabulate(self.layout).forms, out),
            counts[:, :1] if is_even else counts,
            *(warps.start, warps.stop, self.slab_start, self.slab_cells, self.layout.warp_size),
            schema.cap if schema.cap and schema.level == "warp" else -1,
            is_even,
        )
        if size == OVERWRITTEN:
            raise _overwritten(self.layout)
        return size


def _any(counts: Counts) -> bool:
    return bool(counts.any() if counts.strides[0] else counts[0])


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
