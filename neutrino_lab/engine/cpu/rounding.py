"""Floating-point formats, and correct rounding to them from float64."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from neutrino_lab.engine.cpu.values import Array, Elementwise


@dataclass(frozen=True)
class Format:
    """`precision` counts the hidden bit; the smallest normal number is 2**min_exponent."""

    precision: int
    min_exponent: int
    largest: float


FORMATS = {
    "f64": Format(53, -1022, float(np.finfo(np.float64).max)),
    "f32": Format(24, -126, (2 - 2**-23) * 2.0**127),
    "tf32": Format(11, -126, (2 - 2**-10) * 2.0**127),
    "bf16": Format(8, -126, (2 - 2**-7) * 2.0**127),
    "f16": Format(11, -14, 65504.0),
    "e5m2": Format(3, -14, 57344.0),
    "e4m3": Format(4, -6, 448.0),
}
FLOAT_TYPES = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f64")
TO_INTEGER: dict[str, Elementwise] = {
    "rn": np.rint,
    "rz": np.trunc,
    "rm": np.floor,
    "rp": np.ceil,
    "rna": lambda x: np.trunc(x + np.copysign(0.5, x)),
}
MODES = ("rn", "rz", "rm", "rp")


def numbers_of(value: Array, ptx_type: str) -> Array:
    """The numbers that a register value stands for, as float32 unless they are f64."""
    if ptx_type == "f16":
        return value.view(np.float16).astype(np.float32)
    if ptx_type == "bf16":
        return (value.astype(np.uint32) << 16).view(np.float32)
    if ptx_type == "tf32":
        return (value & 0xFFFFE000).view(np.float32)
    if ptx_type in ("e4m3", "e5m2"):
        return _byte_numbers(ptx_type)[value]
    return value


def encode(numbers: Array, ptx_type: str, mode: str = "rn") -> Array:
    """Round numbers once, to the register value of a type."""
    if ptx_type == "f64":
        return numbers.astype(np.float64, copy=False)
    if mode != "rn" or ptx_type not in ("f32", "f16"):
        numbers = _round(numbers.astype(np.float64), FORMATS[ptx_type], mode)
    if ptx_type == "f32":
        return numbers.astype(np.float32, copy=False)
    if ptx_type == "tf32":
        return numbers.astype(np.float32).view(np.uint32)
    if ptx_type == "f16":
        bits, nan = numbers.astype(np.float16).view(np.uint16), 0x7FFF
    elif ptx_type == "bf16":
        bits, nan = (numbers.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16), 0x7FFF
    else:
        magnitudes = np.searchsorted(_byte_numbers(ptx_type)[:128], np.abs(numbers))
        bits, nan = (magnitudes + 128 * np.signbit(numbers)).astype(np.uint8), 0x7F
    return np.where(np.isnan(numbers), nan, bits)


def flush_subnormals(numbers: Array, ptx_type: str) -> Array:
    is_subnormal = np.abs(numbers) < 2.0 ** FORMATS[ptx_type].min_exponent
    return np.where(is_subnormal, numbers * 0, numbers) if is_subnormal.any() else numbers


def saturate(numbers: Array) -> Array:
    """Clamp to [0, 1], with NaN going to 0."""
    return np.where(numbers > 0, np.minimum(numbers, 1), 0)


def rectify(numbers: Array) -> Array:
    return np.where(numbers <= 0, 0, numbers)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and what rounding lost, exactly (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def sum_to_odd(a: Array, b: Array) -> Array:
    """A float64 sum whose last bit is set if it is inexact, so that rounding it again is safe."""
    total, error = two_sum(a, b)
    is_inexact = np.abs(error) > 0
    if not is_inexact.any():
        return total
    rounded_outward = is_inexact & (np.signbit(error) != np.signbit(total))
    bits: Array = (total.view(np.int64) - rounded_outward) | is_inexact
    return bits.view(np.float64)


def redirect(nearest: Array, error: Array, mode: str) -> Array:
    """Turn a float64 rounded to nearest into one rounded by `mode`, given the sign of its error."""
    if mode == "rn":
        return nearest
    direction = -np.sign(nearest) if mode == "rz" else np.array(1.0 if mode == "rp" else -1.0)
    return np.where(error * direction > 0, np.nextafter(nearest, direction * np.inf), nearest)


def _round(numbers: Array, target: Format, mode: str) -> Array:
    exponent = np.maximum(np.frexp(numbers)[1] - 1, target.min_exponent)
    last_place = exponent - (target.precision - 1)
    rounded = np.ldexp(TO_INTEGER[mode](np.ldexp(numbers, -last_place)), last_place)
    highest = target.largest if mode in ("rz", "rm") else np.inf
    lowest = -target.largest if mode in ("rz", "rp") else -np.inf
    rounded = np.where(rounded > target.largest, highest, rounded)
    rounded = np.where(rounded < -target.largest, lowest, rounded)
    return np.where(np.isinf(numbers), numbers, rounded)


@cache
def _byte_numbers(ptx_type: str) -> Array:
    codes = np.arange(256, dtype=np.uint16)
    if ptx_type == "e5m2":
        return numbers_of(codes << 8, "f16")
    # The fields of e4m3 fit those of f16, whose exponent bias is greater by 8.
    numbers = numbers_of((codes & 0x80) << 8 | (codes & 0x7F) << 7, "f16") * 256
    return np.where(codes & 0x7F == 0x7F, np.nan, numbers)
