"""Foresee the addresses of accesses in machine code, from the low words of its integers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.engine.ptx import imagining
from neutrino_lab.engine.ptx.imagining import OPERATIONS, Samples, narrowed
from neutrino_lab.engine.sass.disassembly import INSTRUCTION_BYTES, Line
from neutrino_lab.engine.sass.lifting import Sum
from neutrino_lab.engine.sass.usage import FILES, LOADS, REGISTER, bit, members
from neutrino_lab.probes.passes import Forecast

_OPERAND = re.compile(r"([-~!]?)\|?(U?[RP](?:\d+|Z|T)|c\[.*\]|SR_[\w.]+|-?0x[0-9a-f]+)?")
_SPECIALS = {"SR_LANEID": "%laneid", "c[0x0][0x0]": "%ntid.x", "c[0x0][RZ]": "%ntid.x"}
_SPECIALS |= {f"SR_{n}.{a}": f"%{n}.{a}".lower() for n in ("TID", "CTAID") for a in "XYZ"}
#: What lies further back than this is taken to be a parameter.
_DEPTH = 150


@dataclass(eq=False)
class _Value:
    """The first result of a line, worked out when it is needed."""

    line: Line
    inputs: dict[int, "_Value"]
    is_first: bool
    samples: Samples | None = None
    is_data: bool = False


class Forecasts:
    """It follows the code, and goes into each block by its first way in."""

    def __init__(self, lines: Sequence[Line], row_lanes: int) -> None:
        self._row_lanes, self._lines = row_lanes, lines
        self._inputs: dict[int, dict[int, _Value]] = {}
        values: dict[int, _Value] = {}
        entered: dict[int, dict[int, _Value]] = {}
        jumps = [[(x.target or 0) // INSTRUCTION_BYTES] * (x.opcode == "BRA") for x in lines]
        for index in imagining.walk(jumps):
            line = lines[index]
            values = entered.pop(line.address, values)
            usage = line.usage
            read = (
                members(usage.reads | usage.sets * bool(line.guard))
                if usage.sets or usage.is_late or line.guard
                else ()
            )
            inputs = self._inputs[index] = {n: values[n] for n in read if n in values}
            first = _bit_of(line.operands[0]) if usage.sets else None
            values.update((n, _Value(line, inputs, n == first)) for n in members(usage.sets))
            if line.opcode == "BRA" and (line.target or 0) > line.address:
                entered.setdefault(line.target or 0, dict(values))

    def address(self, index: int, address: Sum) -> Forecast | None:
        """None where its lanes are likely to be evenly spaced, by a stride that is not known."""
        inputs = self._inputs[index]
        terms = (x.scale * self._read(x.register, inputs, 0) for x in address.terms)
        forecast = Forecast(sum(terms, imagining.constant(0)))
        if rows := forecast.rows:
            # Made-up divisors and strides can make lanes seem to agree.
            return forecast if rows[0] > 1 and imagining.varies(forecast.samples) else None
        is_data = any(
            x.is_data
            for n, x in inputs.items()
            if n in [_bit_of(t.register) for t in address.terms]
        )
        return forecast if is_data or forecast.is_linear else None

    def splits(self, index: int) -> bool:
        """Whether the lanes disagree on the guard of this line."""
        guard = self._lines[index].guard
        return bool(guard) and imagining.varies(self._read(guard, self._inputs[index], 0) & 1)

    def _read(self, operand: str, inputs: dict[int, _Value], depth: int) -> Samples:
        prefix, name = _OPERAND.match(operand).groups("")  # type: ignore[union-attr]
        if name.startswith("0x") or name[-2:] in ("RZ", "PT"):
            value = imagining.constant(int(name, 16) if name[0] == "0" else name[-1] == "T")
        elif (known := inputs.get(_bit_of(name))) and depth < _DEPTH:
            value = self._samples(known, depth + 1)
        else:
            value = imagining.special(_SPECIALS.get(name, operand), self._row_lanes)
        return {"-": -value, "~": ~value, "!": ~value & 1}.get(prefix, value)

    def _samples(self, value: _Value, depth: int) -> Samples:
        if value.samples is None:
            line, inputs = value.line, value.inputs
            operands = line.operands[1:]
            while operands and re.fullmatch(r"U?P\w", operands[0]):
                operands = operands[1:]
            if "HI" in line.modifiers and "IMAD" in line.opcode:
                # Its addend is a pair.
                operands = [
                    *operands,
                    REGISTER.sub(lambda x: f"{x[1]}{int(x[2]) + 1}", operands[-1]),
                ]
            sources = [self._read(each, inputs, depth) for each in operands]
            result = _compute(line, sources) if value.is_first else None
            if result is None:
                known = [self._samples(x, depth + 1) for x in inputs.values() if depth < _DEPTH]
                result = imagining.unknown(line.text, *known)
            if line.guard and value.is_first:
                holds = self._read(line.guard, inputs, depth) & 1
                is_new = holds | (_bit_of(line.operands[0]) not in inputs) | (line.opcode in LOADS)
                result = np.where(is_new, result, self._read(line.operands[0], inputs, depth))
            value.samples = narrowed(result, signed=True)
            is_loaded = line.opcode in LOADS and imagining.varies(value.samples)
            value.is_data = is_loaded or any(each.is_data for each in inputs.values())
        return value.samples


def _bit_of(operand: str) -> int:
    found = REGISTER.search(operand) if "[" not in operand else None
    return bit(*found.groups()).bit_length() - 1 if found else FILES["UP"] + 8


def _compute(line: Line, sources: list[Samples]) -> Samples | None:
    opcode, modifiers = line.opcode.removeprefix("U"), line.modifiers
    if "X" in modifiers or "EX" in modifiers:
        return imagining.constant(0)
    if "U32" in modifiers:
        sources = [narrowed(each, signed=False) for each in sources]
    if opcode == "ISETP" and (test := OPERATIONS.get(modifiers[0].lower())):
        return OPERATIONS["or" if "OR" in modifiers else "and"](1 * test(*sources[:2]), sources[2])
    forms = ([opcode, *modifiers[:1], *modifiers[1:][-1:]], [opcode, *modifiers[:1]], [opcode])
    found = (_RESULTS[name] for name in map(".".join, forms) if name in _RESULTS)
    with np.errstate(all="ignore"):
        return operation(*sources, *[0] * 4) if (operation := next(found, None)) else None


def _logic(a: Samples, b: Samples, c: Samples, table: Samples, *_: object) -> Samples:
    rows = (n for n in range(8) if table[0, 0] >> n & 1)
    terms = ((a if n & 4 else ~a) & (b if n & 2 else ~b) & (c if n & 1 else ~c) for n in rows)
    return sum(terms, 0 * a)


def _joined(low: Samples, high: Samples) -> Samples:
    return high << 32 | narrowed(low, signed=False)


def _floats(bits: Samples) -> NDArray[np.float32]:
    return bits.astype(np.int32).view(np.float32)


def _bits(floats: NDArray[Any]) -> Samples:
    return floats.astype(np.float32).view(np.int32).astype(np.int64)


_RESULTS: dict[str, Callable[..., Samples]] = {
    **dict.fromkeys(("MOV", "S2R", "S2UR", "R2UR", "LDC", "LDCU"), lambda a, *_: a),
    **dict.fromkeys(("IADD", "VIADD"), lambda a, b, *_: a + b),
    **dict.fromkeys(
        ("IMNMX", "VIMNMX"), lambda a, b, p, *_: np.where(p, np.minimum(a, b), np.maximum(a, b))
    ),
    "IADD3": lambda a, b, c, *_: a + b + c,
    "IMAD": lambda a, b, c, *_: a * b + c,
    "IMAD.HI": lambda a, b, c, high, *_: (a * b >> 32) + high,
    "IABS": lambda a, *_: abs(a),
    "LEA": lambda a, b, count, *_: (a << count) + b,
    "LEA.HI": lambda a, b, c, count, *_: (_joined(a, c) >> 32 - count) + b,
    "LEA.HI.SX32": lambda a, b, count, *_: (a >> 32 - count) + b,
    "LOP3": _logic,
    "SGXT": lambda a, bits, *_: a & (1 << bits) - 1,
    "SEL": lambda a, b, p, *_: np.where(p, a, b),
    "SHF.L": lambda a, count, *_: a << count,
    "SHF.R": lambda a, count, c, *_: _joined(a, c) >> count,
    "SHF.R.HI": lambda a, count, c, *_: c >> count,
    # Integers are divided by way of a reciprocal.
    "I2F": lambda a, *_: _bits(a),
    "MUFU.RCP": lambda a, *_: _bits(1 / _floats(a)),
    "F2I": lambda a, *_: _floats(a).astype(np.int64),
}
