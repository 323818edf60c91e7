"""Describe machine code as skeleton PTX, so that both routes find sites and bind inputs alike.

Line n of the skeleton stands for instruction n. Only what tracepoints can name is translated.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from neutrino_lab.engine.sass.disassembly import INSTRUCTION_BYTES, Line
from neutrino_lab.errors import InstrumentError
from neutrino_lab.ptx_syntax import Module, parse

_ACCESSES = {
    **{"LDG": "ld.global", "LDS": "ld.shared", "LDL": "ld.local", "LD": "ld"},
    **{"STG": "st.global", "STS": "st.shared", "STL": "st.local", "ST": "st"},
    **{"ATOMG": "atom.global", "ATOMS": "atom.shared", "ATOM": "atom"},
    **{"RED": "red.global", "REDG": "red.global"},
    **{"LDSM": "ldmatrix.sync.aligned.m8n8.shared", "STSM": "stmatrix.sync.aligned.m8n8.shared"},
}
_BY_MNEMONIC = {
    **{"BAR.SYNC": "bar.sync", "BAR.RED": "bar.red", "BAR.ARV": "bar.arrive"},
    **{"UCGABAR_WAIT": "barrier.cluster.wait", "SYNCS.PHASECHK": "mbarrier.try_wait"},
    **{"LDGDEPBAR": "cp.async.commit_group", "SHFL": "shfl.sync", "MEMBAR": "membar"},
    **{"FFMA": "fma.rn.f32", "DFMA": "fma.rn.f64", "NANOSLEEP": "nanosleep"},
    **{"EXIT": "exit", "RET": "ret", "BPT.TRAP": "trap", "CALL": "call callee"},
    **{f"MUFU.{name.upper()}": f"{name}.approx" for name in ("ex2", "lg2", "sin", "cos", "tanh")},
    **dict.fromkeys(("TEX", "TLD", "TLD4", "TXD"), "tex"),
    **{"SULD": "suld", "SUST": "sust", "SURED": "sured", "SUATOM": "sured"},
    **dict.fromkeys(
        ("UTMALDG", "UTMASTG", "UTMAREDG", "UBLKCP", "UBLKRED"), "cp.async.bulk.tensor"
    ),
}
#: The PTX opcodes that machine code has a counterpart of.
OPCODES = frozenset(
    re.split(r"[. ]", name)[0]
    for name in (*_ACCESSES.values(), *_BY_MNEMONIC.values(), "bra", "brx", "mma", "wgmma")
)
_WIDTHS = {
    **{"U8": "u8", "S8": "s8", "U16": "u16", "S16": "s16", "128": "v4.b32", "256": "v8.b32"},
    **dict.fromkeys(("64", "F64", "S64", "U64", "F32x2", "F16x4", "BF16x4"), "b64"),
    **dict.fromkeys(("F32x4", "F16x8", "BF16x8"), "v4.b32"),
}
_CALL_SEQUENCE = 200
_TERM = re.compile(r"(U?R(?:\d+|Z))((?:\.\w+)*)")


@dataclass(frozen=True)
class Term:
    """A register, or a pair that starts with it, times `scale`."""

    register: str
    is_pair: bool = False
    scale: int = 1


@dataclass(frozen=True)
class Sum:
    """An address or a value. A copy that fills with zeros has in its `low_bits` how many."""

    terms: tuple[Term, ...]
    offset: int | None
    bits: int
    low_bits: int = 0


@dataclass(frozen=True)
class Condition:
    """All of these predicates, each such as `P0` or `!P0`."""

    predicates: tuple[str, ...]


@dataclass(frozen=True)
class CopiedBytes:
    source: Sum
    condition: Condition


Source = Sum | Condition | CopiedBytes


class Skeleton:
    """`sources` says what each register of `module` stands for."""

    def __init__(self, lines: Sequence[Line], jump_tables: Mapping[int, Sequence[int]]) -> None:
        self.lines = lines
        self._names: dict[Source, str] = {}
        self._jump_tables = jump_tables
        self._targets: set[int] = set()
        used = len(lines)
        while used > 1 and (
            lines[used - 1].opcode == "NOP" or lines[used - 1].target == lines[used - 1].address
        ):
            used -= 1
        texts = [self._lift(line) for line in lines[:used]]
        called = (line.target for line in lines if line.mnemonic.startswith("CALL.REL"))
        callees = {address for address in called if address} - self._targets

        self.sources = {name: source for source, name in self._names.items()}
        declarations = " ".join(
            f".reg .{_type(each)} {name};" for name, each in self.sources.items()
        )
        for index, line in enumerate(lines[:used]):
            start = f"L{line.address}: " * (line.address in self._targets)
            if line.address in callees:
                start = f"}} .func function_at_{line.address:#x}() {{ {declarations} {start}"
            texts[index] = start + texts[index]
        header = f".version 8.0 .target sm_80 .address_size 64 .entry kernel() {{ {declarations} "
        self.module: Module = parse(header + "\n".join(texts) + f" L{used * INSTRUCTION_BYTES}: }}")

    def _lift(self, line: Line) -> str:
        predicates = [line.guard] if line.guard else []
        is_jump = line.opcode in ("BRA", "BRX", "EXIT", "RET")
        predicates += [each for each in line.operands if is_jump and re.fullmatch(r"!?U?P\w", each)]
        if line.guard == "!PT" or line.mnemonic.startswith(("BRA.DIV", "BRA.CONV")):
            # The second kind leads to a slow form of a warp-wide instruction, and back.
            return "other;"
        text = self._instruction(line)
        return (
            f"@{self._name(Condition(tuple(predicates)))} {text};"
            if predicates and text != "other"
            else f"{text};"
        )

    def _instruction(self, line: Line) -> str:
        opcode, modifiers = line.opcode, line.modifiers
        if opcode in _ACCESSES:
            return self._access(line)
        if opcode == "LDGSTS":
            return self._copy(line)
        if line.mnemonic.startswith("CALL.REL") and line.arguments.startswith(("R", "UR")):
            raise InstrumentError("It calls through a function pointer. Inline the call.")
        if opcode == "CALL" and line.target and not self._returns_to(line):
            opcode = "BRA"
        if opcode in ("BRA", "BRX"):
            targets = [line.target] if opcode == "BRA" else self._jump_tables.get(line.address, ())
            if not targets or None in targets:
                raise InstrumentError(
                    f"The targets of its {line.text} are unknown. Build it with PTX."
                )
            self._targets.update(each or 0 for each in targets)
            labels = ", ".join(f"L{each}" for each in targets)
            table = f"T{line.address}"
            return (
                f"bra {labels}"
                if opcode == "BRA"
                else f"{table}: .branchtargets {labels}; brx.idx 0, {table}"
            )
        if opcode.endswith("MMA") and not opcode.startswith("U"):
            return _multiply(line)
        return _BY_MNEMONIC.get(".".join([opcode, *modifiers[:1]])) or _BY_MNEMONIC.get(
            opcode, "other"
        )

    def _returns_to(self, call: Line) -> bool:
        """A true call follows the move of its return address. ptxas also uses it as a far jump."""
        index, back = call.address // INSTRUCTION_BYTES, hex(call.address + INSTRUCTION_BYTES)
        earlier = self.lines[max(0, index - _CALL_SEQUENCE) : index]
        return any("MOV" in each.mnemonic and back in each.operands for each in earlier)

    def _access(self, line: Line) -> str:
        name, operands = (
            _ACCESSES[line.opcode],
            [each for each in line.operands if each[0] not in "P!"],
        )
        at = next(index for index, each in enumerate(operands) if each.endswith("]"))
        address = self._name(
            _address(operands[at], 32 if "shared" in name or "local" in name else 64)
        )
        width = next((_WIDTHS[each] for each in line.modifiers if each in _WIDTHS), "b32")
        name += ".volatile" * (line.opcode in ("LD", "LDG") and "STRONG" in line.modifiers)
        if "matrix" in name:
            width = f"x{line.modifiers[-1] if line.modifiers[-1] in '24' else 1}.b16"
        before, after = (
            [self._value(each, width) for each in part]
            for part in (operands[:at][-1:], operands[at + 1 :][:1])
        )
        return f"{name}.{width} {', '.join([*before, f'[{address}]', *after])}"

    def _copy(self, line: Line) -> str:
        nbytes = 16 if "128" in line.modifiers else 8 if "64" in line.modifiers else 4
        shared, source, *predicates = line.operands
        read, condition = (
            _address(source, 64, (nbytes - 1) * ("ZFILL" in line.modifiers)),
            Condition(tuple(predicates)),
        )
        size = f", !{self._name(condition)}" if predicates else ""
        if read.low_bits:
            size = f", {self._name(CopiedBytes(read, condition))}"
        addresses = f"[{self._name(_address(shared, 32))}], [{self._name(read)}]"
        level = "cg" if "BYPASS" in line.modifiers else "ca"
        return f"cp.async.{level}.shared.global {addresses}, {nbytes}{size}"

    def _value(self, operand: str, width: str) -> str:
        match = _TERM.fullmatch(operand)
        term = Term(match[1] if match else "RZ", width == "b64")
        return self._name(Sum((term,), None, 64 if term.is_pair else 32))

    def _name(self, source: Source) -> str:
        return self._names.setdefault(source, f"v{len(self._names)}_")


def _address(operand: str, bits: int, low_bits: int = 0) -> Sum:
    terms, offset = [], 0
    for part in operand[operand.rindex("[") + 1 : -1].split("+"):
        if match := _TERM.fullmatch(part):
            suffixes = match[2].split(".")
            scale = next((int(each[1:]) for each in suffixes if each.startswith("X")), 1)
            terms.append(Term(match[1], bits == 64 and "U32" not in suffixes, scale))
        elif re.fullmatch(r"-?0x[0-9a-f]+", part):
            offset += int(part, 16)
        else:
            raise InstrumentError(
                f"Its address {operand} has a form that is not known. Please report it."
            )
    return Sum(tuple(terms), offset, bits, low_bits)


def _multiply(line: Line) -> str:
    shape = next((each for each in line.modifiers if each[0].isdigit()), "")
    match = re.fullmatch(r"(\d+)x(\d+)x(\d+)|(16|8)(16|8)(\d+)", shape)
    if not match:
        raise InstrumentError(f"The shape of its {line.mnemonic} is not known. Please report it.")
    m, n, k = filter(None, match.groups())
    return f"{'wgmma.mma_async' if 'GMMA' in line.opcode else 'mma'}.sync.aligned.m{m}n{n}k{k}"


def _type(source: Source) -> str:
    return (
        "pred"
        if isinstance(source, Condition)
        else f"b{source.bits}"
        if isinstance(source, Sum)
        else "b32"
    )
