"""Find registers for the code at each site: dead ones, more of them, or ones that it puts aside."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from neutrino_lab.engine.ptx.building import FEW_REGISTERS, REGISTER_UNIT
from neutrino_lab.engine.sass.hazards import Hazards
from neutrino_lab.engine.sass.liveness import union
from neutrino_lab.engine.sass.reading import EARLIER
from neutrino_lab.engine.sass.templates import Template
from neutrino_lab.engine.sass.usage import FILES, GENERAL, PREDICATES, bit, members

#: The hardware keeps this many of a kernel's registers for itself.
RESERVED_REGISTERS = 2
_LOOP_WEIGHT = 8
#: What a spilled register costs in instructions, in the usual part of a piece and in its rare part.
_SPILL_STEPS, _RARE_SPILL_STEPS = 12, 0.5
#: Holding back an instruction until its piece has run costs this many.
_LATE_STEPS = 8
_CONDITION, _REGISTER = re.compile(r"!?P\d"), re.compile(r"R(\d+)")
#: Stands for the register that keeps the predicates, among those of a template.
_SAVED = 256
_ALIGNED = {size: sum(1 << n for n in range(0, 256, size)) for size in (1, 2, 4, 8)}


@dataclass(frozen=True)
class Piece:
    template: Template
    ports: dict[int, str]


@dataclass(frozen=True)
class Trampoline:
    before: Piece | None = None
    after: Piece | None = None
    needs_result: bool = False
    repeats: bool = False

    @cached_property
    def pieces(self) -> list[Piece]:
        return [each for each in (self.before, self.after) if each]

    @cached_property
    def inputs(self) -> int:
        """The kernel's registers that it reads. Those of a burst include later instructions'."""
        names = (name for each in self.pieces for name in each.ports.values())
        return _set_of(int(found[1]) for found in map(_REGISTER.fullmatch, names) if found)

    def carried(self, *, saves_predicates: bool) -> list[str]:
        """The inputs that would be gone by the time that a piece reads them."""
        ports = dict.fromkeys(name for each in self.pieces for name in each.ports.values())
        return [
            name
            for name in ports
            if name.startswith(EARLIER) or (saves_predicates and _CONDITION.fullmatch(name))
        ]


@dataclass(frozen=True)
class Loan:
    """`numbers` has, for each piece, the register that stands for each of its own.

    Where too few `predicates` are dead, the kernel's are kept in the register `saved`. If it
    `is_early`, the instruction runs before the piece records, and predicates are saved only in its
    rare part. If it `spills_rarely`, so are registers.
    """

    numbers: tuple[dict[int, int], ...]
    predicates: dict[int, int]
    registers: int
    carry: dict[str, int] = field(default_factory=dict)
    saved: int | None = None
    spilled: int = 0
    is_early: bool = False
    spills_rarely: bool = False


class Lender:
    """`kept` are the registers of the probe's state."""

    def __init__(self, hazards: Hazards, trampolines: Mapping[int, Trampoline], kept: int) -> None:
        self._hazards, self._trampolines, self._kept = hazards, trampolines, kept

    def choose_count(self, fewest: int, resident: int, most: int) -> int:
        """The kernel's new count of registers. Up to `resident` cost nothing."""
        first = min(most, -(-fewest // REGISTER_UNIT) * REGISTER_UNIT)
        costs: dict[int, float] = {}
        for count in (*range(first, most, REGISTER_UNIT), most):
            loans = {n: self.lend(n, count) for n in self._trampolines}
            steps = sum(_steps(self._trampolines[n], loan) for n, loan in loans.items())
            costs[count] = steps * _crowding(count, resident)
            if all(loan and not loan.spilled for loan in loans.values()):
                break
        return min(costs, key=costs.__getitem__)

    def lend(self, index: int, count: int) -> Loan | None:
        """The first way that works, from the quickest. A register that is busy takes a wait."""
        trampoline, hazards = self._trampolines[index], self._hazards
        allowed, idle = self.allowed(count), ~hazards.busy(index)
        across, spillable = hazards.free(index, across=True), hazards.spillable(index) & allowed
        spillable &= ~trampoline.inputs
        early = partial(_early_loan, trampoline.pieces[0], hazards.unchanged(index))
        across, free = across & allowed, self._free(index) & allowed
        return (
            early(across & idle, 0)
            or early(across, 0)
            or early(across, spillable & idle)
            or early(across, spillable)
            or _late_loan(trampoline, free & idle, 0)
            or _late_loan(trampoline, free, 0)
            or _late_loan(trampoline, free, spillable & idle, rarely=True)
            or _late_loan(trampoline, free, spillable, rarely=True)
            or _late_loan(trampoline, free, spillable & idle)
            or _late_loan(trampoline, free, spillable)
        )

    def allowed(self, count: int) -> int:
        return ((1 << count - RESERVED_REGISTERS) - 1 & ~self._kept) | PREDICATES

    def _free(self, index: int) -> int:
        return self._hazards.free(index, across=bool(self._trampolines[index].after))


def _steps(trampoline: Trampoline, loan: Loan | None) -> float:
    """About how many instructions a site's usual path takes, weighted by how often it runs."""
    if loan is None:
        return math.inf
    spill = _RARE_SPILL_STEPS if loan.spills_rarely else _SPILL_STEPS
    steps = sum(each.template.rare for each in trampoline.pieces) + spill * loan.spilled.bit_count()
    return (steps + _LATE_STEPS * (not loan.is_early)) * (_LOOP_WEIGHT if trampoline.repeats else 1)


def _crowding(count: int, resident: int) -> float:
    """How much fewer resident warps slow a kernel. One with many registers can lose half."""
    if count <= resident:
        return 1
    return math.sqrt(max(count / resident, 1 if resident < FEW_REGISTERS else 2))


def count_of(registers: int) -> int:
    return (registers & GENERAL).bit_length() + RESERVED_REGISTERS


def lend_whole(template: Template, free: int, *, from_top: bool = False) -> Loan | None:
    """For the entry or the exit, where no predicate is live."""
    if (numbers := _place(template.groups, free, 0, from_top=from_top)) is None:
        return None
    return Loan((numbers,), _same(template.predicates), _set_of(numbers.values()) | PREDICATES)


def _early_loan(piece: Piece, unchanged: int, free: int, spillable: int) -> Loan | None:
    template = piece.template
    dead = list(members((free & PREDICATES) >> FILES["P"]))
    order = sorted(template.predicates, key=lambda number: not template.usual & bit("P", number))
    if not (template.has_place_for_instruction and template.can_rename_predicates):
        return None
    if (template.usual & PREDICATES).bit_count() > len(dead):
        return None
    shared = _shared(piece, unchanged)
    groups = _usual_first(
        [each for each in template.groups if each[1] not in shared], template.usual
    )
    groups += [(1, _SAVED)] * (len(order) > len(dead))
    if (numbers := _place(groups, free, spillable, template.usual & GENERAL)) is None:
        return None
    registers, saved = _set_of(numbers.values()), numbers.pop(_SAVED, None)
    predicates = dict(zip(order, [*dead, *sorted({*range(7)} - {*dead})], strict=False))
    borrowed = registers | _set_of(dead[: len(order)]) << FILES["P"]
    return Loan((numbers | shared,), predicates, borrowed, {}, saved, registers & ~free, True, True)


def _late_loan(
    trampoline: Trampoline, free: int, spillable: int, *, rarely: bool = False
) -> Loan | None:
    if rarely and trampoline.after:
        return None
    templates = [each.template for each in trampoline.pieces]
    own = sorted({number for each in templates for number in each.predicates})
    dead = list(members((free & PREDICATES) >> FILES["P"]))[: len(own)]
    saves = len(dead) < len(own) or not all(each.can_rename_predicates for each in templates)
    carried = trampoline.carried(saves_predicates=saves)
    # These last through the trampoline. They go last, so as not to break up a run of free ones.
    singles = [(1, _SAVED + number) for number in range(len(carried) + saves)]

    numbers: list[dict[int, int]] = []
    kept, registers = list[int](), 0
    for piece in trampoline.pieces:
        others, shared = ~_set_of(kept), {} if trampoline.after else _shared(piece, GENERAL)
        groups = [each for each in piece.template.groups if each[1] not in shared]
        groups += [] if numbers else singles
        usual = (piece.template.usual & GENERAL | _set_of(key for _, key in singles)) * rarely
        groups = _usual_first(groups, usual)
        if (placed := _place(groups, free & others, spillable & others, usual)) is None:
            return None
        registers |= _set_of(placed.values())
        kept = kept or [placed.pop(key) for _, key in singles]
        numbers.append(placed | shared)
    return Loan(
        tuple(numbers),
        _same(own) if saves else dict(zip(own, dead, strict=True)),
        registers | (0 if saves else _set_of(dead) << FILES["P"]),
        dict(zip(carried, kept, strict=False)),
        kept[-1] if saves else None,
        registers & ~free,
        spills_rarely=rarely,
    )


def _shared(piece: Piece, unchanged: int) -> dict[int, int]:
    """The registers that would only hold a copy of one of the kernel's, and so can be that one."""
    sources = ((own, _REGISTER.fullmatch(piece.ports[port])) for port, own in piece.template.copies)
    return {own: int(name[1]) for own, name in sources if name and unchanged >> int(name[1]) & 1}


def _usual_first(groups: list[tuple[int, int]], usual: int) -> list[tuple[int, int]]:
    return sorted(groups, key=lambda group: not usual >> group[1] & (1 << group[0]) - 1)


def _same(numbers: Iterable[int]) -> dict[int, int]:
    return {number: number for number in numbers}


def _set_of(numbers: Iterable[int]) -> int:
    return union(1 << number for number in numbers)


def _place(
    groups: Sequence[tuple[int, int]],
    free: int,
    spillable: int,
    unspilled: int = 0,
    *,
    from_top: bool = False,
) -> dict[int, int] | None:
    """The groups' registers that are `unspilled` must be put on free ones."""
    numbers, free = dict[int, int](), free & GENERAL
    for size, first in groups:
        run, mixed = (1 << size) - 1, _starts(free | spillable, size)
        for place in members(unspilled >> first & run):
            mixed &= free >> place
        if starts := _starts(free, size):
            start = starts.bit_length() - 1 if from_top else next(members(starts))
        elif mixed:
            start = max(members(mixed), key=lambda at: (free >> at & run).bit_count())
        else:
            return None
        numbers |= {first + n: start + n for n in range(size)}
        free, spillable = free & ~(run << start), spillable & ~(run << start)
    return numbers


def _starts(registers: int, size: int) -> int:
    """Where aligned runs of them begin."""
    starts = _ALIGNED[size]
    for shift in range(size):
        starts &= registers >> shift
    return starts
