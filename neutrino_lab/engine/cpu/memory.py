"""Buffers, and the generic address space in which every state space has a window."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field

import numpy as np

from neutrino_lab.engine.cpu.values import Array, DType
from neutrino_lab.errors import KernelError

WINDOW_BYTES = 1 << 32
# An address in a state space, plus the window of that space, is a generic address.
WINDOWS = {
    "generic": 0,
    "global": 0,
    "shared": 0x7D00_0000_0000,
    "local": 0x7D10_0000_0000,
    "const": 0x7D20_0000_0000,
    "param": 0x7D30_0000_0000,
}
_APART_START = 0x7B00_0000_0000
FUNCTIONS_START = 0x7C00_0000_0000
VARIABLES_START = 0x7E00_0000_0000
_MAPPINGS_START = 0x7F00_0000_0000
_GLOBAL_GUARD = 1 << 25
_WINDOW_GUARD = 128
# As on sm_80 and later, where the system keeps the first KiB of shared memory.
_WINDOW_RESERVED = 1024
_WIDEST_ACCESS = 32


@dataclass(eq=False)
class Buffer:
    """`size` bytes at a generic `address`.

    Shared and local buffers have a copy for each block or thread, `stride` bytes apart in `data`.
    """

    name: str
    space: str
    address: int
    size: int
    data: Array
    stride: int = 0
    _views: dict[DType, Array] = field(default_factory=dict)

    @property
    def own_address(self) -> int:
        """The address within the buffer's own state space."""
        return self.address - WINDOWS[self.space]

    @property
    def copies(self) -> Array:
        return self.data.reshape(-1, self.stride)[:, : self.size]

    def cells(self, dtype: DType) -> Array:
        if dtype not in self._views:
            whole = self.data.size - self.data.size % dtype.itemsize
            self._views[dtype] = self.data[:whole].view(dtype)
        return self._views[dtype]


class AddressSpace:
    """Buffers in order of address, with unmapped gaps between them to catch overruns."""

    def __init__(self, global_start: int, buffers: list[Buffer] | None = None) -> None:
        self.buffers = sorted(buffers or [], key=_address)
        self._global_start = global_start

    def add(self, name: str, space: str, data: Array, alignment: int = 1) -> Buffer:
        """Place the bytes `data`, which all threads see."""
        return self._insert(Buffer(name, space, self._free(space, alignment), data.size, data))

    def allocate(self, name: str, space: str, size: int, alignment: int, copies: int) -> Buffer:
        """Place a buffer of which each block or thread has its own copy."""
        stride = _round_up(max(size, 1), _WIDEST_ACCESS)
        data = np.zeros(copies * stride, np.uint8)
        return self._insert(Buffer(name, space, self._free(space, alignment), size, data, stride))

    def below(self, address: int) -> Buffer | None:
        """The last buffer that starts at or before a generic address."""
        position = bisect.bisect_right(self.buffers, address, key=_address)
        return self.buffers[position - 1] if position else None

    def nearest(self, address: int, space: str) -> Buffer | None:
        return min(
            (buffer for buffer in self.buffers if space in ("generic", buffer.space)),
            key=lambda buffer: max(
                buffer.address - address, address - buffer.address - buffer.size
            ),
            default=None,
        )

    def _free(self, space: str, alignment: int) -> int:
        if space == "global":
            start, guard = self._global_start, _GLOBAL_GUARD
        else:
            start, guard = WINDOWS[space] + _WINDOW_RESERVED, _WINDOW_GUARD
        last = next((buffer for buffer in reversed(self.buffers) if buffer.space == space), None)
        free = last.address + last.size + guard if last else start
        return _round_up(free, max(alignment, guard))

    def _insert(self, buffer: Buffer) -> Buffer:
        bisect.insort(self.buffers, buffer, key=_address)
        return buffer


class Memory:
    """The global memory of a launch."""

    def __init__(self) -> None:
        self._near, self._apart = AddressSpace(_MAPPINGS_START), AddressSpace(_APART_START)

    @property
    def buffers(self) -> list[Buffer]:
        return [*self._apart.buffers, *self._near.buffers]

    def map(self, array: Array, name: str, *, apart: bool = False) -> int:
        """Give a C-contiguous array's own bytes an address. `name` is for error messages.

        An array that lies `apart` is out of reach of an overrun of the others.
        """
        if array.dtype.hasobject:
            raise KernelError(f"Cannot map {name}: it holds Python objects. Use a numeric dtype.")
        if not array.flags.c_contiguous:
            raise KernelError(
                f"Cannot map {name}: it is not C-contiguous. Use numpy.ascontiguousarray."
            )
        data = np.asarray(array).reshape(-1).view(np.uint8)
        return (self._apart if apart else self._near).add(name, "global", data).address


def _address(buffer: Buffer) -> int:
    return buffer.address


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
