"""Replace each probed instruction with a jump to a trampoline. Nothing else moves.

A trampoline saves the predicates, runs the probe on registers above the kernel's own, restores the
predicates, runs the displaced instruction and jumps back.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from neutrino_lab.engine.sass import encoding
from neutrino_lab.engine.sass.disassembly import INSTRUCTION_BYTES, Line
from neutrino_lab.engine.sass.encoding import (
    ALL_BARRIERS,
    LONGEST_STALL,
    NO_BARRIER,
    PREDICATE_STALL,
    WAITS,
    WRITE_BARRIER,
    Architecture,
    with_stall,
    with_waits,
)
from neutrino_lab.engine.sass.hazards import Hazards
from neutrino_lab.engine.sass.placing import Listing, Renaming
from neutrino_lab.engine.sass.reading import EARLIER, PREDICATES
from neutrino_lab.engine.sass.templates import RESERVED_REGISTERS, Template
from neutrino_lab.errors import InstrumentError

#: Before a number, this names a word of the probe's state.
STATE = "state "
_VECTOR = 4
_PADDING_INSTRUCTIONS = 16


@dataclass(frozen=True)
class Piece:
    template: Template
    ports: dict[int, str]


@dataclass(frozen=True)
class Trampoline:
    before: Piece | None = None
    after: Piece | None = None
    needs_result: bool = False

    @property
    def carried(self) -> list[str]:
        """What the code after the instruction needs from before it."""
        ports = self.after.ports.values() if self.after else ()
        return list(dict.fromkeys(name for name in ports if name.startswith(EARLIER)))


class Splice:
    """`moved` gives the new address of each displaced instruction."""

    def __init__(
        self,
        arch: Architecture,
        lines: Sequence[Line],
        hazards: Hazards,
        kernel_registers: int,
        state: Sequence[bool],
        ends: tuple[Piece | None, Piece | None],
        trampolines: dict[int, Trampoline],
    ) -> None:
        """`ends` are for the kernel's entry and exit, where its own registers are free.

        `state` says of each word whether the entry fixes it for the whole warp.
        """
        self._lines, self._hazards = lines, hazards
        self._entry, leave = ends
        inner = [each for t in trampolines.values() for each in (t.before, t.after) if each]
        outer = [each.template for each in ends if each]
        own = kernel_registers - RESERVED_REGISTERS
        self._base = -(-own // _VECTOR) * _VECTOR if inner else own
        top = self._base + max((each.template.registers for each in inner), default=0)
        lowest = max((each.registers for each in outer), default=0)
        free = (n for n in itertools.count(max(own, lowest)) if not self._base <= n < top)

        fixed = [index for index, is_fixed in enumerate(state) if is_fixed]
        names = hazards.reserve_uniform(len(fixed), outer + [each.template for each in inner])
        uniform = dict(zip(fixed, names, strict=False))
        self._state = [uniform.get(index) or f"R{next(free)}" for index in range(len(state))]
        carried = max((len(each.carried) for each in trampolines.values()), default=0)
        self._carry = list(itertools.islice(free, carried))
        kept = [*self._carry, *(int(name[1:]) for name in self._state if name[0] == "R")]
        self.registers = max(top, lowest, *(n + 1 for n in kept)) + RESERVED_REGISTERS

        self.listing = Listing(arch, list(hazards.code), [line.text for line in lines])
        self.moved: dict[int, int] = {}
        self._exit = self._add_exit(leave) if leave else None
        exits = [index for index, line in enumerate(lines) if line.opcode == "EXIT" and leave]
        for index in sorted({0, *exits, *trampolines}):
            self._divert(index, trampolines.get(index))
        self._pad()

    def _add_exit(self, piece: Piece) -> int:
        """The kernel's last stores may not yet have read the registers that this reuses."""
        start = self.listing.end
        self.listing.wait(0)
        self.listing.wait(ALL_BARRIERS)
        self._add(
            piece,
            Renaming(0, self._hazards.free_uniform(piece.template.uniform), 0),
            [],
            exits=True,
        )
        return start

    def _divert(self, index: int, trampoline: Trampoline | None) -> None:
        listing, line = self.listing, self._lines[index]
        bits = listing.code[index]
        if trampoline is None and index:
            jump, text = self._leave(line.address, line)
        else:
            # The stall lets the kernel's results and predicates arrive before they are read.
            jump, text = listing.jump(line.address, listing.end)
            jump = with_stall(jump, PREDICATE_STALL)
            if index == 0 and self._entry:
                self._add(self._entry, Renaming(0, {}, 0), [])
                listing.wait(1)
            self._around(index, trampoline or Trampoline())
            listing.add(*listing.jump(listing.end, line.address + INSTRUCTION_BYTES))
        listing.code[index], listing.texts[index] = with_waits(jump, WAITS.get(bits)), text
        if index:
            listing.code[index - 1] = encoding.REUSE.set(listing.code[index - 1], 0)

    def _around(self, index: int, trampoline: Trampoline) -> None:
        listing, line, carried = self.listing, self._lines[index], trampoline.carried
        for register, name in zip(self._carry, carried, strict=False):
            if name == EARLIER + PREDICATES:
                listing.save_predicates(
                    register, self._hazards.predicate_barriers(index, after=False)
                )
            else:
                listing.move(register, name.removeprefix(EARLIER))
        if trampoline.before:
            self._probe(index, trampoline.before, carried, after=False)
        if line.opcode == "EXIT" and self._exit is not None:
            listing.add(*self._leave(listing.end, line))
            return

        bits, result = listing.code[index], 0
        if trampoline.after:
            bits = with_stall(bits, LONGEST_STALL)
        if (
            trampoline.needs_result
            and line.opcode.startswith(("LD", "ATOM"))
            and WRITE_BARRIER.get(bits) == NO_BARRIER
        ):
            bits = WRITE_BARRIER.set(bits, self._hazards.quiet_barrier(index, after=False))
        if trampoline.needs_result and WRITE_BARRIER.get(bits) != NO_BARRIER:
            result = 1 << WRITE_BARRIER.get(bits)
        self.moved[line.address] = listing.end
        listing.add_displaced(line, bits)
        if trampoline.after:
            self._probe(index, trampoline.after, carried, after=True, waits=result)

    def _probe(
        self, index: int, piece: Piece, carried: list[str], *, after: bool, waits: int = 0
    ) -> None:
        # No template uses its R1, which is a kernel's stack pointer.
        saved, barrier = self._base + 1, self._hazards.quiet_barrier(index, after=after)
        self.listing.save_predicates(
            saved, waits | self._hazards.predicate_barriers(index, after=after)
        )
        self._add(
            piece,
            Renaming(self._base, self._hazards.free_uniform(piece.template.uniform), barrier),
            carried,
        )
        self.listing.restore_predicates(saved, 1 << barrier)

    def _add(
        self, piece: Piece, renaming: Renaming, carried: list[str], *, exits: bool = False
    ) -> None:
        def physical(port: int) -> str:
            name = piece.ports[port]
            if name.startswith(STATE):
                return self._state[int(name.removeprefix(STATE))]
            if name.startswith(EARLIER):
                return f"R{self._carry[carried.index(name)]}"
            return f"R{self._base + 1}" if name == PREDICATES else name

        self.listing.add_template(piece.template, renaming, physical, exits=exits)

    def _leave(self, address: int, line: Line) -> tuple[int, str]:
        if line.modifiers:
            raise InstrumentError(
                f"It ends with {line.mnemonic}, which is not known. Please report it."
            )
        assert self._exit is not None
        return self.listing.jump(address, self._exit, line)

    def _pad(self) -> None:
        """Instructions are fetched ahead, so code ends as ptxas ends it."""
        listing = self.listing
        listing.add(*listing.jump(listing.end, listing.end))
        for _ in range(_PADDING_INSTRUCTIONS + -len(listing.code) % 8):
            listing.add(encoding.NOP, "NOP")
