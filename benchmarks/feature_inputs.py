"""Programs for the CPU executor, each of a shape that strains another part of the package."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

import neutrino_lab as lab

SOURCE = """
__global__ void sparse(const float* x, const int* ends, const int* columns, float* y) {
    __shared__ int bins[256];
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    float sum = 0;
    #pragma unroll 1
    for (int at = ends[row]; at < ends[row + 1]; at++) sum += x[columns[at]];
    atomicAdd(bins + columns[row] % 256, 1);
    y[columns[row]] = sum;
}
__global__ void clip(float* x) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (x[i] > 0.5f) x[i] *= 0.999f;
}
__global__ void walk(const int* next, float* y, int steps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, at = i;
    #pragma unroll 1
    for (int step = 0; step < steps; step++) y[step * 1024 + i] = 0.5f * (at = next[at]);
}"""
SECTORS = """
from neutrino_lab.probes import Map, probe
from neutrino_lab.probes import language as nl

@Map(level="thread", type="hash", cap=1 << 19)
class sectors:
    sector: nl.key[nl.u64]
    loads: nl.count
    nbytes: nl.sum[nl.u64]

@probe(pos="ld.global", level="thread", before=True)
def load():
    sectors.save(nl.addr >> 5, nl.bytes)
"""
_DETAILED = ("dmat", "block_sched", "flops")


@dataclass(frozen=True)
class Program:
    probes: tuple[str, ...]
    run: Callable[[], object]

    def profile(self) -> lab.Trace:
        with lab.profile(self.probes) as trace:
            self.run()
        return trace


def programs(large: bool) -> dict[str, Program]:
    rows = 1 << 18 if large else 256
    return {
        "irregular": Program((*_DETAILED, "smem_access", "divergence"), _sparse(rows)),
        "overview": Program(("overview",), _sparse(rows)),
        "short warps": Program(_DETAILED, _clip(1 << 16 if large else 2)),
        "long warps": Program((*_DETAILED, "warp_timeline"), _walk(1000 if large else 2)),
        "hash map": Program((SECTORS,), _sparse(rows // 2)),
        "many sites": Program(("overview",), _unrolled(25 if large else 1)),
        "launches": Program(("dmat",), _launches(1000 if large else 2)),
    }


@cache
def _kernel(name: str) -> lab.Kernel:
    return lab.Kernel(SOURCE, name, backend="cpu")


def _sparse(rows: int) -> Callable[[], None]:
    random = np.random.default_rng(0)
    ends = np.r_[0, random.geometric(0.25, rows).clip(1, 16).cumsum()].astype(np.int32)
    columns = random.integers(0, 8 * rows, ends[-1], np.int32)
    x, y = np.ones((2, 8 * rows), np.float32)
    return lambda: _kernel("sparse")[rows // 128, 128](x, ends, columns, y)


def _clip(blocks: int) -> Callable[[], None]:
    x = np.random.default_rng(0).random(64 * blocks, np.float32)
    return lambda: _kernel("clip")[blocks, 64](x)


def _walk(steps: int) -> Callable[[], None]:
    following = np.random.default_rng(0).permutation(1 << 20).astype(np.int32)
    y = np.zeros((steps, 1024), np.float32)
    return lambda: _kernel("walk")[2, 512](following, y, steps)


def _unrolled(lines: int) -> Callable[[], None]:
    body = "\n".join(f"if (x[t * {n % 7 + 1}] > {n}) y[{n} * 64 + t] += 1;" for n in range(lines))
    source = f"__global__ void unrolled(float* x, float* y) {{ int t = threadIdx.x;\n{body} }}"
    kernel, x, y = lab.Kernel(source, backend="cpu"), *np.ones((2, 4096), np.float32)
    return lambda: kernel[2, 64](x, y)


def _launches(count: int) -> Callable[[], object]:
    x = np.ones(64 * 64, np.float32)

    def run() -> None:
        for number in range(count):
            _kernel("clip")[1 + number % 60, 64](x)

    return run
