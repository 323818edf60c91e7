"""Replace each probed instruction with a jump to a trampoline. Nothing else moves.

A trampoline runs the probe on borrowed registers, runs the displaced instruction and jumps back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from neutrino_lab.engine.sass import encoding, liveness
from neutrino_lab.engine.sass.borrowing import Loan, Piece, Trampoline
from neutrino_lab.engine.sass.disassembly import INSTRUCTION_BYTES, Line
from neutrino_lab.engine.sass.encoding import (
    BARRIER_STALL,
    LONGEST_STALL,
    NO_BARRIER,
    OPERAND_STALL,
    PREDICATE_STALL,
    WAITS,
    WRITE_BARRIER,
    Architecture,
    with_stall,
    with_waits,
)
from neutrino_lab.engine.sass.hazards import Hazards
from neutrino_lab.engine.sass.placing import Insertions, Listing, Renaming
from neutrino_lab.engine.sass.reading import EARLIER
from neutrino_lab.engine.sass.rendering import FIRST_OTHER, FIRST_STATE
from neutrino_lab.engine.sass.uniform import UniformRegisters
from neutrino_lab.engine.sass.usage import LOADS, PREDICATES, members
from neutrino_lab.errors import InstrumentError

_PADDING_INSTRUCTIONS = 16
_EVERYTHING = -1
#: After these, the warp can go on at another place.
_MAY_SWITCH = (*liveness.JUMPS, "BAR", "BSYNC", "NANOSLEEP", "YIELD")
#: The instructions that can run before a probe's stores are waited for.
_LOOKAHEAD = 16


@dataclass(frozen=True)
class Plan:
    """Where everything goes. `state` names the register of each word of the probe's state."""

    entry: tuple[Piece, Loan] | None
    exit: tuple[Piece, Loan] | None
    sites: dict[int, tuple[Trampoline, Loan]]
    state: Sequence[str]
    #: The registers of the state that wait on the stack from the entry to the exit.
    parked: int
    #: Where the extra argument lies in the constant bank.
    argument: int

    @property
    def spill_bytes(self) -> int:
        spilled = (self.parked, *(loan.spilled for _, loan in self.sites.values()))
        return 4 * max(each.bit_count() for each in spilled)


class Splice:
    """`moved` gives the new address of each displaced instruction."""

    def __init__(
        self,
        arch: Architecture,
        lines: Sequence[Line],
        hazards: Hazards,
        uniform: UniformRegisters,
        plan: Plan,
        *,
        meets_at_exit: bool,
    ) -> None:
        self._lines, self._hazards, self._uniform, self._plan = lines, hazards, uniform, plan
        self._waits = {}
        for index, (_, loan) in plan.sites.items():
            self._waits[index] = hazards.borrow(index, loan.registers & ~loan.spilled)
            hazards.borrow(index, loan.spilled)
        exits = [index for index, line in enumerate(lines) if line.opcode == "EXIT" and plan.exit]
        exit_waits = liveness.union(
            hazards.borrow(index, plan.exit[1].registers | plan.parked)
            for index in exits
            if plan.exit
        )
        self.listing = Listing(arch, hazards.code(), [line.text for line in lines])
        self.moved: dict[int, int] = {}
        #: The registers that the last piece has left in flight, and its barrier.
        self._unsettled = 0, 0
        self._exit = None
        if plan.exit:
            self._exit = self.listing.end
            if meets_at_exit:
                self.listing.add(*encoding.meeting(arch))
            if exit_waits:
                self.listing.wait(exit_waits, 1)
            barrier = hazards.quiet_barrier(exits[0], after=False) if exits else 0
            self.listing.reload(list(members(plan.parked)), barrier)
            self._add(*plan.exit, 0, barrier)
        for index in sorted({0, *exits, *plan.sites}):
            self._divert(index)
        self._pad()

    def _divert(self, index: int) -> None:
        listing, line = self.listing, self._lines[index]
        waits = WAITS.get(listing.code[index]) | self._waits.get(index, 0)
        if index in self._plan.sites or index == 0:
            # The stall lets the kernel's results and predicates arrive before they are read.
            jump, text = listing.jump(line.address, listing.end)
            jump = with_stall(jump, PREDICATE_STALL) if index else jump
            self._unsettled = 0, 0
            self._trampoline(index)
            self._settle_from(index + 1)
        else:
            jump, text = self._leave(line.address, line)
        listing.code[index], listing.texts[index] = with_waits(jump, waits), text
        if index:
            previous = encoding.REUSE.set(listing.code[index - 1], 0)
            listing.code[index - 1] = with_stall(previous, BARRIER_STALL * bool(waits))

    def _trampoline(self, index: int) -> None:
        listing, plan, back = self.listing, self._plan, (index + 1) * INSTRUCTION_BYTES
        if index == 0 and plan.entry:
            self._add(*plan.entry, 0, self._hazards.quiet_barrier(0, after=True), at_entry=True)
        if index == 0 and index in plan.sites:
            listing.wait(self._settle(_EVERYTHING), PREDICATE_STALL)
        if index not in plan.sites:
            self._displace(index)
            listing.spill(list(members(plan.parked)), self._hazards.quiet_barrier(0, after=True), 0)
        elif (site := plan.sites[index])[1].is_early:
            self._early(index, site[0].pieces[0], site[1])
        else:
            self._late(index, *site)
        listing.add(*listing.jump(listing.end, back))

    def _early(self, index: int, piece: Piece, loan: Loan) -> None:
        """The instruction is under way while the piece records, and the piece jumps back itself."""
        listing, hazards = self.listing, self._hazards
        barrier, spilled = hazards.quiet_barrier(index, after=True), list(members(loan.spilled))

        def make_room() -> None:
            listing.spill(spilled, barrier, hazards.borrow(index, loan.spilled))
            if loan.saved is not None:
                listing.save_predicates(loan.saved, hazards.predicate_barriers(index, after=True))

        def restore() -> None:
            if loan.saved is not None:
                listing.restore_predicates(loan.saved, 1 << barrier)
            listing.reload(spilled, barrier)

        instruction, back = partial(self._displace, index), (index + 1) * INSTRUCTION_BYTES
        self._add(piece, loan, 0, barrier, Insertions(make_room, restore, instruction, back))

    def _late(self, index: int, trampoline: Trampoline, loan: Loan) -> None:
        listing, hazards = self.listing, self._hazards
        barrier, spilled = hazards.quiet_barrier(index, after=False), list(members(loan.spilled))
        spill = partial(listing.spill, spilled, barrier, hazards.borrow(index, loan.spilled))
        around_rare = None
        if loan.spills_rarely:
            around_rare, spilled = Insertions(spill, partial(listing.reload, spilled, barrier)), []
        else:
            spill()
        for name, register in loan.carry.items():
            listing.move(register, name.removeprefix(EARLIER))
        if trampoline.before:
            self._probe(index, trampoline.before, loan, barrier, around_rare, after=False)
        if trampoline.after:
            result = self._displace(index, LONGEST_STALL, is_awaited=trampoline.needs_result)
            barrier = hazards.quiet_barrier(index, after=True)
            listing.wait(result | self._settle(_EVERYTHING), 1)
            self._probe(index, trampoline.after, loan, barrier, after=True)
        listing.reload(spilled, barrier)
        if not trampoline.after:
            self._displace(index)

    def _displace(self, index: int, stall: int = 0, *, is_awaited: bool = False) -> int:
        """Returns the barrier of a result that `is_awaited`, as a set of one."""
        listing, line = self.listing, self._lines[index]
        is_jump = line.opcode in _MAY_SWITCH
        waits = self._settle(_EVERYTHING if is_jump else line.usage.writes, listing.code[index])
        if line.opcode == "EXIT" and self._exit is not None:
            jump, text = self._leave(listing.end, line)
            listing.add(with_waits(jump, waits), text)
            return 0
        bits = with_waits(with_stall(listing.code[index], stall), waits)
        # A spill needs the stack pointer, which a kernel that never reads it does not wait for.
        is_stack = index == 0 and self._plan.spill_bytes and line.usage.is_late
        is_late = is_stack or (is_awaited and line.opcode in LOADS)
        if is_late and WRITE_BARRIER.get(bits) == NO_BARRIER:
            barrier = self._hazards.quiet_barrier(index, after=False)
            bits = WRITE_BARRIER.set(bits, barrier)
        bits = with_stall(bits, BARRIER_STALL)
        self.moved[line.address] = listing.end
        listing.add_displaced(line, bits)
        result = 1 << WRITE_BARRIER.get(bits) & encoding.ALL_BARRIERS
        if index == 0 and self._plan.spill_bytes:
            listing.wait(result, OPERAND_STALL)
        return result if is_awaited else 0

    def _probe(
        self,
        index: int,
        piece: Piece,
        loan: Loan,
        barrier: int,
        insertions: Insertions | None = None,
        *,
        after: bool,
    ) -> None:
        listing, which = self.listing, -after
        if loan.saved is not None:
            waits = self._hazards.predicate_barriers(index, after=after)
            listing.save_predicates(loan.saved, waits)
        self._add(piece, loan, which, barrier, insertions)
        if loan.saved is not None:
            listing.restore_predicates(loan.saved, self._settle(PREDICATES))

    def _add(
        self,
        piece: Piece,
        loan: Loan,
        which: int,
        barrier: int,
        insertions: Insertions | None = None,
        *,
        at_entry: bool = False,
    ) -> None:
        def source(port: int) -> str:
            if port < FIRST_OTHER:
                return self._plan.state[port - FIRST_STATE]
            name = piece.ports[port]
            return f"R{loan.carry[name]}" if name in loan.carry else name

        template = piece.template
        numbers = {("R", own): number for own, number in loan.numbers[which].items()}
        numbers |= self._uniform.lend(template.uniform, at_entry=at_entry)
        numbers |= {("P", own): number for own, number in loan.predicates.items()}
        renaming = Renaming(numbers, barrier, self._plan.argument, source)
        exits = self._plan.exit is not None and piece is self._plan.exit[0]
        self.listing.add_template(template, renaming, insertions, exits=exits)
        self._unsettled = renaming.moved(template.unsettled), barrier

    def _settle(self, written: int, bits: int = encoding.NOP) -> int:
        """The barriers to wait for before an instruction that writes these registers.

        One that takes the probe's barrier for a result waits too: later, that would take longer.
        """
        registers, barrier = self._unsettled
        if not registers & written and WRITE_BARRIER.get(bits) != barrier:
            return 0
        self._unsettled = 0, 0
        return bool(registers) << barrier

    def _settle_from(self, first: int) -> None:
        """The kernel goes on while the probe's stores read their registers, until it needs one."""
        for index, line in enumerate(self._lines[first : first + _LOOKAHEAD], first):
            if not self._unsettled[0]:
                return
            is_last = index + 1 in (first + _LOOKAHEAD, len(self._lines))
            leaves = line.opcode in _MAY_SWITCH or index in self._plan.sites or is_last
            bits = self.listing.code[index]
            waits = self._settle(_EVERYTHING if leaves else line.usage.writes, bits)
            self.listing.code[index] = with_waits(bits, waits)

    def _leave(self, address: int, line: Line) -> tuple[int, str]:
        if line.modifiers:
            raise InstrumentError(
                f"It ends with {line.mnemonic}, which is not known. Please report it."
            )
        assert self._exit is not None
        jump, text = self.listing.jump(address, self._exit, line)
        return with_stall(jump, OPERAND_STALL), text

    def _pad(self) -> None:
        """Instructions are fetched ahead, so code ends as ptxas ends it."""
        listing = self.listing
        listing.add(*listing.jump(listing.end, listing.end))
        for _ in range(_PADDING_INSTRUCTIONS + -len(listing.code) % 8):
            listing.add(encoding.NOP, "NOP")
