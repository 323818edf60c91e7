"""Traces that the tests of views, exports and browsers share."""

from dataclasses import replace
from functools import cache

import numpy as np

import neutrino_lab as lab
from neutrino_lab.trace.metadata import AddressSpace, Origin, Tensor
from tests.trace.synthetic import CODE, MATRICES, access, dmat_launch, unprobed_launch

A, B, C = MATRICES
HOSTILE = "f<a & b>$x$ $$y$$</script><img src=x>"
TRANSPOSE = """__global__ void transpose(const float* in, float* out, int n, int rounds) {
    __shared__ float tile[32][PITCH];
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
    #pragma unroll 1
    for (int round = 0; round < rounds; round++) {
        // neutrino: region load
        for (int j = 0; j < 32; j += 4) tile[threadIdx.y + j][threadIdx.x] = in[(y + j) * n + x];
        // neutrino: end
        __syncthreads();
        int u = blockIdx.y * 32 + threadIdx.x, v = blockIdx.x * 32 + threadIdx.y;
        for (int j = 0; j < 32; j += 4) out[(v+j) * n + u] = 2 * tile[threadIdx.x][threadIdx.y+j];
        __syncthreads();
    }
}"""


@cache
def _transpose(pitch):
    return lab.Kernel(TRANSPOSE.replace("PITCH", str(pitch)), backend="cpu")


def transposed(probe, pitch=32, **options):
    """4 blocks of 4 warps and 3 rounds, on the CPU executor. A pitch of 32 has bank conflicts."""
    kernel = _transpose(pitch)
    source, result = np.ones((2, 64, 64), np.float32)
    with lab.profile(probe, **options) as trace:
        kernel[(2, 2), (32, 4)](source, result, 64, 3)
    return trace


def matrix(name, address, rows):
    return Tensor(name, address, (rows, 1024), (4096, 4), "float32", 4)


def diagonal(name="x", kernel="diagonal", **info):
    """One lane loads row i of a tensor at cycle 100 i. Then, on line 4, a warp stores to `out`."""
    loads = [access(100 * i, A + 4096 * i, mask=1) for i in range(4000)]
    space = AddressSpace((matrix(name, A, 4000), matrix("out", B, 1)))
    events = [[loads], [[access(400_000, B, site=2, kind="store")]]]
    return dmat_launch(events, sm=[[0], [5]], kernel=kernel, address_space=space, **info)


def hostile_trace():
    """Every name that a user can choose is markup."""
    origin = Origin(HOSTILE, 3, HOSTILE, HOSTILE, HOSTILE, (), (HOSTILE,))
    first = diagonal(HOSTILE, HOSTILE, origin=origin, start_us=5.0, hook_us=2.0)
    source = CODE.sources["tiled.py"].replace("load(A)", HOSTILE)
    first.code = replace(CODE, sources={"tiled.py": source}, assembly=CODE.assembly + HOSTILE)
    tiny = dmat_launch([[[access(50, B)]]], kernel="tiny", duration_us=1.0, start_us=30.0)
    return lab.Trace([first, tiny, unprobed_launch("gemm", reason=HOSTILE)], [HOSTILE])


def training_step(steps=1):
    """Two streams, with ranges, a copy, a memset and gaps. Each step has five launches."""
    launches, tiny = [], dmat_launch([[[access(50, B)]]])
    for step in range(steps):
        start, outer = 100.0 * step, f"step {step}"
        rows = [
            ("Memcpy HtoD", 0, 20, {"activity": "copy", "nbytes": 1 << 20, "stream": 9}, ()),
            ("embed", 22, 8, {"hook_us": 1.5}, (outer, "forward")),
            ("attention", 40, 25, {"hook_us": 30.0}, (outer, "forward")),
            ("Memset", 66, 2, {"activity": "memset", "nbytes": 4096}, (outer,)),
            (f"gemm_{step % 50}", 70, 18, {}, (outer, "backward")),
        ]
        for kernel, at, length, info, ranges in rows:
            origin = Origin("train.py", 7, "model(x)", f"aten::{kernel}", "net.0", (), ranges)
            info |= {"status": "filtered"} if "activity" in info else {}
            times = {"start_us": start + at, "duration_us": float(length)}
            info = replace(tiny.info, kernel=kernel, origin=origin, **times, **info)
            probed = (tiny.code, tiny.maps, tiny.probes) if info.status == "probed" else ()
            launches.append(lab.Launch(info, *probed))
    return lab.Trace(launches)
