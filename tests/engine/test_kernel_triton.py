"""Triton kernels through `Kernel`: outputs against NumPy, and bytes against closed forms."""

import re

import numpy as np
import pytest
import triton
import triton.language as tl

import neutrino_lab as lab
from benchmarks import triton_baseline as baseline
from tests.engine.support import probed, total_bytes


@triton.jit
def scale(x, out, n, x_stride, out_stride, factor=2.0, BLOCK: tl.constexpr = 256):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i * out_stride, tl.load(x + i * x_stride, mask=i < n) * factor, mask=i < n)


@triton.jit
def apply(x, function: tl.constexpr):
    tl.store(x, function(tl.load(x)))


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@pytest.mark.parametrize("n", [1, 1000, 1024])
def test_add_with_a_mask_and_a_callable_grid(backend, n):
    (x, y), out = normal(2, n), np.zeros(n, np.float32)
    run = lab.Kernel(baseline.add, backend=backend)[lambda m: (triton.cdiv(m["n"], m["BLOCK"]),)]
    launch = probed(lambda: run(x, y, n=n, out=out, BLOCK=512))
    assert out.tolist() == (x + y).tolist()
    assert total_bytes(launch) == [8 * n, 4 * n, 0]
    # Triton's cache may hold the kernel from another checkout, so only the name is certain.
    assert launch.sites.file.str.endswith("triton_baseline.py").all()


def test_softmax(backend):
    x, out = normal(6, 300), np.zeros((6, 300), np.float32)
    launch = probed(lab.Kernel(baseline.softmax, backend=backend)[(6,)], x, out, 300, 512)
    np.testing.assert_allclose(out, softmax(x), rtol=1e-5)
    assert total_bytes(launch) == [x.nbytes, x.nbytes, 0]


def test_matmul(backend):
    (a, b), c = normal(2, 128, 128, dtype=np.float16), np.zeros((128, 128), np.float16)
    run = lab.Kernel(baseline.matmul, backend=backend)[2, 2]
    launch = probed(run, a, b, c, 128, 128, 128, 64, 64, 32)
    np.testing.assert_allclose(c, a.astype(float) @ b, rtol=2e-3, atol=2e-3)
    assert total_bytes(launch) == [2 * a.nbytes + 2 * b.nbytes, c.nbytes, 0]


def test_attention(backend):
    q, k, v = normal(3, 2, 128, 32, dtype=np.float16)
    out = np.zeros_like(q)
    launch = probed(
        lab.Kernel(baseline.attention, backend=backend)[2, 2], q, k, v, out, 128, 32, 64, 64
    )
    scores = q.astype(float) @ k.swapaxes(1, 2) * 0.18 * np.log(2)
    np.testing.assert_allclose(out, softmax(scores) @ v, atol=3e-3)
    assert total_bytes(launch) == [q.nbytes + 2 * k.nbytes + 2 * v.nbytes, out.nbytes, 0]


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (np.s_[1:257], np.s_[515:771]),
        (np.s_[:512:2], np.s_[1:512:2]),
        (np.s_[259:3:-1], np.s_[512:768]),
        (np.s_[1:], np.s_[512:768]),
        (np.s_[512:768], np.s_[3:]),
    ],
    ids=["misaligned", "interleaved", "reversed", "output within", "input within"],
)
def test_views_of_one_array(backend, source, target):
    whole, expected = normal(1024), normal(1024)
    expected[target][:256] = 2 * expected[source][:256]
    x, out = whole[source], whole[target]
    run = lab.Kernel(scale, backend=backend)[(1,)]
    run(x, out, 256, x.strides[0] // 4, out.strides[0] // 4, num_warps=2)
    assert whole.tolist() == expected.tolist()


def test_the_code_does_not_depend_on_where_the_host_has_an_array(backend):
    x, out = normal(257), np.zeros(256, np.float32)
    run = lab.Kernel(scale, backend=backend)[(1,)]
    launch = probed(lambda: run(x[1:], out, 256, 1, 1, factor=3.0, num_warps=2))
    assert out.tolist() == (3 * x[1:]).tolist()
    assert (launch.block_dim, set(launch.records("dmat")["nbytes"])) == ((64, 1, 1), {16})


def test_an_empty_grid_launches_nothing(backend):
    empty = np.zeros(0, np.float32)
    with lab.profile("dmat") as trace:
        lab.Kernel(scale, backend=backend)[(0,)](empty, empty, 0, 1, 1)
    assert trace.launches.empty


def test_a_function_argument_that_is_defined_again_runs_the_new_code(backend):
    run, x = lab.Kernel(apply, backend=backend)[(1,)], np.int32([1])

    @triton.jit
    def step(value):
        return value + 2

    run(x, step, num_warps=1)

    @triton.jit
    def step(value):
        return value * 5

    run(x, step, num_warps=1)
    assert x.tolist() == [15]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"blocks": 4}, "unexpected keyword argument 'blocks'"),
        ({"x": [1.0]}, "'x' needs a number or a numeric array, but got list"),
        ({"x": np.zeros(1, complex)}, "'x' needs a number or a numeric array"),
        ({"n": 1 << 70}, "'n' must be from 0 to"),
        ({"BLOCK": 100}, "power of 2"),
        ({"num_warps": 3}, "power of 2"),
    ],
)
def test_bad_calls(change, expected):
    arguments = {"x": normal(4), "out": normal(4), "n": 4, "x_stride": 1, "out_stride": 1}
    with pytest.raises(lab.KernelError, match=re.escape(expected)):
        lab.Kernel(scale, backend="cpu")[(1,)](**arguments | change)


def test_an_overrun_names_the_line_of_python():
    with pytest.raises(lab.KernelError, match=r"test_kernel_triton.py:\d+: .* argument 'x'"):
        lab.Kernel(scale, backend="cpu")[(1,)](normal(3), normal(4), 4, 1, 1)
