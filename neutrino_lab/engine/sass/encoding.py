"""The fields of a 128-bit instruction, and the few instructions that are encoded by hand."""

from dataclasses import dataclass

from neutrino_lab.errors import InstrumentError

ZERO_REGISTER, TRUE_PREDICATE, NO_BARRIER = 255, 7, 7
BARRIERS = 6
ALL_BARRIERS = (1 << BARRIERS) - 1
#: Cycles until an integer result can be read by arithmetic, and by any other instruction.
RESULT_STALL, OPERAND_STALL = 6, 8
#: Cycles until a predicate can guard an instruction.
PREDICATE_STALL = 13
#: Cycles until another instruction sees that a barrier has been set.
BARRIER_STALL = 2
LONGEST_STALL = 15
STACK_POINTER, NEGATION = 1, 8
_ALL_PREDICATES, _WORD_SIZE, _EVICT_NORMALLY = 0x7F, 4, 1


@dataclass(frozen=True)
class Bits:
    first: int
    count: int

    def get(self, instruction: int) -> int:
        return instruction >> self.first & (1 << self.count) - 1

    def set(self, instruction: int, value: int) -> int:
        mask = (1 << self.count) - 1
        return instruction & ~(mask << self.first) | (value & mask) << self.first


GUARD, SECOND_GUARD = Bits(12, 4), Bits(87, 4)
DESTINATION, SOURCE_A, SOURCE_B, SOURCE_C = (Bits(first, 8) for first in (16, 24, 32, 64))
IMMEDIATE = Bits(32, 32)
STALL, KEEPS_RUNNING = Bits(105, 4), Bits(109, 1)
WRITE_BARRIER, READ_BARRIER, WAITS, REUSE = Bits(110, 3), Bits(113, 3), Bits(116, 6), Bits(122, 4)


@dataclass(frozen=True)
class Architecture:
    #: The parts of a jump's distance from the next instruction, in 4-byte units, lowest first.
    distance: tuple[Bits, ...]
    #: The opcode of R2UR, and the barrier that its result needs.
    to_uniform: tuple[int, int]
    uniform_register_bits: int = 6
    #: Where accesses name a descriptor that nvdisasm shows only if this bit is set.
    shows_descriptor: Bits | None = None


_WHOLE, _SPLIT = (Bits(34, 48),), (Bits(16, 8), Bits(34, 48))
_BY_MAJOR = {
    7: Architecture(_WHOLE, (0x3C2, 0)),
    8: Architecture(_WHOLE, (0x3C2, 0), shows_descriptor=Bits(101, 1)),
    9: Architecture(_SPLIT, (0x2CA, NO_BARRIER)),
    **dict.fromkeys(
        (10, 11, 12), Architecture(_SPLIT, (0x2CA, NO_BARRIER), uniform_register_bits=8)
    ),
}
#: A convergence barrier holds the distance to where its lanes meet.
MEETING_DISTANCE = (Bits(34, 30),)


def architecture(capability: int) -> Architecture:
    if capability < 75 or capability // 10 not in _BY_MAJOR:
        raise InstrumentError(
            f"Machine code for sm_{capability} cannot be probed. Build the kernel with its PTX."
        )
    return _BY_MAJOR[capability // 10]


def with_distance(instruction: int, parts: tuple[Bits, ...], nbytes: int) -> int:
    distance = nbytes >> 2
    for part in parts:
        instruction, distance = part.set(instruction, distance), distance >> part.count
    return instruction


def with_stall(instruction: int, cycles: int) -> int:
    """At least this stall. A long one is valid only if the warp may give way to others."""
    if STALL.get(instruction) >= cycles:
        return instruction
    return STALL.set(KEEPS_RUNNING.set(instruction, 0) if cycles > 2 else instruction, cycles)


def with_waits(instruction: int, barriers: int) -> int:
    return WAITS.set(instruction, WAITS.get(instruction) | barriers)


def in_place_of(old: int, new: int) -> int:
    """`new`, with the guard, the stall and the waits of `old`."""
    for part in (GUARD, STALL, KEEPS_RUNNING, WAITS):
        new = part.set(new, part.get(old))
    return new


def _plain(opcode: int, *fields: tuple[Bits, int]) -> int:
    control = (
        (STALL, 1),
        (KEEPS_RUNNING, 1),
        (WRITE_BARRIER, NO_BARRIER),
        (READ_BARRIER, NO_BARRIER),
    )
    for part, value in ((GUARD, TRUE_PREDICATE), *control, *fields):
        opcode = part.set(opcode, value)
    return opcode


NOP = _plain(0x918)
JUMP = with_stall(_plain(0x947, (SECOND_GUARD, TRUE_PREDICATE)), 5)
_ALL_BYTES = (Bits(72, 4), 0xF)


def meeting(arch: Architecture) -> tuple[int, str]:
    """The instruction at which a warp's lanes wait for each other, and its text."""
    bits = with_stall(_plain(0x948, (SECOND_GUARD, TRUE_PREDICATE)), 5)
    is_masked = arch.distance == _WHOLE
    return (IMMEDIATE.set(bits, -1), "WARPSYNC 0xffffffff") if is_masked else (bits, "WARPSYNC.ALL")


def move(destination: int, source: str) -> int:
    """From `R3`, `UR3` or a number such as `0x10`."""
    target = (DESTINATION, destination)
    if source.startswith("0x"):
        return _plain(0x802, target, (IMMEDIATE, int(source, 16)), _ALL_BYTES)
    number = ZERO_REGISTER if source == "RZ" else int(source.lstrip("UR"))
    if source.startswith("UR"):
        return _plain(0xC02, target, (SOURCE_B, number), _ALL_BYTES, (Bits(91, 1), 1))
    return _plain(0x202, target, (SOURCE_B, number), _ALL_BYTES)


def move_to_uniform(arch: Architecture, destination: int, source: int) -> int:
    opcode, barrier = arch.to_uniform
    fields = (DESTINATION, destination), (SOURCE_A, source), (Bits(81, 3), TRUE_PREDICATE)
    return _plain(opcode, *fields, (WRITE_BARRIER, barrier))


def unless(destination: int, predicate: str) -> int:
    """Gives 0 where a predicate such as `P0` or `!P0` holds, and 1 elsewhere."""
    condition = int(predicate[-1]) | NEGATION * predicate.startswith("!")
    fields = (DESTINATION, destination), (SOURCE_A, ZERO_REGISTER), (IMMEDIATE, 1)
    return _plain(0x807, *fields, (SECOND_GUARD, condition))


def spill(register: int, offset: int) -> int:
    return _plain(0x387, (SOURCE_B, register), *_on_stack(offset))


def reload(register: int, offset: int) -> int:
    return _plain(0x983, (DESTINATION, register), *_on_stack(offset))


def _on_stack(offset: int) -> tuple[tuple[Bits, int], ...]:
    address = (SOURCE_A, STACK_POINTER), (Bits(40, 24), offset)
    return *address, (Bits(73, 3), _WORD_SIZE), (Bits(84, 3), _EVICT_NORMALLY)


def save_predicates(register: int) -> int:
    return _plain(
        0x803, (DESTINATION, register), (SOURCE_A, ZERO_REGISTER), (IMMEDIATE, _ALL_PREDICATES)
    )


def restore_predicates(register: int) -> int:
    return _plain(0x804, (SOURCE_A, register), (IMMEDIATE, _ALL_PREDICATES))
