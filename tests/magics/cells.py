"""Cells that the tests of shells, kernels and browsers share."""

SETUP = """%load_ext neutrino_lab
import numpy as np
import neutrino_lab as lab
x = np.zeros(100, np.float32)
"""

INCREMENT = """%%neutrino_kernel --backend cpu
__global__ void increment(float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += 1;
}
__global__ void clear(float* x) { x[threadIdx.x] = 0; }
"""

#: 100 loads and 100 stores.
LAUNCH = "increment[2, 64](x, 100)"
