"""The built-in probes against closed forms and the hardware's own behaviour."""

import numpy as np
import pytest

import neutrino_lab as lab
from benchmarks import triton_baseline as baseline
from tests.engine.support import basic_blocks, probed
from tests.gpu.test_frameworks import BASELINE_BYTES

pytestmark = pytest.mark.gpu
#: Each baseline kernel's warps, loop iterations, wgmmas for each warp and iteration, and FLOPs.
BASELINE_WORK = {
    "add": (65536 * 4, 0, 0, 0),
    "softmax": (16384 * 8, 0, 0, 0),
    "matmul": (1024 * 8, 64, 4, 2 * 4096**3),
    "attention": (1024 * 4, 64, 16, 32 * 4 * 4096**2 * 64),
}


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("name", BASELINE_WORK)
def test_counts_equal_closed_forms(torch, name):
    launch = probed(
        baseline.workloads()[name], probe=["gmem_bytes", "tensorop_count", "inst_count"]
    )
    warps, iterations, multiplies, flops = BASELINE_WORK[name]

    moved = [
        (b.fields["sync_bytes"] + b.fields["async_bytes"]).sum()
        for b in launch.batches("gmem_bytes")
    ]
    assert sum(moved) == sum(BASELINE_BYTES[name])
    tensor = launch.records("tensorop_count")
    assert (tensor["count"].sum(), tensor.flops.sum()) == (warps * iterations * multiplies, flops)

    # Every block of these kernels runs once, but for the loop and for a way around it.
    bodies = list(basic_blocks(launch.code.assembly).values())
    runs = [iterations if "wgmma.mma_async" in "".join(body) else 1 for body in bodies]
    counted = launch.records("inst_count")
    assert counted.warp_instructions.sum() == warps * np.dot(runs, [len(body) for body in bodies])
    assert counted.thread_instructions.sum() == 32 * counted.warp_instructions.sum()


def test_latency_separates_the_caches_from_dram(torch):
    chase = lab.Kernel("""__global__ void chase(const int* next, int* out, int steps) {
        int at = 0;
        #pragma unroll 1
        for (int i = 0; i < steps; i++) at = next[at];
        *out = at;
    }""")
    out, means = torch.zeros(1, dtype=torch.int32, device="cuda"), []
    for nbytes in (8 << 10, 1 << 20, 1 << 30):
        stride = max(32, nbytes >> 18)
        links = torch.zeros(nbytes // 4, dtype=torch.int32, device="cuda")
        links[::stride] = torch.arange(0, nbytes // 4, stride, device="cuda").roll(-1)
        torch.zeros(nbytes // 4 * (nbytes > 1 << 29), device="cuda")
        launch = probed(chase[1, 1], links, out, 100_000, probe="mem_latency")
        (row,) = launch.records("mem_latency").itertuples()
        assert row.loads == 100_000
        means.append(row.cycles / row.loads)
    print("cycles to L1, L2 and DRAM:", means)
    assert 20 < means[0] < 120
    assert 2.5 * means[0] < means[1] < means[2] / 1.5


@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16", "float32", "int64"])
def test_tma_copies_are_clipped_to_their_tensor(torch, dtype):
    import triton
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def move(source, target):
        target.store([1, 0, 0], source.load([2, 44, 32]))

    source, target = torch.ones(2, 3, 50, 48, device="cuda", dtype=getattr(torch, dtype))
    width = min(32, 128 // source.element_size())
    boxes = [TensorDescriptor.from_tensor(each, [1, 8, width]) for each in (source, target)]
    records, size = probed(move[1,], *boxes).records("dmat"), source.element_size()
    assert records[["kind", "addr", "nbytes", "rows", "pitch"]].values.tolist() == [
        ["load", source[2, 44, 32:].data_ptr(), 6 * 16 * size, 6, 48 * size],
        ["store", target[1].data_ptr(), 8 * width * size, 8, 48 * size],
    ]


def test_a_descriptor_made_on_the_device_and_a_box_of_unknown_shape(torch):
    import triton
    import triton.language as tl

    @triton.jit
    def fill(target):
        box = tl.make_tensor_descriptor(target, [4, 16, 64], [1024, 64, 1], [2, 8, 32])
        box.store([1, 8, 32], tl.full((2, 8, 32), 1, tl.float32))

    triton.set_allocator(lambda size, *_: torch.empty(size, device="cuda", dtype=torch.int8))
    target = torch.zeros(4, 16, 64, device="cuda")
    (row,) = probed(fill[1,], target).records("dmat").itertuples()
    assert (row.addr, row.nbytes, row.rows) == (
        target[1, 8, 32:].data_ptr(),
        4 * target.sum().item(),
        0,
    )


def test_a_bulk_copy_has_its_address_and_size(torch):
    source = r"""__global__ void k(int* p, int nbytes) {
        __shared__ alignas(128) int tile[256];
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
            "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
            :: "l"(p + 4), "r"((unsigned)__cvta_generic_to_shared(tile)), "r"(nbytes) : "memory");
    }"""
    values = torch.zeros(512, device="cuda", dtype=torch.int32)
    (row,) = probed(lab.Kernel(source)[1, 1], values, 800).records("dmat").itertuples()
    assert (row.kind, row.addr, row.nbytes, row.rows) == ("store", values.data_ptr() + 16, 800, 1)
