"""Express the PTX instructions of TOML probes in the IR, where they have a plain meaning."""

from collections.abc import Sequence

from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes.builder import COMPARISONS, Builder
from neutrino_lab.probes.ir import Value
from neutrino_lab.probes.safe_ptx import PTX_TYPES
from neutrino_lab.probes.schema import Type

_BINARY = {"add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "xor", "shl", "shr"}
_UNARY = {"not": "not", "neg": "neg", "abs": "abs", "popc": "popcount"}
_RELATIONS = {name: name for name in COMPARISONS} | {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


def translate(emit: Builder, text: str, kind: Type, args: Sequence[Value]) -> Value:
    mnemonic, _, operands = text.partition(" ")
    opcode, *modifiers = mnemonic.split(".")
    options = [each for each in modifiers if each not in PTX_TYPES]
    match opcode, options, args:
        case "mul" | "mad", ["lo" | "wide"], [left, right, *addend]:
            product = emit.binary("mul", emit.cast(left, kind), emit.cast(right, kind))
            return emit.add(product, *addend)
        case _, [] | ["rn"], [left, right] if opcode in _BINARY:
            return emit.binary(opcode, left, right)
        case _, [], [value] if opcode in _UNARY:
            return emit.op(_UNARY[opcode], kind, value)
        case "setp", ["ne"], [left, right] if left.type.is_float:
            # Unlike the IR's, this one is false for NaN.
            return emit.either(emit.binary("lt", left, right), emit.binary("gt", left, right))
        case "setp", [relation], [left, right] if relation in _RELATIONS:
            return emit.binary(_RELATIONS[relation], left, right)
        case "selp", [], [chosen, otherwise, condition]:
            return emit.select(condition, chosen, otherwise)
        case "cvt", [] | ["rn"], [value] if kind.is_float:
            return emit.cast(value, kind)
        case "cvt", ["rzi"], [value] if not kind.is_float:
            return emit.cast(value, kind)
    culprit = operands.rpartition(" ")[2] if "%" in operands else mnemonic
    raise InstrumentError(
        f"The probe's '{culprit}' has no counterpart on AMD GPUs. Write the probe in Python."
    )
