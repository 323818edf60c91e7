"""Read a cubin's DWARF line programs, with NVIDIA's extension for inlined calls."""

import itertools
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from neutrino_lab.probes.focus import Frames

_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS, _INLINED_CALL = 1, 2, 0x90


@dataclass(frozen=True, slots=True)
class Row:
    address: int
    frames: Frames


class _Header:
    """As in versions 2 and 3 of DWARF, which ptxas writes."""

    def __init__(self, data: bytes) -> None:
        self.step, self.line_base, self.line_range, self.base = struct.unpack_from("<BxbBB", data)
        rest = iter(data[5:])
        self.operand_counts = bytes(itertools.islice(rest, self.base - 1))
        folders = ["", *iter(lambda: _string(rest), "")]
        self.files: dict[int, str] = {}
        for number, name in enumerate(iter(lambda: _string(rest), ""), 1):
            folder, _time, _size = (_number(rest) for _ in range(3))
            self.files[number] = str(PurePosixPath(folders[folder], name))


def sequences(data: bytes) -> Iterator[list[Row]]:
    """The rows of each function."""
    start = 0
    while start < len(data):
        nbytes, header_bytes = struct.unpack_from("<I2xI", data, start)
        # NVIDIA appends a field to the header, so the program starts where the header says.
        program, end = start + 10 + header_bytes, start + 4 + nbytes
        yield from _run(_Header(data[start + 10 : program]), iter(data[program:end]))
        start = end


def _run(header: _Header, program: Iterator[int]) -> Iterator[list[Row]]:
    base, step, files = header.base, header.step, header.files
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
            for _ in range(header.operand_counts[opcode - 1]):
                _number(program)


def _string(data: Iterator[int]) -> str:
    return os.fsdecode(bytes(itertools.takewhile(bool, data)))


def _number(data: Iterator[int], *, signed: bool = False) -> int:
    """LEB128."""
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return value - (1 << shift) if signed and byte & 0x40 else value
    return value
