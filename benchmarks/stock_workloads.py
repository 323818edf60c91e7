"""Everyday calls of PyTorch, CuPy, JAX and Numba, whose kernels ship as machine code.

Each library gives functions by name. A function makes fresh results from fixed inputs.
"""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

Workloads = dict[str, Callable[[], Any]]
ROWS, COLUMNS = 8192, 4096


def _values(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((ROWS, COLUMNS), np.float32)


@cache
def torch_workloads() -> Workloads:
    import torch
    from torch.nn import functional
    from torch.nn.attention import SDPBackend, sdpa_kernel

    torch.manual_seed(0)
    torch.backends.cudnn.enabled = False
    x, y = torch.randn(2, ROWS, COLUMNS, device="cuda")
    half, weight, images = x.half(), y[0], x.view(64, 32, 128, 128)
    rows = torch.randperm(ROWS, device="cuda")
    columns = torch.randint(COLUMNS, (ROWS, 1024), device="cuda")
    heads = half.view(4, 8, 16, 1024, 64)

    def both_ways(function: Callable[..., Any], *inputs: Any) -> Callable[[], Any]:
        def run() -> Any:
            leaves = [each.detach().requires_grad_() for each in inputs]
            result = function(*leaves)
            return result.detach(), *torch.autograd.grad(result, leaves, result.detach())

        return run

    def attention(backend: SDPBackend) -> Callable[[], Any]:
        def attend(*inputs: Any) -> Any:
            with sdpa_kernel(backend):
                return functional.scaled_dot_product_attention(*inputs, is_causal=True)

        def run() -> Any:
            # By default the backward passes add in the order in which blocks happen to finish.
            torch.use_deterministic_algorithms(True)
            try:
                return both_ways(attend, *heads[:3])()
            finally:
                torch.use_deterministic_algorithms(False)

        return run

    def step(optimiser: Any, **options: Any) -> Callable[[], Any]:
        def run() -> Any:
            weights = [torch.nn.Parameter(each) for each in x.clone().chunk(4)]
            for each, gradient in zip(weights, y.chunk(4), strict=True):
                each.grad = gradient
            optimiser(weights, lr=0.1, **options).step()
            return [each.detach() for each in weights]

        return run

    def seeded(function: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: (torch.manual_seed(1), function())[1]

    return {
        "zeros": lambda: torch.zeros((4096, 4096), dtype=torch.float16, device="cuda"),
        "arithmetic": lambda: (x + y, x * y, x / y, half - 1),
        "broadcast": lambda: x * weight,
        "functions": lambda: (x.exp(), x.sin(), x.abs().sqrt(), x.pow(3)),
        "casts": lambda: (x.bfloat16(), half.float(), x.long()),
        "where": lambda: torch.where(x > y, x, y).clamp(-1, 1),
        "transpose": lambda: x.T.contiguous(),
        "cat": lambda: (torch.cat([x, y], 1), x.flip(0), x.roll(3, 1), x.tril()),
        "random": seeded(lambda: (torch.randn_like(x), torch.rand_like(x))),
        "dropout": seeded(both_ways(functional.dropout, x)),
        "gelu": both_ways(functional.gelu, x),
        "silu": both_ways(functional.silu, half),
        "relu": both_ways(functional.relu, x),
        "tanh": both_ways(torch.tanh, x),
        "sum": lambda: (x.sum(), x.sum(0), half.mean(1)),
        "extremes": lambda: (x.amax(1), x.argmin(1)),
        "moments": lambda: (x.var(1), x.norm(dim=1)),
        "softmax": both_ways(lambda a: a.softmax(1), x),
        "short softmax": both_ways(lambda a: a.view(-1, 256).softmax(1), x),
        "cross entropy": both_ways(lambda a: functional.cross_entropy(a, columns[:, 0]), x),
        "layer norm": both_ways(lambda a, w: functional.layer_norm(a, w.shape, w, w), x, weight),
        "rms norm": both_ways(lambda a, w: functional.rms_norm(a, w.shape, w), x, weight),
        "group norm": both_ways(lambda a: functional.group_norm(a, 8), images),
        "batch norm": both_ways(
            lambda a: functional.batch_norm(a, None, None, training=True), images
        ),
        "max pool": both_ways(lambda a: functional.max_pool2d(a, 2), images),
        "average pool": both_ways(lambda a: functional.avg_pool2d(a, 2), images),
        "upsample": both_ways(lambda a: functional.interpolate(a, scale_factor=2), images[:16]),
        "sort rows": lambda: x.view(-1, 1024).sort(stable=True),
        "sort": lambda: x[:2048].flatten().sort(stable=True),
        "top k": lambda: x.topk(8).values,
        "scan rows": lambda: (x.cumsum(1), x.cumsum(0)),
        "scan": lambda: columns.flatten().cumsum(0),
        "index": both_ways(lambda a: a[rows], x),
        "index select": both_ways(lambda a: a.index_select(0, rows), x),
        "gather": both_ways(lambda a: a.gather(1, columns), x),
        "mask": lambda: x[x > 1],
        "embedding": both_ways(lambda a: functional.embedding(columns[:, :16], a), x[:, :256]),
        "flash attention": attention(SDPBackend.FLASH_ATTENTION),
        "efficient attention": attention(SDPBackend.EFFICIENT_ATTENTION),
        "fused adam": step(torch.optim.AdamW, fused=True),
        "fused sgd": step(torch.optim.SGD, momentum=0.9, fused=True),
        "foreach sgd": step(torch.optim.SGD, foreach=True),
    }


@cache
def cupy_workloads() -> Workloads:
    import cupy

    x, y = cupy.asarray(_values(0)), cupy.asarray(_values(1))
    rows = cupy.asarray(np.random.default_rng(0).permutation(ROWS))
    distance = cupy.ElementwiseKernel("T a, T b", "T c", "c = (a - b) * (a - b)", "distance")
    return {
        "arithmetic": lambda: (x * y, cupy.tanh(x), distance(x, y)),
        "transpose": lambda: x.T.copy(),
        "reductions": lambda: (x.sum(0), x.argmax(1)),
        "take": lambda: x[rows],
        "scan": lambda: x.cumsum(1),
    }


@cache
def jax_workloads() -> Workloads:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    x, rows = jax.numpy.asarray(_values(0)), jax.numpy.arange(ROWS) * 7 % ROWS
    functions = {
        "gelu": jax.nn.gelu,
        "softmax": jax.nn.softmax,
        "gradient": jax.grad(lambda a: jax.numpy.tanh(a).sum()),
        "transpose": lambda a: a.T + 1,
        "sum": lambda a: a.sum(0),
        "take": lambda a: a[rows],
    }
    return {
        name: lambda compiled=jax.jit(each): compiled(x).block_until_ready()  # noqa: B008
        for name, each in functions.items()
    }


@cache
def numba_workloads() -> Workloads:
    from numba import cuda, float32

    @cuda.jit
    def smooth(x: Any, out: Any) -> None:
        column, row = cuda.grid(2)
        left, right = max(column - 1, 0), min(column + 1, x.shape[1] - 1)
        out[row, column] = x[row, left] + x[row, column] + x[row, right]

    @cuda.jit
    def flip_tiles(x: Any, out: Any) -> None:
        (column, row), tile = cuda.grid(2), cuda.shared.array((16, 17), float32)
        tile[cuda.threadIdx.y, cuda.threadIdx.x] = x[row, column]
        cuda.syncthreads()
        out[row, column] = tile[cuda.threadIdx.x, cuda.threadIdx.y]

    x = cuda.to_device(_values(0))

    def run(kernel: Any) -> np.ndarray:
        out = cuda.device_array_like(x)
        kernel[(COLUMNS // 16, ROWS // 16), (16, 16)](x, out)
        return out.copy_to_host()

    return {"stencil": lambda: run(smooth), "tiles": lambda: run(flip_tiles)}


LIBRARIES = {
    "torch": torch_workloads,
    "cupy": cupy_workloads,
    "jax": jax_workloads,
    "numba": numba_workloads,
}
