"""Integer and bit instructions, against Python's integers."""

import itertools
import operator

import numpy as np
import pytest

from tests.cpu.support import cuda, evaluate, launch

TYPES = ["u16", "s16", "u32", "s32", "u64", "s64"]


def dtype_of(ptx_type):
    return np.dtype(f"{'i' if ptx_type[0] == 's' else 'u'}{int(ptx_type[1:]) // 8}")


def samples(ptx_type):
    if ptx_type == "amount":
        return np.array([0, 1, 5, 15, 16, 31, 32, 33, 63, 64, 200, 259], np.uint32)
    dtype = dtype_of(ptx_type)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = np.array([0, 1, 7, low, low + 1, high, high - 1, -1 if low else high // 2], dtype)
    return np.concatenate([edges, np.random.default_rng(0).integers(low, high, 4, dtype)])


def check(code, model, result, *sources):
    """Try all combinations of samples. `model` returns None where the result is unspecified."""
    columns = [samples(source) for source in sources]
    rows = itertools.product(*(column.tolist() for column in columns))
    rows = [row for row in rows if model(*row) is not None]
    operands = [np.array(v, c.dtype) for v, c in zip(zip(*rows, strict=True), columns, strict=True)]
    got = evaluate(code, dtype_of(f"u{result[1:]}"), *operands)
    assert got.tolist() == [model(*row) % 2 ** int(result[1:]) for row in rows]


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else None


def signed(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


@pytest.mark.parametrize("ptx_type", TYPES)
def test_arithmetic(ptx_type):
    bits = int(ptx_type[1:])
    binary = {
        "add": operator.add,
        "sub": operator.sub,
        "mul.lo": operator.mul,
        "mul.hi": lambda a, b: a * b >> bits,
        "div": quotient,
        "rem": lambda a, b: a - quotient(a, b) * b if b else None,
        "min": min,
        "max": max,
    }
    for opcode, model in binary.items():
        check(f"{opcode}.{ptx_type} d, a, b", model, *[ptx_type] * 3)
    ternary = {
        "mad.lo": lambda a, b, c: a * b + c,
        "mad.hi": lambda a, b, c: (a * b >> bits) + c,
        "sad": lambda a, b, c: abs(a - b) + c,
    }
    for opcode, model in ternary.items():
        check(f"{opcode}.{ptx_type} d, a, b, c", model, *[ptx_type] * 4)
    check(f"shr.{ptx_type} d, a, b", operator.rshift, ptx_type, ptx_type, "amount")
    check(f"shl.b{bits} d, a, b", operator.lshift, ptx_type, ptx_type, "amount")
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        code = f"setp.{name}.{ptx_type} p|q, a, b; selp.u32 d, 1, 0, p; @q add.u32 d, d, 2"
        holds = getattr(operator, name)
        check(code, lambda a, b, holds=holds: 2 - holds(a, b), "u32", ptx_type, ptx_type)


@pytest.mark.parametrize("ptx_type", TYPES[:4])
def test_wide_products(ptx_type):
    wide = f"{ptx_type[0]}{2 * int(ptx_type[1:])}"
    check(f"mul.wide.{ptx_type} d, a, b", operator.mul, wide, ptx_type, ptx_type)
    code = f"mad.wide.{ptx_type} d, a, b, c"
    check(code, lambda a, b, c: a * b + c, wide, ptx_type, ptx_type, wide)


@pytest.mark.parametrize("source", ["u8", "s8", *TYPES])
@pytest.mark.parametrize("result", ["u8", "s8", *TYPES])
def test_conversions(result, source):
    limits = np.iinfo(dtype_of(result))
    check(f"cvt.{result}.{source} d, a", int, result, source)
    code = f"cvt.sat.{result}.{source} d, a"
    check(code, lambda a: min(max(a, limits.min), limits.max), result, source)


@pytest.mark.parametrize("bits", [32, 64])
def test_bit_fields(bits):
    u, s = f"u{bits}", f"s{bits}"

    def extract(a, start, length):
        start, length = start % 256, length % 256
        return a >> start & (2**length - 1)

    def extract_signed(a, start, length):
        return signed(extract(a, start, length), length % 256) if length else 0

    def insert(a, b, start, length):
        mask = (2 ** (length % 256) - 1) << start % 256
        return b & ~mask | a << start % 256 & mask

    check(f"popc.b{bits} d, a", int.bit_count, "u32", u)
    check(f"clz.b{bits} d, a", lambda a: bits - a.bit_length(), "u32", u)
    check(f"brev.b{bits} d, a", lambda a: int(f"{a:0{bits}b}"[::-1], 2), u, u)
    check(f"bfind.{s} d, a", lambda a: max(a, ~a).bit_length() - 1, "u32", s)
    check(f"bfind.shiftamt.{u} d, a", lambda a: bits - a.bit_length() if a else -1, "u32", u)
    check(f"bfe.{u} d, a, b, c", extract, u, u, "amount", "amount")
    check(f"bfe.{s} d, a, b, c", extract_signed, s, s, "amount", "amount")
    check(f"bfi.b{bits} d, a, b, c, e", insert, u, u, u, "amount", "amount")


def permute(a, b, selector):
    source = (b << 32 | a).to_bytes(8, "little")
    nibbles = [selector >> shift & 15 for shift in (0, 4, 8, 12)]
    chosen = [255 * (source[n - 8] >> 7) if n >= 8 else source[n] for n in nibbles]
    return int.from_bytes(bytes(chosen), "little")


def dot(a, b, c):
    return c + sum(signed(a >> shift, 8) * (b >> shift & 255) for shift in (0, 8, 16, 24))


def second_set_bit(mask):
    return [*(bit for bit in range(3, 32) if mask >> bit & 1), -1, -1][1]


HALVES = ".reg .b32 a0, a1, b0, b1; mov.b64 {a0, a1}, a; mov.b64 {b0, b1}, b;"
JOINED = "; mov.b64 d, {a0, a1}"


@pytest.mark.parametrize(
    ("code", "model", "types"),
    [
        ("abs.s32 d, a", abs, "s32 s32"),
        ("neg.s64 d, a", operator.neg, "s64 s64"),
        ("not.b16 d, a", operator.invert, "u16 u16"),
        ("cnot.b32 d, a", operator.not_, "u32 u32"),
        ("and.b64 d, a, -256", lambda a: a & -256, "u64 u64"),
        ("add.sat.s32 d, a, b", lambda a, b: min(max(a + b, -(2**31)), 2**31 - 1), "s32 s32 s32"),
        ("mul24.hi.s32 d, a, b", lambda a, b: signed(a, 24) * signed(b, 24) >> 16, "s32 s32 s32"),
        ("mul24.lo.u32 d, a, b", lambda a, b: (a % 2**24) * (b % 2**24), "u32 u32 u32"),
        ("prmt.b32 d, a, b, c", permute, "u32 u32 u32 u32"),
        ("prmt.b32.f4e d, a, b, c", lambda a, b, c: (b << 32 | a) >> c % 4 * 8, "u32 u32 u32 u32"),
        ("lop3.b32 d, a, b, c, 0xCA", lambda a, b, c: a & b | ~a & c, "u32 u32 u32 u32"),
        ("dp4a.s32.u32 d, a, b, c", dot, "s32 s32 u32 s32"),
        ("fns.b32 d, a, 3, 2", second_set_bit, "u32 u32"),
        ("bmsk.clamp.b32 d, a, b", lambda a, b: 2**b - 1 << a, "u32 amount amount"),
        ("szext.wrap.s32 d, a, 37", lambda a: signed(a, 5), "s32 s32"),
        ("slct.u32.s32 d, a, b, c", lambda a, b, c: a if c >= 0 else b, "u32 u32 u32 s32"),
        ("set.lt.u32.s32 d, a, b", lambda a, b: -(a < b), "u32 s32 s32"),
        (
            "shf.l.wrap.b32 d, a, b, c",
            lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
            "u32 u32 u32 amount",
        ),
        (
            "shf.r.clamp.b32 d, a, b, c",
            lambda a, b, c: (b << 32 | a) >> min(c, 32),
            "u32 u32 u32 amount",
        ),
        (f"{HALVES} add.cc.u32 a0, a0, b0; addc.u32 a1, a1, b1 {JOINED}", operator.add, "u64 " * 3),
        (f"{HALVES} sub.cc.u32 a0, a0, b0; subc.u32 a1, a1, b1 {JOINED}", operator.sub, "u64 " * 3),
        (
            f"{HALVES} mad.lo.cc.u32 a0, b0, b1, a0; madc.hi.u32 a1, b0, b1, a1 {JOINED}",
            lambda a, b: a + (b >> 32) * (b % 2**32),
            "u64 u64 u64",
        ),
        (
            "add.cc.u64 d, a, b; addc.cc.u64 d, a, c; addc.u64 d, 0, 0",
            lambda a, b, c: a + c + (a + b >> 64) >> 64,
            "u64 u64 u64 u64",
        ),
    ],
)
def test_other_instructions(code, model, types):
    check(code, model, *types.split())


def test_division_of_128_bit_integers():
    rng = np.random.default_rng(0)
    a, b = (
        [int.from_bytes(rng.bytes(size), "little") | 1 for size in rng.integers(1, 17, 64)]
        for _ in range(2)
    )
    raw = bytearray(b"".join(number.to_bytes(16, "little") for number in a + b))
    program = cuda("unsigned __int128* x", "x[t] /= x[64 + t];", options=["--device-int128"])
    launch(program, 1, 64, np.frombuffer(raw, np.uint8))
    got = [int.from_bytes(raw[16 * t : 16 * t + 16], "little") for t in range(64)]
    assert got == list(map(operator.floordiv, a, b))
