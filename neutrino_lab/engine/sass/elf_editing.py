"""Describe a spliced kernel to the driver, as a patch to the cubin that it came from."""

import io
import struct
from collections.abc import Iterator, Mapping, Sequence

from neutrino_lab.engine import cubin as cubins
from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.errors import InstrumentError

_PIECE = struct.Struct("<QQ")
_SECTION_OFFSET, _SECTION_SIZE, _SECTION_INFO, _SYMBOL_BYTES = 24, 32, 44, 24
_HEADERS_OFFSET, _HEADER_SIZES = 40, 58
_ALIGNMENT = 1024
# Attributes of .nv.info sections.
_PARAMETER_BANK, _PARAMETER_BYTES, _MOST_REGISTERS, _EXITS, _JUMP_TABLES = (
    0x0A,
    0x19,
    0x1B,
    0x1C,
    0x34,
)
#: Attributes that list instructions by address, with the words in each of their entries.
_ADDRESS_LISTS = {0x1D: 1, 0x25: 1, 0x28: 1, 0x31: 1, 0x39: 4}
#: The size of its frame, and the least and the most of its stack.
_STACK_SIZES, _UNKNOWN_SIZE = (0x11, 0x12, 0x23), 0xFFFFFFFF
_MOST_PARAMETER_BYTES = 0x1100
_HALF_WORD_FORMAT = 3
#: The flags of a parameter that is passed by value, below its size.
_IN_BANK = 0x1F000


class Patch:
    """Changed bytes, and grown sections at the end. Modules are too large to keep copies of."""

    def __init__(self, cubin: Cubin) -> None:
        self._cubin, self._end = cubin, len(cubin.data)
        self._pieces: list[bytes] = []

    def write(self, offset: int, data: bytes) -> None:
        self._pieces += [_PIECE.pack(offset, len(data)), data]

    def write_in(self, section: str, offset: int, data: bytes) -> None:
        self.write(self._cubin.section(section).offset + offset, data)

    def replace(self, section: str, data: bytes) -> None:
        start = -(-self._end // _ALIGNMENT) * _ALIGNMENT
        self.write(self._end, bytes(start - self._end) + data)
        self.write(
            self._cubin.header_offset(section) + _SECTION_OFFSET, _PIECE.pack(start, len(data))
        )
        self._end = start + len(data)

    def finish(self) -> bytes:
        return b"".join(self._pieces)


class Patched:
    """A patched cubin that can still be changed. It is copied once, and never parsed."""

    def __init__(self, cubin: Cubin, patch: bytes) -> None:
        self._cubin, self._file, at = cubin, io.BytesIO(cubin.data), 0
        while at < len(patch):
            offset, size = _PIECE.unpack_from(patch, at)
            at += _PIECE.size + size
            self.write(offset, patch[at - size : at])
        # The section headers move to the end, as the driver takes a file's size from them.
        (start,) = struct.unpack_from("<Q", cubin.data, _HEADERS_OFFSET)
        entry_bytes, count = struct.unpack_from("<HH", cubin.data, _HEADER_SIZES)
        end = -(-self._file.seek(0, io.SEEK_END) // 8) * 8
        self.write(end, self.read(start, entry_bytes * count))
        self.write(_HEADERS_OFFSET, struct.pack("<Q", end))
        self._moved_by: int = end - start

    def read(self, offset: int, nbytes: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(nbytes)

    def write(self, offset: int, data: bytes) -> None:
        self._file.seek(offset)
        self._file.write(data)

    def place(self, section: str) -> tuple[int, int]:
        """Its offset and size."""
        return _PIECE.unpack(self.read(self._header(section) + _SECTION_OFFSET, _PIECE.size))

    def section_data(self, section: str) -> bytes:
        is_missing = self._cubin.section_index(section) is None
        return b"" if is_missing else self.read(*self.place(section))

    def shorten(self, section: str, data: bytes) -> None:
        self.write(self.place(section)[0], data)
        self.write(self._header(section) + _SECTION_SIZE, struct.pack("<Q", len(data)))

    def finish(self) -> bytes:
        return self._file.getvalue()

    def _header(self, section: str) -> int:
        return self._cubin.header_offset(section) + self._moved_by


def argument_place(cubin: Cubin, kernel: str, nbytes: int) -> tuple[int, int]:
    """Where the parameters start in their bank, and the offset among them of one more."""
    attributes = {key: value for _, key, value in cubins.attribute_records(_info(cubin, kernel))}
    start, used = struct.unpack_from("<HH", attributes[_PARAMETER_BANK], 4)
    # A template can read four words of it at once.
    offset = -(-(start + used) // 16) * 16 - start
    if offset + nbytes > _MOST_PARAMETER_BYTES:
        raise InstrumentError(
            "Its parameters leave no room for the probe's. Build it with its PTX."
        )
    return start, offset


def jump_tables(cubin: Cubin, kernel: str) -> dict[int, list[int]]:
    tables = (value for key, value in cubin.attributes(f".nv.info.{kernel}") if key == _JUMP_TABLES)
    return {
        words[at]: words[at + 3 : at + 3 + words[at + 2]]
        for words in map(_words, tables)
        for at in _table_starts(words)
    }


def describe(
    cubin: Cubin,
    kernel: str,
    code: bytes,
    registers: int,
    spill_bytes: int,
    moved: Mapping[int, int],
    exits: Sequence[int],
    argument: tuple[int, int],
) -> bytes:
    """`argument` is the offset and size of the extra parameter."""
    argument_end = sum(argument)
    patch, symbol, text = Patch(cubin), cubin.symbol_index(kernel) or 0, f".text.{kernel}"
    patch.replace(text, code)
    patch.write_in(".symtab", symbol * _SYMBOL_BYTES + 16, struct.pack("<Q", len(code)))
    if cubin.section(text).info >> 24:
        patch.write(cubin.header_offset(text) + _SECTION_INFO + 3, bytes([registers]))
    sections = _symbol_sections(cubin)
    for at, key, value in cubins.attribute_records(cubin.section_data(".nv.info")):
        if key == cubins.REGISTER_COUNT and _words(value)[0] == symbol:
            patch.write_in(".nv.info", at + 8, struct.pack("<I", registers))
        elif key in _STACK_SIZES and sections[_words(value)[0]] == cubin.section_index(text):
            # ptxas gives its subroutines the same frame.
            size = min(_words(value)[1] + -(-spill_bytes // 8) * 8, _UNKNOWN_SIZE)
            patch.write_in(".nv.info", at + 8, struct.pack("<I", size))
    for section, entry_bytes in ((f".rela{text}", 24), (f".rel{text}", 16)):
        entries = cubin.section_data(section)
        for at in range(0, len(entries), entry_bytes):
            (address,) = struct.unpack_from("<Q", entries, at)
            patch.write_in(section, at, struct.pack("<Q", moved.get(address, address)))

    info, records = _info(cubin, kernel), []
    ordinal, (offset, nbytes) = len(cubin.parameter_records(kernel)), argument
    added = [
        _record(cubins.PARAMETER, struct.pack("<IHHI", 0, ordinal, offset, nbytes << 18 | _IN_BANK))
    ]
    for at, key, value in cubins.attribute_records(info):
        record = info[at : at + 4 + len(value)]
        if key == (cubins.PARAMETER if ordinal else _PARAMETER_BANK) and added:
            # They are listed from the last to the first.
            records.append(added.pop())
        if key in (_PARAMETER_BYTES, _MOST_REGISTERS):
            (old,) = struct.unpack_from("<H", record, 2)
            record = record[:2] + struct.pack(
                "<H", max(old, argument_end if key == _PARAMETER_BYTES else registers)
            )
        elif key == _PARAMETER_BANK:
            record, (start,) = (
                record[:-2] + struct.pack("<H", argument_end),
                struct.unpack_from("<H", value, 4),
            )
            bank = f".nv.constant0.{kernel}"
            patch.replace(bank, cubin.section_data(bank).ljust(start + argument_end, b"\0"))
        elif key in (_EXITS, _JUMP_TABLES, *_ADDRESS_LISTS):
            words = list(exits) if key == _EXITS else _words(value)
            places = (
                _table_starts(words)
                if key == _JUMP_TABLES
                else range(0, len(words), _ADDRESS_LISTS.get(key, 0) or len(words) + 1)
            )
            for place in places if key != _EXITS else ():
                words[place] = moved.get(words[place], words[place])
            record = _record(key, struct.pack(f"<{len(words)}I", *words))
        records.append(record)
    if added:
        raise InstrumentError("Its parameters are too large for one more. Build it with its PTX.")
    patch.replace(f".nv.info.{kernel}", b"".join(records))
    return patch.finish()


def _info(cubin: Cubin, kernel: str) -> bytes:
    """The kernel's attributes. One without parameters gets those of an empty bank of them."""
    info, bank = cubin.section_data(f".nv.info.{kernel}"), f".nv.constant0.{kernel}"
    if _PARAMETER_BANK in dict(cubin.attributes(f".nv.info.{kernel}")):
        return info
    sections = _symbol_sections(cubin)
    if not (section := cubin.section_index(bank)) or section not in sections:
        raise InstrumentError("It has no bank for parameters. Build it with its PTX.")
    place = struct.pack("<IHH", sections.index(section), len(cubin.section_data(bank)), 0)
    size = struct.pack("<BBH", _HALF_WORD_FORMAT, _PARAMETER_BYTES, 0)
    return info + size + _record(_PARAMETER_BANK, place)


def _symbol_sections(cubin: Cubin) -> list[int]:
    return [each for (each,) in struct.iter_unpack("<6xH16x", cubin.section_data(".symtab"))]


def _record(key: int, value: bytes) -> bytes:
    return struct.pack("<BBH", cubins.SIZED_FORMAT, key, len(value)) + value


def _words(value: bytes) -> list[int]:
    return list(struct.unpack(f"<{len(value) // 4}I", value))


def _table_starts(words: Sequence[int]) -> Iterator[int]:
    """Each entry is the jump's address, flags, a count and that many targets."""
    at = 0
    while at + 2 < len(words):
        yield at
        at += 3 + words[at + 2]
