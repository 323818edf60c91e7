"""Read a cubin: its kernels, the PTX that it may carry, and its line tables."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.engine import line_table
from neutrino_lab.engine.sections import Section, Sections
from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes.focus import Frames

MAGIC = b"\x7fELF"
HEADER_BYTES = 64
_CUDA_MACHINE = 190
_INSTRUCTION_BYTES = 16
# Attributes of .nv.info sections.
_FRAME_SIZE, PARAMETER, REGISTER_COUNT, _LARGE_PARAMETER = 0x11, 0x17, 0x2F, 0x45
_EXTERNALS = 0x0F
SIZED_FORMAT = 4
_DAMAGE = (struct.error, ValueError, ArithmeticError, LookupError)
#: The tables of relocations, by the prefixes of their names: offset, type, symbol and any addend.
RELOCATIONS = {".rela": struct.Struct("<QIIq"), ".rel": struct.Struct("<QII")}


def size_from_header(header: bytes) -> int | None:
    """The size of the cubin that starts with these bytes, or None if they start none."""
    if len(header) < HEADER_BYTES or not header.startswith(MAGIC) or header[18] != _CUDA_MACHINE:
        return None
    segments, sections = struct.unpack_from("<QQ", header, 32)
    segment_bytes, segment_count, section_bytes, section_count = struct.unpack_from(
        "<4H", header, 54
    )
    return int(
        max(segments + segment_bytes * segment_count, sections + section_bytes * section_count)
    )


def attribute_records(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """The offset, key and value of each. A short value lies in the header, and is not given."""
    at = 0
    while at + 4 <= len(data):
        form, key, size = struct.unpack_from("<BBH", data, at)
        size = size if form == SIZED_FORMAT else 0
        yield at, key, data[at + 4 : at + 4 + size]
        at += 4 + size


@contextmanager
def _reporting_damage() -> Iterator[None]:
    """Sections are parsed on first use, so damage can show at any read."""
    try:
        yield
    except _DAMAGE as error:
        raise InstrumentError(
            f"This is not a cubin, or it is damaged ({error}). Build or copy it again."
        ) from None


class Cubin:
    @_reporting_damage()
    def __init__(self, data: bytes) -> None:
        self.data = data
        size = size_from_header(data[:HEADER_BYTES])
        if size is None or size > len(data):
            raise ValueError("no whole CUDA ELF file")
        self._sections = Sections(data)
        self._indices = self._sections.indices
        self._line_tables: dict[str, dict[int | None, list[line_table.Row]]] = {}

    @property
    def capability(self) -> int:
        """Such as 90. It moved one byte up when the ABI version went to 8."""
        flags = int.from_bytes(self.data[48:52], "little")
        return (flags >> 8 if self.data[8] >= 8 else flags) & 0xFF

    @cached_property
    def ptx(self) -> str | None:
        """The source that a build with line information keeps, with one NUL after each line."""
        text = self.section_data(".nv_debug_ptx_txt").replace(b"\0", b"\n").decode(errors="replace")
        return text or None

    def functions(self, *, kernels: bool) -> list[str]:
        """A debug build keeps device functions apart. Only kernels have a bank of parameters."""
        names = (key.removeprefix(".text.") for key in self._indices if key[:6] == ".text.")
        return [each for each in names if (f".nv.constant0.{each}" in self._indices) == kernels]

    def section(self, name: str) -> Section:
        return self._sections[name]

    def section_index(self, name: str) -> int | None:
        return self._indices.get(name)

    def header_offset(self, section: str) -> int:
        return self._sections.header_offset(section)

    def has_function(self, name: str) -> bool:
        return f".text.{name}" in self._indices

    @_reporting_damage()
    def callees(self, name: str) -> set[str]:
        """The functions that it calls in other modules."""
        lists = (value for key, value in self.attributes(f".nv.info.{name}") if key == _EXTERNALS)
        symbols = (index for each in lists for (index,) in struct.iter_unpack("<I", each))
        return set(map(self._sections.symbol_name, symbols))

    def registers(self, name: str) -> int:
        return self._function_attribute(name, REGISTER_COUNT)

    def stack_bytes(self, name: str) -> int:
        return self._function_attribute(name, _FRAME_SIZE)

    @_reporting_damage()
    def parameter_records(self, name: str) -> list[bytes]:
        """In the order of the parameters."""
        attributes = self.attributes(f".nv.info.{name}")
        records = (value for key, value in attributes if key in (PARAMETER, _LARGE_PARAMETER))
        return sorted(records, key=lambda record: struct.unpack_from("<H", record, 4))

    @_reporting_damage()
    def parameter_offsets(self, name: str) -> list[int]:
        return [struct.unpack_from("<H", record, 6)[0] for record in self.parameter_records(name)]

    @_reporting_damage()
    def opcodes(self, name: str) -> NDArray[np.integer[Any]]:
        """The low nine bits of each instruction, which name it whatever its operands are."""
        words = np.frombuffer(self.section_data(f".text.{name}"), np.uint16)
        return words[:: _INSTRUCTION_BYTES // 2] & 0x1FF

    def ptx_lines(self, name: str) -> NDArray[np.int64] | None:
        """The line of PTX behind each instruction of a function."""
        rows = self._line_table(".nv_debug_line_sass", name)
        if not rows:
            return None
        addresses = np.arange(len(self.opcodes(name))) * _INSTRUCTION_BYTES
        found = np.searchsorted([row.address for row in rows], addresses, "right") - 1
        return np.array([row.frames[0][1] for row in rows])[found]

    def instruction_frames(self, name: str) -> dict[int, Frames]:
        """The source behind each instruction of a function, counting from 1."""
        rows = self._line_table(".debug_line", name)
        addresses = np.arange(len(self.opcodes(name)) if rows else 0) * _INSTRUCTION_BYTES
        found = np.searchsorted([row.address for row in rows], addresses, "right") - 1
        return {
            n: rows[at].frames for n, at in enumerate(found, 1) if at >= 0 and rows[at].frames[0][1]
        }

    def source_frames(self, name: str) -> dict[int, Frames]:
        """The source behind each line of `ptx` that became an instruction."""
        return {
            line: place
            for function in (*self.functions(kernels=False), name)
            for line, place in self._own_source_lines(function).items()
        }

    def _own_source_lines(self, name: str) -> dict[int, Frames]:
        rows, ptx_rows = (
            self._line_table(each, name) for each in (".debug_line", ".nv_debug_line_sass")
        )
        addresses = [ptx_row.address for ptx_row in ptx_rows]
        found = np.searchsorted([row.address for row in rows], addresses, "right") - 1
        return {
            ptx_row.frames[0][1]: rows[index].frames
            for ptx_row, index in zip(ptx_rows, found, strict=True)
            if index >= 0 and rows[index].frames[0][1]
        }

    @_reporting_damage()
    def section_data(self, section: str) -> bytes:
        return self._sections.data(section)

    def symbol_index(self, name: str) -> int | None:
        return self.section(f".text.{name}").info & 0xFFFFFF if self.has_function(name) else None

    @_reporting_damage()
    def _function_attribute(self, name: str, wanted: int) -> int:
        return self._function_attributes.get((wanted, self.symbol_index(name)), 0)

    @cached_property
    def _function_attributes(self) -> dict[tuple[int, int | None], int]:
        """By their keys and symbols."""
        found: dict[tuple[int, int | None], int] = {}
        for key, value in self.attributes(".nv.info"):
            if key in (REGISTER_COUNT, _FRAME_SIZE):
                symbol, number = struct.unpack("<II", value)
                found.setdefault((key, symbol), number)
        return found

    def attributes(self, section: str) -> Iterator[tuple[int, bytes]]:
        return ((key, value) for _, key, value in attribute_records(self.section_data(section)))

    def _line_table(self, section: str, name: str) -> list[line_table.Row]:
        """A table that cannot be read only costs the lines."""
        if section not in self._line_tables:
            self._line_tables[section] = {}
            with suppress(*_DAMAGE):
                sequences = line_table.sequences(self.section_data(section))
                self._line_tables[section] = dict(
                    zip(self._owners(section), sequences, strict=False)
                )
        return self._line_tables[section].get(self.symbol_index(name), [])

    def _owners(self, section: str) -> list[int]:
        """Each function has a sequence of lines, and the relocations say whose each one is."""
        relocations = (
            relocation
            for prefix, layout in RELOCATIONS.items()
            for relocation in layout.iter_unpack(self.section_data(prefix + section))
        )
        return [symbol for _, _, symbol, *_ in sorted(relocations)]
