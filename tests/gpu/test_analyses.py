"""The analyses against the driver, a known spin, and a PyTorch extension."""

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.analysis import findings, occupancy
from tests.engine.support import probed

pytestmark = pytest.mark.gpu

CROWDED = """template <int VALUES, int SHARED> __global__ void crowded(float* x, int steps) {
    __shared__ float held[SHARED];
    float kept[VALUES];
    held[threadIdx.x % SHARED] = x[0];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < VALUES; k++) kept[k] = x[k] + held[steps];
    for (int step = 0; step < steps; step++) {
#pragma unroll
        for (int k = 0; k < VALUES; k++) kept[k] = fmaf(kept[k], kept[(k + 1) % VALUES], 1);
    }
    x[threadIdx.x] = kept[0];
}"""


@pytest.mark.parametrize(("values", "shared"), [(2, 1), (28, 1), (45, 3000), (70, 9), (150, 700)])
def test_theoretical_occupancy_equals_the_drivers(values, shared):
    kernel = lab.Kernel(CROWDED, f"crowded<{values}, {shared}>", backend="gpu")
    with lab.profile("block_sched") as trace:
        for threads in (1, 32, 48, 96, 160, 256, 320):
            for dynamic in (0, 1, 6272, 6273, 20_000, 36_000):
                kernel[1, threads, dynamic](np.zeros(1024, np.float32), 0)
    assert len(trace) == 42
    computed = [int(occupancy(launch).block_limit.min()) for launch in trace]
    assert computed == [launch.info.resident_blocks for launch in trace]


SPIN, STEPS, THREADS, ELEMENTS = 2000, 64, 256, 1 << 20
# The spin counts from just before each access. A lap is that and the loop's own instructions.
SPINNING = """template <bool STORES>
__global__ void spin(float* x, const int* places, unsigned* laps, int steps, int cycles) {
    __shared__ int held[65][64];
    int t = threadIdx.x, i = blockIdx.x * 64 + t;
    for (int step = 0; step <= steps; step++) held[step][t] = places[step * gridDim.x * 64 + i];
    float sum = 0, value = 0;
    int place = held[0][t];
    unsigned began = clock();
#pragma unroll 1
    for (int step = 1; step <= steps; step++) {
        float* at = x + place;
        sum += value;
        unsigned start = clock();
        if (STORES) asm volatile("st.global.cg.f32 [%0], %1;" :: "l"(at), "f"(sum) : "memory");
        else asm volatile("ld.global.cg.f32 %0, [%1];" : "=f"(value) : "l"(at) : "memory");
        place = ((volatile int*)held[step])[t];
        while ((unsigned)clock() - start < cycles) {}
    }
    laps[i] = ((unsigned)clock() - began) / steps + (sum < 0);
}"""


def places_of(pattern):
    linear, random = np.arange((STEPS + 1) * THREADS), np.random.default_rng(0)
    places = {
        "linear": linear,
        "strided": linear * 33,
        "gather": random.permutation(len(linear)),
        "scatter": random.permutation(len(linear)),
        "random": random.integers(0, ELEMENTS, len(linear)),
    }
    return places[pattern].astype(np.int32).reshape(-1, THREADS)


@pytest.mark.parametrize("way", ["ptx", "sass"])
@pytest.mark.parametrize("pattern", ["linear", "strided", "gather", "scatter", "random"])
def test_addresses_are_exact_and_times_within_100_cycles(pattern, way):
    kernel = lab.Kernel(SPINNING, f"spin<{str(pattern == 'scatter').lower()}>", backend="gpu")
    x, places = pytest.importorskip("cupy").zeros(ELEMENTS, np.float32), places_of(pattern)
    run, laps = kernel[4, THREADS // 4], np.zeros(THREADS, np.uint32)
    for _ in range(2):
        run(x, places, laps, STEPS, SPIN)
    launch = probed(run, x, places, laps.copy(), STEPS, SPIN, route=way)
    records, start = launch.records("dmat"), x.data.ptr
    records = records[records.addr.between(start, start + x.nbytes - 1)]
    records = records.sort_values(["grid", "warp", "lane", "event"])
    found = (records.addr.to_numpy().reshape(THREADS, STEPS).T - start) / 4
    np.testing.assert_array_equal(found, places[:-1])
    intervals, lap = np.diff(records.clock.to_numpy().reshape(THREADS, STEPS)), np.median(laps)
    error = np.abs(intervals - lap).mean()
    print(f"{pattern} by {way}: a mean error of {error:.0f} cycles, in unprobed laps of {lap:.0f}")
    assert SPIN < lap < SPIN + 200
    assert error < 100


EXTENSION = """#include <cstdint>
__global__ void strided(const float* in, float* out, int stride) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = in[i * stride];
    out[i] = value;
}
void run(int64_t in, int64_t out, int blocks, int stride) {
    strided<<<blocks, 256>>>((const float*)in, (float*)out, stride);
}"""
BINDING = """#include <pybind11/pybind11.h>
void run(int64_t in, int64_t out, int blocks, int stride);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", run); }"""


@pytest.mark.parametrize("flags", [[], ["-lineinfo"]], ids=["plain", "lineinfo"])
def test_an_inline_extension_gets_its_findings(flags, tmp_path):
    torch = pytest.importorskip("torch")
    from torch.utils.cpp_extension import load_inline

    extension = load_inline(
        f"strided{len(flags)}",
        BINDING,
        EXTENSION,
        extra_cuda_cflags=flags,
        build_directory=str(tmp_path),
        no_implicit_headers=True,
    )
    blocks = 8 * torch.cuda.get_device_properties(0).multi_processor_count
    source = torch.rand(blocks * 256 * 32, device="cuda")
    out = torch.empty(blocks * 256, device="cuda")
    with lab.profile() as trace:
        extension.run(source.data_ptr(), out.data_ptr(), blocks, 32)

    assert torch.equal(out, source[::32])
    found = findings(trace[0])
    assert found.kind.tolist() == ["uncoalesced"]
    assert found.message[0].startswith(
        "`source` is read with a stride of 32: 8× the sectors needed"
    )
    if flags:
        assert (found.file[0], found.line[0]) == (str(tmp_path / "cuda.cu"), 4)
    else:
        assert "LDG" in found.message[0] or "ld.global" in found.message[0]
        assert any("-lineinfo" in note for note in found.attrs["notes"])
