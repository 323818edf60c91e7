"""Emit IR, folding what is known at compile time."""

import itertools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from neutrino_lab.probes.ir import FALSE, TRUE, Const, Node, Op, Rarely, Reg, Save, Value, wrap
from neutrino_lab.probes.schema import Type

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_FOLDS: dict[str, Callable[[int, int], int]] = {
    **{name: getattr(operator, name) for name in (*COMPARISONS, "add", "sub", "mul", "xor")},
    **{"and": operator.and_, "or": operator.or_, "min": min, "max": max},
    "shl": lambda value, count: value << min(count, 64),
    "shr": operator.rshift,
}
_ZERO_IS_NEUTRAL = ("add", "sub", "or", "xor", "shl", "shr")


class Builder:
    """Appends to `nodes`. A plain `int` operand takes the type of the other operand."""

    def __init__(self, prefix: str = "t", *, can_match: bool = False) -> None:
        """A target that `can_match` compares a value across the lanes in one instruction."""
        self.can_match = can_match
        self.nodes: list[Node] = []
        self._names = (f"{prefix}{number}" for number in itertools.count())

    def take(self) -> list[Node]:
        nodes, self.nodes = self.nodes, []
        return nodes

    def hook_body(self) -> tuple[Op | Save, ...]:
        return tuple(node for node in self.take() if not isinstance(node, Rarely))

    def op(self, name: str, result: Type, *args: Value, guard: Value = TRUE, text: str = "") -> Reg:
        reg = Reg(next(self._names), result)
        self.nodes.append(Op(name, reg, args, guard, text))
        return reg

    def site_constant(self, value: int) -> Reg:
        """A number that differs from site to site. Unfolded, it lets a route share their code."""
        return self.op("constant", Type.U32, u32(value))

    def effect(self, name: str, *args: Value, guard: Value = TRUE) -> None:
        if guard != FALSE:
            self.nodes.append(Op(name, None, args, guard))

    def assign(self, state: Reg, value: Value | int, guard: Value = TRUE) -> None:
        self.nodes.append(Op("mov", state, (self.select(guard, value, state),)))

    def binary(self, name: str, left: Value, right: Value | int) -> Value:
        right = _typed(right, Type.U32 if name in ("shl", "shr") else left.type)
        result = Type.PRED if name in COMPARISONS else left.type
        if isinstance(right, Const) and isinstance(right.value, int):
            if isinstance(left, Const) and name in _FOLDS:
                return wrap(_FOLDS[name](int(left.value), right.value), result)
            if right.value == (0 if name in _ZERO_IS_NEUTRAL else 1 if name == "mul" else None):
                return left
        if name in ("add", "or") and left == Const(0, left.type) and not left.type.is_float:
            return right
        return self.op(name, result, left, right)

    def add(self, first: Value, *others: Value | int) -> Value:
        for other in others:
            first = self.binary("add", first, other)
        return first

    def both(self, *conditions: Value) -> Value:
        if FALSE in conditions:
            return FALSE
        result, *others = [c for c in dict.fromkeys(conditions) if c != TRUE] or [TRUE]
        for other in others:
            result = self.op("and", Type.PRED, result, other)
        return result

    def either(self, first: Value, second: Value) -> Value:
        return TRUE if TRUE in (first, second) else self.binary("or", first, second)

    def negate(self, condition: Value) -> Value:
        if isinstance(condition, Const):
            return FALSE if condition.value else TRUE
        return self.op("not", Type.PRED, condition)

    def select(self, condition: Value, chosen: Value | int, otherwise: Value | int) -> Value:
        kinds = [value.type for value in (chosen, otherwise) if not isinstance(value, int)]
        kind = kinds[0] if kinds else Type.U32
        chosen, otherwise = _typed(chosen, kind), _typed(otherwise, kind)
        if isinstance(condition, Const) or chosen == otherwise:
            return otherwise if condition == FALSE else chosen
        if kind is Type.PRED:
            return self.either(
                self.both(condition, chosen), self.both(self.negate(condition), otherwise)
            )
        return self.op("select", kind, chosen, otherwise, condition)

    def cast(self, value: Value, to: Type) -> Value:
        """Convert by value: integers wrap, and floats go toward zero and saturate."""
        if value.type is to:
            return value
        if to is Type.PRED:
            return self.binary("ne", value, 0)
        if value.type is Type.PRED:
            return self.select(value, wrap(1, to), 0)
        if isinstance(value, Const) and not value.type.is_float:
            return wrap(value.value, to)
        return self.op("cast", to, value)

    def reinterpret(self, value: Value, to: Type) -> Value:
        """Keep the bits: the low ones if `to` is narrower, and extended as `value`'s type is."""
        if value.type is to:
            return value
        if value.type.is_float:
            value = self.op("bitcast", Type(f"u{value.type.bits}"), value)
        if to.is_float:
            return self.op("bitcast", to, self.cast(value, Type(f"u{to.bits}")))
        return self.cast(value, to)

    def words(self, value: Value) -> list[Value]:
        """The bits of a value as 32-bit words, lowest first."""
        if value.type.is_float:
            value = self.reinterpret(value, Type(f"u{value.type.bits}"))
        low = self.cast(value, Type.U32)
        if value.type.bits < 64:
            return [low]
        return [low, self.cast(self.binary("shr", value, 32), Type.U32)]

    def offset(self, address: Value, count: Value, stride: int) -> Value:
        """`address + count * stride`, for a 32-bit `count`."""
        if isinstance(count, Const):
            return self.add(address, int(count.value) * stride)
        return self.op("offset", Type.U64, address, count, Const(stride, Type.U32))

    @contextmanager
    def rarely(self, condition: Value) -> Iterator[None]:
        """Branch around what is emitted within, unless `condition`."""
        outer = self.take()
        yield
        inner = self.nodes if condition == TRUE else [Rarely(condition, tuple(self.nodes))]
        self.nodes = [*outer, *inner]

    @contextmanager
    def repeated(self) -> Iterator[Callable[[Value], None]]:
        """What is emitted within runs again if the condition given to the function holds."""
        outer, again = self.take(), list[Value]()
        yield again.append
        self.nodes = [*outer, Rarely(TRUE, tuple(self.nodes), *again)]


def u32(value: int) -> Const:
    return wrap(value, Type.U32)


def _typed(value: Value | int, to: Type) -> Value:
    return wrap(value, to) if isinstance(value, int) else value
