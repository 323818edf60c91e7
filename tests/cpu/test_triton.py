"""Kernels that Triton compiles for sm_80, against NumPy."""

import numpy as np
import pytest

from neutrino_lab.engine.cpu import Program
from tests.cpu.support import compile_triton, launch

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
baseline = pytest.importorskip("benchmarks.triton_baseline")


@triton.jit
def product(a, b, c, M, N, K, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), c.dtype.element_ty)
    for start in range(0, K, BLOCK):
        inner = start + tl.arange(0, BLOCK)
        left = tl.load(a + rows * K + inner[None, :], (rows < M) & (inner[None, :] < K), 0)
        right = tl.load(b + inner[:, None] * N + cols, (cols < N) & (inner[:, None] < K), 0)
        total = tl.dot(left, right, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows * N + cols, total, (rows < M) & (cols < N))


@triton.jit
def statistics(x, sums, peaks, total, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + index, eviction_policy="evict_last")
    tl.store(sums + index, tl.cumsum(values, 0))
    tl.store(peaks + tl.program_id(0), tl.argmax(values, 0))
    tl.atomic_add(total, tl.sum(values, 0))


def run(kernel, types, constants, grid, *args, **options):
    compiled = compile_triton(kernel, types, constants, **options)
    program, metadata = Program(compiled.asm["ptx"], kernel.__name__), compiled.metadata
    scratch = [np.uint64(0)] * (len(program.params) - len(args))
    launch(program, grid, 32 * metadata.num_warps, *args, *scratch, shared_bytes=metadata.shared)
    return compiled.asm["ptx"]


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def test_add():
    (x, y), out = normal(2, 3008), np.zeros(3008, np.float32)
    run(baseline.add, "*fp32 *fp32 *fp32 i32", {"BLOCK": 1024}, 3, x, y, out, 3008)
    np.testing.assert_array_equal(out, x + y)


def test_softmax():
    x, out = normal(5, 400), np.zeros((5, 400), np.float32)
    run(baseline.softmax, "*fp32 *fp32 i32", {"BLOCK": 512}, 5, x, out, 400)
    np.testing.assert_allclose(out, softmax(x), rtol=1e-5)


def test_scans_reductions_and_atomics():
    x = np.round(normal(3, 256) * 100)
    sums, peaks, total = np.zeros_like(x), np.zeros(3, np.int32), np.zeros(1, np.float32)
    run(statistics, "*fp32 *fp32 *i32 *fp32", {"BLOCK": 256}, 3, x, sums, peaks, total)
    np.testing.assert_array_equal(sums, x.cumsum(axis=1))
    np.testing.assert_array_equal(peaks, x.argmax(axis=1))
    assert total == x.sum()


@pytest.mark.parametrize(
    ("factor", "result"),
    [("fp16", "fp32"), ("fp16", "fp16"), ("bf16", "fp32"), ("fp32", "fp32"), ("i8", "i32")],
)
def test_masked_matrix_product(factor, result):
    dtypes = {"fp16": np.float16, "fp32": np.float32, "i8": np.int8, "i32": np.int32}
    rng = np.random.default_rng(0)
    a, b = rng.integers(-4, 5, (48, 112)), rng.integers(-4, 5, (112, 80))
    if factor == "bf16":
        factors = [(x.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16) for x in (a, b)]
    else:
        factors = [x.astype(dtypes[factor]) for x in (a, b)]
    c = np.zeros((48, 80), dtypes[result])
    types = f"*{factor} *{factor} *{result} i32 i32 i32"
    ptx = run(product, types, {"BLOCK": 32}, (2, 3), *factors, c, 48, 80, 112, num_stages=3)
    assert "mma.sync" in ptx
    assert "cp.async" in ptx
    np.testing.assert_array_equal(c, a @ b)


def test_attention():
    q, k, v = normal(3, 2, 128, 32, dtype=np.float16)
    out, blocks = np.zeros_like(q), {"D": 32, "BM": 64, "BN": 32}
    run(baseline.attention, "*fp16 *fp16 *fp16 *fp16 i32", blocks, (2, 2), q, k, v, out, 128)
    scores = q.astype(np.float64) @ k.transpose(0, 2, 1) * 0.18 * np.log(2)
    np.testing.assert_allclose(out, softmax(scores) @ v, atol=2e-3)
