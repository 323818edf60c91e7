"""Bring a block's accesses close together, so that they overlap and can share a record.

The assembler would put loads in flight together itself, but it moves nothing across a reading of
the clock. Accesses keep their order, and only integer arithmetic moves with them.
"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field

from neutrino_lab.engine.ptx.dataflow import Dataflow, register, results
from neutrino_lab.engine.ptx.instructions import accesses
from neutrino_lab.engine.ptx.uniformity import ORDERED, PURE, WAITS
from neutrino_lab.ptx_syntax import Instruction, Name, Variable
from neutrino_lab.ptx_syntax.flow import Block

_MATHS = {"ex2", "lg2", "sin", "cos", "tanh", "rsqrt", "copysign", "testp"}
#: Each load in flight holds registers, and so does each address that is made early.
_MOST_LOADS, _MOST_BYTES, _MOST_EARLY = 8, 64, 4


@dataclass(frozen=True)
class Needs:
    """What an access's record must know when it is begun.

    That is the `conditions`, and the `base` of its address unless one of that `kin` is known.
    """

    conditions: list[Name]
    base: Name | None
    kin: Hashable


@dataclass
class Schedule:
    """A block's instructions as they will run."""

    order: list[Instruction] = field(default_factory=list)
    #: The new place in the text of each that has moved.
    places: dict[Instruction, int] = field(default_factory=dict)
    #: For an access: the later ones whose conditions are ready before it, and the bases that are.
    ready: dict[Instruction, dict[Instruction, Name | None]] = field(default_factory=dict)


class Hoister:
    def __init__(
        self, flow: Dataflow, sites: Collection[Instruction], loads: Collection[Instruction]
    ) -> None:
        """No load passes any of the `sites`. Only the given `loads` move."""
        self._flow, self._sites, self._loads = flow, sites, loads
        declared = (each.name for each in flow.function.body if isinstance(each, Variable))
        self._shadowed = {name.text for name in declared if name.key != name.text}

    def schedule(self, block: Block, needs: Mapping[Instruction, Needs]) -> Schedule:
        schedule, loads, first = Schedule(), list[Instruction](), None
        for each in block.instructions:
            schedule.order.append(each)
            if each in self._loads and _is_plain_load(each):
                loads = [*loads, each] if loads and self._join(schedule, loads, each) else [each]
            elif each in self._sites or not _can_be_passed(each):
                loads = []
            if each in needs:
                if not (first and self._prepare(schedule, first, each, needs)):
                    schedule.ready[first := each] = {}
            elif each.opcode in WAITS or _frees_registers(each):
                first = None
        return schedule

    def _join(self, schedule: Schedule, loads: list[Instruction], load: Instruction) -> bool:
        """Move a load up to the others, unless it needs their results."""
        nbytes = sum(accesses(each)[0].nbytes for each in (*loads, load))
        if len(loads) == _MOST_LOADS or nbytes > _MOST_BYTES:
            return False
        start = schedule.order.index(loads[-1]) + 1
        passed = schedule.order[start:-1]
        moved = [*_inputs(passed, _named(load), _written(load)), load]
        place = schedule.places.get(loads[-1], loads[-1].end)
        if _waits_for(loads, moved) or not self._can_move(moved[:-1], load, place):
            return False
        if _waits_for(loads, [each for each in passed if each not in moved]):
            _move(schedule, moved, start, place)
        return True

    def _prepare(
        self,
        schedule: Schedule,
        first: Instruction,
        access: Instruction,
        needs: Mapping[Instruction, Needs],
    ) -> bool:
        """Move what an access needs to before the `first`."""
        own, others = needs[access], schedule.ready[first]
        is_known = any(needs[each].kin == own.kin and needs[each].base for each in (first, *others))
        base = None if is_known else own.base
        names = {register(name) for name in (*own.conditions, base) if name}
        start, place = schedule.order.index(first), schedule.places.get(first, first.start)
        moved = _inputs(schedule.order[start : schedule.order.index(access)], names, set())
        is_full = base and sum(map(bool, others.values())) == _MOST_EARLY
        if is_full or not self._can_move(moved, access, place):
            return False
        _move(schedule, moved, start, place)
        others[access] = base
        return True

    def _can_move(self, moved: list[Instruction], access: Instruction, place: int) -> bool:
        """The access's own names must also mean the same at that place in the text."""
        return all(_is_integer(each) and each not in self._sites for each in moved) and all(
            self._is_portable(name, place) for each in (*moved, access) for name in each.names()
        )

    def _is_portable(self, name: Name, place: int) -> bool:
        """A variable of the module is not, as its uses are redirected where they stand."""
        declared = self._flow.variable(name)
        return (
            name.key == name.text
            and not {name.text, name.text.rstrip("0123456789")} & self._shadowed
            and (declared.start <= place if declared else name.text.startswith("%"))
        )


def _inputs(passed: list[Instruction], named: set[str], written: set[str]) -> list[Instruction]:
    """Those that must stay before whatever names and writes these registers."""
    found = []
    for each in reversed(passed):
        if named & _written(each) or written & _named(each):
            found.append(each)
            named, written = named | _named(each), written | _written(each)
    return found[::-1]


def _move(schedule: Schedule, moved: list[Instruction], start: int, place: int) -> None:
    schedule.order[start:] = moved + [each for each in schedule.order[start:] if each not in moved]
    schedule.places |= dict.fromkeys(moved, place)


def _named(instruction: Instruction) -> set[str]:
    return set(map(register, instruction.names()))


def _written(instruction: Instruction) -> set[str]:
    return set(map(register, results(instruction)))


def _waits_for(loads: list[Instruction], others: list[Instruction]) -> bool:
    loaded = {name for each in loads for name in _written(each)}
    return any(loaded & _named(each) for each in others)


def _is_plain(access: Instruction) -> bool:
    return not {*ORDERED, "release", "cv"} & {*access.modifiers}


def _is_plain_load(instruction: Instruction) -> bool:
    return (
        instruction.opcode == "ld" and "global" in instruction.modifiers and _is_plain(instruction)
    )


def _reads_parameter(instruction: Instruction) -> bool:
    return instruction.opcode == "ld" and instruction.modifiers[0] == "param"


def _frees_registers(instruction: Instruction) -> bool:
    """These waits do not name the registers that a tensor core was still using."""
    return instruction.mnemonic.startswith(("wgmma.wait_group", "tcgen05.wait"))


def _is_timer(instruction: Instruction) -> bool:
    return any(name.text.startswith(("%clock", "%globaltimer")) for name in instruction.names())


def _can_be_passed(instruction: Instruction) -> bool:
    if instruction.opcode in ("ld", "st"):
        is_apart = bool({"shared", "local", "const"} & {*instruction.modifiers})
        return _reads_parameter(instruction) or (is_apart and _is_plain(instruction))
    is_arithmetic = instruction.opcode in PURE or instruction.opcode in _MATHS
    return is_arithmetic and not _is_timer(instruction)


def _is_integer(instruction: Instruction) -> bool:
    """Moving other arithmetic could change how it is fused, or lose a carry."""
    is_other = any(each.startswith(("f", "bf", "cc")) for each in instruction.modifiers)
    is_copy = instruction.opcode == "mov" or _reads_parameter(instruction)
    return (is_copy or (instruction.opcode in PURE and not is_other)) and not _is_timer(instruction)
