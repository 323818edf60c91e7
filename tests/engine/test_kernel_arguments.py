"""What can be passed to a `Kernel`, and what is said of the rest."""

import ctypes
import re

import numpy as np
import pytest

import neutrino_lab as lab

ADD = """__global__ void add(float* out, const float* x, unsigned n, float step) {
    if (threadIdx.x < n) out[threadIdx.x] = x[threadIdx.x] + step;
}"""
PAIR = np.dtype([("a", "i4"), ("b", "f8")], align=True)


class Pair(ctypes.Structure):
    _fields_ = (("a", ctypes.c_int), ("b", ctypes.c_double))


def evaluate(backend, parameter, expression, value):
    source = f"""#include <cuda_bf16.h>
    struct Pair {{ int a; double b; }};
    struct One {{ float a; }};
    __global__ void k(double* out, {parameter}) {{ *out = {expression}; }}"""
    out = np.zeros(())
    lab.Kernel(source, backend=backend)[1, 1](out, value)
    return out.item()


@pytest.fixture
def add(backend):
    return lab.Kernel(ADD, backend=backend)[1, 32]


@pytest.mark.parametrize(
    ("parameter", "expression", "value", "expected"),
    [
        ("long long v", "v", -(1 << 40), -(1 << 40)),
        ("unsigned char v", "v", np.int64(255), 255),
        ("bool v", "v", np.True_, 1),
        ("double v", "v", np.array(0.1), 0.1),
        ("__half v", "float(v)", 0.1, float(np.float16(0.1))),
        ("__nv_bfloat16 v", "float(v)", 259, 260),
        ("float4 v", "v.w - v.x", np.float32([1, 2, 3, 8]), 7),
        ("Pair v", "v.a * v.b", np.array((3, 0.5), PAIR), 1.5),
        ("Pair v", "v.a * v.b", Pair(3, 0.5), 1.5),
        ("int* v", "v == nullptr", None, 1),
    ],
)
def test_values(backend, parameter, expression, value, expected):
    assert evaluate(backend, parameter, expression, value) == expected


@pytest.mark.parametrize(
    ("parameter", "value", "expected"),
    [
        ("One v", 3, "'v' (One) needs a NumPy record or a ctypes.Structure of 4 bytes"),
        ("Pair v", np.zeros((), "i4,f8"), "of 16 bytes, but got 12 bytes"),
        ("float2 v", np.float64(1), "needs a float32 array of 8 bytes, but got 8 bytes of float64"),
        ("unsigned int", -1, "argument 2 (unsigned int) must be from 0 to 4294967295"),
    ],
)
def test_values_are_never_reinterpreted(parameter, value, expected):
    with pytest.raises(lab.KernelError, match=re.escape(expected)):
        evaluate("cpu", parameter, "0", value)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"extra": 1}, "add takes 4 arguments ('out', 'x', 'n', 'step'), but got 5."),
        ({"x": np.ones(4)}, "'x' (float const*) needs float32 elements, but has float64"),
        ({"x": np.ones(4, ">f4")}, "'x' (float const*) has dtype >f4"),
        ({"x": np.ones(8, "f4")[::2]}, "'x' (float const*) is not contiguous"),
        ({"x": np.ones((2, 2), "f4").T}, "'x' (float const*) is not contiguous"),
        ({"x": [1.0] * 4}, "'x' (float const*) needs an array, but got list"),
        ({"n": 4.0}, "'n' (unsigned int) needs an integer, but got float"),
        ({"n": 1 << 32}, "'n' (unsigned int) must be from 0 to 4294967295"),
        ({"step": np.ones(4, "f4")}, "'step' (float) needs a real number, but got ndarray"),
        ({"step": 1e300}, "'step' (float) is too large for float32"),
        ({"step": 10**400}, "'step' (float) is too large for float32"),
    ],
)
def test_a_wrong_argument_is_named(add, change, expected):
    out = np.zeros(4, np.float32)
    arguments = {"out": out, "x": np.ones(4, np.float32), "n": 4, "step": 1} | change
    with pytest.raises(lab.KernelError, match=re.escape(expected)):
        add(*arguments.values())
    assert not out.any()


def test_a_read_only_array_is_read_and_never_written(add):
    out, fixed = np.zeros(2, np.float32), np.frombuffer(np.float32([1, 2]).tobytes(), np.float32)
    add(out, fixed, 2, 1)
    with pytest.raises(lab.KernelError, match=r"wrote to argument 'out' .* read-only"):
        add(fixed, out, 2, 1)
    assert (out.tolist(), fixed.tolist()) == ([2, 3], [1, 2])


def test_empty_and_zero_dimensional_arrays(add):
    add(np.zeros(0, np.float32), np.zeros((3, 0), np.float32), 0, 1)
    out = np.zeros((), np.float32)
    add(out, np.array(2, np.float32), 1, 1)
    assert out == 3


def test_a_masked_array_keeps_its_mask(add):
    x = np.ma.array(np.float32([1, 2]), mask=[True, False])
    add(x, x, 2, 1)
    assert (x.data.tolist(), x.mask.tolist()) == ([2, 3], [True, False])


def test_arrays_that_overlap_are_one_buffer(backend):
    source = """__global__ void k(volatile int* a, volatile const int* b, int4* c) {
        a[1] = 7;
        *c = {b[0], 0, 0, int(b - a)};
    }"""
    whole = np.arange(8, dtype=np.int32)
    fixed = whole[2:]
    fixed.flags.writeable = False
    lab.Kernel(source, backend=backend)[1, 1](whole[1:], fixed, whole[4:])
    assert whole.tolist() == [0, 1, 7, 3, 7, 0, 0, 1]


def test_a_view_on_its_own_is_aligned(backend):
    source = "__global__ void k(long long* x) { *x = (long long)x % 256; }"
    whole = np.full(3, -1)
    lab.Kernel(source, backend=backend)[1, 1](whole[1:])
    assert whole.tolist() == [-1, 0, -1]
