"""Random well-typed expressions, and their values by the rules of docs/probes.md.

Python does the arithmetic. This model only adds the wrapping, and shares no code with the compiler.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

INTEGERS = ("u32", "s32", "u64", "s64")
EDGES = [0, 1, 2, 3, 7, 31, 32, 63, 64, 1000, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63 - 1, 2**63]
FLOATS = [0.0, 0.5, -1.0, 0.1, 3.75, -1e-3, 1e10, -3e19, 1e300, math.inf, -math.inf, math.nan]
_RELATIONS = ("<", "<=", "==", "!=", ">", ">=")


def _or_zero(divide):
    return lambda a, b: divide(a, b) if b else 0


def _shift(shift):
    return lambda a, b: shift(a, b if 0 <= b < 64 else 64)


_ON_FLOATS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_ON_INTEGERS = {
    **_ON_FLOATS,
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor},
    **{"/": _or_zero(operator.floordiv), "//": _or_zero(operator.floordiv)},
    **{"%": _or_zero(operator.mod), "<<": _shift(operator.lshift), ">>": _shift(operator.rshift)},
}
_ON_FLOATS["/"] = _or_zero(operator.truediv)


class Expression(NamedTuple):
    text: str
    type: str
    #: From the values of the variables.
    value: Callable[[dict], int | float]


def convert(value, kind):
    if kind[0] == "f":
        with np.errstate(over="ignore"):
            # Straight from the integer, as rounding twice can differ.
            exact = np.array(value, np.uint64 if isinstance(value, int) and value >= 0 else None)
            return float(exact.astype(f"float{kind[1:]}"))
    span = 1 << int(kind[1:])
    low = -span // 2 if kind[0] == "s" else 0
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(min(max(value, low), low + span - 1))
    return (value - low) % span + low


def _typed(text, kind, function, *operands):
    def value(variables):
        return convert(function(*(each.value(variables) for each in operands)), kind)

    return Expression(f"({text})", kind, value)


def _wrapping(operand):
    """A formula of literals alone is exact, and is refused if it does not fit."""
    is_literal = operand.text.strip("(-)").isdigit()
    return operand._replace(text=f"nl.{operand.type}{operand.text}") if is_literal else operand


def _wide(*operands):
    return "u64" if any(each.type == "u64" for each in operands) else "s64"


def _float_type(*operands):
    return "f32" if all(each.type == "f32" for each in operands) else "f64"


class Generator:
    """`variables` gives the type of each name."""

    def __init__(self, random, variables):
        self._random, self._variables = random, variables

    def integer(self, depth):
        pick = self._random.choice
        if depth == 0:
            return pick([self._variable, self._variable, self._literal])(INTEGERS)
        makers = [self._arithmetic] * 4 + [self._unary, self._extreme, self._logic, self._cast]
        return pick([*makers, self._comparison])(depth - 1)

    def real(self, depth):
        pick = self._random.choice
        if depth == 0:
            number = pick(FLOATS[:9])
            return pick(
                [self._variable(("f32", "f64"))] * 3 + [_typed(number, "f64", lambda: number)]
            )
        a, b = self.real(depth - 1), pick([self.real, self.real, self.integer])(depth - 1)
        symbol, kind = pick([*_ON_FLOATS, "-x", "abs", "f32", "f64"]), _float_type(a, b)
        if symbol == "-x":
            return _typed(f"-{a.text}", a.type, operator.neg, a)
        if symbol == "abs":
            return _typed(f"abs({a.text})", a.type, abs, a)
        if symbol[0] == "f":
            return _typed(f"nl.{symbol}({b.text})", symbol, lambda x: x, b)
        return _typed(f"{a.text} {symbol} {b.text}", kind, _ON_FLOATS[symbol], a, b)

    def _variable(self, kinds):
        name = self._random.choice([n for n, kind in self._variables.items() if kind in kinds])
        return Expression(name, self._variables[name], operator.itemgetter(name))

    def _literal(self, _):
        number = self._random.choice([*EDGES, 2**64 - 1, -1, -7, -(2**31), -(2**63)])
        return _typed(number, "u64" if number >= 2**63 else "s64", lambda: number)

    def _arithmetic(self, depth):
        a, b, symbol = (
            self.integer(depth),
            self.integer(depth),
            self._random.choice([*_ON_INTEGERS]),
        )
        a = _wrapping(a)
        kind = _wide(a) if symbol in ("<<", ">>") else _wide(a, b)
        return _typed(f"{a.text} {symbol} {b.text}", kind, _ON_INTEGERS[symbol], a, b)

    def _unary(self, depth):
        a = _wrapping(self.integer(depth))
        return self._random.choice(
            [
                _typed(f"-{a.text}", "s64", operator.neg, a),
                _typed(f"~{a.text}", _wide(a), operator.invert, a),
                _typed(f"not {a.text}", "u32", operator.not_, a),
                _typed(f"abs({a.text})", _wide(a), abs, a),
                _typed(f"nl.popcount({a.text})", "u32", int.bit_count, a),
            ]
        )

    def _extreme(self, depth):
        """Variables and casts only, as min must know whether an operand can be negative."""
        a, b = self._cast(depth), self._variable(INTEGERS)
        least = "s64" if "s" in (a.type[0], b.type[0]) else _wide(a, b)
        function, kind = self._random.choice([(min, least), (max, _wide(a, b))])
        return _typed(f"{function.__name__}({a.text}, {b.text})", kind, function, a, b)

    def _logic(self, depth):
        a, b, c = (self.integer(depth) for _ in range(3))
        form = self._random.choice(["{0} and {1}", "{0} or {1}", "{0} if {2} else {1}"])
        function = eval(f"lambda a, b, c: {form.format(*'abc')}")
        return _typed(form.format(a.text, b.text, c.text), _wide(a, b), function, a, b, c)

    def _cast(self, depth):
        a, kind = (
            self._random.choice([self.integer, self.real])(depth),
            self._random.choice(INTEGERS),
        )
        return _typed(f"nl.{kind}({a.text})", kind, lambda x: x, a)

    def _comparison(self, depth):
        make = self._random.choice([self.integer, self.integer, self.real])
        operands = [make(depth) for _ in range(self._random.choice([2, 3]))]
        form = "{0}" + "".join(
            f" {self._random.choice(_RELATIONS)} {{{index}}}" for index in range(1, len(operands))
        )
        function = eval(f"lambda *x: {form.format('x[0]', 'x[1]', 'x[2]')}")
        return _typed(form.format(*(each.text for each in operands)), "u32", function, *operands)
