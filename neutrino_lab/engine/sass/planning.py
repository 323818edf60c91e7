"""Compile a kernel's fragments, and decide which registers each of them gets."""

import itertools
from collections.abc import Sequence

from neutrino_lab.engine.ptx.building import Target
from neutrino_lab.engine.sass.borrowing import (
    RESERVED_REGISTERS,
    Lender,
    Loan,
    Piece,
    Trampoline,
    count_of,
    lend_whole,
)
from neutrino_lab.engine.sass.disassembly import Line
from neutrino_lab.engine.sass.fragments import Fragments
from neutrino_lab.engine.sass.hazards import Hazards
from neutrino_lab.engine.sass.liveness import union
from neutrino_lab.engine.sass.rendering import FIRST_OTHER, FIRST_STATE, Style, render
from neutrino_lab.engine.sass.splicing import Plan
from neutrino_lab.engine.sass.templates import templates
from neutrino_lab.engine.sass.uniform import UniformRegisters
from neutrino_lab.engine.sass.usage import GENERAL, members
from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes.ir import Reg

#: The exit may take this many more registers, so as not to wait for the last stores.
_SLACK = 8
_LIGHTER = "Use a lighter probe, or build it with its PTX."


class Pieces:
    """Similar sites render to one text, which is compiled once.

    `is_uniform` says of each word of the state whether it has one value for the whole warp.
    """

    def __init__(
        self, fragments: Fragments, capability: int, target: Target, *, is_frugal: bool
    ) -> None:
        self.is_uniform: list[bool] = []
        words: dict[Reg, Sequence[int]] = {}
        state = fragments.state
        for reg in state.registers:
            if reg not in state.copies:
                first = len(self.is_uniform)
                self.is_uniform += [reg in state.uniform] * (reg.type.bits // 32)
                words[reg] = range(first, len(self.is_uniform))
        if FIRST_STATE + len(self.is_uniform) > FIRST_OTHER:
            raise InstrumentError(f"The probe keeps too many registers. {_LIGHTER}")
        words |= {copy: words[holder] for copy, holder in state.copies.items()}
        flat = target.has_flat_blocks, target.has_flat_grid
        style = Style(words, state.copies, fragments.lowering.argument_bytes, *flat, is_frugal)

        codes = [fragments.entry, fragments.exit]
        codes += [code for stop in fragments.stops.values() for code in (stop.before, stop.after)]
        rendered = [render(code, style) if code else None for code in codes]
        # At the entry and the exit, all of the kernel's registers are free.
        texts = {each.ptx: number >= 2 for number, each in enumerate(rendered) if each}
        compiled = dict(zip(texts, templates(texts, capability, target.assemblers), strict=True))
        self.entry, self.exit, *inner = (
            Piece(compiled[each.ptx], each.ports) if each else None for each in rendered
        )
        self.trampolines = {
            index: Trampoline(before, after, stop.needs_result, stop.repeats)
            for (index, stop), before, after in zip(
                fragments.stops.items(), inner[::2], inner[1::2], strict=True
            )
        }


def make_plan(
    lines: Sequence[Line],
    hazards: Hazards,
    uniform: UniformRegisters,
    pieces: Pieces,
    limits: tuple[int, int, int],
    argument: int,
) -> tuple[Plan, int]:
    """Also gives the new count of registers.

    `limits` are the kernel's own count, the most that keep its blocks resident, and the most.
    """
    own, resident, most = limits
    exits = [index for index, line in enumerate(lines) if line.opcode == "EXIT"]
    at_exit = GENERAL & ~union(~hazards.free_at_exit(index) for index in exits)
    shared = uniform.reserve(sum(pieces.is_uniform))[::-1]
    words = len(pieces.is_uniform) - len(shared)
    # State that only the exit reads can wait on the stack, where registers would cost residency.
    is_parked = own + words > resident and not pieces.trampolines and hazards.has_fixed_stack
    numbers = members(at_exit) if is_parked else itertools.count(own - RESERVED_REGISTERS)
    state = [
        shared.pop() if is_uniform and shared else f"R{next(numbers)}"
        for is_uniform in pieces.is_uniform
    ]
    kept = union(1 << int(name[1:]) for name in state if name[0] == "R")
    fewest = max(own, count_of(kept))
    if traded := [int(each.operands[-1], 16) for each in lines if each.opcode == "USETMAXREG"]:
        if kept and not is_parked:
            raise InstrumentError(f"Its warps trade registers, so none is free. {_LIGHTER}")
        most = min(most, own, *traded)
    elif fewest > most:
        raise _too_many(f"needs {fewest} registers", most)

    lender = Lender(hazards, pieces.trampolines, kept)
    ends = ((pieces.entry, hazards.free_at_exit(0)), (pieces.exit, at_exit))
    loans = (lend_whole(piece.template, free & ~kept) for piece, free in ends if piece)
    fewest = max([fewest, *(count_of(each.registers) for each in loans if each)])
    count = lender.choose_count(fewest, resident, most)

    def granted(loan: Loan | None) -> Loan:
        if loan is None:
            raise _too_many("finds no registers to use", most)
        return loan

    sites = {n: (each, granted(lender.lend(n, count))) for n, each in pieces.trampolines.items()}
    leave = None
    if pieces.exit:
        free, busy = at_exit & lender.allowed(count), union(map(hazards.busy, exits))
        roomy = at_exit & lender.allowed(max(count, min(resident, most, count + _SLACK)))
        loan = lend_whole(pieces.exit.template, roomy & ~busy)
        leave = pieces.exit, granted(loan or lend_whole(pieces.exit.template, free))
    used = [loan.registers for _, loan in (*sites.values(), *filter(None, [leave]))]
    registers = max(fewest, count_of(union(used)))
    entry = None
    if pieces.entry:
        # The kernel starts with its lowest registers, and need not wait for those.
        free = hazards.free_at_exit(0) & lender.allowed(min(count, registers))
        loan = lend_whole(pieces.entry.template, free, from_top=True)
        entry = pieces.entry, granted(loan or lend_whole(pieces.entry.template, free))
    return Plan(entry, leave, sites, state, kept * is_parked, argument), registers


def _too_many(problem: str, most: int) -> InstrumentError:
    return InstrumentError(f"With the probe it {problem}, and its launch allows {most}. {_LIGHTER}")
