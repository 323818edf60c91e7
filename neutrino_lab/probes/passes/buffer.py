"""Addresses in a launch's buffer, from the probed kernel's extra argument (see `BufferPlan`)."""

from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import Value
from neutrino_lab.probes.schema import Type

_CONTROL, _TALLIES, _HEAP_START, _HEAP_CELLS, _SLABS = 0, 8, 16, 20, 24


class Buffer:
    """Nothing here is kept in a register: the argument is cheap to read again."""

    def __init__(self, emit: Builder, warp_size: int, map_count: int) -> None:
        self._emit = emit
        self._warp_size = warp_size
        self._map_count = map_count
        self.argument_bytes = _SLABS + 8 * map_count

    def control(self) -> Value:
        return self._argument(_CONTROL, Type.U64)

    def heap(self) -> tuple[Value, Value]:
        return self._argument(_HEAP_START), self._argument(_HEAP_CELLS)

    def slab(self, map_index: int) -> tuple[Value, Value]:
        """The first cell of this warp's slab, and its size."""
        start, cells = (self._argument(_SLABS + 8 * map_index + at) for at in (0, 4))
        return self._emit.add(start, self._emit.binary("mul", self.warp(), cells)), cells

    def warp(self) -> Value:
        """The index of this warp in the launch."""
        emit, shift = self._emit, self._warp_size.bit_length() - 1
        threads = emit.add(emit.op("block_threads", Type.U32), self._warp_size - 1)
        first = emit.binary("mul", emit.op("block", Type.U32), emit.binary("shr", threads, shift))
        return emit.add(first, emit.binary("shr", emit.op("thread", Type.U32), shift))

    def dropped_tally(self, map_index: int) -> Value:
        row = 8 * (self._map_count + 1)
        address = self._emit.offset(self._argument(_TALLIES, Type.U64), self.warp(), row)
        return self._emit.add(address, 8 * map_index)

    def exit_tally(self) -> Value:
        return self.dropped_tally(self._map_count)

    def _argument(self, offset: int, kind: Type = Type.U32) -> Value:
        return self._emit.op("argument", kind, u32(offset))
