"""A run of whole blocks of one map, and the only way to decode records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.layout import CELL_BYTES
from neutrino_lab.probes.schema import Field, MapSchema, Type, Unit
from neutrino_lab.trace import native
from neutrino_lab.trace.batch import Batch, Warps
from neutrino_lab.trace.cell_tables import Tables
from neutrino_lab.trace.fields import chosen_fields
from neutrino_lab.trace.streams import StreamSource, total
from neutrino_lab.trace.warp_starts import Origins, clock_difference, has_one_event, warps_of

ALL_EVENTS = range(1 << 62)


class Bookmark(NamedTuple):
    """The decoder's state between two records of a warp. `event` counts the events before it."""

    cell: int
    event: int
    leader: int
    slots: NDArray[np.int64]

    @classmethod
    def first(cls, tables: Tables) -> Bookmark:
        return cls(1, 0, 0, np.zeros((tables.slots + 2, tables.warp_size), np.int64))


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Blocks that decode on their own, in any thread or process.

    Pickling one takes its own cells if they are in memory, and only their place if they are saved.
    `positions` are its places among the recorded blocks, and `blocks` their indices where those
    differ. `nbytes` is the size of its compact records. A run of one warp can `start` midway.
    """

    schema: MapSchema
    positions: range
    blocks: NDArray[np.int64] | None
    event_count: int
    nbytes: int
    tables: Tables
    origins: Origins
    source: StreamSource
    start: Bookmark | None = None

    def __repr__(self) -> str:
        return f"Run of map '{self.schema.name}', {self.positions}, {self.event_count:,} events"

    def within(self, positions: range, warps: range | None = None) -> Run:
        """Some of its blocks. One block can be cut down to `warps`, which then count from 0."""
        if positions == self.positions and warps is None:
            return self
        heads = self.source.heads()
        size = len(heads.stamp) // len(self.positions)
        start, stop = (end - self.positions.start for end in (positions.start, positions.stop))
        first, last = (0, (stop - start) * size) if warps is None else (warps.start, warps.stop)
        own = slice(start * size + first, start * size + last)
        skipped = total(heads.cell_count[: own.start])
        cells = range(skipped, skipped + total(heads.cell_count[own]))
        return replace(
            self,
            positions=positions,
            blocks=None if self.blocks is None else self.blocks[start:stop],
            event_count=total(heads.event_count[own]),
            nbytes=len(cells) * CELL_BYTES,
            source=self.source.part(range(own.start, own.stop), cells),
        )

    def decode(self, fields: Sequence[str] | None = None, window: range = ALL_EVENTS) -> Batch:
        """All fields, or the named ones. `window` keeps only those events of each warp."""
        if not has_one_event(self.schema):
            return self._decode(fields, window)[0]
        return _merge_events(self._decode(fields, ALL_EVENTS if 0 in window else range(0))[0])

    def bookmark(self, event: int) -> Bookmark:
        """After the record that completes this many events of its one warp, or at the end."""
        return self._decode((), range(event, event))[1]

    def _decode(self, fields: Sequence[str] | None, window: range) -> tuple[Batch, Bookmark]:
        scalar_fields, lane_fields = self._split_fields(fields)
        chosen, tables, streams = scalar_fields + lane_fields, self.tables, self.source.load()
        warps = warps_of(streams.heads(), self.schema, len(self.positions), self.origins)
        counts = streams.event_count
        if window != ALL_EVENTS:
            counts = (counts - window.start).clip(0, len(window))
        events = int(counts.sum())
        places = np.empty((4, events), np.int64)
        scalars = np.empty((len(scalar_fields), events), np.int64)
        lanes = np.empty((len(lane_fields), events, tables.warp_size), np.int64)
        start = self.start or Bookmark.first(tables)
        progress, slots = np.array(start[:3], np.int64), start.slots.copy()
        if not native.call(
            "decode",
            streams.cells,
            *(
                each.astype(np.int64, copy=False)
                for each in (streams.cell_count, streams.event_count)
            ),
            *(tables.forms, tables.sources[:, chosen]),
            *(slots, places, scalars, lanes, progress),
            *(window.start, window.stop, self.positions.start, warps.sm.shape[1]),
        ):
            raise TraceError(f"The records of map '{self.schema.name}' are damaged.")

        values = {}
        for index, bits in sorted(zip(chosen, [*scalars, *lanes], strict=True)):
            field = self.schema.fields[index]
            value = _interpret(field, bits, warps, counts)
            if field.per_lane and value.ndim == 1:
                value = np.broadcast_to(value[:, None], lanes.shape[1:])
            values[field.name] = value
        mask, position, warp, event = places
        grid = position if self.blocks is None else self.blocks[position - self.positions.start]
        where = self.positions, tables.warp_size, grid, position, warp, event
        reached = Bookmark._make([*progress.tolist(), slots])
        return Batch(*where, mask.view(np.uint64), values, warps), reached

    def _split_fields(self, wanted: Sequence[str] | None) -> tuple[list[int], list[int]]:
        """Indices of the fields with one value for all lanes, and of those with one for each."""
        chosen = [self.schema.fields.index(field) for field in chosen_fields(self.schema, wanted)]
        varies = self.tables.varies
        return [i for i in chosen if not varies[i]], [i for i in chosen if varies[i]]


def _interpret(
    field: Field, bits: NDArray[np.int64], warps: Warps, counts: NDArray[np.int64]
) -> NDArray[Any]:
    if field.unit is Unit.CLOCK:
        return clock_difference(bits, warps.clock_origin)
    if field.unit is Unit.TIME:
        return bits - warps.time_origin
    if field.unit is Unit.ELAPSED:
        started = (warps.start_clock.ravel() + warps.clock_origin).repeat(counts)
        return clock_difference(bits, started if bits.ndim == 1 else started[:, None])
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
    return Batch(batch.run, batch.warp_size, grid, position, warp, event, mask, fields, batch.warps)
