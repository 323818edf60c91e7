// Kernels for the interpreter. They use only clang's built-ins, so they need none of ROCm.

typedef unsigned uint;
typedef unsigned long ulong;
#define KERNEL extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, 256))) void
#define SHARED __attribute__((shared))
#define X __builtin_amdgcn_workitem_id_x()
#define Y __builtin_amdgcn_workitem_id_y()
#define Z __builtin_amdgcn_workitem_id_z()
// The block's size comes from a hidden argument.
#define WIDTH (((const unsigned short*)__builtin_amdgcn_implicitarg_ptr())[6])
#define INDEX (__builtin_amdgcn_workgroup_id_x() * WIDTH + X)

KERNEL gather(const float* table, const int* rows, float* out, int n) {
    int i = INDEX;
    if (i < n) {
        // neutrino: region fetch
        float value = table[rows[i]];
        // neutrino: end
        out[i] = value + 1;
    }
}

// Lanes leave the loop at different times.
KERNEL ragged(const volatile unsigned char* bytes, uint* total) {
    uint sum = 0;
#pragma nounroll
    for (uint i = 0; i < X % 7; i++) sum += bytes[X * 8 + i];
    __atomic_fetch_add(&total[X % 3], sum, __ATOMIC_RELAXED);
}

KERNEL mirror(uint* data) {
    SHARED uint tile[256];
    uint value = data[X];
    tile[X] = value;
    tile[X + 128] = value + 1;
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
    data[X] = tile[127 - X] + tile[255 - X];
}

// One instruction reaches LDS in some lanes and global memory in the others.
KERNEL either(uint* data) {
    SHARED uint tile[64];
    volatile uint* place = X % 3 ? (uint*)&data[X] : (uint*)&tile[X];
    *place = X;
    data[64 + X] = *place;
}

// It asks for the block's z but not its y, and for the thread's y but not its z.
KERNEL planes(uint* out) {
    out[(__builtin_amdgcn_workgroup_id_z() * 8 + Y) * 32 + X] = X + 1;
}

KERNEL no_arguments() {
    SHARED volatile uint tile[64];
    tile[X] = __builtin_amdgcn_workgroup_id_x();
}

KERNEL three_loads(const volatile ulong* x, ulong* y) {
    ulong a = x[3 * X], b = x[3 * X + 1];
    y[X] = a + b + x[3 * X + 2];
}

KERNEL scalar_load(const uint* factor, uint* out) {
    out[X] = X * factor[0];
}

__attribute__((device)) uint variable[64];

// Its array lies in scratch memory, and it finds the variable from the program counter.
KERNEL stack(uint* data, int n) {
    uint kept[300];
    for (int i = 0; i < n; i++) kept[i] = data[i * X];
    data[X] = kept[data[0]] + variable[X];
}

// Tests put instructions of their own in the place of the comment.
KERNEL frame(uint* data) {
    __asm__ volatile("; CODE"
        :
        : "{s[8:9]}"(data), "{v1}"(X)
        : "s12", "s13", "s14", "s15", "s16", "v2", "v3", "v4", "v5", "v6", "v7", "vcc", "memory");
}
