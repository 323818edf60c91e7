"""Have ptxas compile a fragment, and learn which bits of its code name registers."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from neutrino_lab.engine.cache import cached
from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.engine.ptx.assembler import Assembler, assemble
from neutrino_lab.engine.sass import encoding
from neutrino_lab.engine.sass.disassembly import INSTRUCTION_BYTES, Line, disassemble, from_bytes
from neutrino_lab.engine.sass.encoding import Bits
from neutrino_lab.engine.sass.lifting import target
from neutrino_lab.engine.sass.rendering import BASE_SOURCE, MARKER_BYTES, PIN
from neutrino_lab.errors import InstrumentError

REGISTER = re.compile(r"\b(R|UR|UP)(\d+)\b")
#: The hardware keeps this many of a kernel's registers for itself.
RESERVED_REGISTERS = 2
_REGISTER_LIMITS = (24, 26, 28, 32, 255)
_NEGATION = 8
#: The first PTX version that knows each major architecture.
_VERSIONS = {7: "7.8", 8: "7.8", 9: "7.8", 10: "8.8", 11: "9.0", 12: "8.8"}
_UNIFORM_PREDICATE_FIELDS = (12, 68, 77, 81, 84, 87)
_ACCESSES = ("LD", "ST", "LDG", "STG", "ATOM", "ATOMG", "RED")
#: A fragment must keep its lanes together, and use no stack and no constants of its own.
_FORBIDDEN = re.compile(
    r"^(@\S+ )?(BSSY|BSYNC|WARPSYNC|CALL|BRX|BRA\.DIV|YIELD|DEPBAR|LDL|STL)|c\[0x[1-9]|\bR1\b"
)


@dataclass(frozen=True)
class Step:
    """One instruction. `fields` has the file, first bit and width of each register that it names.

    A marker has its `port`, and the `register` that it reads from there or writes to there.
    """

    bits: int
    text: str
    fields: tuple[tuple[str, int, int], ...]
    port: int = 0
    register: int = encoding.ZERO_REGISTER
    is_input: bool = False


@dataclass(frozen=True)
class Template:
    """`steps` start at address 16, after what a kernel begins with."""

    steps: tuple[Step, ...]
    registers: int

    @cached_property
    def uniform(self) -> set[tuple[str, int]]:
        """Its uniform registers and predicates, by file and number."""
        named = (
            each for step in self.steps if not step.port for each in REGISTER.findall(step.text)
        )
        return {(file, int(number)) for file, number in named if file != "R"}


def template(ptx: str, capability: int, assemblers: Sequence[Assembler]) -> Template:
    inputs = (ptx, capability, assemblers)
    return cached(inputs, lambda: _compile(*inputs), _encode, _decode)


def _compile(ptx: str, capability: int, assemblers: Sequence[Assembler]) -> Template:
    text = f".version {_VERSIONS[capability // 10]}\n.target sm_75\n.address_size 64\n{ptx}"
    for limit in _REGISTER_LIMITS:
        cubin = Cubin(assemble(text, f"sm_{capability}", assemblers, [f"-maxrregcount={limit}"]))
        if not cubin.stack_bytes("fragment"):
            break
    lines = disassemble(from_bytes(cubin.section_data(".text.fragment")), capability)
    stack, *lines = _predicated(_reachable(lines))
    if forbidden := [line.text for line in lines if _FORBIDDEN.search(line.text)] + [stack.text] * (
        stack.operands[0] != "R1"
    ):
        raise InstrumentError(
            f"The probe compiles to '{forbidden[0]}', which cannot be spliced. "
            "Simplify the probe, or build the kernel with its PTX."
        )
    fields = _find_fields(lines, capability)
    steps = tuple(_step(line, own) for line, own in zip(lines, fields, strict=True))
    return Template(steps, cubin.registers("fragment") - RESERVED_REGISTERS)


def _reachable(lines: list[Line]) -> list[Line]:
    """ptxas leaves in some code that nothing leads to."""
    reached, waiting = set(), [0]
    while waiting:
        if (index := waiting.pop()) not in reached:
            reached.add(index)
            line = lines[index]
            waiting += [(target(line) or 0) // INSTRUCTION_BYTES] * (line.opcode == "BRA")
            is_end = (
                line.opcode in ("BRA", "EXIT", "RET") and not line.guard and len(line.operands) < 2
            )
            waiting += [index + 1] * (not is_end)
    return [
        line if index in reached else _nothing(line)
        for index, line in enumerate(lines[: max(reached) + 1])
    ]


def _nothing(line: Line) -> Line:
    bits = encoding.in_place_of(line.bits, encoding.NOP)
    return Line(line.address, encoding.GUARD.set(bits, encoding.TRUE_PREDICATE), "", "NOP", "")


def _predicated(lines: list[Line]) -> list[Line]:
    """ptxas branches around an atomic. Predicate it, as other lanes could run in the meantime."""
    for end in (index for index, line in enumerate(lines) if line.opcode == "BSYNC"):
        jump = max(
            (index for index in range(end) if lines[index].opcode in ("BRA", "BSSY")), default=0
        )
        start = max((index for index in range(end) if lines[index].opcode == "BSSY"), default=0)
        branch, body = lines[jump], lines[jump + 1 : end]
        is_simple = (
            len(branch.operands) == 1 and branch.guard and target(branch) == lines[end].address
        )
        predicate = branch.guard.lstrip("!")
        guard = predicate if branch.guard.startswith("!") else f"!{predicate}"
        if not is_simple or any(
            each.guard not in ("", guard) or predicate in each.arguments or each.opcode[0] == "U"
            for each in body
        ):
            continue
        for index, line in enumerate(body, jump + 1):
            bits = encoding.GUARD.set(line.bits, encoding.GUARD.get(branch.bits) ^ _NEGATION)
            lines[index] = replace(line, bits=bits, guard=guard)
        for index in (start, jump, end):
            lines[index] = _nothing(lines[index])
    return lines


def _step(line: Line, fields: list[tuple[str, int, int]]) -> Step:
    if BASE_SOURCE in line.operands:
        return Step(line.bits, line.text, (), PIN)
    if line.opcode not in ("LDS", "STS"):
        return Step(line.bits, line.text, tuple(fields))
    if not (marker := re.search(r"\[R\d+\+(0x[0-9a-f]+)\]", line.arguments)):
        raise InstrumentError(f"ptxas compiled a marker to '{line.text}'. Please report this.")
    register = (encoding.DESTINATION if line.opcode == "LDS" else encoding.SOURCE_B).get(line.bits)
    return Step(
        line.bits, line.text, (), int(marker[1], 16) // MARKER_BYTES, register, line.opcode == "LDS"
    )


def _find_fields(lines: Sequence[Line], capability: int) -> list[list[tuple[str, int, int]]]:
    """Change each field that could name a register, and see what nvdisasm makes of that."""
    arch = encoding.architecture(capability)
    shown = [
        arch.shows_descriptor.set(line.bits, 1)
        if arch.shows_descriptor and line.opcode in _ACCESSES
        else line.bits
        for line in lines
    ]
    trials = [
        (index, place)
        for index, line in enumerate(lines)
        for place in _candidates(line, shown[index] != line.bits)
    ]
    changed = [
        place.set(shown[index], place.get(shown[index]) ^ _flip(place)) for index, place in trials
    ]
    decoded = disassemble(shown + changed, capability)

    fields: list[list[tuple[str, int, int]]] = [[] for _ in lines]
    for (index, place), variant in zip(trials, decoded[len(lines) :], strict=True):
        before, after = (REGISTER.findall(line.text) for line in (decoded[index], variant))
        differing = [(old, new) for old, new in zip(before, after, strict=False) if old != new]
        if differing and all(int(old[1]) ^ _flip(place) == int(new[1]) for old, new in differing):
            file = differing[0][0][0]
            width = arch.uniform_register_bits if file == "UR" else place.count
            fields[index].append((file, place.first, width))
    return fields


def _candidates(line: Line, has_hidden_descriptor: bool) -> Iterator[Bits]:
    named = REGISTER.findall(line.text)
    for place in (encoding.DESTINATION, encoding.SOURCE_A, encoding.SOURCE_B, encoding.SOURCE_C):
        value = place.get(line.bits)
        is_named = (
            ("R", str(value)) in named
            or ("UR", str(value)) in named
            or ("UR", str(value & 63)) in named
        )
        if is_named or (
            has_hidden_descriptor and place.first >= 32 and value != encoding.ZERO_REGISTER
        ):
            yield place
    for place in (Bits(first, 3) for first in _UNIFORM_PREDICATE_FIELDS):
        if ("UP", str(place.get(line.bits))) in named:
            yield place


def _flip(place: Bits) -> int:
    """A vector of registers must stay aligned."""
    return 4 if place.count == 8 else 1


def _encode(found: Template) -> bytes:
    return json.dumps(asdict(found)).encode()


def _decode(data: bytes) -> Template:
    found = json.loads(data)
    steps = (
        Step(**{**step, "fields": tuple(map(tuple, step["fields"]))}) for step in found["steps"]
    )
    return Template(**{**found, "steps": tuple(steps)})
