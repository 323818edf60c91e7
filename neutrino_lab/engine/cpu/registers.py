"""Reading and writing a register's slot.

What scattered lanes write stays compact until other lanes need it. Mostly the same lanes read it
in the next few steps, and no others ever do.
"""

from neutrino_lab.engine.cpu.code import Reader, Writer
from neutrino_lab.engine.cpu.values import Array, DType
from neutrino_lab.engine.cpu.wave import Lanes, PendingWrite


def register_reader(slot: int, dtype: DType) -> Reader:
    def read(lanes: Lanes) -> Array:
        frame = lanes.wave.frame
        if slot in frame.pending:
            if frame.pending[slot].lanes is lanes:
                return frame.pending[slot].value.view(dtype)
            _scatter(slot, *frame.pending.pop(slot))
        held = frame.registers[slot].view(dtype)
        return held if lanes.is_everyone or held.size == 1 else held[lanes.index]

    return read


def register_writer(slot: int, dtype: DType) -> Writer:
    def write(lanes: Lanes, value: Array) -> None:
        frame, value = lanes.wave.frame, value.astype(dtype, copy=False)
        earlier = frame.pending.pop(slot, None)
        if earlier and earlier.lanes is not lanes and not lanes.is_everyone:
            _scatter(slot, *earlier)
        # A view may be of another register, which later writes change in place.
        if lanes.is_everyone:
            frame.registers[slot] = value if value.base is None else value.copy()
        elif isinstance(lanes.index, slice):
            _scatter(slot, lanes, value)
        else:
            frame.pending[slot] = PendingWrite(lanes, value if value.base is None else value.copy())

    return write


def _scatter(slot: int, lanes: Lanes, value: Array) -> None:
    registers = lanes.wave.frame.registers
    if registers[slot].size == 1:
        registers[slot] = registers[slot].repeat(lanes.wave.size)
    registers[slot].view(value.dtype)[lanes.index] = value
