"""What a launch knows about itself, on a real driver."""

import ctypes

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.engine import benchmarking
from tests.engine.support import probed
from tests.gpu.support import INCREMENT, launch, load, read, start, zeros

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_copies_and_memsets_have_their_size_stream_and_place_in_time(torch):
    host, side = torch.ones(1 << 20).pin_memory(), torch.cuda.Stream()
    with lab.profile("none") as trace, torch.cuda.stream(side):
        x = host.cuda(non_blocking=True)
        start().cuMemsetD8Async(x.data_ptr(), 0, 400, side.cuda_stream)
        total = (x + 1).clone()[-1].item()
    rows = trace.launches
    assert total == 2
    assert rows.activity.tolist() == ["copy", "memset", "kernel", "copy", "copy"], trace
    assert rows["nbytes"].dropna().tolist() == [4 << 20, 400, 4 << 20, 4]
    assert rows.kernel[0] == "Copy, host to device"
    assert set(rows.stream) == {side.cuda_stream}
    ends = (rows.start_us + rows.duration_us).to_numpy()
    assert (rows.start_us[1:] >= ends[:-1] - 1).all()
    assert 0 < rows.start_us[0] < 10e6


def test_memory_of_every_kind_raises_no_alarm_and_an_overrun_does():
    driver = start()
    source = """__device__ int variable[3];
    extern "C" __global__ void follow(int** table, int* direct, long past) {
        *table[threadIdx.x] = variable[threadIdx.x % 3]++;
        if (threadIdx.x == 0) direct[past] = 1;
    }"""
    (follow,), registered = load(source, "follow"), np.zeros(1000, np.int32)
    driver.cuMemHostRegister(registered.ctypes.data, registered.nbytes, 2)
    before, table, direct, after = (zeros(14) for _ in range(4))
    targets = [before, after, driver.cuMemAllocManaged(8, 1), driver.cuMemAllocHost(8)]
    targets += [driver.cuMemAllocAsync(8, 0), registered.ctypes.data, zeros(1 << 20) + 4096]
    driver.cuMemcpyHtoD(
        table, ctypes.addressof(pointers := (ctypes.c_uint64 * 7)(*map(int, targets))), 56
    )
    assert lab.analysis.hazards(probed(launch, follow, 1, len(pointers), table, direct, 13)).empty
    assert len(lab.analysis.hazards(probed(launch, follow, 1, 7, table, direct, 14))) == 1
    driver.cuMemHostUnregister(registered.ctypes.data)


def test_a_variant_and_its_occupancy_are_the_drivers():
    driver = start()
    source = INCREMENT.replace(
        "p[blockIdx", "__shared__ volatile int s[9000]; s[*p] = 1; p[blockIdx"
    )
    (function,) = load(source, "increment")
    info = probed(launch, function, 1, 128, zeros(128)).info
    resident = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, 128, 0)
    assert (info.resident_blocks, info.probed_resident_blocks) == (resident, resident)
    assert (info.variant.static_shared_bytes, len(info.variant.code_hash)) == (36000, 16)


def test_tritons_autotuner_runs_unprobed(torch):
    import triton
    import triton.language as tl

    @triton.autotune([triton.Config({"BLOCK": n}) for n in (128, 1024)], key=[])
    @triton.jit
    def fill(x, BLOCK: tl.constexpr):
        tl.store(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)

    x = torch.zeros(1 << 20, device="cuda")
    with lab.profile("dmat") as trace:
        fill[lambda meta: (len(x) // meta["BLOCK"],)](x)
    (winner,) = trace
    assert len(trace.select("fill").all_launches) > 10
    assert ("BLOCK", str(fill.best_config.kwargs["BLOCK"])) in winner.info.variant.settings


def test_copies_on_the_threads_of_jax_are_listed():
    jax = pytest.importorskip("jax")
    values = np.arange(1 << 22, dtype=np.float32)
    with lab.profile("none") as trace:
        for _ in range(50):
            assert np.asarray(jax.device_put(values) + 1)[-1] == 1 << 22
    assert (trace.launches["nbytes"] == values.nbytes).sum() == 100


@pytest.mark.parametrize("kind", ["managed", "pinned", "pool", "variable", "virtual"])
def test_a_benchmarked_block_puts_memory_of_every_kind_back(kind):
    driver = start()
    (increment,) = load("__device__ int variable[32];" + INCREMENT, "increment")

    def virtual():
        types, properties = driver.types, driver.types.CUmemAllocationProp()
        properties.type = types.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = types.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        address, access = driver.cuMemAddressReserve(2 << 20, 0, 0, 0), types.CUmemAccessDesc()
        driver.cuMemMap(address, 2 << 20, 0, driver.cuMemCreate(2 << 20, properties, 0), 0)
        access.location = properties.location
        access.flags = types.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        driver.cuMemSetAccess(address, 2 << 20, [access], 1)
        return address

    makers = {
        "managed": lambda: driver.cuMemAllocManaged(128, 1),
        "pinned": lambda: driver.cuMemAllocHost(128),
        "pool": lambda: driver.cuMemAllocAsync(128, 0),
        "variable": lambda: driver.cuModuleGetGlobal(
            driver.cuFuncGetModule(increment), b"variable"
        )[0],
        "virtual": virtual,
    }
    driver.cuMemsetD32(values := int(makers[kind]()), 5, 32)
    with (run := benchmarking("dmat", repeats=3)):
        launch(increment, 1, 32, values)
    print(run.table.to_string())
    assert (read(values, 32) == 6).all()
    assert run.table.slowdown.notna().all()


def test_both_benchmarks_agree_with_tritons(torch):
    import triton

    from benchmarks.triton_baseline import add

    x, y = torch.zeros(1 << 25, device="cuda"), torch.ones(1 << 25, device="cuda")

    def function():
        add[1 << 15,](x, y, x, len(x), 1024)

    with (run := benchmarking("dmat")):
        function()
    assert (x == 1).all()
    tables, theirs = [run.table, lab.benchmark(function)], 1000 * triton.testing.do_bench(function)
    print(*(table.to_string() for table in tables), theirs, sep="\n")
    for table in tables:
        assert table.original_us[0] == pytest.approx(theirs, rel=0.5)
        assert table.extra_registers.notna().all()
