"""Our reading of ELF files and line tables, against that of pyelftools."""

import io
import struct

import pytest
from elftools.dwarf.structs import DWARFStructs
from elftools.elf.elffile import ELFFile

import neutrino_lab as lab
from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.engine.sections import Sections
from tests.engine.test_instrument import cubin, ptx


@pytest.mark.parametrize("capability", [75, 90, 120])
def test_sections_and_symbols(capability):
    data = cubin(ptx(capability), "-lineinfo", capability=capability)
    ours, theirs = Sections(data), ELFFile(io.BytesIO(data))
    for index, section in enumerate(theirs.iter_sections()):
        assert ours.indices[section.name] == index
        assert ours[section.name].info == section["sh_info"]
        if section["sh_type"] != "SHT_NOBITS":
            assert ours.data(section.name) == section.data()
    for index, symbol in enumerate(theirs.get_section_by_name(".symtab").iter_symbols()):
        assert ours.symbol_name(index) == symbol.name


def test_counts_that_are_too_large_for_the_files_header():
    usual = cubin(ptx())
    start, count, names = struct.unpack_from("<Q12xHH", data := bytearray(usual), 40)
    struct.pack_into("<HH", data, 60, 0, 0xFFFF)
    struct.pack_into("<QI", data, start + 32, count, names)
    assert Sections(bytes(data)).indices == Sections(usual).indices


def test_a_section_past_the_end_is_reported():
    data = bytearray(sound := cubin(ptx()))
    struct.pack_into("<Q", data, Cubin(sound).header_offset(".text.first") + 32, len(data))
    with pytest.raises(lab.InstrumentError, match=r"past the end.*Build or copy it again"):
        Cubin(bytes(data)).opcodes("first")


def test_files_in_folders():
    code = Cubin(cubin(ptx().replace('"source.cu"', '"/some/where/source.cu"'), "-lineinfo"))
    structs = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
    header = structs.Dwarf_lineprog_header.parse(code.section_data(".debug_line"))
    assert list(header.include_directory) == [b"/some/where"]
    places = {place for frames in code.source_frames("first").values() for place in frames}
    assert ("/some/where/source.cu", 5) in places
