"""Addresses in a launch's buffer, from the probed kernel's extra argument (see `BufferPlan`)."""

from neutrino_lab.probes.builder import Builder, u32
from neutrino_lab.probes.ir import TRUE, Reg, Value
from neutrino_lab.probes.layout import CELL_BYTES
from neutrino_lab.probes.sampling import SCRAMBLE_SHIFT, SCRAMBLER
from neutrino_lab.probes.schema import Type

_CONTROL, _TALLIES, _HEAP, _SLABS = 0, 8, 16, 32

WARP = Reg("warp_index", Type.U32, "state")
#: The index of a warp that is not recorded. Its slab would not wrap around, so it takes no chunk.
_UNSAMPLED = 1 << 31


class Buffer:
    """The argument is cheap to read again. With `keeps_warp`, one register saves the rest."""

    def __init__(
        self, emit: Builder, warp_size: int, map_count: int, sample: int, *, keeps_warp: bool
    ) -> None:
        self.state = [WARP] if keeps_warp else []
        self._emit = emit
        self._warp_size = warp_size
        self._map_count, self._sample = map_count, sample
        self.argument_bytes = _SLABS + 8 * map_count

    def open(self) -> None:
        for reg in self.state:
            self._emit.assign(reg, self._emit.select(self._is_chosen(), self._number(), _UNSAMPLED))

    def control(self) -> Value:
        return self._argument(_CONTROL, Type.U64)

    def heap(self) -> list[Value]:
        """Its start, the cells of a shard, the last shard, and the gap between a shard's pages."""
        return [self._argument(offset) for offset in range(_HEAP, _SLABS, 4)]

    def open_slab(self, map_index: int, header: list[Value], guard: Value) -> None:
        self._emit.effect("store", self.slab_address(map_index), *header, guard=guard)

    def slab_address(self, map_index: int) -> Value:
        return self._emit.offset(self.control(), self.slab(map_index)[0], CELL_BYTES)

    def slab(self, map_index: int) -> tuple[Value, Value]:
        """The first cell of this warp's slab, and its size."""
        start, cells = self._argument(_SLABS + 8 * map_index), self.slab_cells(map_index)
        return self._emit.add(start, self._emit.binary("mul", self.warp(), cells)), cells

    def slab_cells(self, map_index: int) -> Value:
        return self._argument(_SLABS + 8 * map_index + 4)

    def warp(self) -> Value:
        """The index of this warp among those that are recorded."""
        return self._emit.op("mov", Type.U32, WARP) if self.state else self._number()

    def is_sampled(self) -> Value:
        """Whether this block is among `sampled_blocks`."""
        is_kept = self.state and self._sample > 1
        return self._emit.binary("ne", WARP, _UNSAMPLED) if is_kept else self._is_chosen()

    def _number(self) -> Value:
        emit, shift = self._emit, self._warp_size.bit_length() - 1
        threads = emit.add(emit.op("block_threads", Type.U32), self._warp_size - 1)
        first = emit.binary("mul", self._run_of_blocks(), emit.binary("shr", threads, shift))
        return emit.add(first, emit.binary("shr", emit.op("thread", Type.U32), shift))

    def table(self, map_index: int) -> Value:
        return self._emit.offset(self.control(), self._argument(_SLABS + 8 * map_index), CELL_BYTES)

    def _is_chosen(self) -> Value:
        emit, every = self._emit, self._sample
        if every == 1:
            return TRUE
        run = self._run_of_blocks()
        scrambled = emit.binary("shr", emit.binary("mul", run, SCRAMBLER), SCRAMBLE_SHIFT)
        chosen = emit.add(emit.binary("mul", run, every), emit.binary("rem", scrambled, every))
        return emit.binary("eq", emit.op("block", Type.U32), chosen)

    def opaque_zero(self) -> Value:
        """Zero, which the assembler cannot know."""
        return self._emit.binary("and", self._argument(_CONTROL), 1)

    def dropped_tally(self, map_index: int) -> Value:
        row = 8 * (self._map_count + 1)
        address = self._emit.offset(self._argument(_TALLIES, Type.U64), self.warp(), row)
        return self._emit.add(address, 8 * map_index)

    def exit_tally(self) -> Value:
        return self.dropped_tally(self._map_count)

    def _run_of_blocks(self) -> Value:
        block = self._emit.op("block", Type.U32)
        return block if self._sample == 1 else self._emit.binary("div", block, self._sample)

    def _argument(self, offset: int, kind: Type = Type.U32) -> Value:
        return self._emit.op("argument", kind, u32(offset))
