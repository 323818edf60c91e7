"""Programs that a careless hook would hang or break. Each runs in a process of its own."""

import ctypes
import gc
import os
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil

import neutrino_lab as lab
from tests.engine import support
from tests.gpu.support import INCREMENT, launch, load, pointers, read, start, zeros

SPIN = INCREMENT + 'extern "C" __global__ void spin(volatile int* flag) { while (!*flag) {} }'


def statuses(trace):
    print(trace)
    return support.statuses(trace)


def _spinning(before):
    driver = start()
    spin, increment = load(SPIN, "spin", "increment")
    flag, streams = zeros(1), [driver.new_stream() for _ in range(2)]
    before(increment)
    launch(spin, 1, 1, flag, stream=streams[0])
    with lab.profile("dmat") as trace:
        launch(increment, 1, 1, flag, stream=streams[1])
    assert read(flag, 1) == 1
    assert "probed" not in statuses(trace)
    return trace


def spinning_from_before_the_first_cell():
    assert "idle" in _spinning(lambda _: None).notes[0]


def spinning_from_before_a_later_cell():
    def earlier_cell(increment):
        with lab.profile("dmat"):
            launch(increment, 1, 1, zeros(1))

    assert "busy" in _spinning(earlier_cell).launches.reason[0]


def spinning_within_the_cell():
    driver = start()
    spin, increment = load(SPIN, "spin", "increment")
    flag, other, streams = zeros(1), zeros(1), [driver.new_stream() for _ in range(2)]
    with lab.profile("dmat", max_bytes="10MB") as trace:
        launch(increment, 1, 1, other)
        launch(spin, 1, 1, flag, stream=streams[0])
        launch(increment, 1, 1, flag, stream=streams[1])
    assert statuses(trace) == ["probed"] * 3
    assert len(trace[2].records("dmat")) == 2


def spinning_past_the_cell():
    driver = start()
    spin, increment = load(SPIN, "spin", "increment")
    flag, other, streams = zeros(1), zeros(1), [driver.new_stream() for _ in range(2)]
    with lab.profile("dmat", exclude="spin") as trace:
        launch(increment, 1, 1, other)
        launch(spin, 1, 1, flag, stream=streams[0])
    launch(increment, 1, 1, flag, stream=streams[1])
    assert (statuses(trace), read(flag, 1)) == (["probed", "filtered"], 1)
    held = driver.cuMemGetInfo()[0]
    with lab.profile("dmat"):
        pass
    assert driver.cuMemGetInfo()[0] > held


def autograd_beside_a_thread_that_holds_the_gil():
    import torch

    driver = start()
    (increment,) = load(INCREMENT, "increment")
    function = torch.compile(lambda x: (x.sin() * x).sum())
    x = torch.randn(1 << 16, device="cuda", requires_grad=True)
    (plain,) = torch.autograd.grad(function(x), x)
    counter, stream, stop, launches = zeros(32), driver.new_stream(), threading.Event(), []

    def hold_the_gil():
        start()
        cuda, value = ctypes.PyDLL("libcuda.so.1"), ctypes.c_void_p(counter)
        params = ctypes.c_void_p(ctypes.addressof(value))
        handle, queue = ctypes.c_void_p(int(increment)), ctypes.c_void_p(stream)
        while not stop.is_set():
            shape = (1, 1, 1, 32, 1, 1, 0)
            launches.append(cuda.cuLaunchKernel(handle, *shape, queue, ctypes.byref(params), None))
            launches[-1] |= cuda.cuStreamSynchronize(queue)

    thread = threading.Thread(target=hold_the_gil)
    thread.start()
    for _ in range(5):
        with lab.profile("dmat") as trace:
            for _ in range(20):
                (gradient,) = torch.autograd.grad(function(x), x)
                torch.nn.functional.gelu(x).sum().backward()
        assert torch.equal(gradient, plain)
    stop.set()
    thread.join()
    assert not any(launches)
    assert (read(counter, 32) == len(launches)).all()
    ours = trace.launches[trace.launches.kernel.str.contains("triton|increment")]
    assert set(ours.status) == {"probed"}, ours


def interrupts_at_random_times():
    start()
    (increment,) = load(INCREMENT, "increment")
    counter, previous = zeros(256), 0
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with lab.profile("dmat"):
        launch(increment, 1, 256, zeros(256))
    for _ in range(60):
        # From another process, as a notebook's interrupt is.
        command = f"read; sleep {random.uniform(0, 0.04):.4f}; kill -INT {os.getpid()}"
        trace = None
        with subprocess.Popen(["bash", "-c", command], stdin=subprocess.PIPE) as sender:
            try:
                sender.stdin.close()
                with lab.profile("dmat") as trace:
                    while True:
                        launch(increment, 1, 256, counter)
            except KeyboardInterrupt:
                pass
        total = int(read(counter, 256)[0])
        if trace is not None:
            assert trace.launches.status.tolist() == ["probed"] * (total - previous), trace
        previous = total
    assert previous > 100
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def a_full_block_at_the_register_limit():
    driver = start()
    source = """extern "C" __global__ void full(volatile int* p) {
        int kept[56], sum = 0;
        for (int i = 0; i < 56; i++) kept[i] = p[i * 1024 + threadIdx.x];
        for (int i = 0; i < 56; i++) p[i * 1024 + threadIdx.x] = kept[55 - i] + i;
    }"""
    (full,) = load(source, "full", options=("-maxrregcount=64",))
    assert driver.attribute(full, "NUM_REGS") > 56
    values = zeros(56 * 1024)
    with lab.profile("dmat") as trace:
        launch(full, 1, 1024, values)
    assert statuses(trace) == ["probed"]
    assert (read(values, 56 * 1024) == np.arange(56).repeat(1024)).all()


def a_cooperative_launch_that_fills_the_device():
    driver = start()
    source = """extern "C" __global__ void meet(int* p) {
        if (threadIdx.x == 0) {
            atomicAdd(p, 1);
            while (*(volatile int*)p % gridDim.x) {}
        }
        __syncthreads();
        p[1 + blockIdx.x * 256 + threadIdx.x] += 1;
    }"""
    (meet,) = load(source, "meet")
    blocks = (
        driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(meet, 256, 0) * driver.device(0).sm_count
    )
    values = zeros(1 + 256 * blocks)
    with lab.profile(["dmat", "block_sched"]) as trace:
        driver.cuLaunchCooperativeKernel(meet, blocks, 1, 1, 256, 1, 1, 0, 0, pointers(values))
        launch(meet, blocks, 256, values)
    assert statuses(trace) == ["probed"] * 2
    assert read(values, 1 + 256 * blocks).tolist() == [2 * blocks] + [2] * (256 * blocks)


def a_cluster_launch():
    start()
    source = """extern "C" __global__ void __cluster_dims__(2) pair(int* p) {
        p[blockIdx.x * 32 + threadIdx.x] = blockIdx.x;
        asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
        p[128 + blockIdx.x * 32 + threadIdx.x] = p[(blockIdx.x ^ 1) * 32 + threadIdx.x];
    }"""
    (pair,), values = load(source, "pair"), zeros(256)
    with lab.profile("dmat") as trace:
        launch(pair, 4, 32, values)
    assert statuses(trace) == ["probed"]
    assert read(values, 256)[128::32].tolist() == [1, 0, 3, 2]


def a_warp_specialised_kernel():
    import torch

    from tests.gpu.hopper import specialised_product

    a, b = torch.randn(2, 512, 512, device="cuda", dtype=torch.half)
    plain = specialised_product(a, b)
    torch.testing.assert_close(plain, a @ b, atol=0.1, rtol=0.01)
    print("The unprobed kernel is right.", flush=True)
    probes = ["dmat", "block_sched", "gmem_bytes", "tensorop_count", "inst_count", "barrier_wait"]
    with lab.profile(probes, kernel="product") as trace:
        out = specialised_product(a, b)
    assert torch.equal(out, plain)
    print(trace)
    found, blocks, steps = trace[0], 64, 8
    assert "setmaxnreg" in found.code.assembly
    assert (found.warps("block_sched").event_count == 1).all()
    assert found.records("gmem_bytes").async_bytes.sum() == blocks * (2 * steps + 1) * 64 * 64 * 2
    tensor = found.records("tensorop_count")
    assert (tensor["count"].sum(), tensor.flops.sum()) == (blocks * 4 * steps * 4, 2 * 512**3)

    # Four warps of each block run a loop's body once for each step. Only the polls vary.
    counted = found.records("inst_count").set_index("site").warp_instructions
    bodies = support.basic_blocks(found.code.assembly)
    for opcode in ("wgmma.mma_async", "cp.async.bulk.tensor.2d.shared"):
        ((line, body),) = [pair for pair in bodies.items() if opcode in "".join(pair[1])]
        (site,) = found.sites.query(f"opcode == 'basic_block' and assembly_line == {line}").index
        assert counted[site] == blocks * 4 * steps * len(body)

    copies = found.records("dmat").query("grid == 8 * 3 + 2")
    tiles = [each for k in range(0, 512, 64) for each in (a[128:, k:], b[k:, 192:])]
    assert sorted(copies.addr) == sorted(each.data_ptr() for each in [*tiles, out[128:, 192:]])
    assert set(zip(copies["nbytes"], copies.rows, copies.pitch, strict=True)) == {(8192, 64, 1024)}


def arguments_in_extra():
    driver = start()
    source = 'extern "C" __global__ void fill(char low, int* p, int high) { *p = low + high; }'
    (fill,), value = load(source, "fill"), zeros(1)
    buffer, size = np.array([5, value, 300], np.uint64), ctypes.c_size_t(20)
    extra = (ctypes.c_void_p * 5)(1, buffer.ctypes.data, 2, ctypes.addressof(size), 0)
    with lab.profile("dmat") as trace:
        driver.cuLaunchKernel(fill, *(1,) * 6, 0, 0, 0, ctypes.addressof(extra))
    assert (statuses(trace), read(value, 1)) == (["probed"], 305)


def eight_threads_in_two_contexts():
    driver, results = start(), []
    contexts, barrier = (
        [driver.cuCtxGetCurrent(), driver.cuCtxCreate(None, 0, 0)],
        threading.Barrier(8),
    )

    def work(index):
        driver.cuCtxSetCurrent(contexts[index % 2])
        (increment,), values, stream = load(INCREMENT, "increment"), zeros(256), driver.new_stream()
        barrier.wait()
        for _ in range(5):
            launch(increment, 1, 32 * (index + 1), values, stream=stream)
        results.append(read(values, 256).sum())

    with lab.profile("dmat") as trace:
        threads = [threading.Thread(target=work, args=(index,)) for index in range(8)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        driver.cuCtxDestroy(contexts[1])
    assert statuses(trace) == ["probed"] * 40
    assert sorted(results) == [160 * n for n in range(1, 9)]
    assert sorted(len(each.records("dmat")) for each in trace) == sorted([*range(64, 513, 64)] * 5)


def a_kernel_that_fails_its_assertion():
    kernel = lab.Kernel("__global__ void k(int* p) { assert(*p == 0); *p = 1; }")
    value = np.zeros(1, np.int32)
    try:
        with lab.profile("dmat") as trace:
            kernel[1, 1](value)
            kernel[1, 1](value)
    except lab.KernelError as error:
        message = str(error)
    assert "CUDA_ERROR_ASSERT" in message
    assert statuses(trace) == ["probed", "skipped"]


def torch_profiler_before_and_after():
    import torch

    start()
    (increment,) = load(INCREMENT, "increment")
    values = torch.zeros(1 << 20, device="cuda", dtype=torch.int32)

    def run():
        for _ in range(50):
            launch(increment, 4096, 256, values.data_ptr())
            torch.cuda.synchronize()

    def theirs():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            run()
        times = [event.device_time for event in profile.events() if event.name == "increment"]
        assert len(times) == 50
        return np.median(times)

    def ours(**options):
        with lab.profile("block_sched", **options) as trace:
            run()
        assert trace.launches.duration_us.notna().sum() == 50
        return trace.launches.duration_us.median()

    times = [theirs(), ours(exclude="increment"), theirs(), theirs(), ours(exclude="increment")]
    with_probe, after = ours(), theirs()
    print("median microseconds:", times, with_probe, after)
    assert max(*times, after) < 1.1 * min(*times, after)
    assert 0.9 * after < with_probe < 2 * after
    with torch.profiler.profile():
        try:
            ours()
        except lab.SetupError as error:
            message = str(error)
    assert "torch.profiler is using CUPTI" in message


def memory_after_a_hundred_cells():
    driver = start()
    (increment,), values = load(INCREMENT, "increment"), zeros(1 << 20)

    def after(cells):
        for _ in range(cells):
            with lab.profile("dmat") as trace:
                launch(increment, 4096, 256, values)
            assert trace[0].warps("dmat").event_count.sum() == 65536
        gc.collect()
        process = psutil.Process()
        return (
            driver.cuMemGetInfo()[0],
            process.memory_info().rss,
            process.num_fds(),
            # The pool that copies records starts its threads as it needs them, up to a limit.
            process.num_threads() - sum("neutrino-copy" in t.name for t in threading.enumerate()),
        )

    before, later = after(20), after(100)
    print("free device bytes, host bytes, files, threads:", before, later)
    assert (later[0], *later[2:]) == (before[0], *before[2:])
    assert later[1] - before[1] < 10 << 20


if __name__ == "__main__":
    started = time.monotonic()
    globals()[sys.argv[1]]()
    print(f"{sys.argv[1]} passed in {time.monotonic() - started:.1f} s")
