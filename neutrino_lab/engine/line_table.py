"""Read a cubin's DWARF line programs, with NVIDIA's extension for inlined calls.

pyelftools reads their headers. Its interpreter skips that extension, and is ten times slower.
"""

import io
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from elftools.dwarf.structs import DWARFStructs

from neutrino_lab.probes.focus import Frames

_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS, _INLINED_CALL = 1, 2, 0x90


@dataclass(frozen=True, slots=True)
class Row:
    address: int
    frames: Frames


def sequences(data: bytes) -> Iterator[list[Row]]:
    """The rows of each function."""
    structs: Any = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
    stream, start = io.BytesIO(data), 0
    while start < len(data):
        stream.seek(start)
        header = structs.Dwarf_lineprog_header.parse_stream(stream)
        end = start + 4 + header.unit_length
        # NVIDIA appends a field to the header, so the program starts where the header says.
        yield from _run(header, iter(data[start + 10 + header.header_length : end]))
        start = end


def _run(header: Any, program: Iterator[int]) -> Iterator[list[Row]]:
    folders = [b"", *header.include_directory]
    names = ((folders[each.dir_index], each.name) for each in header.file_entry)
    files = {n: str(PurePosixPath(*map(os.fsdecode, name))) for n, name in enumerate(names, 1)}
    base, step = header.opcode_base, header.minimum_instruction_length
    rows: list[Row] = []
    address, file, line, caller = 0, 1, 1, 0
    for opcode in program:
        if opcode >= base:
            address += (opcode - base) // header.line_range * step
            line += header.line_base + (opcode - base) % header.line_range
        if opcode >= base or opcode == _COPY:
            callers = rows[caller - 1].frames if 0 < caller <= len(rows) else ()
            rows.append(Row(address, ((files.get(file, ""), line), *callers)))
        elif opcode == 0:
            kind, *operands = itertools.islice(program, _number(program))
            if kind == _END_SEQUENCE:
                yield rows
                rows, (address, file, line, caller) = [], (0, 1, 1, 0)
            elif kind == _SET_ADDRESS:
                address = int.from_bytes(bytes(operands), "little")
            elif kind == _INLINED_CALL:
                caller = _number(iter(operands))
        elif opcode == _ADVANCE_PC:
            address += _number(program) * step
        elif opcode == _ADVANCE_LINE:
            line += _number(program, signed=True)
        elif opcode == _SET_FILE:
            file = _number(program)
        elif opcode == _CONST_ADD_PC:
            address += (255 - base) // header.line_range * step
        elif opcode == _FIXED_ADVANCE_PC:
            address += next(program, 0) | next(program, 0) << 8
        else:
            for _ in range(header.standard_opcode_lengths[opcode - 1]):
                _number(program)


def _number(data: Iterator[int], *, signed: bool = False) -> int:
    """LEB128."""
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return value - (1 << shift) if signed and byte & 0x40 else value
    return value
