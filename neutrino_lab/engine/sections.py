"""The sections and symbols of a 64-bit, little-endian ELF file.

A library's cubin has thousands of sections, so a header is read only when it is asked for.
"""

import struct
from typing import NamedTuple

_HEADER, _SYMBOL_BYTES = struct.Struct("<II16xQQ4xI16x"), 24
_NO_BITS = 8
#: The index of the section of names is too large for its field, and lies in the first header.
_ESCAPE = 0xFFFF


class Section(NamedTuple):
    name: int
    type: int
    offset: int
    size: int
    info: int


class Sections:
    """Damage raises `ValueError`, `LookupError` or `struct.error`."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._start, count, names_index = struct.unpack_from("<Q12xHH", data, 40)
        if not count or names_index == _ESCAPE:
            count, names_index = self._large_counts(count, names_index)
        table = data[self._start : self._start + count * _HEADER.size]
        names = self._read(self._header(names_index))
        #: Each section's index, by its name.
        self.indices = {
            _string(names, at): index
            for index, (at,) in enumerate(struct.iter_unpack("<I60x", table))
        }

    def __getitem__(self, name: str) -> Section:
        return self._header(self.indices[name])

    def header_offset(self, name: str) -> int:
        return int(self._start + self.indices[name] * _HEADER.size)

    def data(self, name: str) -> bytes:
        """Empty if there is no such section."""
        return self._read(self[name]) if name in self.indices else b""

    def symbol_name(self, index: int) -> str:
        (at,) = struct.unpack_from("<I", self.data(".symtab"), index * _SYMBOL_BYTES)
        return _string(self.data(".strtab"), at)

    def _header(self, index: int) -> Section:
        return Section(*_HEADER.unpack_from(self._data, self._start + index * _HEADER.size))

    def _large_counts(self, count: int, names_index: int) -> tuple[int, int]:
        size, link = struct.unpack_from("<32xQI", self._data, self._start)
        return count or size, link if names_index == _ESCAPE else names_index

    def _read(self, section: Section) -> bytes:
        if section.type == _NO_BITS:
            return b""
        if section.offset + section.size > len(self._data):
            raise ValueError("a section lies past the end")
        return self._data[section.offset : section.offset + section.size]


def _string(strings: bytes, at: int) -> str:
    return strings[at : strings.index(b"\0", at)].decode(errors="replace")
