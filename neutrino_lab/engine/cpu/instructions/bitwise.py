"""Logic, shifts and bit fields. NumPy, like PTX, shifts everything out from the width on."""

import numpy as np

from neutrino_lab.engine.cpu.code import Action
from neutrino_lab.engine.cpu.faults import UnsupportedError
from neutrino_lab.engine.cpu.site import Decoder, Site
from neutrino_lab.engine.cpu.values import INTEGERS, Array, Elementwise, bits_of, pack, unpack
from neutrino_lab.ptx_syntax import Immediate

_BYTE = np.dtype(np.uint8)
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
# The selector that each mode of prmt uses for each value of its last two bits.
_PERMUTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _shift_amount(amount: Array, value: Array) -> Array:
    limited: Array = np.minimum(amount, 64).astype(value.dtype)
    return limited


def _shift_left(value: Array, amount: Array) -> Array:
    return value << _shift_amount(amount, value)


def _shift_right(value: Array, amount: Array) -> Array:
    return value >> _shift_amount(amount, value)


def _ones(like: Array, count: Array) -> Array:
    """The `count` lowest bits, in the type of `like`."""
    return _shift_left(np.ones(1, like.dtype), count) - 1


def _bit_length(value: Array) -> Array:
    value = bits_of(value)
    for shift in (1, 2, 4, 8, 16, 32):
        value = value | value >> shift
    length: Array = np.bitwise_count(value).astype(np.uint32)
    return length


def _reverse(value: Array) -> Array:
    return pack(*_REVERSED_BYTES[unpack(value, _BYTE)].T[::-1])


def _extract(value: Array, start: Array, length: Array) -> Array:
    start, length = start & 0xFF, length & 0xFF
    field, mask = _shift_right(value, start), _ones(value, length)
    if value.dtype.kind == "u":
        return field & mask
    is_negative = (_shift_right(field, length - 1) & 1 == 1) & (length > 0)
    return np.where(is_negative, field | ~mask, field & mask)


def _insert(field: Array, value: Array, start: Array, length: Array) -> Array:
    mask = _shift_left(_ones(value, length & 0xFF), start & 0xFF)
    return value & ~mask | _shift_left(field, start & 0xFF) & mask


def _find_highest(site: Site) -> Action:
    as_shift = site.flag("shiftamt")

    def find(value: Array) -> Array:
        length = _bit_length(np.where(value < 0, ~value, value))
        return np.where(as_shift & (length > 0), 8 * value.itemsize - length, length - 1)

    return site.compute(find, "u32", site.type_among(INTEGERS))


def _find_nth(mask: Array, base: Array, offset: Array) -> Array:
    bit = np.arange(32)
    mask, base, offset = mask[:, None], base[:, None], offset[:, None]
    is_ahead = np.where(offset > 0, bit >= base, np.where(offset < 0, bit <= base, bit == base))
    is_set = is_ahead & (mask >> bit & 1 == 1)
    rank = np.where(offset > 0, is_set.cumsum(axis=1), is_set[:, ::-1].cumsum(axis=1)[:, ::-1])
    found = is_set & (rank == np.maximum(np.abs(offset), 1))
    return np.where(found.any(axis=1), found.argmax(axis=1), -1)


def _amount_limit(site: Site) -> Elementwise:
    if site.choice(("clamp", "wrap")) == "clamp":
        return lambda amount: np.minimum(amount, 32)
    return lambda amount: amount & 31


def _funnel_shift(site: Site) -> Action:
    is_left, limit = site.choice(("l", "r")) == "l", _amount_limit(site)

    def shift(low: Array, high: Array, amount: Array) -> Array:
        right = 32 - limit(amount) if is_left else limit(amount)
        return _shift_right(low, right) | _shift_left(high, 32 - right)

    return site.compute(shift, site.type_among(("b32",)), "b32", "b32", "u32")


def _bit_mask(site: Site) -> Action:
    limit = _amount_limit(site)
    return site.compute(lambda at, width: _ones(at, limit(width)) << limit(at), *["b32"] * 3)


def _extend(site: Site) -> Action:
    limit, ptx_type = _amount_limit(site), site.type_among(("u32", "s32"))
    return site.compute(
        lambda value, width: _extract(value, width * 0, limit(width)), ptx_type, ptx_type, "u32"
    )


def _lookup_logic(site: Site) -> Action:
    table = site.operand(4)
    if not isinstance(table, Immediate):
        raise UnsupportedError("its truth table should be a number")
    rows = [row for row in range(8) if int(table.value) >> row & 1]

    def logic(a: Array, b: Array, c: Array, _: Array) -> Array:
        result = np.zeros(1, np.uint32)
        for row in rows:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (
                c if row & 1 else ~c
            )
        return result

    return site.compute(logic, *["b32"] * 5)


def _permute(site: Site) -> Action:
    mode = site.option(_PERMUTE_MODES)

    def permute(a: Array, b: Array, selector: Array) -> Array:
        if mode:
            selector = np.array(_PERMUTE_MODES[mode], np.uint32)[selector & 3]
        source, chosen = pack(a, b), []
        for shift in (0, 4, 8, 12):
            byte = (source >> (selector >> shift & 7) * 8).astype(np.int8)
            chosen.append(byte >> ((selector >> shift & 8) != 0) * np.int8(7))
        return pack(*chosen)

    return site.compute(permute, *["b32"] * 4)


def _signature(function: Elementwise, *types: str) -> Decoder:
    """`types` are those of the result and the sources, where "T" is the instruction's own."""

    def decode(site: Site) -> Action:
        own = site.type_among((*INTEGERS, "pred"))
        return site.compute(function, *(own if name == "T" else name for name in types))

    return decode


DECODERS: dict[str, Decoder] = {
    "and": _signature(np.bitwise_and, "T", "T", "T"),
    "or": _signature(np.bitwise_or, "T", "T", "T"),
    "xor": _signature(np.bitwise_xor, "T", "T", "T"),
    "not": _signature(np.invert, "T", "T"),
    "cnot": _signature(np.logical_not, "T", "T"),
    "shl": _signature(_shift_left, "T", "T", "u32"),
    "shr": _signature(_shift_right, "T", "T", "u32"),
    "popc": _signature(np.bitwise_count, "u32", "T"),
    "clz": _signature(lambda value: 8 * value.itemsize - _bit_length(value), "u32", "T"),
    "brev": _signature(_reverse, "T", "T"),
    "bfe": _signature(_extract, "T", "T", "u32", "u32"),
    "bfi": _signature(_insert, "T", "T", "T", "u32", "u32"),
    "fns": _signature(_find_nth, "T", "T", "u32", "s32"),
    "bfind": _find_highest,
    "bmsk": _bit_mask,
    "szext": _extend,
    "shf": _funnel_shift,
    "lop3": _lookup_logic,
    "prmt": _permute,
}
