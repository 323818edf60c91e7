"""The records of one map in one launch, and the only way to decode them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.layout import CELL_WORDS, CLOCK_BITS, BufferPlan, MapLayout, Origin
from neutrino_lab.probes.schema import Field, MapSchema, Type, Unit
from neutrino_lab.trace.batch import Batch, Warps
from neutrino_lab.trace.cell_tables import ORIGIN, Tables, tabulate
from neutrino_lab.trace.fields import chosen_fields

#: A batch holds at most this many events, unless a single block has more.
BATCH_EVENTS = 1 << 16
_ALL_EVENTS = range(1 << 62)


@dataclass(frozen=True)
class Streams:
    """All that is stored of a map: the warps' streams end to end, and three counts per warp.

    `cells` is uint32, indexed `[cell, word]`. The counts are int64.
    """

    cells: NDArray[np.uint32]
    cell_count: NDArray[np.int64]
    event_count: NDArray[np.int64]
    dropped: NDArray[np.int64]


class MapRecords:
    """`load` is called once, when the records are first read."""

    def __init__(
        self,
        layout: MapLayout,
        shape: tuple[int, int],
        load: Callable[[], Streams],
        dropped: int | None = None,
    ) -> None:
        """`shape` is blocks and warps per block. Pass `dropped` if it is known without loading."""
        self.layout = layout
        self.shape = shape
        self._content: Streams | Callable[[], Streams] = load
        self._dropped = dropped
        self._lock = threading.Lock()

    @classmethod
    def from_buffer(
        cls,
        layout: MapLayout,
        blocks: int,
        plan: BufferPlan,
        map_index: int,
        cells: NDArray[np.uint32],
        dropped: NDArray[np.int64] | None,
    ) -> MapRecords:
        """Wrap what a kernel wrote, with its tally of dropped records where there were any."""
        known = 0 if dropped is None else int(dropped.sum())
        # Divergent lanes cannot share a count, so compacting applies a warp's cap once more.
        recount = layout.may_exceed_cap and layout.schema.level == "warp"
        load = partial(_compact, layout, plan, map_index, cells, dropped)
        return cls(layout, (blocks, plan.warps // blocks), load, None if recount else known)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.layout, self.shape, partial(Streams, **vars(self.streams)))

    @property
    def schema(self) -> MapSchema:
        return self.layout.schema

    @property
    def streams(self) -> Streams:
        with self._lock:
            if not isinstance(self._content, Streams):
                self._content = self._content()
            return self._content

    @property
    def dropped(self) -> int:
        """The records that did not fit: of threads or of warps, as the map's level says."""
        return int(self.streams.dropped.sum()) if self._dropped is None else self._dropped

    @cached_property
    def warps(self) -> Warps:
        streams = self.streams
        headers = streams.cells[self._cell_starts[:-1]].view(np.int64)
        first, times = headers[:, 0], headers[:, 1]
        clocks = (first >> 16 & 0xFFFF) << 32 | first >> 32 & 0xFFFFFFFF
        clock_origin = int(clocks[0] + _clock_difference(clocks, clocks[0]).min())
        time_origin = int(times.min())
        counts = streams.event_count.clip(max=1) if self._has_one_event else streams.event_count
        values = (first & 0xFFFF, _clock_difference(clocks, clock_origin), times - time_origin)
        sm, clock, time, events, dropped = (
            value.reshape(self.shape) for value in (*values, counts, streams.dropped)
        )
        return Warps(sm, clock, time, events, dropped, clock_origin, time_origin)

    def block_runs(self, max_events: int = BATCH_EVENTS) -> Iterator[range]:
        """Split the recorded blocks into runs, each of which `decode` reads on its own."""
        totals = np.concatenate([[0], self.streams.event_count.reshape(self.shape).sum(1).cumsum()])
        start = 0
        while start < self.shape[0]:
            stop = int(np.searchsorted(totals, totals[start] + max_events, "right")) - 1
            yield range(start, stop := max(stop, start + 1))
            start = stop

    def decode(
        self,
        run: range,
        fields: Sequence[str] | None = None,
        window: range = _ALL_EVENTS,
        blocks: NDArray[np.int64] | None = None,
    ) -> Batch:
        """Decode a run of the recorded blocks: all their fields, or the named ones.

        `window` keeps only those events of each warp. `blocks` are the indices of the recorded
        blocks, where they are a sample.
        """
        if not self._has_one_event:
            return self._decode(run, fields, window, blocks)
        return _merge_events(
            self._decode(run, fields, _ALL_EVENTS if 0 in window else range(0), blocks)
        )

    @property
    def _has_one_event(self) -> bool:
        """With one record for each thread, it does not matter which lanes saved together."""
        return self.schema.level == "thread" and self.schema.cap == 1

    def _decode(
        self,
        run: range,
        fields: Sequence[str] | None,
        window: range,
        blocks: NDArray[np.int64] | None,
    ) -> Batch:
        from neutrino_lab.trace import cell_kernels

        streams, tables, warp_size = self.streams, self._tables, self.layout.warp_size
        first, last = run.start * self.shape[1], run.stop * self.shape[1]
        counts = (streams.event_count[first:last] - window.start).clip(0, len(window))
        events = int(counts.sum())
        scalar_fields, lane_fields = self._split_fields(fields)
        masks = np.empty(events, np.int64)
        scalars = np.empty((len(scalar_fields), events), np.int64)
        lanes = np.empty((len(lane_fields), events, warp_size), np.int64)
        if not cell_kernels.decode(
            streams.cells[self._cell_starts[first] : self._cell_starts[last]],
            streams.cell_count[first:last],
            streams.event_count[first:last],
            (window.start, window.stop),
            tables.forms,
            np.ascontiguousarray(tables.sources[:, scalar_fields + lane_fields]),
            tables.slots,
            masks,
            scalars,
            lanes,
        ):
            raise TraceError(f"The records of map '{self.schema.name}' are damaged.")

        owner = np.repeat(np.arange(first, last), counts)
        event = np.arange(events) - np.repeat(counts.cumsum() - counts - window.start, counts)
        values = {}
        decoded = dict(zip(scalar_fields + lane_fields, [*scalars, *lanes], strict=True))
        for index, bits in sorted(decoded.items()):
            field = self.schema.fields[index]
            value = self._interpret(field, bits, owner)
            if field.per_lane and value.ndim == 1:
                value = np.broadcast_to(value[:, None], (events, warp_size))
            values[field.name] = value
        position, warp = np.divmod(owner, self.shape[1])
        grid = position if blocks is None else blocks[position]
        return Batch(run, warp_size, grid, position, warp, event, masks.view(np.uint64), values)

    @cached_property
    def _tables(self) -> Tables:
        return tabulate(self.layout)

    @cached_property
    def _cell_starts(self) -> NDArray[np.int64]:
        return np.concatenate([[0], self.streams.cell_count.cumsum()])

    def _split_fields(self, wanted: Sequence[str] | None) -> tuple[list[int], list[int]]:
        """Indices of the fields with one value for all lanes, and of those with one for each."""
        chosen = [self.schema.fields.index(field) for field in chosen_fields(self.schema, wanted)]
        varies = (self._tables.sources[:, :, ORIGIN] == Origin.LANES).any(0)
        return [i for i in chosen if not varies[i]], [i for i in chosen if varies[i]]

    def _interpret(
        self, field: Field, bits: NDArray[np.int64], owner: NDArray[np.int64]
    ) -> NDArray[Any]:
        warps = self.warps
        if field.unit is Unit.CLOCK:
            return _clock_difference(bits, warps.clock_origin)
        if field.unit is Unit.TIME:
            return bits - warps.time_origin
        if field.unit is Unit.ELAPSED:
            started = warps.start_clock.ravel()[owner] + warps.clock_origin
            return _clock_difference(bits, started if bits.ndim == 1 else started[:, None])
        if field.type.bits == 64:
            views = {Type.U64: np.uint64, Type.S64: np.int64, Type.F64: np.float64}
            return bits.view(views[field.type])
        if field.type is Type.F32:
            return bits.astype(np.uint32).view(np.float32).astype(np.float64)
        return bits.astype(np.int32).astype(np.int64) if field.type.is_signed else bits


def _merge_events(batch: Batch) -> Batch:
    """One event for each warp, whose lanes each took part in at most one."""
    is_first = batch.event == 0
    if is_first.all():
        return batch
    firsts = np.flatnonzero(is_first)
    events, lanes = np.nonzero(batch.active)
    source = np.repeat(firsts[:, None], batch.warp_size, 1)
    source[is_first.cumsum()[events] - 1, lanes] = events
    fields = {name: np.take_along_axis(each, source, 0) for name, each in batch.fields.items()}
    places = (each[firsts] for each in (batch.grid, batch.position, batch.warp, batch.event))
    grid, position, warp, event = places
    mask = np.bitwise_or.reduceat(batch.mask, firsts)
    return Batch(batch.run, batch.warp_size, grid, position, warp, event, mask, fields)


def _clock_difference(later: NDArray[np.int64], earlier: Any) -> NDArray[np.int64]:
    spare = 64 - CLOCK_BITS
    difference: NDArray[np.int64] = (later - earlier) << spare >> spare
    return difference


def _compact(
    layout: MapLayout,
    plan: BufferPlan,
    map_index: int,
    cells: NDArray[np.uint32],
    dropped: NDArray[np.int64] | None,
) -> Streams:
    from neutrino_lab.trace import cell_kernels

    chunks = cell_kernels.find_chunks(cells, plan.heap_start, map_index)
    chunks = chunks[np.lexsort((chunks[:, 1], chunks[:, 0]))]
    slab_cells, sizes = plan.slab_cells[map_index], chunks[:, 3] - chunks[:, 2]
    # Each record of a lane other than 0 can add two changes of leader.
    room = plan.warps * slab_cells + int(sizes.sum() + 2 * sizes[chunks[:, 1] != 0].sum())
    out = np.empty((room, CELL_WORDS), np.uint32)
    counts = np.empty((3, plan.warps), np.int64)
    schema, written = layout.schema, -1
    if (chunks[:, 1] < layout.warp_size).all():
        written = cell_kernels.compact(
            cells,
            plan.slab_start(map_index),
            slab_cells,
            chunks,
            tabulate(layout).forms,
            layout.warp_size,
            schema.cap if schema.cap and schema.level == "warp" else -1,
            out,
            counts,
        )
    if written < 0:
        raise TraceError(
            f"The records of map '{schema.name}' were overwritten on the device. "
            "Check the kernel for out-of-bounds writes, with compute-sanitizer for example."
        )
    if dropped is not None:
        counts[2] += dropped
    return Streams(out[:written], counts[0], counts[1], counts[2])
