"""Saving to a ring: records of one size, of which each overwrites the oldest (see `Ring`)."""

from collections.abc import Sequence

from neutrino_lab.probes.ir import FALSE, Reg, Value, wrap
from neutrino_lab.probes.layout import CELL_BYTES, CELL_WORDS, MapLayout, Ring
from neutrino_lab.probes.passes.binding import BoundSave
from neutrino_lab.probes.passes.buffer import Buffer
from neutrino_lab.probes.passes.lanes import Lanes
from neutrino_lab.probes.schema import MapSchema, Type


class RingWriter:
    def __init__(self, schema: MapSchema, buffer: Buffer, index: int, *, diverges: bool) -> None:
        self.schema, self._buffer, self._index = schema, buffer, index
        self._cap = schema.cap or 1
        # The lanes of a warp that diverges can share its count only through memory.
        self._counts_in_memory = diverges and schema.level == "warp"
        self._count = Reg(f"map{index}_count", Type.U64, "state")
        self.state = [] if self._counts_in_memory else [self._count]

    def layout(self, warp_size: int) -> MapLayout:
        cells = 1 + self._cap * Ring.of(self.schema, warp_size).words // CELL_WORDS
        return MapLayout(self.schema, warp_size, (), cells, grows=False, may_exceed_cap=True)

    def open(self, lanes: Lanes) -> None:
        for count in self.state:
            lanes.emit.assign(count, 0)

    def save(self, lanes: Lanes, saves: Sequence[BoundSave]) -> None:
        emit, bound, ring = lanes.emit, saves[0], Ring.of(self.schema, lanes.warp_size)
        if (guard := bound.save.guard) == FALSE:
            return
        is_per_thread = self.schema.level == "thread"
        mask, present = bound.active(lanes)
        is_first = emit.both(present, emit.binary("eq", lanes.lane, lanes.lowest(mask)))
        earlier = self._earlier(lanes, guard if is_per_thread else present)
        slot = emit.cast(emit.binary("rem", earlier, self._cap), Type.U32)
        first_cell = emit.add(self._buffer.slab(self._index)[0], 1)
        record = emit.offset(
            emit.offset(self._buffer.control(), first_cell, CELL_BYTES), slot, 4 * ring.words
        )
        own = emit.offset(record, lanes.lane, 4)

        parts: list[tuple[Value | None, bool]] = [(emit.add(earlier, 1), is_per_thread)]
        parts.append((None if is_per_thread else mask, False))
        levels = (field.per_lane for field in self.schema.fields)
        parts += zip(bound.stored_values(self.schema), levels, strict=True)
        for start, (value, per_lane) in zip(ring.starts, parts, strict=True):
            base, step, writes = (
                (own, lanes.warp_size, guard) if per_lane else (record, 1, is_first)
            )
            for number, word in enumerate(emit.words(value) if value else ()):
                emit.effect(
                    "store", emit.add(base, 4 * (start + number * step)), word, guard=writes
                )

    def _earlier(self, lanes: Lanes, counts: Value) -> Value:
        """How many records came before this one."""
        emit = lanes.emit
        if self._counts_in_memory:
            tally, adds = (
                self._buffer.dropped_tally(self._index),
                emit.both(counts, lanes.is_leader),
            )
            earlier = emit.op("atomic_add", Type.U64, tally, wrap(1, Type.U64), guard=adds)
            return lanes.first(earlier, lanes.members)
        earlier = emit.op("mov", Type.U64, self._count)
        emit.assign(self._count, emit.add(earlier, 1), counts)
        return earlier
