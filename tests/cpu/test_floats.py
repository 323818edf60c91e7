"""Floating-point instructions, against exact arithmetic on fractions."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from tests.cpu.support import cuda, evaluate, launch

MODES = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
# The bits of precision, the largest exponent, and the dtype that holds the bits.
FORMATS = {
    "f16": (11, 15, np.uint16),
    "bf16": (8, 127, np.uint16),
    "f32": (24, 127, np.uint32),
    "f64": (53, 1023, np.uint64),
}
OPERATIONS = {
    "add": (operator.add, 2),
    "sub": (operator.sub, 2),
    "mul": (operator.mul, 2),
    "fma": (lambda a, b, c: a * b + c, 3),
    "div": (operator.truediv, 2),
    "rcp": (lambda a: 1 / a, 1),
    "sqrt": (lambda a: Fraction(math.isqrt(int(a * 4**1200)), 2**1200), 1),
}


def numbers(bits, ptx_type):
    if ptx_type == "bf16":
        return numbers(bits.astype(np.uint32) << 16, "f32")
    return bits.view(f"f{bits.itemsize}").tolist()


def rounded(exact, ptx_type, mode):
    precision, top, _ = FORMATS[ptx_type]
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, 1 - top) - precision + 1)
    result = MODES[mode](exact / unit) * unit
    if abs(result) < 2 ** (top + 1):
        return float(result)
    stays_finite = mode in ("rz", "rm" if result > 0 else "rp")
    magnitude = (2 - 2.0 ** (1 - precision)) * 2.0**top if stays_finite else math.inf
    return magnitude if result > 0 else -magnitude


def samples(ptx_type, seed, count=400):
    """Finite, non-zero bits: any exponent, or near one with few bits set so that ties occur."""
    precision, top, dtype = FORMATS[ptx_type]
    rng = np.random.default_rng(seed)
    near_one = top + rng.integers(-min(precision, 14), min(precision, 14), count)
    exponent = np.where(rng.random(count) < 0.3, rng.integers(0, 2 * top + 1, count), near_one)
    sparse = 1 << rng.integers(0, precision - 1, count)
    dense = rng.integers(1, 2 ** (precision - 1), count)
    fraction = np.where(rng.random(count) < 0.5, sparse, dense)
    sign = rng.integers(0, 2, count) << (8 * np.dtype(dtype).itemsize - 1)
    return (sign | exponent << (precision - 1) | fraction).astype(dtype)


def floats(code, *operands, dtype=np.float32, result=None):
    return evaluate(code, result or dtype, *(np.array(values, dtype) for values in operands))


@pytest.mark.parametrize(
    ("name", "ptx_type", "mode"),
    [(name, kind, mode) for name in OPERATIONS for kind in ("f32", "f64") for mode in MODES]
    + [(name, kind, "rn") for name in ("add", "sub", "mul", "fma") for kind in ("f16", "bf16")],
)
def test_arithmetic_is_correctly_rounded(name, ptx_type, mode):
    model, arity = OPERATIONS[name]
    operands = [samples(ptx_type, seed) for seed in range(arity)]
    if name == "sqrt":
        operands[0] = operands[0] << 1 >> 1
    code = f"{name}.{mode}.{ptx_type} d, {', '.join('abc'[:arity])}"
    got = numbers(evaluate(code, operands[0].dtype, *operands), ptx_type)
    rows = zip(*(numbers(operand, ptx_type) for operand in operands), strict=True)
    assert got == [rounded(model(*map(Fraction, row)), ptx_type, mode) for row in rows]


def test_fma_rounds_once():
    # The product is a tie of float32, and the addend is too small for float64 to keep.
    factor, tiny = [1 + 2**-12] * 2, [2.0**-80, -(2.0**-80)]
    got = floats("fma.rn.f32 d, a, b, c", factor, factor, tiny)
    assert got.tolist() == [1 + 2**-11 + 2**-23, 1 + 2**-11]

    a, b = np.random.default_rng(0).normal(size=(2, 200))
    got = floats("fma.rn.f64 d, a, b, c", a, b, -a * b, dtype=np.float64)
    exact = [Fraction(x) * Fraction(y) - Fraction(x * y) for x, y in zip(a, b, strict=True)]
    assert got.tolist() == exact


@pytest.mark.parametrize("ptx_type", ["f32", "f64"])
def test_fma_of_special_values(ptx_type):
    inf, dtype = math.inf, np.dtype(f"float{ptx_type[1:]}")
    big = np.finfo(dtype).max
    a, b, c = [inf, 0, big, big, -0.0, 1], [1, inf, big, 2, 1, 1], [1, 1, -inf, -big, -0.0, -1]
    got = floats(f"fma.rn.{ptx_type} d, a, b, c", a, b, c, dtype=dtype)
    assert str(got.tolist()) == str([inf, math.nan, -inf, float(big), -0.0, 0.0])
    assert np.signbit(floats(f"fma.rm.{ptx_type} d, a, b, c", a, b, c, dtype=dtype)[-1])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("result", FORMATS)
def test_conversions_to_floats(result, mode):
    dtype, rng = FORMATS[result][2], np.random.default_rng(0)
    for source in FORMATS.keys() - {result}:
        bits = samples(source, 0)
        got = numbers(evaluate(f"cvt.{mode}.{result}.{source} d, a", dtype, bits), result)
        assert got == [rounded(Fraction(x), result, mode) for x in numbers(bits, source)]
    wide = rng.integers(-(2**63), 2**63, 300) >> rng.integers(0, 63, 300)
    wide[:3] = 2**60 + 2**36 + 1, 2**60 + 2**36, -1
    for source, values in {"s64": wide, "u64": wide.view("u8"), "s32": wide.astype("i4")}.items():
        got = numbers(evaluate(f"cvt.{mode}.{result}.{source} d, a", dtype, values), result)
        assert got == [rounded(Fraction(x), result, mode) for x in values.tolist()]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("source", FORMATS)
def test_conversions_to_integers_saturate(source, mode):
    bits = samples(source, 0)
    for result, dtype in {"s16": "i2", "s32": "i4", "u32": "u4", "s64": "i8", "u64": "u8"}.items():
        limits = np.iinfo(dtype)
        whole = [MODES[mode](x) for x in numbers(bits, source)]
        got = evaluate(f"cvt.{mode}i.{result}.{source} d, a", dtype, bits)
        assert got.tolist() == [min(max(x, limits.min), limits.max) for x in whole]


NAN = math.nan


@pytest.mark.parametrize(
    ("code", "operands", "expected"),
    [
        ("min.f32 d, a, b", ([NAN, 1, 0.0, -0.0], [2, NAN, -0.0, 0.0]), [2.0, 1.0, -0.0, -0.0]),
        ("max.f32 d, a, b", ([NAN, 0.0, -0.0], [2, -0.0, 0.0]), [2.0, 0.0, 0.0]),
        ("max.NaN.f32 d, a, b", ([NAN, 1], [2, 3]), [NAN, 3.0]),
        ("copysign.f32 d, a, b", ([-1, 1], [2, -3]), [-2.0, 3.0]),
        ("add.sat.f32 d, a, b", ([NAN, 1, -1, 0.25], [0, 1, 0, 0.25]), [0.0, 1.0, 0.0, 0.5]),
        ("mul.ftz.f32 d, a, b", ([-1e-40, 1e-20], [1e30, 1e-20]), [-0.0, 0.0]),
        ("cvt.rni.f32.f32 d, a", ([0.5, 1.5, -0.25],), [0.0, 2.0, -0.0]),
        ("cvt.rna.tf32.f32 d, a", ([1 + 2**-11, 1 + 2**-12],), [1 + 2**-10, 1.0]),
        ("set.ltu.f32.f32 d, a, b", ([NAN, 1, 2], [0, 2, 1]), [1.0, 1.0, 0.0]),
        ("set.ne.f32.f32 d, a, b", ([NAN, 1], [0, 2]), [0.0, 1.0]),
        ("testp.subnormal.f32 p, a; selp.f32 d, 1.0, 0.0, p", ([0, 1e-40, 1],), [0.0, 1.0, 0.0]),
        ("cvt.rzi.s32.f32 d, a; cvt.rn.f32.s32 d, d", ([NAN, -math.inf],), [0.0, -(2.0**31)]),
    ],
)
def test_special_cases(code, operands, expected):
    assert str(floats(code, *operands).tolist()) == str(expected)


def test_pairs_keep_their_halves_apart():
    high, low = [1.0, -3.0], [2.0, 0.5]
    code = "cvt.rn.f16x2.f32 d, a, b; fma.rn.relu.f16x2 d, d, d, d"
    assert floats(code, high, low).view(np.float16).tolist() == [6, 2, 0.75, 6]


@pytest.mark.parametrize(("kind", "largest"), [("e4m3", 448), ("e5m2", 57344)])
def test_eight_bit_floats(kind, largest):
    code = f""".reg .b16 pair; cvt.rn.satfinite.{kind}x2.f32 pair, a, b;
        cvt.rn.f16x2.{kind}x2 d, pair"""
    got = floats(code, [1e9, 1.02], [-0.75, 2.0**-9]).view(np.float16)
    assert got.tolist() == [-0.75, largest, 2.0**-9, 1]


MATH = {
    "exp(x)": np.exp,
    "log(x)": np.log,
    "sin(x * 65536)": lambda x: np.sin(x * 65536),
    "cos(x * 4294967296)": lambda x: np.cos(x * 2.0**32),
    "tan(x)": np.tan,
    "atan2(x, (T)2)": lambda x: np.arctan2(x, 2),
    "tanh(x)": np.tanh,
    "pow(x, (T)2.5)": lambda x: x**2.5,
    "sqrt(x)": np.sqrt,
    "rsqrt(x)": lambda x: x**-0.5,
    "cbrt(x)": np.cbrt,
    "3 / x": lambda x: 3 / x,
    "fmod(x, (T)0.75)": lambda x: np.fmod(x, 0.75),
    "erf(x)": np.vectorize(math.erf),
    "tgamma(x)": np.vectorize(math.gamma),
    "log1p(x)": np.log1p,
    "round(x)": lambda x: np.floor(x + 0.5),
}


@pytest.mark.parametrize(("c_type", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_math_library(c_type, dtype):
    stores = "".join(f"out[{row} * 256 + t] = {call};" for row, call in enumerate(MATH))
    program = cuda("T* in, T* out", f"T x = in[t]; {stores}", f"using T = {c_type};")
    x = np.random.default_rng(0).uniform(0.01, 20, 256).astype(dtype)
    out = np.zeros((len(MATH), 256), dtype)
    launch(program, 2, 128, x, out)
    for got, (call, model) in zip(out, MATH.items(), strict=True):
        expected = model(x.astype(np.float64))
        np.testing.assert_allclose(got, expected, rtol=12 * np.finfo(dtype).eps, err_msg=call)


def test_fast_math():
    body = "x[t] = expf(x[t]) / sqrtf(x[t]) + sinf(x[t]) * logf(x[t]);"
    x = np.linspace(0.5, 3, 64, dtype=np.float32)
    expected = np.exp(x) / np.sqrt(x) + np.sin(x) * np.log(x)
    launch(cuda("float* x", body, options=["--use_fast_math"]), 1, 64, x)
    np.testing.assert_allclose(x, expected, rtol=1e-5)


def test_half_and_bfloat16_headers():
    program = cuda(
        "__half2* x, float* y",
        """__half2 v = x[t];
        __nv_bfloat16 b = __float2bfloat16(__low2float(v));
        y[t] = __bfloat162float(b * b + b) + __half2float(hexp(v.y) / v.y) + (v.x > v.y);
        x[t] = __hmax2(__hfma2(v, v, v), __hneg2(v)) + __hgt2(v, __lowhigh2highlow(v));""",
        "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n",
    )
    v = np.random.default_rng(0).choice([-2, -0.5, 1, 1.5, 3], (32, 2))
    x, y = v.astype(np.float16), np.zeros(32, np.float32)
    launch(program, 1, 32, x, y)
    low, high = v.T
    np.testing.assert_array_equal(x, np.maximum(v * v + v, -v) + (v > v[:, ::-1]))
    np.testing.assert_allclose(y, low * low + low + np.exp(high) / high + (low > high), atol=0.01)
