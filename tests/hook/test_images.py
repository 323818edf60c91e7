"""A module is known again in a later block by all of its bytes."""

import ctypes
from contextlib import closing
from types import SimpleNamespace

import pytest

from neutrino_lab.engine.cuda import process_memory
from neutrino_lab.engine.cuda.images import Images
from neutrino_lab.engine.ptx import assembler

PTX = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry idle() { ret; }"


@pytest.mark.parametrize("changed", [0, 255])
def test_a_module_that_differs_in_one_byte_is_another(monkeypatch, changed):
    monkeypatch.setattr(process_memory, "_PIECE_BYTES", 100)
    binary = assembler.assemble(PTX, "sm_80", assembler.usable(None))
    loaded, layout = (
        ctypes.create_string_buffer(binary),
        SimpleNamespace(cubin_path=(0,), recent={}),
    )
    module = ctypes.c_uint64(ctypes.addressof(loaded))

    def find():
        with closing((images := Images()).memory):
            return images.find(layout, ctypes.addressof(module), 0, 80)

    first = find()
    assert find() is first
    at = first.machine_code.section(".text.idle").offset + changed
    loaded[at] = binary[at] ^ 1
    assert find().machine_code.data == loaded.raw[: len(binary)] != binary
