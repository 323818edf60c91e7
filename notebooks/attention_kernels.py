"""Four algorithms for softmax(q kᵀ / √D) v in Triton, each as one kernel.

A block works on one head. `q`, `k`, `v` and `out` have S tokens of depth D for each head, and
tiles have BM queries and BN keys.
"""

import os
from functools import cache
from unittest.mock import patch

import numpy as np
import triton
import triton.language as tl

import neutrino_lab as lab

DEPTH = 64


@triton.jit
def tile(matrix, first_row, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    rows = first_row + tl.arange(0, ROWS)
    return matrix + rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]


@triton.jit
def logits(queries, keys, D: tl.constexpr):
    return tl.dot(queries, tl.trans(keys)) * (1.44269504 / D**0.5)  # log2(e), for exp2


@triton.jit
def naive(
    q, k, v, out, scores, S: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    """Writes all scores to memory, rewrites them as weights, and reads those back."""
    head = tl.program_id(1) * S
    row = head + tl.program_id(0) * BM
    queries = tl.load(tile(q, row, BM, D))
    corner = scores + (row + tl.arange(0, BM))[:, None] * S + tl.arange(0, BN)[None, :]
    for key in range(0, S, BN):
        tl.store(corner + key, logits(queries, tl.load(tile(k, head + key, BN, D)), D))
    tl.debug_barrier()
    for first in range(0, BM, 8):
        rows = tl.load(tile(scores, row + first, 8, S)).to(tl.float32)
        weights = tl.exp2(rows - tl.max(rows, 1)[:, None])
        tl.store(tile(scores, row + first, 8, S), weights / tl.sum(weights, 1)[:, None])
    tl.debug_barrier()
    result = tl.zeros((BM, D), tl.float32)
    for key in range(0, S, BN):
        result = tl.dot(tl.load(corner + key), tl.load(tile(v, head + key, BN, D)), result)
    tl.store(tile(out, row, BM, D), result)


@triton.jit
def memory_efficient(
    q,
    k,
    v,
    out,
    partials,
    sums,
    S: tl.constexpr,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    """Writes the attention over each chunk of keys, and then merges those."""
    head = tl.program_id(1) * S
    row = head + tl.program_id(0) * BM
    queries = tl.load(tile(q, row, BM, D))
    first = row * (S // BN)
    for chunk in range(S // BN):
        scores = logits(queries, tl.load(tile(k, head + chunk * BN, BN, D)), D)
        peak = tl.max(scores, 1)
        weights = tl.exp2(scores - peak[:, None])
        total = tl.sum(weights, 1)
        partial = tl.dot(weights.to(tl.float16), tl.load(tile(v, head + chunk * BN, BN, D)))
        tl.store(tile(partials, first + chunk * BM, BM, D), partial / total[:, None])
        tl.store(sums + first + chunk * BM + tl.arange(0, BM), peak + tl.log2(total))
    tl.debug_barrier()
    result, log_sum = tl.zeros((BM, D), tl.float32), tl.full((BM,), -float("inf"), tl.float32)
    for chunk in range(S // BN):
        partial = tl.load(tile(partials, first + chunk * BM, BM, D))
        partial_sum = tl.load(sums + first + chunk * BM + tl.arange(0, BM))
        result, log_sum = merge(result, log_sum, partial, partial_sum)
    tl.store(tile(out, row, BM, D), result)


@triton.jit
def merge(first, first_log_sum, second, second_log_sum):
    peak = tl.maximum(first_log_sum, second_log_sum)
    one, other = tl.exp2(first_log_sum - peak), tl.exp2(second_log_sum - peak)
    share = (one / (one + other))[:, None]
    return first * share + second * (1 - share), peak + tl.log2(one + other)


@triton.jit
def flash_1(
    q, k, v, out, sums, S: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    """Holds a tile of keys and values, and updates all of the head's output in memory."""
    head = tl.program_id(1) * S
    for key in range(0, S, BN):
        keys, values = tl.load(tile(k, head + key, BN, D)), tl.load(tile(v, head + key, BN, D))
        for row in range(head, head + S, BM):
            scores = logits(tl.load(tile(q, row, BM, D)), keys, D)
            peak = tl.max(scores, 1)
            weights = tl.exp2(scores - peak[:, None])
            total = tl.sum(weights, 1)
            partial = tl.dot(weights.to(tl.float16), values) / total[:, None]
            result = tl.load(tile(out, row, BM, D), key > 0, 0)
            log_sum = tl.load(sums + row + tl.arange(0, BM), key > 0, -float("inf"))
            result, log_sum = merge(result, log_sum, partial, peak + tl.log2(total))
            tl.debug_barrier()
            tl.store(tile(out, row, BM, D), result)
            tl.store(sums + row + tl.arange(0, BM), log_sum)
        tl.debug_barrier()


@triton.jit
def flash_2(q, k, v, out, S: tl.constexpr, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    """Holds a tile of queries and their output, and streams the keys and values past them."""
    head = tl.program_id(1) * S
    row = head + tl.program_id(0) * BM
    queries = tl.load(tile(q, row, BM, D))
    result, total = tl.zeros((BM, D), tl.float32), tl.zeros((BM,), tl.float32)
    peak = tl.full((BM,), -float("inf"), tl.float32)
    for key in range(0, S, BN):
        scores = logits(queries, tl.load(tile(k, head + key, BN, D)), D)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        total, peak = total * decay + tl.sum(weights, 1), new_peak
        values = tl.load(tile(v, head + key, BN, D))
        result = tl.dot(weights.to(tl.float16), values, result * decay[:, None])
    tl.store(tile(out, row, BM, D), result / total[:, None])


ALGORITHMS = {each.__name__: each for each in (naive, memory_efficient, flash_1, flash_2)}


@cache
def inputs(heads: int, tokens: int) -> np.ndarray:
    shape = (3, heads, tokens, DEPTH)
    return np.random.default_rng(0).standard_normal(shape, np.float32).astype(np.float16)


def attend(
    algorithm: str, heads: int, tokens: int, *, keys: int = 128, warps: int = 8, wgmma: bool = True
) -> np.ndarray:
    """Runs one of `ALGORITHMS` on random inputs, with tiles of 128 queries and so many `keys`.

    Without `wgmma`, Hopper uses the tensor-core instruction of earlier GPUs, `mma.sync`.
    """
    q, k, v = inputs(heads, tokens)
    out, rows, chunks = np.zeros_like(q), heads * tokens, tokens // keys
    grid = (1 if algorithm == "flash_1" else tokens // 128, heads)
    kernel = lab.Kernel(ALGORITHMS[algorithm])[grid]
    settings = {"S": tokens, "D": DEPTH, "BM": 128, "BN": keys, "num_warps": warps, "num_stages": 2}
    with patch.dict(os.environ, {} if wgmma else {"DISABLE_MMA_V3": "1"}):
        if algorithm == "naive":
            scores = np.zeros((rows, tokens), np.float16)
            kernel(q, k, v, out, scores, **settings)
        elif algorithm == "memory_efficient":
            partials = np.zeros((chunks * rows, DEPTH), np.float32)
            sums = np.zeros(chunks * rows, np.float32)
            kernel(q, k, v, out, partials, sums, **settings)
        elif algorithm == "flash_1":
            sums = np.zeros(rows, np.float32)
            kernel(q, k, v, out, sums, **settings)
        else:
            kernel(q, k, v, out, **settings)
    return out
