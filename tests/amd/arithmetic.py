"""The interpreter's arithmetic, by the CDNA ISA guides. A name has no s_ or v_ and no encoding."""

import math
import operator
import re
import struct

import numpy as np

WORD = (1 << 32) - 1
_FLOATS = {"f32": ("<f", "<I"), "f64": ("<d", "<Q")}


def decode(bits, kind):
    width = int(kind[1:])
    bits &= (1 << width) - 1
    if kind in _FLOATS:
        return struct.unpack(_FLOATS[kind][0], struct.pack(_FLOATS[kind][1], bits))[0]
    return bits - (bits >> width - 1 << width) if kind[0] == "i" else bits


def encode(value, kind):
    if kind in _FLOATS:
        with np.errstate(all="ignore"):
            return int(np.array(value, f"f{int(kind[1:]) // 8}").view(f"u{int(kind[1:]) // 8}"))
    return int(value) & (1 << max(int(kind[1:]), 16)) - 1


def _single(value):
    return decode(encode(value, "f32"), "f32")


def _saturate(low, high):
    return lambda x: 0 if x != x else int(min(max(x, low), high))


def _rounding(function):
    return lambda x: math.copysign(function(x), x) if math.isfinite(x) else x


def _divide(top, bottom):
    with np.errstate(all="ignore"):
        return float(np.float64(top) / bottom)


def _fused(a, b, c):
    if not all(map(math.isfinite, (a, b, c, a * b + c))) or not a * b:
        return a * b + c
    (p, q), (r, s), (t, u) = (each.as_integer_ratio() for each in (a, b, c))
    return (p * r * u + t * q * s) / (q * s * u)


def _extreme(choose):
    return lambda *values: choose((each for each in values if each == each), default=math.nan)


def _field(value, first, width, *, signed):
    bits = value >> first & (1 << width) - 1
    return decode(bits, f"i{width}") if signed and width else bits


def _permute(high, low, selectors):
    data = (high << 32 | low).to_bytes(8, "little")
    signs = [255 * (data[at] >> 7) for at in (1, 3, 5, 7)]
    choices = [*data, *signs, 0, 255]
    return sum(choices[min(selectors >> shift & 255, 13)] << shift for shift in (0, 8, 16, 24))


def _ldexp(value, exponent):
    with np.errstate(all="ignore"):
        return float(np.ldexp(value, exponent))


_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_RELATIONS |= {"lg": lambda a, b: a < b or a > b, "o": lambda a, b: a == a and b == b}
_RELATIONS |= {f"n{name}": lambda a, b, f=f: not f(a, b) for name, f in _RELATIONS.items()}
_RELATIONS["u"] = _RELATIONS["no"]

#: By the name without its type, which is that of the result and of every source.
_PLAIN = {
    **dict.fromkeys(("mov", "movk", "accvgpr_read", "accvgpr_write"), lambda a: a),
    **{"add": operator.add, "sub": operator.sub, "subrev": lambda a, b: b - a},
    **dict.fromkeys(("mul", "mul_lo"), operator.mul),
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert},
    **{"andn2": lambda a, b: a & ~b, "orn2": lambda a, b: a | ~b, "xnor": lambda a, b: ~(a ^ b)},
    **{"nor": lambda a, b: ~(a | b), "nand": lambda a, b: ~(a & b), "abs": abs},
    **{f"{f.__name__}{three}": _extreme(f) for f in (min, max) for three in ("", "3")},
    "med3": lambda *values: sorted(values)[1],
    "mul_hi": lambda a, b: a * b >> 32,
    "add3": lambda a, b, c: a + b + c,
    "or3": lambda a, b, c: a | b | c,
    "xad": lambda a, b, c: (a ^ b) + c,
    "and_or": lambda a, b, c: a & b | c,
    "lshl_or": lambda a, b, c: a << b % 32 | c,
    "lshl_add": lambda a, b, c: (a << b % 32) + c,
    "add_lshl": lambda a, b, c: a + b << c % 32,
    "alignbit": lambda a, b, c: (a << 32 | b) >> c % 32,
    "bfi": lambda a, b, c: a & b | ~a & c,
    "perm": _permute,
    **dict.fromkeys(("bfrev", "brev"), lambda a: int(f"{a:032b}"[::-1], 2)),
    **dict.fromkeys(("fma", "fmac", "fmamk", "fmaak"), _fused),
    **dict.fromkeys(("mad", "mac", "madmk", "madak"), lambda a, b, c: _single(a * b) + c),
    **dict.fromkeys(("rcp", "rcp_iflag"), lambda a: _divide(1, a)),
    **{"trunc": _rounding(math.trunc), "floor": _rounding(math.floor)},
    # The steps before it only refine a quotient, so this stands for the whole division.
    "div_fixup": lambda _, bottom, top: _divide(top, bottom),
}

#: By the whole name: the function, the result's type and those of the sources.
_TYPED = {
    **{
        f"{name}{order}_{letter}{bits}": (
            (lambda a, b, f=f, n=bits: f(b, a % n))
            if order
            else lambda a, b, f=f, n=bits: f(a, b % n),
            f"b{bits}",
            *[f"{letter}{bits}", "u32"][:: -1 if order else 1],
        )
        for name, f, letter in (
            ("lshl", operator.lshift, "b"),
            ("lshr", operator.rshift, "b"),
            ("ashr", operator.rshift, "i"),
        )
        for order in ("", "rev")
        for bits in (16, 32, 64)
    },
    **{
        f"{name}_{sign}32_{sign}24": (function, "b32", f"{sign}24", f"{sign}24", "b32")
        for sign in "ui"
        for name, function in (
            ("mul", operator.mul),
            ("mul_hi", lambda a, b: a * b >> 32),
            ("mad", lambda a, b, c: a * b + c),
        )
    },
    **{
        f"bfe_{kind}": (
            lambda a, b, c=None, kind=kind: _field(
                a, b % int(kind[1:]), b >> 16 & 127 if c is None else c % 32, signed=kind[0] == "i"
            ),
            *(kind, kind, "u32", "u32"),
        )
        for kind in ("u32", "i32", "u64", "i64")
    },
    **{
        name: (lambda a, n=bits: n - a.bit_length() if a else -1, "i32", f"b{bits}")
        for name, bits in (("ffbh_u32", 32), ("flbit_i32_b32", 32), ("flbit_i32_b64", 64))
    },
    **{
        name: (lambda a: -1 if a in (0, -1) else 32 - max(a, ~a).bit_length(), "i32", "i32")
        for name in ("ffbh_i32", "flbit_i32")
    },
    **{
        name: (lambda a: (a & -a).bit_length() - 1, "i32", kind)
        for name, kind in (("ffbl_b32", "b32"), ("ff1_i32_b32", "b32"), ("ff1_i32_b64", "b64"))
    },
    **{f"bcnt1_i32_{kind}": (int.bit_count, "i32", kind) for kind in ("b32", "b64")},
    "bcnt_u32_b32": (lambda a, b: a.bit_count() + b, "u32", "b32", "u32"),
    **{f"cvt_{to}_{of}": (float, to, of) for to in _FLOATS for of in ("u32", "i32", "f32", "f64")},
    **{f"cvt_f32_ubyte{n}": (lambda a, n=n: a >> 8 * n & 255, "f32", "b32") for n in range(4)},
    **{f"cvt_u32_{of}": (_saturate(0, WORD), "u32", of) for of in _FLOATS},
    **{f"cvt_i32_{of}": (_saturate(-(1 << 31), WORD >> 1), "i32", of) for of in _FLOATS},
    **{
        f"ldexp{end}": (_ldexp, kind, kind, "i32")
        for end, kind in (("_f32", "f32"), ("_f64", "f64"))
    },
    **{f"sext_i32_i{bits}": (int, "i32", f"i{bits}") for bits in (8, 16)},
    **{f"lshl{n}_add_u32": (lambda a, b, n=n: (a << n) + b, *["u32"] * 3) for n in range(1, 5)},
    "pack_ll_b32_b16": (lambda a, b: b << 16 | a, "b32", "b16", "b16"),
}


def operation(name):
    """Its function, its result's type, and its sources' types. None if it is unknown."""
    stem, _, kind = name.rpartition("_")
    if match := re.fullmatch(r"cmpk?_(\w+)", stem):
        return (_RELATIONS[match[1]], "b32", kind, kind) if match[1] in _RELATIONS else None
    if name not in _TYPED and stem in _PLAIN and kind != "f16":
        return _PLAIN[stem], kind, kind, kind, kind
    return _TYPED.get(name)
