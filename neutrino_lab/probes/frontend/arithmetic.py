"""Python's arithmetic on machine types.

An integer operation gives Python's result, wrapped to u64 if an operand is u64 and to s64 if none
is. It stays in 32 bits only where the result is sure to fit.
"""

from neutrino_lab.probes.builder import Builder
from neutrino_lab.probes.ir import FALSE, TRUE, Const, Value, wrap
from neutrino_lab.probes.schema import Type
from neutrino_lab.probes.source import Refusal

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def literal(value: int | float) -> Const:
    if isinstance(value, bool):
        return TRUE if value else FALSE
    if isinstance(value, float):
        return Const(value, Type.F64)
    for kind in (Type.U32, Type.S64, Type.U64):
        if wrap(value, kind).value == value:
            return Const(value, kind)
    raise too_large()


def too_large() -> Refusal:
    return Refusal("This number needs more than 64 bits.", "Use a smaller one, or a float.")


def common_type(*values: Value) -> Type:
    first, *others = types = {_numeric(value.type) for value in values}
    if not others:
        return first
    if any(kind.is_float for kind in types):
        return Type.F64
    return Type.U64 if Type.U64 in types else Type.S64


class Arithmetic:
    def __init__(self, emit: Builder) -> None:
        self._emit = emit

    def number(self, value: Value) -> Value:
        return self._emit.cast(value, _numeric(value.type))

    def convert(self, value: Value, to: Type) -> Value:
        emit = self._emit
        converted = emit.cast(value, to)
        if value.type.is_float and not to.is_float and to is not Type.PRED:
            # What a GPU makes of NaN depends on the two types.
            return emit.select(emit.binary("eq", value, value), converted, 0)
        return converted

    def binary(self, name: str, left: Value, right: Value) -> Value:
        """`name` is an operation of the IR, or `floordiv`."""
        kind = common_type(left, right)
        if name not in ("add", "sub", "mul", "div"):
            require_integers(left, right)
        if name in ("shl", "shr"):
            return self._shift(name, left, right)
        if name in ("div", "floordiv", "rem") and not kind.is_float:
            return self._divide(left, right, wants_remainder=name == "rem")
        kind = kind if name in ("and", "or", "xor") else _widened(kind)
        left, right = self._emit.cast(left, kind), self._emit.cast(right, kind)
        result = self._emit.binary(name, left, right)
        return self._unless_zero(right, result) if name == "div" else result

    def negative(self, value: Value) -> Value:
        if value.type.is_float:
            if isinstance(value, Const):
                return Const(-value.value, value.type)
            return self._emit.op("neg", value.type, value)
        return self._emit.binary("sub", wrap(0, Type.S64), self._emit.cast(value, Type.S64))

    def inverted(self, value: Value) -> Value:
        require_integers(value)
        return self._emit.binary("xor", self._emit.cast(value, _widened(value.type)), -1)

    def absolute(self, value: Value) -> Value:
        if value.type.is_float:
            return self._emit.op("abs", value.type, value)
        if not value.type.is_signed:
            return self.number(value)
        wide = self._emit.cast(value, Type.S64)
        return self._emit.select(self._is_negative(wide), self.negative(wide), wide)

    def compare(self, name: str, left: Value, right: Value) -> Value:
        emit, kind = self._emit, common_type(left, right)
        if kind is Type.U64 and right.type.is_signed:
            name, left, right = _MIRRORED[name], right, left
        outcome = emit.binary(name, emit.cast(left, kind), emit.cast(right, kind))
        if kind is not Type.U64:
            return outcome
        is_below = self._is_negative(left)
        if name in ("lt", "le", "ne"):
            return emit.either(outcome, is_below)
        return emit.both(outcome, emit.negate(is_below))

    def extreme(self, name: str, left: Value, right: Value) -> Value:
        """`min` or `max`."""
        emit, kind = self._emit, common_type(left, right)
        if kind is Type.U64 and (left.type.is_signed or right.type.is_signed):
            keeps_left = self.compare("lt" if name == "min" else "gt", left, right)
            kind = Type.S64 if name == "min" else kind
            return emit.select(keeps_left, emit.cast(left, kind), emit.cast(right, kind))
        return emit.binary(name, emit.cast(left, kind), emit.cast(right, kind))

    def choose(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        kind = chosen.type if chosen.type is otherwise.type else common_type(chosen, otherwise)
        emit = self._emit
        return emit.select(condition, emit.cast(chosen, kind), emit.cast(otherwise, kind))

    def _shift(self, name: str, value: Value, count: Value) -> Value:
        emit = self._emit
        kind = _widened(value.type) if name == "shl" else _numeric(value.type)
        if count.type.bits == 64:
            count = emit.binary("min", emit.cast(count, Type.U64), 64)
        return emit.binary(name, emit.cast(value, kind), emit.cast(count, Type.U32))

    def _divide(self, left: Value, right: Value, wants_remainder: bool) -> Value:
        """Divide the magnitudes, which is right for any mix of signedness, and then round down."""
        emit, kind = self._emit, common_type(left, right)
        kind = kind if kind is Type.U32 else _widened(kind)
        unsigned = Type(f"u{kind.bits}")
        dividend, divisor = (emit.cast(self.absolute(each), unsigned) for each in (left, right))
        # Never zero, as the assembler is free to make anything of that.
        nonzero = emit.binary("max", divisor, 1)
        quotient = emit.binary("div", dividend, nonzero)
        signs_differ = emit.binary("xor", self._is_negative(left), self._is_negative(right))
        if signs_differ != FALSE:
            is_inexact = emit.cast(emit.binary("rem", dividend, nonzero), Type.PRED)
            rounded_up = emit.add(quotient, emit.cast(is_inexact, unsigned))
            below_zero = emit.binary("sub", wrap(0, unsigned), rounded_up)
            quotient = emit.select(signs_differ, below_zero, quotient)
        result = emit.cast(quotient, kind)
        if wants_remainder:
            product = emit.binary("mul", result, emit.cast(right, kind))
            result = emit.binary("sub", emit.cast(left, kind), product)
        return self._unless_zero(divisor, result)

    def _unless_zero(self, divisor: Value, result: Value) -> Value:
        return self._emit.select(self._emit.cast(divisor, Type.PRED), result, 0)

    def _is_negative(self, value: Value) -> Value:
        return self._emit.binary("lt", value, 0) if value.type.is_signed else FALSE


def require_integers(*values: Value) -> None:
    if any(value.type.is_float for value in values):
        raise Refusal(
            "This works on integers, and not on floats.",
            "Convert the value with nl.s64(x), or take its bits with nl.as_u32(x) or nl.as_u64(x).",
        )


def _numeric(kind: Type) -> Type:
    return Type.U32 if kind is Type.PRED else kind


def _widened(kind: Type) -> Type:
    return kind if kind.is_float or kind is Type.U64 else Type.S64
