"""A matmul in Triton, whose `tl.dot` compiles to the GPU's tensor-core instructions."""

import numpy as np
import triton
import triton.language as tl

import neutrino_lab as lab


@lab.Kernel
@triton.jit
def matmul_dot(a, b, c, n, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, STEP):
        inner = start + tl.arange(0, STEP)
        left = tl.load(a + rows * n + inner[None, :])
        right = tl.load(b + inner[:, None] * n + columns)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total)


def multiply(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    n = len(a)
    matmul_dot[n // 128, n // 128](a, b, c, n, TILE=128, STEP=64, num_warps=8, num_stages=3)
