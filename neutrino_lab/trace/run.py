"""A run of whole blocks of one map, and the only way to decode records."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.errors import TraceError
from neutrino_lab.probes.layout import Origin
from neutrino_lab.probes.schema import Field, MapSchema, Type, Unit
from neutrino_lab.trace.batch import Batch, Warps
from neutrino_lab.trace.cell_tables import ORIGIN, Tables
from neutrino_lab.trace.fields import chosen_fields
from neutrino_lab.trace.streams import Streams, StreamSource
from neutrino_lab.trace.warp_starts import Origins, clock_difference, has_one_event, warps_of

ALL_EVENTS = range(1 << 62)


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Blocks that decode on their own, in any thread or process.

    Pickling one takes its own cells if they are in memory, and only their place if they are saved.
    `positions` are its places among the recorded blocks, and `blocks` their indices where those
    differ. `nbytes` is the size of its compact records.
    """

    schema: MapSchema
    positions: range
    blocks: NDArray[np.int64] | None
    event_count: int
    nbytes: int
    tables: Tables
    origins: Origins
    source: StreamSource

    def __repr__(self) -> str:
        return f"Run of map '{self.schema.name}', {self.positions}, {self.event_count:,} events"

    def decode(self, fields: Sequence[str] | None = None, window: range = ALL_EVENTS) -> Batch:
        """All fields, or the named ones. `window` keeps only those events of each warp."""
        if not has_one_event(self.schema):
            return self._decode(fields, window)
        return _merge_events(self._decode(fields, ALL_EVENTS if 0 in window else range(0)))

    def _decode(self, fields: Sequence[str] | None, window: range) -> Batch:
        scalar_fields, lane_fields = self._split_fields(fields)
        streams = self.source.load()
        counts = (streams.event_count - window.start).clip(0, len(window))
        events, warp_size = int(counts.sum()), self.tables.warp_size
        masks, columns = self._read(streams, window, events, scalar_fields, lane_fields)

        warps = warps_of(streams.heads(), self.schema, len(self.positions), self.origins)
        owner = np.repeat(np.arange(len(counts)), counts)
        event = np.arange(events) - np.repeat(counts.cumsum() - counts - window.start, counts)
        values = {}
        for index, bits in sorted(zip(scalar_fields + lane_fields, columns, strict=True)):
            field = self.schema.fields[index]
            value = _interpret(field, bits, warps, owner)
            if field.per_lane and value.ndim == 1:
                value = np.broadcast_to(value[:, None], (events, warp_size))
            values[field.name] = value
        block, warp = np.divmod(owner, warps.sm.shape[1])
        position = block + self.positions.start
        grid = position if self.blocks is None else self.blocks[block]
        return Batch(self.positions, warp_size, grid, position, warp, event, masks, values, warps)

    def _read(
        self,
        streams: Streams,
        window: range,
        events: int,
        scalar_fields: list[int],
        lane_fields: list[int],
    ) -> tuple[NDArray[np.uint64], list[NDArray[np.int64]]]:
        from neutrino_lab.trace import cell_kernels

        masks = np.empty(events, np.int64)
        scalars = np.empty((len(scalar_fields), events), np.int64)
        lanes = np.empty((len(lane_fields), events, self.tables.warp_size), np.int64)
        if not cell_kernels.decode(
            streams.cells,
            streams.cell_count,
            streams.event_count,
            (window.start, window.stop),
            self.tables.forms,
            np.ascontiguousarray(self.tables.sources[:, scalar_fields + lane_fields]),
            self.tables.slots,
            masks,
            scalars,
            lanes,
        ):
            raise TraceError(f"The records of map '{self.schema.name}' are damaged.")
        return masks.view(np.uint64), [*scalars, *lanes]

    def _split_fields(self, wanted: Sequence[str] | None) -> tuple[list[int], list[int]]:
        """Indices of the fields with one value for all lanes, and of those with one for each."""
        chosen = [self.schema.fields.index(field) for field in chosen_fields(self.schema, wanted)]
        varies = (self.tables.sources[:, :, ORIGIN] == Origin.LANES).any(0)
        return [i for i in chosen if not varies[i]], [i for i in chosen if varies[i]]


def _interpret(
    field: Field, bits: NDArray[np.int64], warps: Warps, owner: NDArray[np.int64]
) -> NDArray[Any]:
    if field.unit is Unit.CLOCK:
        return clock_difference(bits, warps.clock_origin)
    if field.unit is Unit.TIME:
        return bits - warps.time_origin
    if field.unit is Unit.ELAPSED:
        started = warps.start_clock.ravel()[owner] + warps.clock_origin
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
