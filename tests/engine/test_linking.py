"""A linked cubin, as an ELF parser reads it."""

import io
import struct

from elftools.elf.elffile import ELFFile

from neutrino_lab.engine.cubin import Cubin, size_from_header
from neutrino_lab.engine.ptx import assembler
from neutrino_lab.engine.sass import elf_editing, linking

PTX = """.version 8.0
.target sm_90
.address_size 64
.global .u32 shared;
.global .u32 own;
.visible .entry both() { st.global.u32 [shared], 1; st.global.u32 [own], 2; ret; }
"""
ADDRESS = 0x7F12_3456_7800


def relocated(cubin):
    elf = ELFFile(io.BytesIO(cubin.data))
    symbols, table = map(elf.get_section_by_name, (".symtab", ".rela.nv.constant4"))
    return {
        symbols.get_symbol(each["r_info_sym"]).name: each["r_offset"]
        for each in table.iter_relocations()
    }


def test_a_shared_variable_gets_its_address_and_loses_its_relocation():
    cubin = Cubin(assembler.assemble(PTX, "sm_90", assembler.usable(None)))
    patch, code = elf_editing.Patch(cubin), cubin.section_data(".text.both") + b"\1" * 20
    patch.replace(".text.both", code)
    linked = Cubin(linking.link(cubin, "both", patch.finish(), {"shared": ADDRESS}))
    before = relocated(cubin)
    assert relocated(linked) == {"own": before["own"]}
    bank = linked.section_data(".nv.constant4")
    assert struct.unpack_from("<Q", bank, before["shared"]) == (ADDRESS,)
    assert linked.section_data(".text.both") == code
    assert size_from_header(linked.data) == len(linked.data)
