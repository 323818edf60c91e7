"""Time dmat on the CPU executor, as a new user meets it: in a fresh process, imports included.

Run from the repository's root: python -m benchmarks.cpu_executor
"""

import statistics
import subprocess
import sys
import time

REPEATS = 3
SOURCES = {
    "matmul": """__global__ void matmul(const float* a, const float* b, float* c, int n) {
        __shared__ float left[16][16], right[16][16];
        int x = threadIdx.x, y = threadIdx.y, col = blockIdx.x * 16 + x, row = blockIdx.y * 16 + y;
        float sum = 0;
        for (int start = 0; start < n; start += 16) {
            left[y][x] = a[row * n + start + x];
            right[y][x] = b[(start + y) * n + col];
            __syncthreads();
            for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
            __syncthreads();
        }
        c[row * n + col] = sum;
    }""",
    "copy": """__global__ void copy(const float* x, float* out, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) out[i] = x[i];
    }""",
}


def run_case(case: str, started: float) -> None:
    """Print the seconds from `started` to the end of the profile, and those to read the records."""
    import numpy as np

    import neutrino_lab as lab

    kernel = lab.Kernel(SOURCES[case], backend="cpu")
    a, b, out = np.random.default_rng(0).random((3, 1 << 20), np.float32)
    with lab.profile("dmat") as trace:
        if case == "matmul":
            a, b, out = (each[: 256 * 256].reshape(256, 256) for each in (a, b, out))
            kernel[(16, 16), (16, 16)](a, b, out, 256)
        else:
            kernel[4096, 256](a, out, a.size)
    profiled = time.time()
    rows = len(trace[0].records("dmat"))
    print(profiled - started, time.time() - profiled)
    assert np.allclose(out, a @ b if case == "matmul" else a)
    assert rows == (2 * 16 + 1 if case == "matmul" else 2) * out.size


def in_fresh_process(case: str) -> list[float]:
    command = [sys.executable, "-m", __spec__.name, case, str(time.time())]
    return [float(seconds) for seconds in subprocess.check_output(command).split()]


def main() -> None:
    print(f"Median of {REPEATS}, in seconds, after a run that fills the caches.")
    for case in SOURCES:
        _, *rows = (in_fresh_process(case) for _ in range(1 + REPEATS))
        run, read = map(statistics.median, zip(*rows, strict=True))
        print(f"{case:7} run {run:.2f}, first read {read:.2f}")


if __name__ == "__main__":
    run_case(sys.argv[1], float(sys.argv[2])) if sys.argv[1:] else main()
