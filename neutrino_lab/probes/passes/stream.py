"""Allocation: find room for records, with no size known in advance.

A cursor in a register goes stale in lanes that branch around a save. So every lane owns a stream,
and the lowest of the lanes that run together writes to its own. Lane 0 starts in the warp's slab,
and the others take a chunk from the heap when they first lead. A route with registers that belong
to the whole warp needs only one stream.
"""

from dataclasses import dataclass

from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import TRUE, Reg, Value, wrap
from neutrino_lab.probes.layout import CELL_BYTES, MAX_CELLS
from neutrino_lab.probes.passes.buffer import Buffer
from neutrino_lab.probes.passes.lanes import Lanes
from neutrino_lab.probes.schema import Type

# The top two bits of a cursor hold the size class of its chunk: 16, 64 or 256 cells.
_CLASS_SHIFT = MAX_CELLS.bit_length() - 1
_LARGEST_CLASS = 3
#: After a slab of this size, which only long kernels have, chunks start large.
_LARGE_SLAB_CELLS = 48
#: The `end` of a lane whose records were dropped. It drops all later ones, which may need those.
_FULL = 0
_NO_CHUNK = 1


@dataclass(frozen=True)
class Room:
    """`address` holds in the leader, or in every lane if that was asked for.

    `writer` holds in the leader, if the room was `granted`.
    """

    address: Value
    granted: Value
    writer: Value

    def at(self, emit: Builder, cell: Value, condition: Value) -> "Room":
        granted, writer = (emit.both(each, condition) for each in (self.granted, self.writer))
        return Room(emit.offset(self.address, cell, CELL_BYTES), granted, writer)


class Stream:
    """One map's cursor.

    A stream that never `grows` has room in its slab for all that the kernel can save. One that
    `diverges` is written where some lanes may be absent.
    """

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
        is_large = emit.binary("ge", cells, _LARGE_SLAB_CELLS)
        start = emit.add(start, emit.select(is_large, (_LARGEST_CLASS - 1) << _CLASS_SHIFT, 0))
        emit.assign(self._end, emit.select(owns_slab, emit.add(start, cells), _NO_CHUNK))
        emit.assign(self._at, emit.select(owns_slab, emit.add(start, 1), _NO_CHUNK))

    def reserve(self, lanes: Lanes, cells: Value, records: Value, *, for_all: bool) -> Room:
        """Take `cells` cells, or count `records` as dropped."""
        emit = self._emit
        owner, at = lanes.is_leader, self._at
        if not self.grows:
            address = emit.offset(self._buffer.slab_address(self._index), at, CELL_BYTES)
            emit.assign(at, emit.add(at, cells))
            return Room(address, TRUE, owner)

        is_short = emit.binary("gt", emit.add(at, cells), self._end)
        if self.diverges:
            is_short = lanes.any(emit.select(owner, is_short, emit.binary("eq", self._end, _FULL)))
        else:
            owner = TRUE
        with emit.rarely(is_short):
            first, end = self._take_chunk(lanes, cells, records, lanes.lane)
            changes = emit.either(owner, emit.binary("eq", end, _FULL))
            emit.assign(at, first, changes)
            emit.assign(self._end, end, changes)
        cursor = lanes.shuffle(at, lanes.leader) if self.diverges and for_all else at
        address, granted = self._address(cursor), emit.binary("ne", self._end, _FULL)
        emit.assign(at, emit.add(at, cells), owner)
        return Room(address, granted, emit.both(lanes.is_leader, granted))

    def reserve_at_once(self, lanes: Lanes, cells: int, condition: Value) -> tuple[Room, Value]:
        """Take cells if `condition` holds in the whole warp and the chunk has them. Says if so."""
        emit, is_first = self._emit, self._emit.binary("eq", lanes.lane, 0)
        # Only lane 0 needs the room, but none of the others may be full.
        wanted = emit.select(is_first, emit.add(self._at, cells), _NO_CHUNK)
        is_ready = emit.both(condition, emit.binary("le", wanted, self._end))
        is_done = emit.binary("eq", lanes.ballot(is_ready), lanes.everyone)
        room = Room(self._address(self._at), is_done, emit.both(is_done, is_first))
        emit.assign(self._at, wanted, room.writer)
        return room, is_done

    def _address(self, cursor: Value) -> Value:
        unclassed = self._emit.binary("shl", cursor, 2)
        return self._emit.offset(self._buffer.control(), unclassed, CELL_BYTES // 4)

    def drop(self, records: Value, guard: Value) -> None:
        tally, count = self._buffer.dropped_tally(self._index), self._emit.cast(records, Type.U64)
        self._emit.effect("atomic_add", tally, count, guard=guard)

    def _take_chunk(
        self, lanes: Lanes, cells: Value, records: Value, stream: Value
    ) -> tuple[Value, Value]:
        """The new chunk's first free cell and its end, in every lane. Both are 0 if it is full."""
        emit, control = self._emit, self._buffer.control()
        heap_start, heap_cells = self._buffer.heap()
        has_hope = emit.binary("ne", self._end, _FULL)
        if self.diverges:
            has_hope = lanes.all(has_hope)
        size_class = emit.add(emit.binary("shr", self._end, _CLASS_SHIFT), 1)
        size_class = emit.binary("min", size_class, _LARGEST_CLASS)
        size = emit.binary("shl", u32(4), emit.binary("shl", size_class, 1))
        # One cell is the chunk's header, and an even size keeps chunks aligned to sectors.
        size = emit.binary("max", size, emit.binary("and", emit.add(cells, 2), -2))

        asks = emit.both(lanes.is_leader, has_hope)
        wanted = emit.cast(size, Type.U64)
        taken = emit.op("atomic_add", Type.U64, control, wanted, guard=asks)
        limit = emit.cast(heap_cells, Type.U64)
        fits = emit.both(asks, emit.binary("le", emit.add(taken, wanted), limit))
        start = emit.select(fits, emit.add(heap_start, emit.cast(taken, Type.U32)), 0)
        header = (size, self._buffer.warp(), stream, wrap(self._index, Type.U32))
        emit.effect("store", emit.offset(control, start, CELL_BYTES), *header, guard=fits)

        start = lanes.shuffle(start, lanes.leader)
        failed = emit.binary("eq", start, 0)
        with emit.rarely(lanes.any(failed)):
            self.drop(records, lanes.is_leader)
        start = emit.binary("or", start, emit.binary("shl", size_class, _CLASS_SHIFT))
        return (
            emit.select(failed, 0, emit.add(start, 1)),
            emit.select(failed, _FULL, emit.add(start, size)),
        )


class WarpStream(Stream):
    """A cursor whose `state` the route keeps once for the whole warp, so it is never stale.

    No branch lies between reading the cursor and moving it on: other lanes could run there.
    """

    def __init__(self, emit: Builder, buffer: Buffer, index: int) -> None:
        super().__init__(emit, buffer, index, grows=True, diverges=False)
        self._taken = Reg(f"map{index}_taken", Type.U32, "state")

    def reserve(self, lanes: Lanes, cells: Value, records: Value, *, for_all: bool) -> Room:
        emit, taken, is_leader = self._emit, self._taken, lanes.is_leader
        emit.assign(taken, self._at)
        is_short = lanes.any(emit.binary("gt", wanted := emit.add(taken, cells), self._end))
        emit.assign(self._at, emit.select(is_short, taken, wanted))
        with emit.rarely(is_short):
            first, end = self._take_chunk(lanes, cells, records, u32(0))
            emit.assign(taken, first)
            emit.assign(self._at, emit.binary("min", emit.add(first, cells), end))
            emit.assign(self._end, end)
        granted = emit.binary("ne", taken, 0)
        return Room(self._address(taken), granted, emit.both(is_leader, granted))

    def reserve_at_once(self, lanes: Lanes, cells: int, condition: Value) -> tuple[Room, Value]:
        emit, wanted = self._emit, self._emit.add(self._at, cells)
        is_ready = emit.both(emit.binary("le", wanted, self._end), condition)
        is_done = emit.binary("eq", lanes.ballot(is_ready), lanes.everyone)
        writer = emit.both(is_done, emit.binary("eq", lanes.lane, 0))
        room = Room(self._address(self._at), is_done, writer)
        emit.assign(self._at, wanted, is_done)
        return room, is_done
