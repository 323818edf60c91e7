"""Read the cubins and PTX of a fat binary."""

import struct
from dataclasses import dataclass

from neutrino_lab.errors import InstrumentError

MAGIC = b"\x50\xed\x55\xba"
#: The runtime hands the driver a small structure whose second field points to the fat binary.
WRAPPER_MAGIC = b"\xb1\x43\x62\x46"
HEADER_BYTES = 16
_ENTRY = struct.Struct("<HHIQI8xI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD = 0x2000, 0x8000


@dataclass(frozen=True)
class Entry:
    is_ptx: bool
    capability: int
    _payload: bytes
    _flags: int
    _size: int

    def read(self) -> bytes:
        from numcodecs import LZ4, Zstd

        try:
            if self._flags & _LZ4:
                return bytes(LZ4().decode(struct.pack("<I", self._size) + self._payload))
            return bytes(Zstd().decode(self._payload)) if self._flags & _ZSTD else self._payload
        except (RuntimeError, ValueError, MemoryError, struct.error) as error:
            raise _damaged() from error


def size_from_header(header: bytes) -> int | None:
    if len(header) < HEADER_BYTES or not header.startswith(MAGIC):
        return None
    header_bytes, size = struct.unpack_from("<HQ", header, 6)
    return int(header_bytes + size)


def entries(data: bytes) -> list[Entry]:
    end = size_from_header(data)
    if end is None or end > len(data):
        raise _damaged()
    found, at = [], HEADER_BYTES
    while at + _ENTRY.size <= end:
        kind, _, header_bytes, padded, packed, capability, flags, size = _ENTRY.unpack_from(
            data, at
        )
        if header_bytes < _ENTRY.size or at + header_bytes + padded > end:
            raise _damaged()
        start = at + header_bytes
        if kind in (_PTX, _CUBIN):
            payload = data[start : start + (packed if flags & (_LZ4 | _ZSTD) else padded)]
            found.append(Entry(kind == _PTX, capability, payload, flags, size))
        at = start + padded
    return found


def _damaged() -> InstrumentError:
    return InstrumentError("The fat binary is truncated or damaged. Build or copy it again.")
