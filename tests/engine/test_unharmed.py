"""A probed kernel does what it does without a probe."""

import ctypes

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.engine import kernels
from tests.engine.support import counts, probed

every_probe = pytest.mark.parametrize("probe", ["dmat", "block_sched"])


@every_probe
def test_products_and_sums_round_as_before(backend, probe):
    source = """__global__ void k(const volatile float* v, float* out, int n) {
        for (int i = threadIdx.x; i < n; i += blockDim.x) {
            float product, x = v[3 * i], y = v[3 * i + 1];
            asm volatile("mul.f32 %0, %1, %2;" : "=f"(product) : "f"(x), "f"(y));
            float z = v[3 * i + 2];
            asm volatile("sub.f32 %0, %1, %2;" : "=f"(out[i]) : "f"(product), "f"(z));
        }
    }"""
    run = lab.Kernel(source, backend=backend)[1, 128]
    values = np.random.default_rng(0).normal(size=3 * 4096).astype(np.float32)
    plain, out = np.zeros((2, 4096), np.float32)
    run(values, plain, 4096)
    probed(run, values, out, 4096, probe=probe)

    assert out.tobytes() == plain.tobytes()
    # The test bites only if the assembler fuses them, as it does on a GPU.
    assert (out != values[::3] * values[1::3] - values[2::3]).any() == (backend == "gpu")


@every_probe
def test_device_and_constant_variables_are_the_originals(backend, probe):
    defined = kernels(
        """
        __device__ int calls, history[4] = {7};
        __device__ int* last = &history[3];
        __constant__ int factors[2] = {3, 5};
        __global__ void bump(int* out) {
            calls += 1;
            history[calls] = factors[calls & 1];
            *last += 1;
            *out = history[0];
        }
        __global__ void read(int* out) { for (int i = 0; i < 4; i++) out[i] = history[i]; }""",
        backend=backend,
    )
    first, history = np.zeros(1, np.int32), np.zeros(4, np.int32)
    defined["bump"][1, 1](first)
    probed(defined["bump"][1, 1], first, probe=probe)
    defined["read"][1, 1](history)
    assert (first.tolist(), history.tolist()) == ([7], [7, 5, 3, 2])


@every_probe
def test_printf_prints_once(backend, probe, capfd):
    source = '__global__ void k(int* p) { if (threadIdx.x == 3) printf("saw %d\\n", *p); }'
    probed(lab.Kernel(source, backend=backend)[1, 32], np.int32([41]), probe=probe)
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == "saw 41\n"


def test_a_kernel_redefined_under_its_name_runs_the_new_code(backend):
    out = np.zeros(3, np.int32)
    with lab.profile("dmat") as trace:
        for index in range(3):
            source = f'extern "C" __global__ void k(int* p) {{ p[{index}] = {index + 5}; }}'
            lab.Kernel(source, backend=backend)[1, 1](out)
    assert out.tolist() == [5, 6, 7]
    assert trace.launches.status.tolist() == ["probed"] * 3


@every_probe
@pytest.mark.timeout(60, method="thread")
@pytest.mark.parametrize("meeting", ["__syncthreads()", "__syncwarp()"])
def test_lanes_that_leave_early_do_not_hold_up_a_barrier(backend, probe, meeting):
    source = f"""__global__ void k(int* p, int n) {{
        if (threadIdx.x % 32 >= n) return;
        p[threadIdx.x] = threadIdx.x;
        {meeting};
        p[64 + threadIdx.x] = p[threadIdx.x ^ 1];
    }}"""
    values = np.zeros(128, np.int32)
    launch = probed(lab.Kernel(source, backend=backend)[1, 64], values, 20, probe=probe)
    assert values[64:].tolist() == [t ^ 1 if t % 32 < 20 else 0 for t in range(64)]
    assert launch.warps(probe).event_count.tolist() == [[3, 3] if probe == "dmat" else [1, 1]]


@every_probe
@pytest.mark.timeout(60, method="thread")
def test_lanes_of_one_warp_can_take_turns_at_a_lock(backend, probe):
    source = """__global__ void k(int* lock, volatile int* total) {
        while (atomicCAS(lock, 0, 1)) {}
        __threadfence();
        *total += 1;
        __threadfence();
        atomicExch(lock, 0);
    }"""
    lock, total = np.zeros(1, np.int32), np.zeros(1, np.int32)
    launch = probed(lab.Kernel(source, backend=backend)[1, 64], lock, total, probe=probe)
    assert total.tolist() == [64]
    if probe == "dmat":
        assert counts(launch)["store_bytes"] == 4 * 64


@pytest.mark.timeout(60, method="thread")
def test_code_at_a_return_does_not_hold_up_a_barrier(backend):
    source = """__global__ void k(int* p) {
        if (threadIdx.x % 32 >= 20) return;
        p[threadIdx.x] = 1;
        __syncthreads();
        p[64 + threadIdx.x] = p[threadIdx.x ^ 32];
    }"""
    values = np.zeros(128, np.int32)
    probed(lab.Kernel(source, backend=backend)[1, 64], values, probe=["inst_count", "gmem_bytes"])
    assert values.sum() == 80
