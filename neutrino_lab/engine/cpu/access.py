"""Checked loads and stores by many lanes at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neutrino_lab.engine.cpu.faults import ThreadError
from neutrino_lab.engine.cpu.memory import WINDOW_BYTES, WINDOWS, AddressSpace, Buffer
from neutrino_lab.engine.cpu.values import Array, DType
from neutrino_lab.engine.cpu.wave import Lanes

_EVERY = slice(None)


class Part(NamedTuple):
    """The lanes at `positions` access `cells[indices]`."""

    cells: Array
    indices: Array
    positions: slice | Array


@dataclass(frozen=True)
class Access:
    """One way to access memory: a state space, the dtype moved, and whether it writes."""

    space: str
    dtype: DType
    writes: bool = False

    def load(self, lanes: Lanes, addresses: Array) -> Array:
        parts = self.locate(lanes, addresses)
        if len(parts) == 1:
            return parts[0].cells.take(parts[0].indices)
        values = np.empty(lanes.count, self.dtype)
        for cells, index, positions in parts:
            values[positions] = cells.take(index)
        return values

    def store(self, lanes: Lanes, addresses: Array, values: Array) -> None:
        values = lanes.spread(values)
        for cells, index, positions in self.locate(lanes, lanes.spread(addresses)):
            cells[index] = values[positions]

    def locate(self, lanes: Lanes, addresses: Array) -> list[Part]:
        """Split the lanes by the buffer they access. Raises if any access is illegal."""
        nbytes = self.dtype.itemsize
        if int(np.bitwise_or.reduce(addresses)) % nbytes:
            first = int(np.argmax(addresses % nbytes != 0))
            problem = f"which is misaligned. Align the address to {nbytes} bytes"
            raise self._error(lanes, first, int(addresses[first]), problem)
        parts: list[Part] = []
        positions: slice | Array = _EVERY
        while True:
            first = 0 if isinstance(positions, slice) else int(positions[0])
            buffer = self._buffer(lanes, first, int(addresses[0]))
            # An address below the buffer wraps around, so that one comparison checks both ends.
            offsets = addresses - (buffer.address - WINDOWS[self.space])
            if int(offsets.max()) <= buffer.size - nbytes:
                return [*parts, self._part(lanes, buffer, offsets, positions)]
            inside = offsets <= buffer.size - nbytes
            positions = np.arange(lanes.count)[positions]
            parts.append(self._part(lanes, buffer, offsets[inside], positions[inside]))
            addresses, positions = addresses[~inside], positions[~inside]

    def _part(self, lanes: Lanes, buffer: Buffer, offsets: Array, positions: slice | Array) -> Part:
        shift = self.dtype.itemsize.bit_length() - 1
        index = (offsets >> shift).astype(np.intp)
        if buffer.stride:
            owners = lanes.blocks if buffer.space == "shared" else lanes.ids
            index = index + owners[positions] * (buffer.stride >> shift)
        return Part(buffer.cells(self.dtype), index, positions)

    def _buffer(self, lanes: Lanes, position: int, address: int) -> Buffer:
        generic = address + WINDOWS[self.space]
        buffer = lanes.wave.memory.below(generic)
        if (
            buffer is None
            or self.space not in ("generic", buffer.space)
            or generic + self.dtype.itemsize > buffer.address + buffer.size
        ):
            problem = "which is out of bounds. Check the index against the size of the buffer"
            raise self._error(lanes, position, address, problem)
        if self.writes and (buffer.space in ("const", "param") or not buffer.data.flags.writeable):
            problem = "which is read-only. Write to a writable buffer"
            raise self._error(lanes, position, address, problem)
        return buffer

    def _error(self, lanes: Lanes, position: int, address: int, problem: str) -> ThreadError:
        verb = "writes" if self.writes else "reads"
        place = _describe(lanes.wave.memory, self.space, address)
        message = f"{verb} {self.dtype.itemsize} bytes at {place}, {problem}."
        return ThreadError(lanes.ids[position], message)


def _describe(memory: AddressSpace, space: str, address: int) -> str:
    place = f"{space} address {address:#x}"
    if WINDOWS[space] and address >= WINDOW_BYTES // 2:
        address -= WINDOW_BYTES
    generic = address + WINDOWS[space]
    buffer = memory.nearest(generic, space)
    if buffer is None:
        return place
    offset = generic - buffer.address
    if abs(offset) > buffer.size + 16 * WINDOW_BYTES:
        return f"{place} (a null or invalid pointer, far from every buffer)"
    return f"{place} (offset {offset} in {buffer.name}, of {buffer.size} bytes)"
