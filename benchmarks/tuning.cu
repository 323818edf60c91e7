// Kernels to tune probes on. They follow the conventions of held_out.cu, and share none of its code.
#define KERNEL(name, elements) \
    extern "C" __global__ void name(const float* x, float* y, const int* index, int n)
#define THREAD int t = threadIdx.x, i = blockIdx.x * 256 + t, size = n * n

// Regular accesses.

KERNEL(scale, 1) {
    THREAD;
    if (i < size) y[i] = 3 * x[i];
}

KERNEL(unrolled_gelu, 4) {
    THREAD;
    int first = blockIdx.x * 1024 + t;
    float own[4];
    for (int k = 0; k < 4; k++) own[k] = first + 256 * k < size ? x[first + 256 * k] : 0;
    for (int k = 0; k < 4; k++)
        if (first + 256 * k < size) y[first + 256 * k] = own[k] * normcdff(own[k]);
}

KERNEL(strided_dot, 128) {
    THREAD;
    float sum = 0;
    for (int at = i; at < size; at += gridDim.x * 256) sum += x[at] * index[at];
    y[i] = sum;
}

KERNEL(add_bias, 1) {
    THREAD;
    y[i] = x[i] + x[i % n];
}

KERNEL(pool, 4) {
    THREAD;
    int at = i / (n / 2) * 2 * n + i % (n / 2) * 2;
    y[i] = fmaxf(fmaxf(x[at], x[at + 1]), fmaxf(x[at + n], x[at + n + 1]));
}

KERNEL(convolve, 1) {
    THREAD;
    int row = i / n, column = i % n;
    if (row >= n - 2 || column >= n - 2) return;
    float sum = 0;
    for (int r = 0; r < 3; r++)
        for (int c = 0; c < 3; c++) sum += x[(row + r) * n + column + c] * (r - c + 0.5f);
    y[i] = sum;
}

KERNEL(naive_matmul, 64) {
    THREAD;
    int side = n / 8, row = i / side, column = i % side;
    float sum = 0;
    for (int k = 0; k < side / 4; k++) sum += x[row * n + k] * x[k * n + side + column];
    y[i] = sum;
}

KERNEL(row_maximum, 32) {
    THREAD;
    float most = 0;
    for (int at = t; at < n; at += 256) most = fmaxf(most, x[blockIdx.x * n + at]);
    for (int step = 16; step; step /= 2) most = fmaxf(most, __shfl_down_sync(~0u, most, step));
    if (t % 32 == 0) atomicMax((int*)y + blockIdx.x, __float_as_int(most));
}

KERNEL(reverse, 4) {
    THREAD;
    ((float4*)y)[size / 4 - 1 - i] = ((const float4*)x)[i];
}

KERNEL(running_sum, 64) {
    THREAD;
    float sum = 0;
    for (int k = 0; k < 64; k++) y[i + k * (size / 64)] = sum += x[i + k * (size / 64)];
}

// Irregular accesses.

KERNEL(permute, 8) {
    THREAD;
    y[index[i]] = x[i];
}

KERNEL(look_up, 1) {
    THREAD;
    y[i] = x[index[i] & 4095];
}

KERNEL(bags, 8) {
    THREAD;
    float sum = 0;
    for (int k = 0; k < 8; k++) sum += x[(index[i / 128 * 8 + k] & -128) + i % 128];
    y[i] = sum;
}

KERNEL(nearby, 8) {
    THREAD;
    float sum = 0;
    for (int k = 0; k < 4; k++) sum += x[(8 * i + index[i + k * (size / 8)] % 512) % size];
    y[i] = sum;
}

// Lanes that part.

KERNEL(clamp, 1) {
    THREAD;
    if (x[i] > 0.5f) y[i] = 0.5f;
}

KERNEL(parity, 2) {
    THREAD;
    if (i & 1) y[i] = x[i] + x[i + size / 2];
    else y[i + size / 2] = __expf(x[i]);
}

KERNEL(walk, 32) {
    THREAD;
    int at = i, steps = 0;
    for (; x[at] < 0.8f && steps < 32; steps++) at = index[at];
    y[i] = steps;
}

KERNEL(collatz, 8) {
    THREAD;
    int steps = 0;
    for (unsigned value = index[i] % 1000 + 1; value != 1; steps++)
        value = value & 1 ? 3 * value + 1 : value / 2;
    y[i] = steps;
}
