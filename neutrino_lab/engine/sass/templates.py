"""Have ptxas compile a fragment into a template, which can then move onto any registers."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

from neutrino_lab.engine.cache import cached_each
from neutrino_lab.engine.cubin import Cubin
from neutrino_lab.engine.ptx.assembler import Assembler, assemble
from neutrino_lab.engine.sass import elf_editing, encoding, liveness
from neutrino_lab.engine.sass.disassembly import (
    INSTRUCTION_BYTES,
    Line,
    disassemble_each,
    from_bytes,
)
from neutrino_lab.engine.sass.encoding import GUARD, NEGATION, Architecture, Bits
from neutrino_lab.engine.sass.fields import Field, find_fields
from neutrino_lab.engine.sass.liveness import union
from neutrino_lab.engine.sass.rendering import (
    FIRST_OTHER,
    INSTRUCTION_PORT,
    MARKER_BYTES,
    PIN,
    with_ballast,
)
from neutrino_lab.engine.sass.tightening import tighten
from neutrino_lab.engine.sass.usage import FILES, GENERAL, PREDICATES, REGISTER, UNIFORM, members
from neutrino_lab.errors import InstrumentError

#: ptxas takes no limit under 24, so the first ones come with ballast.
_TIGHT_LIMITS = ((24, 8), (24, 6), (24, 4), (24, 2))
_REGISTER_LIMITS = ((24, 0), (28, 0), (32, 0), (40, 0), (255, 0))
#: The first PTX version that knows each major architecture.
_VERSIONS = {7: "7.8", 8: "7.8", 9: "7.8", 10: "8.8", 11: "9.0", 12: "8.8"}
#: A fragment must keep its lanes together, and use no stack and no constants of its own.
_FORBIDDEN = re.compile(
    r"^(@\S+ )?(BSSY|BSYNC|WARPSYNC|CALL|BRX|BRA\.DIV|YIELD|DEPBAR|LDL|STL)|c\[0x[1-9]|\bR1\b"
)
CONSTANT = re.compile(r"(c\[0x0\] ?\[(?:U?R\w+\+)?)(0x[0-9a-f]+)")
#: Where instructions keep the offset of a constant.
_CONSTANT_OFFSETS = (Bits(38, 16), Bits(37, 17))


@dataclass(frozen=True)
class Step:
    """One instruction. A jump has the index of its `target`.

    A marker has its `port`, and the `register` that it reads from there or writes to there. One
    that reads the probed kernel's extra argument has its offset in the field from `argument_bit`.
    """

    bits: int
    text: str
    fields: tuple[Field, ...]
    target: int | None = None
    port: int = 0
    register: int = encoding.ZERO_REGISTER
    is_input: bool = False
    argument_bit: int = 0


@dataclass(frozen=True, eq=False)
class Template:
    """`groups` are the runs of registers that must stay together, by size and first, largest first.

    The steps from `rare` on are mostly skipped, and only they use what is not in `usual`. Each of
    `copies` is a port and a register that holds nothing but that port's value. `unsettled` are the
    registers that can be in flight at the end. Its argument starts at `argument` in the constant
    bank. It `can_rename_predicates` unless it handles them as a whole.
    """

    steps: tuple[Step, ...]
    groups: tuple[tuple[int, int], ...]
    predicates: tuple[int, ...]
    uniform: tuple[tuple[str, int], ...]
    rare: int
    usual: int
    copies: tuple[tuple[int, int], ...]
    unsettled: int
    argument: int
    can_rename_predicates: bool
    has_place_for_instruction: bool


def templates(
    texts: Mapping[str, bool], capability: int, assemblers: Sequence[Assembler]
) -> list[Template]:
    """For each text: whether it is tight, so that few registers matter more than its schedule."""

    def make(missing: list[tuple[str, bool, int, Sequence[Assembler]]]) -> Iterator[Template]:
        with ThreadPoolExecutor() as threads:
            cubins = list(threads.map(lambda inputs: _assemble(*inputs), missing))
        codes = [from_bytes(cubin.section_data(".text.fragment")) for cubin in cubins]
        listings = list(map(_spliceable, disassemble_each(codes, capability)))
        fields = iter(find_fields([line for lines in listings for line in lines], capability))
        for cubin, lines in zip(cubins, listings, strict=True):
            argument = elf_editing.argument_place(cubin, "fragment", 0)[0]
            yield _describe(lines, list(islice(fields, len(lines))), capability, argument)

    inputs = [(ptx, is_tight, capability, assemblers) for ptx, is_tight in texts.items()]
    return cached_each(inputs, make, _encode, _decode)


def _assemble(ptx: str, is_tight: bool, capability: int, assemblers: Sequence[Assembler]) -> Cubin:
    text = f".version {_VERSIONS[capability // 10]}\n.target sm_75\n.address_size 64\n{ptx}"
    for limit, ballast in _TIGHT_LIMITS * is_tight + _REGISTER_LIMITS:
        options = [f"-maxrregcount={limit}"]
        cubin = Cubin(
            assemble(with_ballast(text, ballast), f"sm_{capability}", assemblers, options)
        )
        if not cubin.stack_bytes("fragment"):
            break
    return cubin


def _spliceable(compiled: list[Line]) -> list[Line]:
    stack, *rest = compiled
    lines = _predicated(_reachable([_nothing(stack), *map(_without_predicate_file, rest)]))
    forbidden = [line.text for line in lines if _FORBIDDEN.search(line.text)]
    if forbidden := forbidden + [stack.text] * (stack.operands[0] != "R1"):
        raise InstrumentError(
            f"The probe compiles to '{forbidden[0]}', which cannot be spliced. "
            "Simplify the probe, or build the kernel with its PTX."
        )
    return lines


def _describe(
    lines: list[Line], learnt: list[tuple[tuple[Field, ...], Line]], capability: int, argument: int
) -> Template:
    arch = encoding.architecture(capability)
    markers = {n: _marker(line) for n, line in enumerate(lines) if line.opcode in ("LDS", "STS")}
    effects = [n for n, each in markers.items() if each.port != PIN and not each.is_input]
    texts, fields = [line.text for line in lines], {}
    for index, (found, spelled) in enumerate(learnt):
        fields[index], lines[index] = found, spelled
    for index, marker in markers.items():
        lines[index] = _as_move(lines[index], marker, arch)
    tightened = tighten(lines, markers, effects)
    kept = list(tightened.bits)

    steps = []
    for index in kept:
        line, bits = lines[index], tightened.bits[index]
        if index in markers:
            steps.append(replace(markers[index], bits=bits))
            continue
        target = line.target and bisect_left(kept, line.target // INSTRUCTION_BYTES)
        first_bit = _argument_bit(line, argument)
        steps.append(Step(bits, texts[index], fields[index], target, argument_bit=first_bit))

    used, rare = [lines[index].usage for index in kept], _start_of_rare_part(steps)
    named = [each.reads | each.writes for each in used]
    groups = _groups(union(named) & GENERAL, [vector for each in used for vector in each.vectors])
    uniform = union(each for each, step in zip(named, steps, strict=True) if not step.port)
    places = [step for step in steps if step.port == INSTRUCTION_PORT]
    return Template(
        tuple(steps),
        groups,
        tuple(members((union(named) & PREDICATES) >> FILES["P"])),
        tuple(
            ("UP", n - FILES["UP"]) if n >= FILES["UP"] else ("UR", n - FILES["UR"])
            for n in members(uniform & UNIFORM)
        ),
        rare,
        union(named[:rare]),
        tuple(
            (step.port, step.register)
            for step in steps
            if step.port >= FIRST_OTHER
            and (1, step.register) in groups
            and sum(each.writes >> step.register & 1 for each in used) == 1
        ),
        tightened.unsettled,
        argument,
        all(map(_knows_its_predicates, steps)),
        len(places) == 1 and not places[0].text and places[0] in steps[:rare],
    )


def _start_of_rare_part(steps: Sequence[Step]) -> int:
    """What follows the first jump to the end, unless other jumps lead into it or out of it."""
    last = len(steps) - 1
    ends = (n + 1 for n, step in enumerate(steps) if step.target == last and step.text[0] == "@")
    rare = next(ends, len(steps))
    jumps = ((n, step.target) for n, step in enumerate(steps) if step.target not in (None, last))
    is_apart = all((n < rare) == ((target or 0) < rare) for n, target in jumps)
    return rare if is_apart and steps[last].text == "EXIT" else len(steps)


def _reachable(lines: list[Line]) -> list[Line]:
    """ptxas leaves in some code that nothing leads to."""
    starts = [1] + [0] * (len(lines) - 1)
    _, *reached = liveness.spread(liveness.successors(lines, {}), starts, [0] * len(lines))
    pairs = zip(lines, [1, *reached], strict=True)
    return [line if is_reached else _nothing(line) for line, is_reached in pairs]


def _nothing(line: Line) -> Line:
    bits = encoding.in_place_of(line.bits, encoding.NOP)
    return Line(line.address, encoding.GUARD.set(bits, encoding.TRUE_PREDICATE), "", "NOP", "")


def _without_predicate_file(line: Line) -> Line:
    """ptxas puts a predicate aside by its place among the others, which renaming would change."""
    found = re.fullmatch(r"P2R R(\d+), PR, RZ, (0x[1248]0?)", line.text)
    if not found:
        return line
    value = int(found[2], 16)
    condition = f"!P{value.bit_length() - 1}"
    bits = encoding.IMMEDIATE.set(encoding.unless(int(found[1]), condition), value)
    arguments = f"R{found[1]}, RZ, {found[2]}, {condition}"
    return Line(line.address, encoding.in_place_of(line.bits, bits), "", "SEL", arguments)


def _predicated(lines: list[Line]) -> list[Line]:
    """ptxas branches around an atomic. Predicate it, as other lanes could run in the meantime."""
    for end in (index for index, line in enumerate(lines) if line.opcode == "BSYNC"):
        jump = max(
            (index for index in range(end) if lines[index].opcode in ("BRA", "BSSY")), default=0
        )
        start = max((index for index in range(end) if lines[index].opcode == "BSSY"), default=0)
        # Loading a constant does no harm where no lane needs it.
        body = {
            n: lines[n] for n in range(jump + 1, end) if lines[n].opcode not in ("ULDC", "LDCU")
        }
        branch = lines[jump]
        is_simple = (
            len(branch.operands) == 1 and branch.guard and branch.target == lines[end].address
        )
        predicate = branch.guard.lstrip("!")
        guard = predicate if branch.guard.startswith("!") else f"!{predicate}"
        if not is_simple or any(
            each.guard not in ("", guard) or predicate in each.arguments or each.opcode[0] == "U"
            for each in body.values()
        ):
            continue
        for index, line in body.items():
            bits = encoding.GUARD.set(line.bits, encoding.GUARD.get(branch.bits) ^ NEGATION)
            lines[index] = replace(line, bits=bits, guard=guard)
        for index in (start, jump, end):
            lines[index] = _nothing(lines[index])
    return lines


def _marker(line: Line) -> Step:
    """Its text is only its guard."""
    if not (address := re.search(r"\[R\d+\+(0x[0-9a-f]+)\]", line.arguments)):
        raise InstrumentError(f"ptxas compiled a marker to '{line.text}'. Please report this.")
    is_input, guard = line.opcode == "LDS", f"@{line.guard} " * bool(line.guard)
    register = (encoding.DESTINATION if is_input else encoding.SOURCE_B).get(line.bits)
    fields = (("P", GUARD.first, 3),) * bool(guard)
    return Step(0, guard, fields, None, int(address[1], 16) // MARKER_BYTES, register, is_input)


def _as_move(line: Line, marker: Step, arch: Architecture) -> Line:
    """What a marker becomes at its slowest. A word of state has a register that is made up."""
    if marker.port <= INSTRUCTION_PORT:
        guard = line.guard if marker.port == INSTRUCTION_PORT else ""
        return Line(line.address, encoding.in_place_of(line.bits, encoding.NOP), guard, "NOP", "")
    own = "RZ" if marker.register == encoding.ZERO_REGISTER else f"R{marker.register}"
    other = f"UR{marker.port}" if marker.port < FIRST_OTHER else "RZ"
    move = encoding.NOP if marker.is_input else encoding.move_to_uniform(arch, 0, 0)
    text = ("MOV", f"{own}, {other}") if marker.is_input else ("R2UR", f"{other}, {own}")
    return Line(line.address, encoding.in_place_of(line.bits, move), line.guard, *text)


def _argument_bit(line: Line, argument: int) -> int:
    if not (constant := CONSTANT.search(line.arguments)) or int(constant[2], 16) < argument:
        return 0
    place = (each for each in _CONSTANT_OFFSETS if each.get(line.bits) == int(constant[2], 16))
    return next(place, _CONSTANT_OFFSETS[0]).first


def _groups(registers: int, vectors: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """Vectors are aligned, so one that overlaps a larger one lies within it."""
    groups = []
    for run in sorted([*vectors, *(1 << n for n in members(registers))], key=int.bit_count)[::-1]:
        if run & registers:
            groups.append((run.bit_count(), next(members(run))))
            registers &= ~run
    return tuple(groups)


def _knows_its_predicates(step: Step) -> bool:
    named = [file for file, _ in REGISTER.findall(step.text)].count("P")
    return "PR," not in step.text and named == [field[0] for field in step.fields].count("P")


def _encode(found: Template) -> bytes:
    return json.dumps(asdict(found)).encode()


def _decode(data: bytes) -> Template:
    def frozen(value: Any) -> Any:
        if isinstance(value, dict):
            return Step(**{key: frozen(each) for key, each in value.items()})
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return Template(**{key: frozen(each) for key, each in json.loads(data).items()})
