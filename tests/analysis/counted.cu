// Kernels whose requests Nsight Compute has counted: see counted.py.

template <class T> __global__ void copy(const char* in, char* out, int n, int stride, int shift) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) ((T*)out)[i] = ((const T*)in)[i * stride + shift];
}

__global__ void ragged(const char* in, char* out, int n) {
    int i = (blockIdx.x * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    if (i < n && i % 3) ((float*)out)[2 * i] = ((const float*)in)[threadIdx.y * 100 + threadIdx.x];
}

__global__ void gather(const char* in, char* out, int n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    ((float*)out)[i * 7 % n] = ((const float*)in)[i * 2654435761u % n] + ((const float*)in)[i / 32];
}

__global__ void matmul(const char* in, char* out, int n) {
    __shared__ float a[16][16], b[16][16];
    const float *A = (const float*)in, *B = A + n * n;
    int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
    float sum = 0;
    for (int tile = 0; tile < n; tile += 16) {
        a[y][x] = A[row * n + tile + x];
        b[y][x] = B[(tile + y) * n + column];
        __syncthreads();
        for (int k = 0; k < 16; k++) sum += a[y][k] * b[k][x];
        __syncthreads();
    }
    ((float*)out)[row * n + column] = sum;
}

__global__ void reduce(const char* in, char* out) {
    __shared__ float part[256];
    int t = threadIdx.x;
    part[t] = ((const float*)in)[blockIdx.x * 256 + t];
    for (int step = 1; step < 256; step *= 2) {
        __syncthreads();
        if (2 * step * t < 256) part[2 * step * t] += part[2 * step * t + step];
    }
    __syncthreads();
    if (!t) ((float*)out)[blockIdx.x] = part[0];
}

template <int MATRICES> __device__ uint4 load_matrices(const void* row) {
    unsigned at = __cvta_generic_to_shared(row);
    uint4 v = {};
    if (MATRICES == 1)
        asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(v.x) : "r"(at));
    if (MATRICES == 2)
        asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                     : "=r"(v.x), "=r"(v.y) : "r"(at));
    if (MATRICES == 4)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(at));
    return v;
}

__global__ void fragments(const char* in, char* out, int swizzle) {
    __shared__ uint4 tile[16][8];
    int t = threadIdx.x, lane = t % 32, row = lane % 16;
    tile[t / 8][t % 8 ^ (t / 8 & swizzle)] = ((const uint4*)in)[blockIdx.x * 128 + t];
    __syncthreads();
    int column = t / 32 * 2 + lane / 16;
    ((uint4*)out)[blockIdx.x * 128 + t] = load_matrices<4>(&tile[row][column ^ (row & swizzle)]);
}

// In the rest, `in` has an element's index for each pattern and lane, or -1 for an idle lane.
// Each pattern gets instructions of its own, which Nsight Compute counts apart.
constexpr int PATTERNS = 48, ELEMENTS = 1024;

template <class T> __global__ void patterns(const char* in, char* out) {
    __shared__ T held[ELEMENTS];
#pragma unroll
    for (int p = 0; p < PATTERNS; p++) {
        int at = ((const int*)in)[32 * p + threadIdx.x];
        if (at >= 0) held[at] = ((const T*)out)[at];
        __syncthreads();
        if (at >= 0) ((T*)out)[ELEMENTS + at] = held[at];
        __syncthreads();
    }
}

template <int MATRICES> __global__ void matrix_patterns(const char* in, char* out) {
    __shared__ uint4 held[ELEMENTS];
#pragma unroll
    for (int p = 0; p < PATTERNS; p++) {
        uint4 v = load_matrices<MATRICES>(held + max(0, ((const int*)in)[32 * p + threadIdx.x]));
        ((unsigned*)out)[32 * p + threadIdx.x] = v.x + v.y + v.z + v.w;
        __syncthreads();
    }
}

__global__ void atomic_patterns(const char* in, char* out) {
    __shared__ int held[ELEMENTS];
#pragma unroll
    for (int p = 0; p < PATTERNS; p++) {
        int at = ((const int*)in)[32 * p + threadIdx.x];
        if (at >= 0) ((int*)out)[32 * p + threadIdx.x] = atomicAdd(held + at, at);
        __syncthreads();
    }
}

template <class T> __global__ void async_patterns(const char* in, char* out) {
    __shared__ T held[ELEMENTS];
#pragma unroll
    for (int p = 0; p < PATTERNS; p++) {
        int at = ((const int*)in)[32 * p + threadIdx.x];
        unsigned to = __cvta_generic_to_shared(held + at);
        const T* from = (const T*)out + threadIdx.x;
        if (at >= 0)
            asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(to), "l"(from));
        asm volatile("cp.async.wait_all;");
        __syncthreads();
    }
}
