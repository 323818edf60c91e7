"""Learn which bits of an instruction name registers, by changing them and disassembling."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from neutrino_lab.engine.sass import encoding
from neutrino_lab.engine.sass.disassembly import Line, disassemble
from neutrino_lab.engine.sass.encoding import Bits
from neutrino_lab.engine.sass.usage import REGISTER

#: The file, the first bit and the width of a register's number.
Field = tuple[str, int, int]

_ACCESSES = ("LD", "ST", "LDG", "STG", "ATOM", "ATOMG", "RED")
_GUARD, _RESULTS, _SOURCES = (12,), (81, 84), (87,)
_MORE_SOURCES = {"PLOP3": (77, 68), "IADD3": (77,), "ISETP": (68,)}


def find_fields(lines: Sequence[Line], capability: int) -> list[tuple[tuple[Field, ...], Line]]:
    """Also gives each instruction with the registers spelled out that nvdisasm hides."""
    arch = encoding.architecture(capability)
    shown = [
        arch.shows_descriptor.set(line.bits, 1)
        if arch.shows_descriptor and line.opcode in _ACCESSES
        else line.bits
        for line in lines
    ]
    trials = [
        (index, place, _flip(place, line.bits))
        for index, line in enumerate(lines)
        for place in _candidates(line, shown[index] != line.bits)
    ]
    changed = [shown[index] ^ flip << place.first for index, place, flip in trials]
    decoded = disassemble(shown + changed, capability)

    fields: list[list[Field]] = [[] for _ in lines]
    for (index, place, flip), variant in zip(trials, decoded[len(lines) :], strict=True):
        before, after = (REGISTER.findall(line.text) for line in (decoded[index], variant))
        differing = [(old, new) for old, new in zip(before, after, strict=False) if old != new]
        if differing and all(int(old[1]) ^ flip == int(new[1]) for old, new in differing):
            file = differing[0][0][0]
            width = arch.uniform_register_bits if file == "UR" else place.count
            fields[index].append((file, place.first, width))
    return [
        (tuple(own), replace(line, arguments=spelled.arguments) if line.target is None else line)
        for own, line, spelled in zip(fields, lines, decoded, strict=False)
    ]


def _candidates(line: Line, has_hidden_descriptor: bool) -> Iterator[Bits]:
    named = {(file, int(number)) for file, number in REGISTER.findall(line.text)}
    for place in (encoding.DESTINATION, encoding.SOURCE_A, encoding.SOURCE_B, encoding.SOURCE_C):
        value = place.get(line.bits)
        is_hidden = has_hidden_descriptor and place.first >= 32 and value != encoding.ZERO_REGISTER
        if is_hidden or named & {("R", value), ("UR", value), ("UR", value & 63)}:
            yield place
    # A change to any other field could make an instruction that nvdisasm refuses.
    firsts = _GUARD * bool(line.guard)
    if any(operand.lstrip("!U").startswith("P") for operand in line.operands):
        firsts += _RESULTS + _SOURCES + _MORE_SOURCES.get(line.opcode.removeprefix("U"), ())
    for place in (Bits(first, 3) for first in firsts):
        if named & {("P", place.get(line.bits)), ("UP", place.get(line.bits))}:
            yield place


def _flip(place: Bits, bits: int) -> int:
    """A vector of registers must stay aligned, and predicate 7 is the one that is always true."""
    return 4 if place.count == 8 else 2 if place.get(bits) == 6 else 1
