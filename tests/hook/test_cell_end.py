"""The end of a cell while the GPU is still at work."""

import pytest

import neutrino_lab as lab
from neutrino_lab.engine.cuda import collector
from neutrino_lab.engine.interrupts import wait_until
from tests.gpu.support import INCREMENT, launch, load, zeros
from tests.hook.fake_driver import Status


def test_a_failed_cell_does_not_wait_for_each_queued_launch(gpu, monkeypatch):
    (increment,), values, waited = load(INCREMENT, "increment"), zeros(32), []
    query = gpu.cuEventQuery

    def never_done_on_stream_7(event):
        if gpu.events[event] != 7:
            return query(event)
        return (Status.CUDA_ERROR_NOT_READY,)

    def wait(is_done, seconds):
        waited.append(seconds)
        return wait_until(is_done, seconds=seconds)

    monkeypatch.setattr(collector, "wait_until", wait)
    monkeypatch.setattr(gpu, "cuEventQuery", never_done_on_stream_7)
    with pytest.raises(ZeroDivisionError), lab.profile("block_sched") as trace:  # noqa: PT012
        for _ in range(5):
            launch(increment, 1, 32, values, stream=7)
        raise ZeroDivisionError
    assert trace.launches.reason.str.contains("still running").tolist() == [True] * 5
    assert waited == [None]
    assert not gpu.events


def test_memory_of_a_busy_context_is_freed_when_a_later_cell_meets_it_again(gpu, monkeypatch):
    # The driver lists only primary contexts, and that of device 1 stands for any other.
    monkeypatch.setattr(
        gpu, "cuDevicePrimaryCtxGetState", lambda index: (Status.CUDA_SUCCESS, 0, int(index == 0))
    )
    (increment,), values = load(INCREMENT, "increment"), zeros(32)
    gpu.capability[1] = gpu.capability[0]
    gpu.cuCtxSetCurrent(101)
    with lab.profile("dmat"):
        launch(increment, 1, 32, values)
        gpu.busy = True
    gpu.busy = False
    for context, allocations in ((100, 2), (101, 1)):
        gpu.cuCtxSetCurrent(context)
        with lab.profile("dmat"):
            pass
        assert len(gpu.allocations) == allocations
