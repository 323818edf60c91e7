"""Allocation: find room for records, with no size known in advance.

A cursor in a register goes stale in lanes that branch around a save. So every lane owns a stream,
and the lowest of the lanes that run together writes to its own. Lane 0 starts in the warp's slab,
and the others take a chunk from the heap when they first lead. A route with registers that belong
to the whole warp needs only one stream.
"""

from dataclasses import dataclass

from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import TRUE, Reg, Value
from neutrino_lab.probes.layout import (
    CELL_BYTES,
    CHUNK_UNIT,
    COUNTER_CELLS,
    MARGIN_CELLS,
    PAGE_CELLS,
)
from neutrino_lab.probes.passes.buffer import Buffer
from neutrino_lab.probes.passes.lanes import Lanes
from neutrino_lab.probes.schema import Type

#: Chunks grow from 16 cells to 64 and 256. A cursor's `end` is as many cells short of its chunk's
#: as that has grown, which saves a register.
_MOST_GROWTH = 2
#: After a slab of this size, which only long kernels have, chunks start large.
_LARGE_SLAB_CELLS = 48
#: The `end` of a lane whose records were dropped. It drops all later ones, which may need those.
_FULL = 0
_NO_CHUNK = 1


@dataclass(frozen=True)
class Room:
    """The record's `cursor` and `address` hold in the leader, or in every lane on request.

    `writer` holds in the leader, if the room was `granted`.
    """

    cursor: Value
    address: Value
    granted: Value
    writer: Value

    def at(self, emit: Builder, cell: Value, condition: Value) -> "Room":
        granted, writer = (emit.both(each, condition) for each in (self.granted, self.writer))
        return Room(self.cursor, emit.offset(self.address, cell, CELL_BYTES), granted, writer)


class Stream:
    """One map's cursor.

    A stream that never `grows` has room in its slab for all that the kernel can save. One that
    `diverges` is written where some lanes may be absent.
    """

    is_by_lane = True

    def __init__(
        self, emit: Builder, buffer: Buffer, index: int, *, grows: bool, diverges: bool
    ) -> None:
        self._emit, self._buffer, self._index = emit, buffer, index
        self.grows = grows
        self.diverges = diverges and grows
        self._at = Reg(f"map{index}_at", Type.U32, "state")
        self._end = Reg(f"map{index}_end", Type.U32, "state")
        self.state = [self._at, self._end] if grows else [self._at]

    def open(self, lanes: Lanes) -> None:
        """`lanes` is the whole warp."""
        emit = self._emit
        if not self.grows:
            # It counts from the start of its slab, which mostly makes it a constant.
            emit.assign(self._at, 1)
            return
        start, cells = self._buffer.slab(self._index)
        owns_slab = lanes.is_leader if self.diverges else TRUE
        emit.assign(self._end, emit.select(owns_slab, emit.add(start, cells), _NO_CHUNK))
        emit.assign(self._at, emit.select(owns_slab, emit.add(start, 1), _NO_CHUNK))

    def reserve(self, lanes: Lanes, cells: Value, records: Value, *, for_all: bool) -> Room:
        """Take `cells` cells, or count `records` as dropped."""
        emit = self._emit
        owner, at = lanes.is_leader, self._at
        if not self.grows:
            address = emit.offset(self._buffer.slab_address(self._index), at, CELL_BYTES)
            emit.assign(at, emit.add(at, cells))
            return Room(at, address, TRUE, owner)

        is_short = emit.binary("gt", emit.add(at, cells), self._end)
        if self.diverges:
            is_short = lanes.any(emit.select(owner, is_short, emit.binary("eq", self._end, _FULL)))
        else:
            owner = TRUE
        with emit.rarely(is_short):
            self.refill(lanes, cells, records)
        room = self.room(
            lanes, lanes.shuffle(at, lanes.leader) if self.diverges and for_all else at
        )
        emit.assign(at, emit.add(at, cells), owner)
        return room

    def take_at_once(self, lanes: Lanes, cells: Value, condition: Value) -> tuple[Value, Value]:
        """Take cells if `condition` holds in every lane and the chunk has them.

        Returns their cursor, and whether it did.
        """
        emit, owner = self._emit, lanes.is_leader if self.diverges else TRUE
        # Only the owner needs the room, but none of the others may be full.
        wanted = emit.select(owner, emit.add(self._at, cells), _NO_CHUNK)
        is_done = lanes.all(emit.both(condition, emit.binary("le", wanted, self._end)))
        cursor = emit.op("mov", Type.U32, self._at)
        emit.assign(self._at, wanted, emit.both(is_done, owner))
        return cursor, is_done

    def refill(self, lanes: Lanes, cells: Value, records: Value) -> Value:
        """Start a chunk with room for `cells`, or count `records` as dropped. Says which."""
        emit, owner = self._emit, lanes.is_leader if self.diverges else TRUE
        first, end = self._take_chunk(lanes, cells, records)
        changes = emit.either(owner, emit.binary("eq", end, _FULL))
        emit.assign(self._at, first, changes)
        emit.assign(self._end, end, changes)
        return emit.binary("ne", end, _FULL)

    def taken(self, lanes: Lanes, cursor: Value, *, for_all: bool) -> Room:
        """The room that `take_at_once` has granted."""
        cursor = lanes.shuffle(cursor, lanes.leader) if self.diverges and for_all else cursor
        address = self._emit.offset(self._buffer.control(), cursor, CELL_BYTES)
        return Room(cursor, address, TRUE, lanes.is_leader)

    def room(self, lanes: Lanes, cursor: Value) -> Room:
        """What was last taken, at this cursor."""
        emit = self._emit
        cursor, granted = emit.op("mov", Type.U32, cursor), self._is_granted(cursor)
        address = emit.offset(self._buffer.control(), cursor, CELL_BYTES)
        return Room(cursor, address, granted, emit.both(lanes.is_leader, granted))

    def _is_granted(self, cursor: Value) -> Value:
        return self._emit.binary("ne", self._end, _FULL)

    def control(self) -> Value:
        return self._buffer.control()

    def drop(self, records: Value, guard: Value) -> None:
        tally, count = self._buffer.dropped_tally(self._index), self._emit.cast(records, Type.U64)
        self._emit.effect("atomic_add", tally, count, guard=guard)

    def _take_chunk(self, lanes: Lanes, cells: Value, records: Value) -> tuple[Value, Value]:
        """The new chunk's first free cell and its end, in every lane. Both are 0 if it is full."""
        emit, control = self._emit, self._buffer.control()
        heap_start, shard_cells, last_shard, gap = self._buffer.heap()
        has_hope = emit.binary("ne", self._end, _FULL)
        if self.diverges:
            has_hope = lanes.all(has_hope)
        grown = emit.binary("and", emit.binary("sub", heap_start, self._end), CHUNK_UNIT - 1)
        is_large = emit.binary("ge", self._buffer.slab_cells(self._index), _LARGE_SLAB_CELLS)
        is_large = emit.both(is_large, emit.binary("ne", self._end, _NO_CHUNK))
        growth = emit.select(
            emit.binary("gt", self._end, heap_start),
            emit.binary("min", emit.add(grown, 1), _MOST_GROWTH),
            emit.select(is_large, _MOST_GROWTH, 0),
        )
        # One cell is the chunk's header.
        needed = emit.binary("and", emit.add(cells, growth, CHUNK_UNIT), -CHUNK_UNIT)
        size = emit.binary("shl", u32(CHUNK_UNIT), emit.binary("shl", growth, 1))
        size = emit.binary("max", size, needed)

        # Shards fill evenly even where one warp does all the work.
        clock, warp = emit.op("clock", Type.U64), self._buffer.warp()
        shard = emit.add(emit.binary("shr", emit.cast(clock, Type.U32), 3), warp)
        shard = emit.binary("and", shard, last_shard)
        counter = emit.offset(control, shard, COUNTER_CELLS * CELL_BYTES)
        asks, wanted = emit.both(lanes.is_leader, has_hope), emit.cast(size, Type.U64)
        taken: Value = emit.op("atomic_add", Type.U64, counter, wanted, guard=asks)
        limit = emit.cast(shard_cells, Type.U64)
        fits = emit.both(asks, emit.binary("le", emit.add(taken, wanted), limit))
        taken = emit.cast(taken, Type.U32)
        gaps = emit.binary("mul", emit.binary("shr", taken, PAGE_CELLS.bit_length() - 1), gap)
        others = emit.binary("mul", shard, PAGE_CELLS + MARGIN_CELLS)
        start = emit.select(fits, emit.add(heap_start, taken, gaps, others), 0)
        header = (
            *stamp(emit, clock, size),
            warp,
            emit.add(lanes.lane if self.is_by_lane else u32(0), self._index << 16),
        )
        emit.effect("store", emit.offset(control, start, CELL_BYTES), *header, guard=fits)

        start = lanes.shuffle(start, lanes.leader)
        failed = emit.binary("eq", start, 0)
        with emit.rarely(lanes.any(failed)):
            self.drop(records, lanes.is_leader)
        return (
            emit.select(failed, 0, emit.add(start, 1)),
            emit.select(failed, _FULL, emit.binary("sub", emit.add(start, size), growth)),
        )


class WarpStream(Stream):
    """A cursor whose `state` the route keeps once for the whole warp, so it is never stale.

    No branch lies between reading the cursor and moving it on: other lanes could run there.
    """

    is_by_lane = False

    def __init__(self, emit: Builder, buffer: Buffer, index: int) -> None:
        super().__init__(emit, buffer, index, grows=True, diverges=False)
        self._taken = Reg(f"map{index}_taken", Type.U32, "state")

    def reserve(self, lanes: Lanes, cells: Value, records: Value, *, for_all: bool) -> Room:
        emit, taken = self._emit, self._taken
        emit.assign(taken, self._at)
        is_short = lanes.any(emit.binary("gt", wanted := emit.add(taken, cells), self._end))
        emit.assign(self._at, emit.select(is_short, taken, wanted))
        with emit.rarely(is_short):
            first, end = self._take_chunk(lanes, cells, records)
            emit.assign(taken, first)
            emit.assign(self._at, emit.binary("min", emit.add(first, cells), end))
            emit.assign(self._end, end)
        return self.room(lanes, taken)

    def _is_granted(self, cursor: Value) -> Value:
        return self._emit.binary("ne", cursor, 0)


def stamp(emit: Builder, clock: Value, low_half: Value) -> list[Value]:
    """Two words that hold 48 bits of a clock reading and 16 other bits."""
    low, high = emit.words(clock)
    return [emit.add(emit.binary("shl", high, 16), low_half), low]
