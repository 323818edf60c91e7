"""Integers that are spelt as a formula, such as `2**20` and `(1 << 64) - 1`, which never wrap."""

import ast
import operator
from collections.abc import Callable

from neutrino_lab.probes.frontend.arithmetic import too_large

#: Enough for any step towards a 64-bit result, and little enough to compute at once.
_MOST_BITS = 256
_OPERATORS: dict[type[ast.AST], Callable[[int, int], int]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.LShift: operator.lshift, ast.Pow: operator.pow},
}


def exact_integer(node: ast.expr) -> int | None:
    match node:
        case ast.Constant(value) if type(value) is int:
            return value
        case ast.UnaryOp(ast.USub(), operand):
            magnitude = exact_integer(operand)
            return None if magnitude is None else -magnitude
        case ast.BinOp(left, symbol, right) if type(symbol) in _OPERATORS:
            first, second = exact_integer(left), exact_integer(right)
            is_power = isinstance(symbol, ast.LShift | ast.Pow)
            if first is None or second is None or (is_power and second < 0):
                return None
            if first.bit_length() > _MOST_BITS or (is_power and second > _MOST_BITS):
                raise too_large()
            return _OPERATORS[type(symbol)](first, second)
    return None
