"""Append code to a kernel: templates moved onto free registers, and the moves around them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from neutrino_lab.engine.sass import encoding
from neutrino_lab.engine.sass.disassembly import INSTRUCTION_BYTES, Line
from neutrino_lab.engine.sass.encoding import (
    ALL_BARRIERS,
    LONGEST_STALL,
    NO_BARRIER,
    READ_BARRIER,
    RESULT_STALL,
    STALL,
    WAITS,
    WRITE_BARRIER,
    ZERO_REGISTER,
    Architecture,
    Bits,
    with_stall,
)
from neutrino_lab.engine.sass.lifting import target
from neutrino_lab.engine.sass.rendering import PIN
from neutrino_lab.engine.sass.templates import REGISTER, Step, Template
from neutrino_lab.errors import InstrumentError

_TARGET = re.compile(r"0x[0-9a-f]+$")
_WRITES_MEMORY = re.compile(r"(@\S+ )?(ST|RED\b|REDG|ATOM)")
_QUEUED = re.compile(r"(@\S+ )?(SHFL|LD\b|LDG|LDC\b)")
_RESULT = re.compile(r"(?:@\S+ )?(\S+) (?:P\w, )?R(\d+)")
_SLOW_RESULT = re.compile(r"CS2R|D|IMAD\.(WIDE|HI)|VOTE|P2R|H")
_UNMOVABLE = re.compile(r"LEPC|WARPSYNC\.COLLECTIVE|ENDCOLLECTIVE|JM[PX]|BRXU|RPCMOV")


@dataclass(frozen=True)
class Renaming:
    """The shift of a template's registers, its uniform ones by file and number, and its barrier."""

    registers: int
    uniform: Mapping[tuple[str, int], int]
    barrier: int

    def number(self, file: str, number: int) -> int:
        return number + self.registers if file == "R" else self.uniform.get((file, number), number)

    def register(self, number: int) -> str:
        return "RZ" if number == ZERO_REGISTER else f"R{number + self.registers}"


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
        self.add(with_stall(encoding.move(destination, source), 2), f"MOV R{destination}, {source}")

    def save_predicates(self, register: int, waits: int) -> None:
        bits = encoding.with_waits(
            with_stall(encoding.save_predicates(register), RESULT_STALL), waits
        )
        self.add(bits, f"P2R R{register}, PR, RZ, 0x7f")

    def restore_predicates(self, register: int, waits: int) -> None:
        bits = with_stall(encoding.restore_predicates(register), encoding.PREDICATE_STALL)
        self.add(encoding.with_waits(bits, waits), f"R2P PR, R{register}, 0x7f")

    def wait(self, barriers: int) -> None:
        self.add(encoding.with_waits(with_stall(encoding.NOP, RESULT_STALL), barriers), "NOP")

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
        elif (destination := target(line)) is not None:
            parts = encoding.MEETING_DISTANCE if line.opcode == "BSSY" else self._arch.distance
            bits = encoding.with_distance(bits, parts, destination - self.end - INSTRUCTION_BYTES)
        self.add(encoding.REUSE.set(bits, 0), text)

    def add_template(
        self, template: Template, renaming: Renaming, ports: Callable[[int], str], *, exits: bool
    ) -> None:
        """Unless it `exits`, it runs on into what follows. `ports` names each marker's word."""
        steps = template.steps
        if not exits and steps[-1].text == "EXIT":
            steps = steps[:-1]
        start, end = self.end - INSTRUCTION_BYTES, self.end + len(steps) * INSTRUCTION_BYTES
        has_queued, loading = False, set[int]()
        for step, following in zip(steps, [*steps[1:], None], strict=True):
            bits, text = (
                self._marker(step, following, renaming, ports)
                if step.port
                else _renamed(step, renaming)
            )
            guard, _, _ = text.rpartition("EXIT")
            if "EXIT" in text and not exits:
                bits = encoding.in_place_of(bits, self._aimed(encoding.JUMP, self.end, end))
                text = f"{guard}BRA {end:#x}"
            elif re.match(r"(@\S+ )?BRA", text):
                text = _TARGET.sub(lambda match: hex(int(match[0], 16) + start), text)
            # A marker kept its place in the queue of those that read their operands late.
            # It also came after earlier markers, of which one that loads a constant is now slower.
            is_early = step.is_input and (has_queued or step.register in loading)
            bits = encoding.with_waits(bits, is_early)
            loading = set() if WAITS.get(bits) else loading
            loading |= {step.register} if step.is_input and "LDC" in text else set()
            has_queued |= (
                bool(_WRITES_MEMORY.match(text) or _QUEUED.match(text)) and "LDC" not in text
            )
            self.add(_on_one_barrier(bits, text, renaming.barrier), text)

    def _marker(
        self, step: Step, following: Step | None, renaming: Renaming, ports: Callable[[int], str]
    ) -> tuple[int, str]:
        guard = f"{step.text.partition(' ')[0]} " if step.text.startswith("@") else ""
        own = renaming.register(step.register)
        if step.port == PIN or (step.is_input and own == "RZ"):
            return encoding.in_place_of(step.bits, encoding.NOP), f"{guard}NOP"
        source, destination = (ports(step.port), own) if step.is_input else (own, ports(step.port))
        if source.startswith("c["):
            load = encoding.load_constant(
                int(own[1:]), int(source.removeprefix("c[0x0][")[:-1], 16)
            )
            return encoding.in_place_of(step.bits, load), f"{guard}LDC {own}, {source}"
        if not step.is_input:
            self._let_arrive(step.register + renaming.registers)
        if destination.startswith("UR"):
            register = ZERO_REGISTER if source == "RZ" else int(source[1:])
            move = encoding.move_to_uniform(self._arch, int(destination[2:]), register)
            bits = with_stall(encoding.in_place_of(step.bits, move), 2)
            return bits, f"{guard}R2UR {destination}, {source}"
        bits = encoding.in_place_of(step.bits, encoding.move(int(destination[1:]), source))
        # The reader of a marker's result waited on a barrier, which a move does not have.
        is_followed = (
            following and following.is_input and not ports(following.port).startswith("c[")
        )
        if step.is_input and not is_followed:
            bits = with_stall(bits, RESULT_STALL)
        return bits, f"{guard}MOV {destination}, {source}"

    def _let_arrive(self, register: int) -> None:
        """A move reads its source sooner than the store that ptxas scheduled in its place."""
        cycles = 0
        for bits, text in zip(reversed(self.code), reversed(self.texts), strict=True):
            if (cycles := cycles + STALL.get(bits)) >= LONGEST_STALL:
                return
            written = _RESULT.match(text)
            if written and int(written[2]) in (register, register - 1):
                needed = LONGEST_STALL if _SLOW_RESULT.match(written[1]) else RESULT_STALL
                self.code[-1] = with_stall(
                    self.code[-1], STALL.get(self.code[-1]) + needed - cycles
                )

    def _aimed(self, bits: int, source: int, destination: int) -> int:
        return encoding.with_distance(
            bits, self._arch.distance, destination - source - INSTRUCTION_BYTES
        )


def _renamed(step: Step, renaming: Renaming) -> tuple[int, str]:
    bits = step.bits
    for file, first, count in step.fields:
        place = Bits(first, count)
        bits = place.set(bits, renaming.number(file, place.get(bits)))
    return bits, REGISTER.sub(
        lambda each: f"{each[1]}{renaming.number(each[1], int(each[2]))}", step.text
    )


def _on_one_barrier(bits: int, text: str, barrier: int) -> int:
    """Sharing a barrier only makes waits longer. Stores get it, as their registers are reused."""
    if _WRITES_MEMORY.match(text):
        bits = with_stall(READ_BARRIER.set(bits, barrier), 2)
    if _QUEUED.match(text):
        # Its result may have been covered by the barrier of a later marker.
        bits = with_stall(WRITE_BARRIER.set(bits, barrier), 2)
    for part in (WRITE_BARRIER, READ_BARRIER):
        bits = part.set(bits, barrier) if part.get(bits) != NO_BARRIER else bits
    return WAITS.set(bits, 1 << barrier if WAITS.get(bits) & ALL_BARRIERS else 0)
