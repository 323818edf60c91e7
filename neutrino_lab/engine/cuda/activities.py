"""CUPTI's records of what ran on a device, as its header lays them out."""

import ctypes
import struct
from typing import NamedTuple

from neutrino_lab.engine.cuda.calls import read
from neutrino_lab.trace.metadata import Activity, Dim3

COPY, MEMSET, KERNEL, PEER_COPY = KINDS = 1, 2, 10, 22
# All versions of a record keep these fields in place.
_KIND = struct.Struct("<I")
#: The start, end, grid, block, dynamic shared bytes, correlation number and name.
_KERNEL = struct.Struct("<16x2Q20x6I4xI8xI8xQ")
#: The direction, bytes, start, end and correlation number.
_TRANSFER, _PEER_TRANSFER = struct.Struct("<4xB3x3Q12xI"), struct.Struct("<4xB3x3Q28xI")
_DIRECTIONS = {
    **dict.fromkeys((1, 3), "Copy, host to device"),
    **dict.fromkeys((2, 4), "Copy, device to host"),
    **dict.fromkeys((5, 6, 7, 8), "Copy, device to device"),
    **{9: "Copy, host to host", 10: "Copy, between devices"},
}


class Record(NamedTuple):
    """Times are nanoseconds since 1970. A kernel's `name` is the address of its symbol."""

    correlation: int
    activity: Activity
    start: int
    end: int
    name: int | str
    nbytes: int | None = None
    grid: Dim3 | None = None
    block: Dim3 | None = None
    shared_bytes: int = 0

    @property
    def symbol(self) -> str:
        name = self.name
        return name if isinstance(name, str) else ctypes.string_at(name).decode(errors="replace")


def parse(address: int) -> Record | None:
    (kind,) = read(_KIND, address)
    if kind == KERNEL:
        fields = read(_KERNEL, address)
        start, end, (shared_bytes, number, name) = fields[0], fields[1], fields[8:]
        shape = fields[2:5], fields[5:8], shared_bytes
        return Record(number, "kernel", start, end, name or "", None, *shape)
    if kind not in KINDS:
        return None
    way, nbytes, start, end, number = read(
        _PEER_TRANSFER if kind == PEER_COPY else _TRANSFER, address
    )
    if kind == MEMSET:
        return Record(number, "memset", start, end, "Memset", nbytes)
    return Record(number, "copy", start, end, _DIRECTIONS.get(way, "Copy"), nbytes)
