"""Correctly rounded arithmetic that NumPy lacks: fused multiply-add and directed rounding."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from neutrino_lab.engine.cpu.rounding import redirect, sum_to_odd, two_sum
from neutrino_lab.engine.cpu.values import Array, Elementwise

_EXACT: dict[str, Callable[..., Fraction]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "fma": lambda a, b, c: a * b + c,
    "div": lambda a, b: a / b,
    "rcp": lambda a: 1 / a,
}
_NEAREST: dict[str, Elementwise] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "fma": lambda a, b, c: _fused_double(a, b, c),
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
}
# The operations that add, with the two terms of their sum.
_TERMS: dict[str, Callable[..., tuple[Array, Array]]] = {
    "add": lambda a, b: (a, b),
    "sub": lambda a, b: (a, -b),
    "fma": lambda a, b, c: (a * b, c),
}
_BELOW_FLOAT32_TIES = (1 << 28) - 1
_SPLITTER = 2.0**27 + 1
_SAFE_EXPONENT = 400


def operation(name: str, ptx_type: str, mode: str) -> Elementwise:
    """A function whose result, once encoded as `ptx_type` by `mode`, is correctly rounded."""
    if mode == "rn" and name == "fma" and ptx_type != "f64":
        return _fused_narrow
    if mode == "rn" and ptx_type in ("f32", "f64"):
        return _NEAREST[name]

    def compute(*operands: Array) -> Array:
        operands = tuple(operand.astype(np.float64) for operand in operands)
        if ptx_type == "f64":
            result = _directed_double(name, mode, operands)
        elif name in _TERMS:
            result = sum_to_odd(*_TERMS[name](*operands))
        else:
            # With twice the precision, a product is exact and a quotient or root is close enough.
            result = _NEAREST[name](*operands)
        if mode != "rm" or name not in _TERMS:
            return result
        # Terms that cancel give -0 when rounding down.
        first, second = _TERMS[name](*operands)
        return np.where((result == 0) & (first == -second), -(-first - second), result)

    return compute


def _fused_narrow(a: Array, b: Array, c: Array) -> Array:
    product = np.multiply(a, b, dtype=np.float64)
    total: Array = product + c
    # Rounding twice can only go wrong where the first rounding lands on a tie.
    if (total.view(np.int64) & _BELOW_FLOAT32_TIES).all():
        return total
    return sum_to_odd(product, c.astype(np.float64))


def _fused_double(a: Array, b: Array, c: Array) -> Array:
    """Boldo and Melquiond's emulation, which holds while nothing overflows or underflows."""
    a, b, c = np.broadcast_arrays(a, b, c)
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_error = (a_high * b_high - product + a_high * b_low + a_low * b_high) + a_low * b_low
    total, total_error = two_sum(c, product)
    correction = sum_to_odd(total_error, product_error)
    result = np.where(np.abs(correction) > 0, total + correction, total)

    has_finite_factors = np.isfinite(a) & np.isfinite(b)
    result = np.where(has_finite_factors & np.isinf(c), c, result)
    exponent = np.maximum.reduce([np.abs(np.frexp(value)[1]) for value in (a, b, c)])
    is_extreme = (exponent > _SAFE_EXPONENT) & has_finite_factors & np.isfinite(c)
    for lane in np.flatnonzero(is_extreme & (a != 0) & (b != 0)):
        result[lane] = _to_float(Fraction(a[lane]) * Fraction(b[lane]) + Fraction(c[lane]))
    return result


def _halves(value: Array) -> tuple[Array, Array]:
    scaled = value * _SPLITTER
    high = scaled - (scaled - value)
    return high, value - high


def _to_float(exact: Fraction) -> float:
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _directed_double(name: str, mode: str, operands: tuple[Array, ...]) -> Array:
    nearest = _NEAREST[name](*operands)
    if name in ("add", "sub"):
        first, second = _TERMS[name](*operands)
        overflowed = np.isinf(nearest) & np.isfinite(first) & np.isfinite(second)
        return redirect(nearest, np.where(overflowed, -nearest, two_sum(first, second)[1]), mode)
    lanes = zip(*(value.tolist() for value in np.broadcast_arrays(nearest, *operands)), strict=True)
    return redirect(nearest, np.array([_error_sign(name, *lane) for lane in lanes]), mode)


def _error_sign(name: str, nearest: float, *operands: float) -> float:
    if math.isnan(nearest) or not all(map(math.isfinite, operands)):
        return 0
    if math.isinf(nearest):
        return 0 if name in ("div", "rcp") and operands[-1] == 0 else -nearest
    if name == "sqrt":
        error = Fraction(operands[0]) - Fraction(nearest) ** 2
    else:
        error = _EXACT[name](*map(Fraction, operands)) - Fraction(nearest)
    return (error > 0) - (error < 0)
