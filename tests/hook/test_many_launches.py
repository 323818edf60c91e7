"""Many launches share the device's memory for records, and leave it together."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neutrino_lab as lab
from neutrino_lab.engine import interrupts
from neutrino_lab.engine.arena import Arena, Demand
from neutrino_lab.engine.cuda import driver
from neutrino_lab.probes.layout import MapLayout
from tests.gpu.support import INCREMENT, launch, load, zeros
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


def test_launches_like_an_earlier_one_do_not_wait_for_each_other(gpu, held):
    (loop,), values = load(LOOP, "loop"), zeros(64)
    with lab.profile("dmat", max_bytes="1MB") as trace:
        launch(loop, 1, 32, values, 20, stream=7)
        launch(loop, 1, 32, values, 30, stream=7)
        launch(loop, 1, 32, values, 30, stream=7)
        launch(loop, 1, 32, values, 40, stream=7)
        trace_so_far = lab.engine.profiling.running_capture().ledger.tickets
        assert interrupts.wait_until(lambda: not trace_so_far[-1].lease)
        held.add(7)
        for more in (20, 30, 20, 40):
            launch(loop, 1, 32, values, more, stream=7)
        held.clear()
    assert events(trace) == [21, 31, 31, 41, 21, 31, 21, 41]


def test_one_huge_launch_does_not_starve_later_ones(gpu):
    (loop,), values = load(LOOP, "loop"), zeros(64)
    with lab.profile("dmat", max_bytes="16kB") as trace:
        for more in (10, 3000, 500, 10):
            launch(loop, 1, 32, values, more)
    assert [each.dropped > 0 for each in trace] == [False, True, False, False]
    assert [n + each.dropped for n, each in zip(events(trace), trace, strict=True)] == [
        *(11, 3001, 501, 11)
    ]


def test_a_launch_that_outgrows_its_estimate_says_so_and_the_next_has_all_the_room(gpu):
    (loop,), values = load(LOOP, "loop"), zeros(64)
    with lab.profile("dmat", max_bytes="64kB") as trace:
        for count in (1, 2500, 2500):
            driver.connect().cuMemsetD32(values + 128, count, 1)
            launch(loop, 1, 32, values, 0)
            tickets = lab.engine.profiling.running_capture().ledger.tickets
            assert interrupts.wait_until(lambda: not tickets[-1].lease)  # noqa: B023
    assert [each.dropped > 0 for each in trace] == [False, True, False]
    assert "far more than earlier launches" in trace[1].reason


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
    (increment,), values = load(INCREMENT, "increment"), zeros(1 << 20)
    with lab.profile("dmat") as trace:
        launch(increment, 1 << 12, 256, values)
    assert trace[0].host_bytes > 2 << 20
    assert events(trace) == [1 << 16]
