"""What can still be in flight at each instruction, and which uniform registers are free."""

import re
from collections.abc import Sequence
from functools import cached_property

from neutrino_lab.engine.ptx.planning import FunctionPlan
from neutrino_lab.engine.sass import encoding
from neutrino_lab.engine.sass.disassembly import Line
from neutrino_lab.engine.sass.encoding import (
    BARRIERS,
    NO_BARRIER,
    READ_BARRIER,
    WAITS,
    WRITE_BARRIER,
)
from neutrino_lab.engine.sass.templates import REGISTER, Template
from neutrino_lab.errors import InstrumentError

_SLOW = re.compile(r"LD$|LDG|LDL|ATOM$|ATOMG|TEX|TLD|SULD")
#: These read their operands late. If nothing overwrites those, ptxas gives them no barrier.
_READS_LATE = re.compile(r"ST|RED[G]?$|ATOM|LD(?!C)|SU|CCTL|TEX|TLD|SYNCS|SHFL")
_LOADS = re.compile(r"LD[GSL]?$|ATOM[GS]?$")
#: These set a predicate late. If a later one of their queue has a barrier, they may have none.
_SETS_PREDICATE_LATE = ("SHFL", "MATCH", "ATOM", "ATOMG", "SYNCS")
#: These name only the first of many uniform registers.
_WIDE = re.compile(r"GMMA|UTMA|UBLK|UTC")
_UNIFORM_PAIRS, _UNIFORM_PREDICATES = 31, 7


class Hazards:
    """`code` is the kernel, with barriers added where a probe must be able to wait."""

    def __init__(
        self, lines: Sequence[Line], plans: Sequence[FunctionPlan], *, at_sites: bool, at_exit: bool
    ) -> None:
        self._lines = lines
        uses = [0] * BARRIERS
        for line in lines:
            if (barrier := WRITE_BARRIER.get(line.bits)) != NO_BARRIER:
                uses[barrier] += len(lines) if _SLOW.match(line.opcode) else 1
        self._by_use = sorted(range(BARRIERS), key=uses.__getitem__)
        self.code = [self._with_barrier(line, at_sites, at_exit) for line in lines]
        #: For each instruction, the barriers of slow loads, and above them those of predicates.
        self._pending = [0] * len(lines)
        for plan in plans if at_sites else ():
            self._follow(plan)

    def quiet_barrier(self, index: int, *, after: bool) -> int:
        """A barrier for the probe's own use, on which it would not also wait for a load."""
        pending = self._after(index, self._pending[index]) if after else self._pending[index]
        return min(self._by_use, key=lambda barrier: pending >> barrier & 1)

    def predicate_barriers(self, index: int, *, after: bool) -> int:
        """The barriers to wait for before the predicates are saved."""
        return (
            self._after(index, self._pending[index]) if after else self._pending[index]
        ) >> BARRIERS

    def free_uniform(self, wanted: set[tuple[str, int]]) -> dict[tuple[str, int], int]:
        """Move these to ones that the kernel never uses, as they belong to the whole warp.

        Registers move in aligned pairs, since an instruction names only the first of its pair.
        """
        pairs = sorted({number // 2 for file, number in wanted if file == "UR"})
        predicates = sorted(number for file, number in wanted if file == "UP")
        free_pairs, free_predicates = self._free
        if len(pairs) > len(free_pairs) or len(predicates) > len(free_predicates):
            raise InstrumentError(
                "It leaves the probe too few uniform registers. Build it with its PTX."
            )
        return {
            (file, number): 2 * free_pairs[pairs.index(number // 2)] + number % 2
            if file == "UR"
            else free_predicates[predicates.index(number)]
            for file, number in wanted
        }

    def reserve_uniform(self, count: int, templates: Sequence[Template]) -> list[str]:
        """Uniform registers that last through the kernel, if it leaves enough for `templates`."""
        pairs = [{n // 2 for file, n in each.uniform if file == "UR"} for each in templates]
        free, needed = self._free[0], -(-count // 2)
        taken = free[:needed]
        # The entry's code keeps its own uniform registers, and so does code in other sections.
        if (
            len(free) < needed + max(map(len, pairs), default=0)
            or any(each & set(taken) for each in pairs)
            or any(line.mnemonic.startswith("CALL.ABS") for line in self._lines)
        ):
            return []
        del free[:needed]
        return [f"UR{2 * pair + half}" for pair in taken for half in (0, 1)][:count]

    @cached_property
    def _free(self) -> tuple[list[int], list[int]]:
        pairs, predicates = set(range(_UNIFORM_PAIRS)), set(range(_UNIFORM_PREDICATES))
        for line in (line for line in self._lines if "U" in line.text):
            width = 8 if _WIDE.search(line.opcode) else 4 if "128" in line.modifiers else 1
            predicates = set() if "UPR" in line.arguments else predicates
            for file, number in REGISTER.findall(line.text):
                pairs -= {(int(number) + extra) // 2 for extra in range(width * (file == "UR"))}
                predicates -= {int(number)} if file == "UP" else set()
        return sorted(pairs, reverse=True), sorted(predicates)

    def _with_barrier(self, line: Line, at_sites: bool, at_exit: bool) -> int:
        bits, spare = line.bits, self._by_use[0]
        if (
            WRITE_BARRIER.get(bits) != NO_BARRIER
            or line.guard == "!PT"
            or not REGISTER.search(line.arguments)
        ):
            return bits
        if at_sites and line.opcode in _SETS_PREDICATE_LATE and _sets_predicate(line):
            return encoding.with_stall(WRITE_BARRIER.set(bits, spare), 2)
        if at_exit and _LOADS.match(line.opcode):
            # A volatile load whose value is unused can land after the exit's code has begun.
            return encoding.with_stall(WRITE_BARRIER.set(bits, spare), 2)
        if at_exit and _READS_LATE.match(line.opcode) and READ_BARRIER.get(bits) == NO_BARRIER:
            return encoding.with_stall(READ_BARRIER.set(bits, spare), 2)
        return bits

    def _follow(self, plan: FunctionPlan) -> None:
        blocks = plan.flow.graph.blocks
        at_start, waiting = [0] * len(blocks), list(reversed(blocks))
        while waiting:
            block = waiting.pop()
            pending = at_start[block.index]
            for index in (instruction.line - 1 for instruction in block.instructions):
                waits = WAITS.get(self.code[index])
                self._pending[index] = pending & ~(waits | waits << BARRIERS)
                pending = self._after(index, self._pending[index])
            for successor in block.successors:
                if pending & ~at_start[successor]:
                    at_start[successor] |= pending
                    waiting.append(blocks[successor])

    def _after(self, index: int, pending: int) -> int:
        line, barrier = self._lines[index], WRITE_BARRIER.get(self.code[index])
        if barrier == NO_BARRIER:
            return pending
        return (
            pending
            | (bool(_SLOW.match(line.opcode)) | _sets_predicate(line) << BARRIERS) << barrier
        )


def _sets_predicate(line: Line) -> bool:
    return any(re.fullmatch(r"P\d", operand) for operand in line.operands[:2])
