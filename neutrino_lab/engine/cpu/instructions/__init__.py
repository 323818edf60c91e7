"""The instruction set. Each module has a table from opcode to the function that decodes it."""

from neutrino_lab.engine.cpu.code import Operation
from neutrino_lab.engine.cpu.faults import UnsupportedError
from neutrino_lab.engine.cpu.instructions import (
    atomic,
    barrier,
    bitwise,
    compare,
    control,
    convert,
    floating,
    integer,
    matrix,
    transfer,
    warp,
)
from neutrino_lab.engine.cpu.rounding import FLOAT_TYPES
from neutrino_lab.engine.cpu.site import Site

_DECODERS = {
    opcode: decoder
    for module in (
        atomic,
        barrier,
        bitwise,
        compare,
        control,
        convert,
        integer,
        matrix,
        transfer,
        warp,
    )
    for opcode, decoder in module.DECODERS.items()
}


def decode_instruction(site: Site) -> Operation:
    is_float = site.opcode in floating.DECODERS and set(site.types) & set(FLOAT_TYPES)
    decoder = (floating.DECODERS if is_float else _DECODERS).get(site.opcode)
    if decoder is None:
        raise UnsupportedError
    operation = decoder(site)
    if site.unused:
        raise UnsupportedError(f"it has the modifier .{site.unused[0]}")
    return operation
