"""Integer arithmetic."""

import numpy as np

from neutrino_lab.engine.cpu.code import Action, Reader
from neutrino_lab.engine.cpu.faults import UnsupportedError
from neutrino_lab.engine.cpu.scope import CARRY
from neutrino_lab.engine.cpu.site import Decoder, Site
from neutrino_lab.engine.cpu.values import (
    DTYPES,
    INTEGERS,
    Array,
    Elementwise,
    bit_width,
    bits_of,
    unpack,
)
from neutrino_lab.engine.cpu.wave import Lanes


def clamp(value: Array, ptx_type: str) -> Array:
    """Limit integers to the range of another integer type."""
    have, want = np.iinfo(value.dtype), np.iinfo(DTYPES[ptx_type])
    clamped: Array = np.clip(value, max(have.min, want.min), min(have.max, want.max))
    return clamped


def _wide_product(a: Array, b: Array) -> Array:
    product: Array = np.multiply(a, b, dtype=f"{a.dtype.kind}{2 * a.itemsize}")
    return product


def _high_product(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return (_wide_product(a, b) >> 8 * a.itemsize).astype(a.dtype)
    (a_high, a_low), (b_high, b_low) = divmod(bits_of(a), 1 << 32), divmod(bits_of(b), 1 << 32)
    middle = a_high * b_low + (a_low * b_low >> 32)
    other = a_low * b_high + (middle & 0xFFFFFFFF)
    high: Array = (a_high * b_high + (middle >> 32) + (other >> 32)).view(a.dtype)
    high -= b * (a < 0) + a * (b < 0)
    return high


def _product_24(a: Array, b: Array) -> Array:
    return _wide_product(a << 8 >> 8, b << 8 >> 8)


_PRODUCTS: dict[str, Elementwise] = {"lo": np.multiply, "hi": _high_product, "wide": _wide_product}
_PRODUCTS_24: dict[str, Elementwise] = {
    "lo": lambda a, b: _product_24(a, b).astype(a.dtype),
    "hi": lambda a, b: (_product_24(a, b) >> 16).astype(a.dtype),
}


def _product(site: Site) -> tuple[Elementwise, str]:
    """The multiplication that the modifiers select, and the type of its result."""
    products = _PRODUCTS_24 if site.opcode.endswith("24") else _PRODUCTS
    part, factor = site.choice(products), site.type_among(INTEGERS)
    result = f"{factor[0]}{2 * bit_width(factor)}" if part == "wide" else factor
    if result not in INTEGERS:
        raise UnsupportedError
    return products[part], result


def _multiply(site: Site) -> Action:
    return site.compute(*_product(site), site.type, site.type)


def _multiply_add(site: Site) -> Action:
    multiply, result = _product(site)
    types = site.type, site.type, result
    if _uses_carry(site):
        a, b, c = site.sources(*types)
        return _with_carry(site, lambda lanes: multiply(a(lanes), b(lanes)), c)
    add = _saturating(np.add) if site.flag("sat") else np.add
    return site.compute(lambda a, b, c: add(multiply(a, b), c), result, *types)


def _add(site: Site) -> Action:
    types = [site.type_among(INTEGERS)] * 2
    if _uses_carry(site):
        return _with_carry(site, *site.sources(*types))
    function: Elementwise = np.add if site.opcode == "add" else np.subtract
    return site.compute(_saturating(function) if site.flag("sat") else function, site.type, *types)


def _saturating(function: Elementwise) -> Elementwise:
    return lambda a, b: clamp(function(a.astype(np.int64), b), "s32")


def _uses_carry(site: Site) -> bool:
    return site.opcode.endswith("c") or "cc" in site.unused


def _with_carry(site: Site, first: Reader, second: Reader) -> Action:
    write = site.writer(0, site.type)
    read_carry = site.scope.reader(CARRY, "pred") if site.opcode.endswith("c") else None
    write_carry = site.scope.writer(CARRY, "pred") if site.flag("cc") else None
    subtracts = site.opcode.startswith("sub")

    def action(lanes: Lanes) -> None:
        a, b = bits_of(first(lanes)), bits_of(second(lanes))
        carry = read_carry(lanes) if read_carry else np.array([subtracts])
        # A GPU subtracts by adding the complement, so that its flag means "no borrow". NVRTC's
        # 128-bit division relies on that when it follows sub.cc with addc.
        result = a + (~b if subtracts else b) + carry
        if write_carry:
            write_carry(lanes, (result < a) | (carry & (result == a)))
        write(lanes, result)

    return action


def _divide(a: Array, b: Array) -> Array:
    """PTX rounds towards zero, and NumPy down. A GPU sets every bit when it divides by zero."""
    quotient = a // b if a.dtype.kind == "u" else (a - np.fmod(a, b)) // b
    return quotient if b.all() else np.where(b == 0, ~np.zeros_like(quotient), quotient)


def _dot(site: Site) -> Action:
    first, second = site.two_types()
    count = int(site.opcode[2])
    start = 2 if count == 2 and site.choice(("lo", "hi")) == "hi" else 0

    def dot(a: Array, b: Array, c: Array) -> Array:
        left = unpack(a, DTYPES[f"{first[0]}{32 // count}"]).astype(np.int64)
        right = unpack(b, DTYPES[f"{second[0]}8"])[:, start : start + count]
        total: Array = (left * right).sum(axis=1) + c
        return total

    return site.compute(dot, "b32", first, second, "b32")


def _same_type(function: Elementwise, arity: int) -> Decoder:
    return lambda site: site.compute(function, site.type_among(INTEGERS), *[site.type] * arity)


DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(("add", "addc", "sub", "subc"), _add),
    **dict.fromkeys(("mul", "mul24"), _multiply),
    **dict.fromkeys(("mad", "madc", "mad24"), _multiply_add),
    **dict.fromkeys(("dp2a", "dp4a"), _dot),
    "div": _same_type(_divide, 2),
    "rem": _same_type(np.fmod, 2),
    "abs": _same_type(np.abs, 1),
    "neg": _same_type(np.negative, 1),
    "min": _same_type(np.minimum, 2),
    "max": _same_type(np.maximum, 2),
    "sad": _same_type(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, 3),
}
