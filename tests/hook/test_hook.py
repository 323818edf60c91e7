"""The hook's logic, over a fake driver that runs the substituted kernels on the CPU."""

import ctypes
import gc
import signal
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.engine import cache
from neutrino_lab.engine.cuda import cupti, driver
from neutrino_lab.engine.ptx import assembler, building
from tests.engine.support import counts, probed
from tests.gpu import hazards
from tests.gpu.support import INCREMENT, launch, load, pointers, read, zeros


@pytest.fixture
def increment(gpu):
    (function,) = load(INCREMENT, "increment")
    return function


def skipped(run, *args, **options):
    """The reason why the one launch of `run(*args)` was not probed."""
    with lab.profile("dmat", **options) as trace:
        run(*args)
    assert trace.launches.status.tolist() == ["skipped"], trace
    return trace.launches.reason[0]


@pytest.mark.parametrize(
    ("call", "stream"), [(307, 1), (442, 2), (652, 1), (653, 2), (477, 1), (478, 2)]
)
def test_each_launch_call_runs_the_probed_kernel_once(gpu, increment, call, stream):
    values = zeros(128)
    found = probed(gpu.launch, call, increment, 2, 1, 1, 64, 1, 1, 0, 0, pointers(values), 0)

    assert (read(values, 128) == 1).all()
    assert sorted(found.records("dmat").addr) == sorted([*range(values, values + 512, 4)] * 2)
    assert (found.info.stream, found.duration_us, found.route) == (stream, 2.0, "ptx")
    assert found.sites.line.tolist() == [2, 2]


def test_arguments_in_extra(gpu):
    hazards.arguments_in_extra()


def test_a_full_block_at_the_register_limit(gpu):
    hazards.a_full_block_at_the_register_limit()


def test_nothing_is_left_behind_even_when_the_cell_raises(gpu, increment):
    values = zeros(32)
    before = set(gpu.modules), set(gpu.allocations), signal.getsignal(signal.SIGINT)
    with pytest.raises(ZeroDivisionError), lab.profile("dmat") as trace:  # noqa: PT012
        launch(increment, 1, 32, values)
        raise ZeroDivisionError
    assert counts(trace[0])["store_bytes"] == 128
    assert lab.last() is trace
    assert (set(gpu.modules), set(gpu.allocations), signal.getsignal(signal.SIGINT)) == before
    assert not gpu.events
    assert "neutrino-collector" not in [thread.name for thread in threading.enumerate()]


def test_filtered_launches_are_timed_and_cost_no_memory(gpu, increment):
    values = zeros(96)
    gpu.free_bytes = 0
    with lab.profile("dmat", kernel="softmax") as trace:
        launch(increment, 3, 32, values)
    assert trace.launches[["kernel", "status", "duration_us"]].values.tolist() == [
        ["increment", "filtered", 3.0]
    ]


def test_many_launches_reuse_one_small_buffer(gpu, increment):
    values = zeros(1024)
    with lab.profile("dmat", max_bytes="8kB") as trace:
        for blocks in [4, 1, 3] * 10:
            launch(increment, blocks, 256, values)
    assert [counts(each)["load_bytes"] for each in trace] == [4096, 1024, 3072] * 10
    assert trace.launches.duration_us.tolist() == [4, 1, 3] * 10


def test_the_launchs_own_device_decides_the_architecture(gpu):
    with lab.profile("dmat") as trace:
        for context in (101, 100):
            gpu.cuCtxSetCurrent(context)
            lab.Kernel(INCREMENT)[1, 32](np.zeros(32, np.int32))
    assert [(each.device.index, each.device.arch) for each in trace] == [(1, "sm_90"), (0, "sm_80")]


def test_eight_threads_make_their_first_launch_at_once(gpu, increment):
    barrier, buffers = threading.Barrier(8), [zeros(32) for _ in range(8)]

    def work(values):
        gpu.cuCtxSetCurrent(100)
        barrier.wait()
        launch(increment, 1, 32, values, stream=values)

    with lab.profile("dmat") as trace:
        threads = [threading.Thread(target=work, args=(values,)) for values in buffers]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert sorted(each.records("dmat").addr.min() for each in trace) == buffers
    assert all(each.records("dmat").addr.min() == each.info.stream for each in trace)


def test_function_attributes_follow_the_original(gpu, increment):
    values = zeros(32)
    with lab.profile("dmat") as trace:
        for nbytes in (60_000, 90_000):
            driver.connect().set_attribute(increment, "MAX_DYNAMIC_SHARED_SIZE_BYTES", nbytes)
            driver.connect().cuLaunchKernel(
                increment, 1, 1, 1, 32, 1, 1, nbytes, 0, pointers(values), 0
            )
    assert len(trace) == 2


def test_ptx_is_known_only_if_a_cell_saw_it_loaded(gpu):
    before, within = (INCREMENT.replace("+= 1", f"+= {step}") for step in (9, 10))
    (early,), values = load(before, "increment", as_ptx=True), zeros(32)
    assert "carries no PTX" in skipped(launch, early, 1, 32, values, route="ptx")
    probed(lambda: launch(*load(within, "increment", as_ptx=True), 1, 32, values))
    assert (read(values, 32) == 19).all()


def test_loading_the_same_ptx_again_in_a_cell_makes_it_known(gpu):
    source, values = INCREMENT.replace("+= 1", "+= 11"), zeros(32)
    skipped(launch, *load(source, "increment", as_ptx=True), 1, 32, values, route="ptx")
    probed(lambda: launch(*load(source, "increment", as_ptx=True), 1, 32, values), route="ptx")


def test_only_the_launched_kernel_of_a_module_is_instrumented(gpu):
    source = "".join(INCREMENT.replace("increment", f"k{index}") for index in range(500))
    probed(launch, *load(source, "k321"), 1, 32, zeros(32))
    assert gpu.ran[-1].module.ptx.count(".entry") == 1


def test_instrumented_kernels_come_from_memory_then_from_disk(
    gpu, increment, monkeypatch, tmp_path
):
    values, calls, run = zeros(32), [], building.Build.run
    monkeypatch.setattr(building.Build, "run", lambda *args: calls.append(1) or run(*args))
    for forget in (False, False, True):
        cache._recent.clear() if forget else None
        probed(launch, increment, 1, 32, values)
    assert len(calls) == 1

    cache._recent.clear()
    for path in filter(lambda path: path.is_file(), (tmp_path / "cache").rglob("*")):
        path.write_bytes(path.read_bytes()[:-9])
    assert counts(probed(launch, increment, 1, 32, values))["load_bytes"] == 128
    assert len(calls) == 2


def test_an_assembler_that_crashes_gives_its_message(gpu, increment, monkeypatch, tmp_path):
    probed(launch, increment, 1, 32, zeros(32), probe="block_sched")
    broken = tmp_path / "ptxas"
    broken.write_text("#!/bin/sh\necho 'internal error' >&2\nkill -SEGV $$\n")
    broken.chmod(0o755)
    monkeypatch.setattr(assembler, "installed", lambda: (assembler.Assembler((1, 2), str(broken)),))
    values = zeros(32)
    reason = skipped(launch, increment, 1, 32, values)
    assert "ptxas 1.2 failed with status -11: internal error" in reason
    assert "pip install" in reason
    assert (read(values, 32) == 1).all()


def test_no_memory_for_the_maps(gpu, increment):
    assert "lower --max-bytes" in skipped(launch, increment, 1, 32, zeros(32), max_bytes="4GiB")


def test_a_failed_launch_still_fails_and_frees_its_room(gpu, increment):
    values = zeros(32)
    with lab.profile("dmat") as trace:
        launch(increment, 1, 32, values)
        gpu.fails_launches = True
        with pytest.raises(driver.DriverError):
            launch(increment, 1, 32, values)
        gpu.fails_launches = False
        launch(increment, 1, 32, values)
    assert trace.launches.status.tolist() == ["probed", "skipped", "probed"]
    assert "CUDA_ERROR_INVALID_VALUE" in trace.launches.reason[1]


def test_a_driver_that_ignores_the_substitute_is_found_out(gpu, increment):
    gpu.honours_substitutes = False
    assert "does not let a CUPTI callback" in skipped(launch, increment, 1, 32, zeros(32))


def test_a_captured_launch_is_left_alone_and_the_capture_stays_valid(gpu, increment):
    values = zeros(32)
    with lab.profile("dmat") as trace:
        gpu.set_capturing(7, True)
        launch(increment, 1, 32, values, stream=7)
        launch(increment, 1, 32, values, stream=8)
        gpu.set_capturing(7, False)
        launch(increment, 1, 32, values)
    assert trace.launches.status.tolist() == ["skipped", "probed"]
    assert "being captured" in trace.launches.reason[0]


def test_a_busy_gpu_is_never_waited_for(gpu, increment):
    values, gpu.busy = zeros(32), True
    with lab.profile("dmat") as trace:
        launch(increment, 1, 32, values)
    assert "only while the GPU is idle" in trace.notes[0]

    gpu.busy = False
    with lab.profile("dmat") as trace:
        launch(increment, 1, 32, values)
        gpu.busy = True
    assert "stayed busy" in skipped(launch, increment, 1, 32, values)
    assert (len(trace), len(gpu.allocations)) == (1, 2)

    gpu.busy = False
    with lab.profile("dmat"):
        pass
    assert list(gpu.allocations) == [values]
    assert (read(values, 32) == 3).all()


def test_an_interrupt_inside_the_hook_stops_the_cell_after_that_launch(gpu, increment, monkeypatch):
    values, start = zeros(32), building.Assembly

    def interrupted(*args):
        ctypes.CDLL(None)["raise"](signal.SIGINT)
        return start(*args)

    monkeypatch.setattr(building, "Assembly", interrupted)
    with pytest.raises(KeyboardInterrupt), lab.profile("dmat") as trace:  # noqa: PT012
        for _ in range(5):
            launch(increment, 1, 32, values)
    # The fake driver is Python, so it takes the interrupt before it runs the kernel.
    assert len(trace.all_launches) == 1


@pytest.mark.parametrize("stops", [True, False])
@pytest.mark.parametrize("when", ["start_timing", "unsubscribe"])
def test_an_interrupt_at_either_end_of_a_block_reaches_the_programs_handler_once(
    gpu, increment, monkeypatch, when, stops
):
    step, values, heard, raised = getattr(cupti.Cupti, when), zeros(32), [], []

    def interrupted(*args):
        signal.raise_signal(signal.SIGINT)
        return step(*args)

    def handler(number, _frame):
        heard.append(number)
        if stops and len(heard) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(cupti.Cupti, when, interrupted)
    previous = signal.signal(signal.SIGINT, handler)
    try:
        with lab.profile("dmat"):
            launch(increment, 1, 32, values)
        read(values, 32)
    except KeyboardInterrupt:
        raised.append(True)
    finally:
        has_run = read(values, 32).all()
        assert signal.signal(signal.SIGINT, previous) is handler
    assert (len(heard), bool(raised)) == (1, stops)
    assert has_run == (when == "unsubscribe" or not stops)


def test_an_idle_torch_profiler_is_replaced_and_any_other_tool_refused(gpu, increment, monkeypatch):
    gpu.cupti.held_by_another_tool = True
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    with pytest.raises(lab.SetupError, match="Another tool is using CUPTI"), lab.profile("dmat"):
        pass

    profiler = types.SimpleNamespace(_is_profiler_enabled=True)
    monkeypatch.setitem(sys.modules, "torch", types.ModuleType("torch"))
    monkeypatch.setitem(sys.modules, "torch.autograd.profiler", profiler)
    with pytest.raises(lab.SetupError, match=r"torch\.profiler is using"), lab.profile("dmat"):
        pass
    assert gpu.cupti.finalized == 0

    profiler._is_profiler_enabled = False
    probed(launch, increment, 1, 32, zeros(32))
    assert gpu.cupti.finalized == 1


def test_profiles_do_not_nest(gpu):
    with lab.profile("dmat"), pytest.raises(lab.NeutrinoError, match="already running"):
        lab.profile("dmat").__enter__()


def test_missing_cupti_is_named(monkeypatch):
    from cuda import pathfinder

    def missing(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", missing)
    with pytest.raises(lab.SetupError, match="pip install nvidia-cuda-cupti"):
        cupti.load.__wrapped__()


def test_records_larger_than_the_staging_buffer_arrive_whole(gpu, increment):
    values = zeros(1 << 22)
    found = probed(launch, increment, 1 << 14, 256, values)
    addresses = np.concatenate([batch.fields["addr"][::2] for batch in found.batches("dmat")])
    np.testing.assert_array_equal(addresses.ravel(), values + 4 * np.arange(1 << 22))


def test_a_dropped_trace_frees_its_records_without_the_cycle_collector(gpu):
    (increment,), values = load(INCREMENT, "increment"), zeros(32)
    gc.disable()
    try:
        first = weakref.ref(probed(launch, increment, 1, 32, values).maps["dmat"])
        probed(launch, increment, 1, 32, values)
        assert first() is None
    finally:
        gc.enable()


def test_an_unprobed_launch_that_fails_says_so(gpu, increment):
    values, gpu.fails_launches = zeros(32), True
    with lab.profile("none") as trace, pytest.raises(driver.DriverError):
        launch(increment, 1, 32, values)
    assert "CUDA_ERROR_INVALID_VALUE" in trace.launches.reason[0]
