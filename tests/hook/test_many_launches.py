"""Many launches share the device's memory for records, and leave it together."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neutrino_lab as lab
from neutrino_lab.engine import interrupts
from neutrino_lab.engine.arena import Arena, Demand
from neutrino_lab.engine.cuda import driver
from neutrino_lab.engine.cuda.device_memory import DeviceMemory
from neutrino_lab.probes.layout import MapLayout
from tests.gpu.support import INCREMENT, launch, load, start, zeros
from tests.hook.fake_driver import Status

LOOP = """extern "C" __global__ void loop(volatile int* p, long more) {
    for (int i = 0, n = p[32] + more; i < n; i++) p[threadIdx.x] = i;
}"""


@pytest.fixture
def held(gpu, monkeypatch):
    """Launches on the streams in this set do not finish. It is a failure to wait for them."""
    streams, query = set(), gpu.cuEventQuery

    def query_unless_held(event):
        return (Status.CUDA_ERROR_NOT_READY,) if gpu.events[event] in streams else query(event)

    def wait(arena, nbytes):
        arena._reclaim()
        assert arena._largest_gap()[0] >= nbytes

    monkeypatch.setattr(gpu, "cuEventQuery", query_unless_held)
    monkeypatch.setattr(Arena, "_wait_for", wait)
    return streams


def events(trace):
    return [int(each.warps("dmat").event_count.sum()) for each in trace]


def test_small_launches_leave_the_device_in_one_transfer(gpu, held, monkeypatch):
    (increment,), values, sizes = load(INCREMENT, "increment"), zeros(512), []
    copy = gpu.cuMemcpyDtoHAsync
    monkeypatch.setattr(gpu, "cuMemcpyDtoHAsync", lambda *a: sizes.append(a[2]) or copy(*a))
    with lab.profile("block_sched") as trace:
        held.add(7)
        for blocks in [1, 5, 3] * 4:
            launch(increment, blocks, 64, values, stream=7)
        sizes.clear()
        held.clear()
    assert len(sizes) == 1
    assert [len(each.records("block_sched")) for each in trace] == [2, 10, 6] * 4


def test_launches_whose_maps_have_a_cap_do_not_wait_for_each_other(gpu, held):
    (loop,), values = load(LOOP, "loop"), zeros(64)
    with lab.profile("gmem_bytes", max_bytes="2MB") as trace:
        launch(loop, 1, 32, values, 1, stream=7)
        held.add(7)
        for more in (20, 30, 40):
            launch(loop, 1, 32, values, more, stream=7)
        held.clear()
    assert [each.records("gmem_bytes").sync_bytes.max() for each in trace] == [8, 84, 124, 164]


def test_a_map_with_a_cap_has_room_when_each_lane_leaves_alone(gpu):
    exits = "".join(
        f'p[t] = {n}; asm volatile("{{.reg .pred q; setp.eq.u32 q, %0, {n}; @q exit;}}" :: "r"(t));'
        for n in range(32)
    )
    source = f'extern "C" __global__ void apart(volatile int* p) {{ int t = threadIdx.x; {exits} }}'
    (apart,), values = load(source, "apart"), zeros(32)
    with lab.profile("gmem_bytes") as trace:
        launch(apart, 3, 32, values)
    assert trace[0].dropped == 0
    assert sorted(trace[0].records("gmem_bytes").sync_bytes) == sorted([*range(4, 132, 4)] * 3)


def test_one_huge_launch_does_not_starve_later_ones(gpu):
    (loop,), values = load(LOOP, "loop"), zeros(64)
    with lab.profile("dmat", max_bytes="16kB") as trace:
        for more in (10, 3000, 500, 10):
            launch(loop, 1, 32, values, more)
    assert [each.dropped > 0 for each in trace] == [False, True, False, False]
    assert [n + each.dropped for n, each in zip(events(trace), trace, strict=True)] == [
        *(11, 3001, 501, 11)
    ]


def collected():
    tickets = lab.engine.profiling.running_capture().ledger.tickets
    assert interrupts.wait_until(lambda: not any(ticket.lease for ticket in tickets))


def test_a_launch_whose_data_make_it_far_larger_than_the_last_drops_nothing(gpu):
    (loop,), values = load(LOOP, "loop"), zeros(64)
    with lab.profile("dmat", max_bytes="64kB") as trace:
        for count in (1, 2500, 1, 2500):
            driver.connect().cuMemsetD32(values + 128, count, 1)
            launch(loop, 1, 32, values, 0)
            collected()
    assert events(trace) == [2, 2501, 2, 2501]


@pytest.fixture
def endless(gpu, monkeypatch):
    """The first probed launch runs until this list is cleared."""
    running, record, query = [None], gpu.cuEventRecord, gpu.cuEventQuery

    def record_first(event, stream):
        running[:] = [each or event for each in running]
        return record(event, stream)

    def query_others(event):
        return (Status.CUDA_ERROR_NOT_READY,) if event in running else query(event)

    monkeypatch.setattr(gpu, "cuEventRecord", record_first)
    monkeypatch.setattr(gpu, "cuEventQuery", query_others)
    return running


def test_a_launch_that_another_keeps_short_of_room_says_so(endless):
    (loop,), values = load(LOOP, "loop"), zeros(64)
    with lab.profile("dmat", max_bytes="64kB") as trace:
        launch(loop, 1, 32, values, 1, stream=7)
        launch(loop, 1, 32, values, 2500, stream=8)
        endless.clear()
    assert events(trace)[1] + trace[1].dropped == 2501
    assert "would not end" in trace[1].reason


@pytest.mark.parametrize("probe", ["dmat", "block_sched"])
def test_a_launch_that_the_host_has_no_memory_for_gives_its_room_back(gpu, monkeypatch, probe):
    def refuse(*_):
        raise MemoryError

    (loop,), values = load(LOOP, "loop"), zeros(64)
    with lab.profile(probe, max_bytes="64kB") as trace:
        with monkeypatch.context() as patch:
            patch.setattr(DeviceMemory, "read", refuse)
            launch(loop, 1, 32, values, 2000)
            collected()
        (ticket,) = lab.engine.profiling.running_capture().ledger.tickets
        arena = ticket.grant.arena
        assert interrupts.wait_until(lambda: arena._largest_gap()[0] == 64_000)
        assert not gpu.allocations[arena.memory.address].any()
        launch(loop, 1, 32, values, 2500)
    assert trace.launches.status.tolist() == ["skipped", "probed"]
    assert trace[0].dropped == 0


def test_threads_with_one_identifier_do_not_share_a_stream(endless):
    (increment,), values = load(INCREMENT, "increment"), zeros(32)

    def work():
        start()
        launch(increment, 1, 32, values, stream=driver.PER_THREAD_STREAM)

    with lab.profile("block_sched"):
        for _ in range(2):
            with ThreadPoolExecutor(1) as thread:
                thread.submit(work).result()
            # Its identifier is free again once the system has ended it.
            time.sleep(0.05)
        running, finished = lab.engine.profiling.running_capture().ledger.tickets
        assert interrupts.wait_until(lambda: not finished.lease)
        is_collected_early = not running.lease
        endless.clear()
    assert not is_collected_early


@pytest.mark.parametrize("kernel", ["increment", "another"])
def test_a_launch_leaves_the_garbage_collector_one_object(gpu, kernel):
    (increment,), values, counts = load(INCREMENT, "increment"), zeros(32), []
    with lab.profile("block_sched", kernel=kernel):
        for _ in range(3):
            for _ in range(100):
                launch(increment, 1, 32, values)
            collected()
            gc.collect()
            counts.append(len(gc.get_objects()))
    assert counts[2] - counts[1] < 150


class Unread:
    address, nbytes = 0, 1 << 16

    def claim(self, end):
        assert end <= self.nbytes


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(0, 20), st.booleans()), max_size=40))
def test_regions_never_overlap_and_all_the_room_comes_back(steps):
    arena, regions = Arena(Unread()), []
    for warps, index, frees in steps:
        regions.append(arena.take(Demand([MapLayout(None, 32, (), 2, False, False)], warps)))
        ends = np.array(sorted(region[:2] for region in regions)).ravel()
        assert (np.diff(ends) >= 0).all()
        assert regions[-1].end - regions[-1].offset >= regions[-1].plan.nbytes
        if frees or len(regions) > 8:
            arena.give_back([regions.pop(index % len(regions))])
    for region in regions:
        arena.give_back([region])
    assert arena._largest_gap()[0] == Unread.nbytes


def test_a_launch_is_saved_while_the_block_runs_and_gets_its_time_later(gpu, tmp_path, monkeypatch):
    (increment,), values, path = load(INCREMENT, "increment"), zeros(96), tmp_path / "run.zarr"
    flush = gpu.cupti.cuptiActivityFlushAll
    monkeypatch.setattr(gpu.cupti, "cuptiActivityFlushAll", lambda forced: forced and flush(forced))
    with lab.profile("dmat", save=path, skip=1) as trace:
        launch(increment, 2, 32, values)
        gpu.cuMemcpyDtoDAsync(values, values + 8, 8, 0)
        launch(increment, 3, 32, values)
        assert interrupts.wait_until(lambda: len(lab.open(path)), seconds=60)
        early = lab.open(path).launches
    assert (early.status.tolist(), early.duration_us.count()) == (["filtered", "probed"], 0)
    assert lab.open(path).launches.duration_us.tolist() == [2, 0.5, 3]
    assert events(lab.open(path)) == events(trace) == [6]


def test_large_records_arrive_after_the_main_thread_has_ended(gpu, monkeypatch):
    def refuse(*_):
        raise RuntimeError("cannot schedule new futures after interpreter shutdown")

    monkeypatch.setattr(ThreadPoolExecutor, "submit", refuse)
    (increment,), values = load(INCREMENT, "increment"), zeros(3 << 19)
    with lab.profile("dmat") as trace:
        launch(increment, 3 << 11, 256, values)
    assert trace[0].host_bytes > 2 << 20
    assert events(trace) == [3 << 15]
