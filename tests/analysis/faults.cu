// Kernels with a fault that an argument or a parameter of the template switches on.

__global__ void strided(const float* in, float* out, int stride) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = in[i * stride];  // uncoalesced
    out[i] = value;
}

template <int PAD> __global__ void transpose(const float* in, float* out) {
    __shared__ float tile[32][32 + PAD];
    int x = threadIdx.x % 32, y = threadIdx.x / 32, first = blockIdx.x * 1024;
    for (int j = y; j < 32; j += 8) tile[j][x] = in[first + j * 32 + x];
    __syncthreads();
    for (int j = y; j < 32; j += 8) {
        float value = tile[x][j];  // bank conflicts
        out[first + j * 32 + x] = value;
    }
}

__global__ void branch(const float* in, float* out, int width, int steps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = in[i];
    if (threadIdx.x / width % 2) {  // divergence
        for (int step = 0; step < steps; step++) value = value * value + 1;
    } else {
        for (int step = 0; step < steps; step++) value = fmaxf(value, 2) * 0.5f;
    }
    out[i] = value;
}

__global__ void steady(const float* in, float* out, int steps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = in[i];
    for (int step = 0; step < steps; step++) value = value * value + 1;
    out[i] = value;
}

template <bool INDEXED> __global__ void history(const float* in, float* out, int steps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float kept[8] = {in[i]};
    for (int step = 0; step < steps; step++) {
#pragma unroll
        for (int k = 0; k < 8; k++) kept[INDEXED ? k * steps + step & 7 : k] += kept[k + 1 & 7] + 1;  // spills
    }
    out[i] = kept[0];
}

template <int REGISTERS> __global__ __maxnreg__(REGISTERS) void crowded(const float* in, float* out, int steps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float kept[64];
#pragma unroll
    for (int k = 0; k < 64; k++) kept[k] = in[i] + k;
    for (int step = 0; step < steps; step++) {
#pragma unroll
        for (int k = 0; k < 64; k++) kept[k] = fmaf(kept[k], kept[k + 1 & 63], 1);  // too few registers
    }
    out[i] = kept[0];
}

__global__ void detour(const float* in, float* out, int steps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float value = in[i];
    if (threadIdx.x % 2) {
#pragma unroll 1
        for (int step = 0; step < steps; step++) value += 1;
    }
#pragma unroll
    for (int step = 0; step < 300; step++) value = value * value + 1;
    out[i] = value;
}

__global__ void columns(const float* in, float* out, int stride) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    const float* row = in + i * stride;
    float sum = row[0];  // the first of seven
    sum += row[1];
    sum += row[2];
    sum += row[3];
    sum += row[4];
    sum += row[5];
    sum += row[6];
    out[i] = sum;
}
