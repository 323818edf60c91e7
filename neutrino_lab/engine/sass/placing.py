"""Append code to a kernel: templates moved onto free registers, and the moves around them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from neutrino_lab.engine.sass import encoding
from neutrino_lab.engine.sass.disassembly import INSTRUCTION_BYTES, Line
from neutrino_lab.engine.sass.encoding import (
    BARRIER_STALL,
    LONGEST_STALL,
    NO_BARRIER,
    OPERAND_STALL,
    READ_BARRIER,
    RESULT_STALL,
    STALL,
    WAITS,
    WRITE_BARRIER,
    ZERO_REGISTER,
    Architecture,
    with_stall,
    with_waits,
)
from neutrino_lab.engine.sass.rendering import INSTRUCTION_PORT
from neutrino_lab.engine.sass.templates import CONSTANT, Step, Template
from neutrino_lab.engine.sass.uniform import Name
from neutrino_lab.engine.sass.usage import REGISTER, UNIFORM, bit
from neutrino_lab.errors import InstrumentError

_TARGET = re.compile(r"0x[0-9a-f]+$")
_IDLE = re.compile(r"MOV (R\d+), \1")
_UNMOVABLE = re.compile(r"LEPC|WARPSYNC\.COLLECTIVE|ENDCOLLECTIVE|JM[PX]|BRXU|RPCMOV")


@dataclass(frozen=True)
class Renaming:
    """What stands for a template's registers, its barrier and its argument's offset.

    `source` names what the marker with a port reads or writes.
    """

    numbers: Mapping[Name, int]
    barrier: int
    argument: int
    source: Callable[[int], str]

    def moved(self, registers: int) -> int:
        pairs = self.numbers.items()
        own = sum(bit(file, number) for (file, old), number in pairs if registers & bit(file, old))
        return own | UNIFORM * bool(registers & UNIFORM)

    def renamed(self, step: Step) -> tuple[int, str]:
        bits = step.bits
        for file, first, count in step.fields:
            old = bits >> first & (1 << count) - 1
            bits ^= (old ^ self.numbers[file, old]) << first
        for part in (WRITE_BARRIER, READ_BARRIER):
            bits = part.set(bits, self.barrier) if part.get(bits) != NO_BARRIER else bits
        text = REGISTER.sub(lambda each: self._names[each[0]], step.text)
        return WAITS.set(bits, WAITS.get(bits) << self.barrier), text

    @cached_property
    def _names(self) -> dict[str, str]:
        return {f"{file}{old}": f"{file}{new}" for (file, old), new in self.numbers.items()}


@dataclass(frozen=True)
class Insertions:
    """What comes before and after a template's rare part.

    If something adds the displaced `instruction` at its marker, the usual part jumps to `end`.
    """

    before_rare: Callable[[], None]
    after_rare: Callable[[], None]
    instruction: Callable[[], object] | None = None
    end: int = 0


class Listing:
    """A kernel's code, and the text that nvdisasm must give for each instruction of it."""

    def __init__(self, arch: Architecture, code: list[int], texts: list[str]) -> None:
        self._arch, self.code, self.texts = arch, code, texts

    @property
    def end(self) -> int:
        return len(self.code) * INSTRUCTION_BYTES

    def add(self, bits: int, text: str) -> None:
        self.code.append(bits)
        self.texts.append(text)

    def move(self, destination: int, source: str) -> None:
        bits, text = _move(destination, source)
        self.add(with_stall(bits, RESULT_STALL), text)

    def spill(self, registers: Sequence[int], barrier: int, waits: int) -> None:
        """To the words below the stack pointer."""
        if registers:
            self.wait(waits, 1)
        for slot, register in enumerate(registers, 1):
            bits = READ_BARRIER.set(
                with_stall(encoding.spill(register, -4 * slot), BARRIER_STALL), barrier
            )
            self.add(bits, f"STL [R1+{-4 * slot:#x}], R{register}")
        if registers:
            self.wait(1 << barrier, 1)

    def reload(self, registers: Sequence[int], barrier: int) -> None:
        if not registers:
            return
        self.wait(1 << barrier, OPERAND_STALL)
        for slot, register in enumerate(registers, 1):
            bits = WRITE_BARRIER.set(
                with_stall(encoding.reload(register, -4 * slot), BARRIER_STALL), barrier
            )
            self.add(bits, f"LDL R{register}, [R1+{-4 * slot:#x}]")
        self.wait(1 << barrier, 1)

    def save_predicates(self, register: int, waits: int) -> None:
        bits = encoding.with_waits(
            with_stall(encoding.save_predicates(register), RESULT_STALL), waits
        )
        self.add(bits, f"P2R R{register}, PR, RZ, 0x7f")

    def restore_predicates(self, register: int, waits: int) -> None:
        bits = with_stall(encoding.restore_predicates(register), encoding.PREDICATE_STALL)
        self.add(encoding.with_waits(bits, waits), f"R2P PR, R{register}, 0x7f")

    def wait(self, barriers: int, cycles: int = RESULT_STALL) -> None:
        self.add(with_waits(with_stall(encoding.NOP, cycles), barriers), "NOP")

    def jump(self, source: int, destination: int, like: Line | None = None) -> tuple[int, str]:
        """A jump from the address `source`, taken under the conditions of `like`, if given."""
        bits, text = self._aimed(encoding.JUMP, source, destination), f"BRA {destination:#x}"
        if like:
            for part in (encoding.GUARD, encoding.SECOND_GUARD):
                bits = part.set(bits, part.get(like.bits))
            guard = f"@{like.guard} " if like.guard else ""
            text = f"{guard}BRA {', '.join([*like.operands, hex(destination)])}"
        return bits, text

    def add_displaced(self, line: Line, bits: int) -> None:
        if _UNMOVABLE.match(line.mnemonic):
            raise InstrumentError(f"Its {line.mnemonic} cannot be moved. Build it with its PTX.")
        text = line.text
        if line.opcode == "BRX":
            # Its operand leads back to the start of the code, from which its table counts.
            bits, text = (
                self._aimed(bits, self.end, 0),
                re.sub(r"-0x\w+$", hex(-self.end - INSTRUCTION_BYTES), text),
            )
        elif (destination := line.target) is not None:
            parts = encoding.MEETING_DISTANCE if line.opcode == "BSSY" else self._arch.distance
            bits = encoding.with_distance(bits, parts, destination - self.end - INSTRUCTION_BYTES)
        self.add(encoding.REUSE.set(bits, 0), text)

    def add_template(
        self, template: Template, renaming: Renaming, insertions: Insertions | None, *, exits: bool
    ) -> None:
        """Unless it `exits`, it runs on into what follows."""
        steps = template.steps
        if not exits and steps[-1].text == "EXIT":
            steps = steps[:-1]
        jumps = (
            n for n, each in enumerate(steps) if each.target is not None or "EXIT" in each.text
        )
        first_jump = next(jumps, len(steps))
        #: The jumps that skip the rare part, and whatever is inserted around it.
        skips = []
        for index, step in enumerate(steps):
            if insertions and index == template.rare:
                insertions.before_rare()
            start = self.end - index * INSTRUCTION_BYTES
            end = start + len(steps) * INSTRUCTION_BYTES
            if insertions and index < template.rare and _ends(step, len(steps)):
                skips.append(len(self.code))
            bits, text = renaming.renamed(step)
            if insertions and insertions.instruction and step.port == INSTRUCTION_PORT:
                insertions.instruction()
                own = with_stall(self.code[-1], STALL.get(bits))
                self.code[-1] = with_waits(own, WAITS.get(bits))
                continue
            if step.port:
                bits, text = self._marker(step, bits, text, renaming)
                if _IDLE.fullmatch(text) and 0 < index < first_jump and self._absorbs(bits):
                    continue
            elif (
                exits
                and step.target == len(steps) - 1
                and steps[-1].text == "EXIT"
                and "," not in text
            ):
                bits = encoding.in_place_of(bits, steps[-1].bits)
                text = text.partition("BRA")[0] + "EXIT"
            elif step.target is not None:
                to = end if step.target >= len(steps) else start + step.target * INSTRUCTION_BYTES
                bits, text = self._aimed(bits, self.end, to), _TARGET.sub(hex(to), text)
            elif "EXIT" in text and not exits:
                bits = encoding.in_place_of(bits, self._aimed(encoding.JUMP, self.end, end))
                text = text.replace("EXIT", f"BRA {end:#x}")
            elif step.argument_bit:
                shift = renaming.argument - template.argument
                bits += shift << step.argument_bit
                text = _shifted(text, shift)
            self.add(bits, text)
        if insertions:
            insertions.after_rare()
            for index in skips:
                self._aim(index, insertions.end or self.end)

    def _aim(self, index: int, destination: int) -> None:
        self.code[index] = self._aimed(self.code[index], index * INSTRUCTION_BYTES, destination)
        self.texts[index] = _TARGET.sub(hex(destination), self.texts[index])

    def _absorbs(self, bits: int) -> bool:
        """Whether the last instruction can take over the stall of one that does nothing."""
        stall = STALL.get(self.code[-1]) + STALL.get(bits)
        if can_absorb := stall <= LONGEST_STALL and not WAITS.get(bits):
            self.code[-1] = with_stall(self.code[-1], stall)
        return can_absorb

    def _marker(self, step: Step, control: int, guard: str, renaming: Renaming) -> tuple[int, str]:
        if step.port == INSTRUCTION_PORT:
            return encoding.in_place_of(control, encoding.NOP), f"{guard}NOP"
        other, own = renaming.source(step.port), renaming.numbers.get(("R", step.register))
        name = "RZ" if own is None else f"R{own}"
        if step.is_input and own is not None:
            bits, text = _move(own, other)
        elif other.startswith("UR"):
            register = ZERO_REGISTER if own is None else own
            bits = encoding.move_to_uniform(self._arch, int(other[2:]), register)
            bits, text = (
                WRITE_BARRIER.set(bits, WRITE_BARRIER.get(control)),
                f"R2UR {other}, {name}",
            )
        else:
            bits, text = _move(int(other[1:]), name)
        return encoding.in_place_of(control, bits), guard + text

    def _aimed(self, bits: int, source: int, destination: int) -> int:
        return encoding.with_distance(
            bits, self._arch.distance, destination - source - INSTRUCTION_BYTES
        )


def _ends(step: Step, count: int) -> bool:
    """Whether it leaves a template of this many steps."""
    return "EXIT" in step.text or (step.target or 0) >= count


def _shifted(text: str, shift: int) -> str:
    return CONSTANT.sub(lambda found: found[1] + hex(int(found[2], 16) + shift), text)


def _move(destination: int, source: str) -> tuple[int, str]:
    if source.lstrip("!").startswith("P"):
        opposite = source[1:] if source[0] == "!" else f"!{source}"
        return encoding.unless(destination, opposite), f"SEL R{destination}, RZ, 0x1, {opposite}"
    return encoding.move(destination, source), f"MOV R{destination}, {source}"
