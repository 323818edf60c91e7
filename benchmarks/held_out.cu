// Kernels that no probe was tuned for. Each works on an n × n matrix, in blocks of 256 threads.
// `x` holds numbers from 0 to 1, and `index` random positions in it. n is a power of two.
// KERNEL's second argument is how many elements of the matrix there are to a thread.
#define KERNEL(name, elements) \
    extern "C" __global__ void name(const float* x, float* y, const int* index, int n)
#define THREAD int t = threadIdx.x, i = blockIdx.x * 256 + t, size = n * n

__device__ float warp_sum(float value) {
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

// Regular accesses.

KERNEL(saxpy, 1) {
    THREAD;
    if (i < size) y[i] += 2.5f * x[i];
}

KERNEL(vector_copy, 64) {
    THREAD;
    for (; i < size / 4; i += gridDim.x * 256) ((float4*)y)[i] = ((const float4*)x)[i];
}

KERNEL(structures, 8) {
    THREAD;
    for (int axis = 0; axis < 3; axis++) y[8 * i + axis] = x[8 * i + axis] + x[8 * i + 3 + axis];
}

KERNEL(plain_transpose, 1) {
    THREAD;
    y[i % n * n + i / n] = x[i];
}

KERNEL(tiled_transpose, 4) {
    THREAD;
    __shared__ float tile[32][33];
    int left = blockIdx.x % (n / 32) * 32, top = blockIdx.x / (n / 32) * 32, lane = t % 32;
    for (int row = t / 32; row < 32; row += 8) tile[row][lane] = x[(top + row) * n + left + lane];
    __syncthreads();
    for (int row = t / 32; row < 32; row += 8) y[(left + row) * n + top + lane] = tile[lane][row];
}

KERNEL(stencil, 1) {
    THREAD;
    if (i < n || i >= size - n || i % n == 0 || i % n == n - 1) return;
    y[i] = x[i - n] + x[i - 1] - 4 * x[i] + x[i + 1] + x[i + n];
}

KERNEL(filter, 1) {
    THREAD;
    float sum = 0;
    for (int tap = -4; tap <= 4; tap++) sum += x[min(max(i + tap, 0), size - 1)] * (5 - abs(tap));
    y[i] = sum;
}

KERNEL(column_sums, 64) {
    THREAD;
    float sum = 0;
    for (int row = i / n * 64; row < i / n * 64 + 64; row++) sum += x[row * n + i % n];
    y[i] = sum;
}

KERNEL(block_sums, 4) {
    THREAD;
    __shared__ float sums[256];
    float4 own = ((const float4*)x)[i];
    sums[t] = own.x + own.y + own.z + own.w;
    for (int half = 128; half; half /= 2) {
        __syncthreads();
        if (t < half) sums[t] += sums[t + half];
    }
    if (t == 0) y[blockIdx.x] = sums[0];
}

KERNEL(normalise, 16) {
    THREAD;
    int first = i / 32 * 512 + t % 32;
    float squares = 0;
    for (int at = first; at < first + 512; at += 32) squares += x[at] * x[at];
    float scale = rsqrtf(warp_sum(squares) / 512);
    for (int at = first; at < first + 512; at += 32) y[at] = x[at] * scale;
}

KERNEL(tiled_matmul, 16) {
    THREAD;
    __shared__ float a[16][16], b[16][16];
    int side = n / 4, r = t / 16, c = t % 16;
    int row = blockIdx.x / (side / 16) * 16 + r, column = blockIdx.x % (side / 16) * 16 + c;
    float sum = 0;
    for (int k = 0; k < side; k += 16) {
        a[r][c] = x[row * n + k + c], b[r][c] = x[(k + r) * n + side + column];
        __syncthreads();
        for (int j = 0; j < 16; j++) sum += a[r][j] * b[j][c];
        __syncthreads();
    }
    y[row * n + column] = sum;
}

KERNEL(forces, 16) {
    THREAD;
    float2 own = ((const float2*)x)[i];
    float pull = 0;
    for (int other = 0; other < 128; other++) {
        float2 at = ((const float2*)x)[blockIdx.x * 256 + other];
        pull += rsqrtf((at.x - own.x) * (at.x - own.x) + (at.y - own.y) * (at.y - own.y) + 1e-3f);
    }
    y[i] = pull;
}

// Irregular accesses.

KERNEL(gather, 4) {
    THREAD;
    y[i] = x[index[i]];
}

KERNEL(gather_rows, 1) {
    THREAD;
    y[i] = x[(index[i / 64] & -64) + i % 64];
}

KERNEL(scatter_add, 4) {
    THREAD;
    atomicAdd(y + index[i], 1.0f);
}

KERNEL(histogram, 64) {
    THREAD;
    __shared__ int bins[256];
    bins[t] = 0;
    __syncthreads();
    for (; i < size; i += gridDim.x * 256) atomicAdd(bins + (index[i] & 255), 1);
    __syncthreads();
    atomicAdd((int*)y + t, bins[t]);
}

KERNEL(chase, 64) {
    THREAD;
    int at = i;
    for (int hop = 0; hop < 16; hop++) at = index[at];
    y[i] = at;
}

KERNEL(bisect, 32) {
    THREAD;
    float wanted = x[i];
    int low = 0;
    for (int half = size / 2; half; half /= 2) low += x[low + half] < wanted ? half : 0;
    y[i] = low;
}

// Lanes that part.

KERNEL(ragged_rows, 32) {
    THREAD;
    float sum = 0;
    int end = 32 * i + index[i] % 16;
    for (int at = 32 * i; at < end; at++) sum += x[at] * x[index[at]];
    y[i] = sum;
}

KERNEL(open_addressing, 16) {
    THREAD;
    int slot = index[i], tries = 0;
    for (; x[slot] < 0.7f; tries++) slot = (slot + 1) & (size - 1);
    y[i] = tries;
}

KERNEL(compact, 1) {
    THREAD;
    unsigned kept = __ballot_sync(~0u, x[i] < 0.3f), lane = t % 32;
    if (kept >> lane & 1) y[i - lane + __popc(kept & (1u << lane) - 1)] = x[i];
}

KERNEL(sorting_step, 1) {
    THREAD;
    int partner = i ^ 4;
    if (partner < i) return;
    float low = x[i], high = x[partner];
    if ((low > high) == !(i & 16)) y[i] = high, y[partner] = low;
}

KERNEL(four_ways, 2) {
    THREAD;
    switch (index[i] & 3) {
        case 0: y[i] = expf(x[i]); break;
        case 1: y[i] = x[i] * x[i + size / 2]; break;
        case 2: y[i + size / 2] = sqrtf(x[size - 1 - i]); break;
    }
}

KERNEL(escape_time, 4) {
    THREAD;
    float real = 3 * x[2 * i] - 2, imaginary = 2 * x[2 * i + 1] - 1, a = 0, b = 0;
    int steps = 0;
    for (; steps < 64 && a * a + b * b < 4; steps++) {
        float next = a * a - b * b + real;
        b = 2 * a * b + imaginary, a = next;
    }
    y[i] = steps;
}
