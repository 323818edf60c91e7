"""Kernels of Triton, PyTorch, CuPy and nvcc, probed in a process that has already run them."""

import ctypes
import subprocess

import pytest

import neutrino_lab as lab
from benchmarks import triton_baseline as baseline
from tests.engine.support import counts, probed, statuses, total_bytes
from tests.gpu import support
from tests.gpu.support import INCREMENT

pytestmark = pytest.mark.gpu
every_probe = pytest.mark.parametrize("probe", ["dmat", "block_sched"])
MIB = 1 << 20
#: The bytes that each baseline kernel loads and stores, from its shapes.
BASELINE_BYTES = {
    "add": [512 * MIB, 256 * MIB, 0],
    "softmax": [256 * MIB, 256 * MIB, 0],
    "matmul": [2**31, 32 * MIB, 0],
    "attention": [16 * MIB + 32 * 32 * MIB, 16 * MIB, 0],
}


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def workloads(torch):
    return baseline.workloads()


@every_probe
@pytest.mark.parametrize("name", BASELINE_BYTES)
def test_baseline_kernels_give_the_same_bits(torch, workloads, name, probe):
    run = workloads[name]
    tensors = dict(zip(run.__code__.co_freevars, run.__closure__, strict=True))
    out = tensors[{"matmul": "c", "attention": "o"}.get(name, "z")].cell_contents
    run()
    plain = out.clone()
    out.zero_()
    launch = probed(run, probe=probe)

    assert torch.equal(out.view(torch.uint8), plain.view(torch.uint8))
    assert launch.dropped == 0
    if probe == "dmat":
        assert total_bytes(launch) == BASELINE_BYTES[name]
        assert "tl.load" in "".join(launch.code.sources.values())


def test_the_baseline_matmul_reads_the_elements_that_it_should(torch):
    a, b, c = (torch.randn(512, 512, device="cuda", dtype=torch.half) for _ in range(3))
    launch = probed(
        lambda: baseline.matmul[4, 4](a, b, c, 512, 512, 512, 128, 128, 64, num_warps=8)
    )
    records = launch.records("dmat", blocks=range(6, 7))
    for tensor, expected in ((a, a[256:384]), (b, b[:, 128:256]), (c, c[256:384, 128:256])):
        offsets = records.addr - tensor.data_ptr()
        found = sorted(offsets[offsets.between(0, tensor.nbytes - 1)])
        rows, columns = expected.shape
        first = expected.data_ptr() - tensor.data_ptr()
        assert found == [
            first + 1024 * r + 2 * c for r in range(rows) for c in range(0, columns, 8)
        ]


@every_probe
def test_a_compiled_function_rounds_as_before(torch, probe):
    function = torch.compile(lambda x, y, z: (x * y - z, torch.softmax(x * y - z, -1)))
    inputs = [torch.randn(1000, 1001, device="cuda") for _ in range(3)]
    plain = function(*inputs)
    with lab.profile(probe) as trace:
        results = function(*inputs)
    assert set(statuses(trace)) == {"probed"}, trace
    assert all(map(torch.equal, results, plain))
    assert not torch.equal(plain[0], inputs[0] * inputs[1] - inputs[2])


@pytest.mark.parametrize("fusion", [True, False])
def test_a_triton_kernel_keeps_its_fusion_setting(torch, fusion):
    import triton
    import triton.language as tl

    @triton.jit
    def combine(x, y, z, out):
        i = tl.program_id(0) * 256 + tl.arange(0, 256)
        product = tl.load(x + i) * tl.load(y + i)
        tl.store(out + i, product - tl.load(z + i))

    x, y, z, plain, out = torch.randn(5, 1 << 16, device="cuda")
    combine[256,](x, y, z, plain, enable_fp_fusion=fusion)
    probed(lambda: combine[256,](x, y, z, out, enable_fp_fusion=fusion))
    assert torch.equal(out, plain)
    assert torch.equal(out, x * y - z) != fusion


@every_probe
def test_ptx_loaded_in_a_cell_is_probed_there_and_later(probe):
    support.start()
    values = support.zeros(512)
    with lab.profile(probe) as trace:
        (function,) = support.load(INCREMENT, "increment", as_ptx=True)
        support.launch(function, 2, 256, values)
    probed(support.launch, function, 2, 256, values, probe=probe)
    assert trace.launches.status.tolist() == ["probed"], trace
    assert (support.read(values, 512) == 2).all()


def test_cupy_kernels_with_line_information():
    cupy = pytest.importorskip("cupy")
    source = "__constant__ int step;" + INCREMENT.replace("+= 1", "+= step")
    module = cupy.RawModule(code=source, options=("-lineinfo",))
    kernel, values = module.get_function("increment"), cupy.zeros(64, cupy.int32)
    step = cupy.ndarray((), cupy.int32, module.get_global("step"))
    kernel((1,), (64,), (values,))
    with lab.profile("dmat", kernel="increment") as trace:
        for value in (3, 40):
            step.fill(value)
            kernel((1,), (64,), (values,))
    assert len(trace) == 2, trace
    assert (values.get() == 43).all()


def test_a_fat_binary_that_the_runtime_loaded_long_before(tmp_path):
    driver = support.start()
    source, library = tmp_path / "k.cu", tmp_path / "k.so"
    source.write_text(
        """template <int N> __global__ void add(int* p) { p[threadIdx.x] += N; }
        extern "C" void run(int* p) { add<3><<<1, 64>>>(p); add<4><<<1, 32>>>(p); }"""
    )
    flags = ["-shared", "-Xcompiler=-fPIC", "--default-stream=per-thread"]
    subprocess.run(
        ["nvcc", f"-arch={driver.device(0).arch}", *flags, source, "-o", library], check=True
    )
    run, values = ctypes.CDLL(str(library)).run, support.zeros(64)
    run(ctypes.c_void_p(values))
    with lab.profile("dmat") as trace:
        run(ctypes.c_void_p(values))

    assert trace.launches.kernel.tolist() == ["void add<3>(int*)", "void add<4>(int*)"]
    assert [counts(launch)["store_bytes"] for launch in trace] == [256, 128], trace
    assert support.read(values, 64).tolist() == [14] * 32 + [6] * 32


def test_a_tma_kernel_gives_the_same_bits(torch):
    import triton
    import triton.language as tl
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def product(a, b, c, K: tl.constexpr):
        total = tl.zeros((128, 128), tl.float32)
        for k in range(0, K, 64):
            total = tl.dot(a.load([0, k]), b.load([0, k]).T, total)
        tl.store(c + tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128), total)

    a, b = torch.randn(2, 128, 512, device="cuda", dtype=torch.half)
    tiles = [TensorDescriptor.from_tensor(each, [128, 64]) for each in (a, b)]
    plain, out = torch.zeros(2, 128, 128, device="cuda")
    product[1,](*tiles, plain, 512)
    launch = probed(lambda: product[1,](*tiles, out, 512), probe=["dmat", "block_sched"])
    assert torch.equal(out, plain)
    assert total_bytes(launch) == [a.nbytes + b.nbytes, out.nbytes, 0]


def test_a_hundred_million_accesses_under_a_budget(torch):
    source = """__global__ void k(const int* p, int* out) {
        unsigned at = blockIdx.x * 256 + threadIdx.x, sum = 0;
        for (int i = 0; i < 100; i++) sum += p[(at = at * 1664525 + 1013904223) >> 12];
        out[blockIdx.x * 256 + threadIdx.x] = sum;
    }"""
    values, out = torch.ones(2, 1 << 20, device="cuda", dtype=torch.int32)
    launch = probed(lab.Kernel(source)[4096, 256], values, out, max_bytes="100MB")
    assert launch.dropped > 0
    assert launch.warps("dmat").event_count.sum() + launch.dropped == 32768 * 101
    assert (out == 100).all()


def test_device_arrays_pass_through_a_kernel(torch):
    cupy = pytest.importorskip("cupy")
    tensor, array = torch.zeros(64, device="cuda", dtype=torch.int32), cupy.zeros(64, cupy.int32)
    run = lab.Kernel(INCREMENT)[1, 64]
    assert probed(run, tensor).records("dmat").addr.min() == tensor.data_ptr()
    assert probed(run, array).records("dmat").addr.min() == array.data.ptr
    assert (tensor.sum().item(), int(array.sum())) == (64, 64)
    with pytest.raises(lab.KernelError, match=r"argument 'p'.* not contiguous"):
        run(tensor[::2])

    x, y, out = torch.randn(3, 3000, device="cuda")
    probed(lambda: lab.Kernel(baseline.add)[3](x, y, out, 3000, BLOCK=1024))
    assert torch.equal(out, x + y)
