"""Both forms of the benchmark, over the fake driver and, with `-m gpu`, over a real one."""

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.engine import benchmarking
from tests.gpu.support import INCREMENT, launch, load, read, zeros

SOURCE = f"""{INCREMENT}
extern "C" __global__ void follow(int** p) {{ (*p)[threadIdx.x] += 2; }}
extern "C" __global__ void wait(volatile int* p) {{ while (!*p) {{}} p[1] += 1; }}
"""


def test_a_function_is_timed_with_and_without_the_probe(driver):
    (increment, wait), values = load(SOURCE, "increment", "wait"), zeros(256)

    def function():
        for blocks in (2, 8, 8):
            launch(increment, blocks, 32, values)
        launch(wait, 1, 1, values)

    table = lab.benchmark(function, "dmat", repeats=3, warmup=1, exclude="wait")
    with lab.profile("dmat") as trace:
        function()
    assert table.kernel.tolist() == ["increment"] * 2
    assert table.grid_dim.tolist() == [(2, 1, 1), (8, 1, 1)]
    assert table.extra_registers.tolist() == [each.code.extra_registers for each in trace[:2]]
    assert table.slowdown.tolist() == (table.probed_us / table.original_us).tolist()
    assert table.original_us.between(0.5, 20).all()
    assert (table.original_spread_us >= 0).all()
    assert read(values, 1) == 3 * (2 * 4 + 1)


def test_each_side_has_its_own_median_and_spread_and_a_flushed_cache(gpu, monkeypatch):
    (increment,), values = load(INCREMENT, "increment"), zeros(32)
    times, events = iter([99, 99, 10, 30, 12, 90, 14, 36]), []
    record, fill = gpu.cupti.time_kernel, gpu.cuMemsetD8Async

    def time_kernel(correlation, name, shape):
        is_ours = name != "increment"
        events.extend(() if is_ours else ["launch"])
        record(correlation, name, shape if is_ours else (next(times), *shape[1:]))

    def memset(address, value, nbytes, stream):
        events.extend(["flush"] * (nbytes == 2 * gpu.l2_bytes))
        return fill(address, value, nbytes, stream)

    monkeypatch.setattr(gpu.cupti, "time_kernel", time_kernel)
    monkeypatch.setattr(gpu, "cuMemsetD8Async", memset)
    table = lab.benchmark(lambda: launch(increment, 1, 32, values), repeats=3, warmup=1)
    figures = ["original_us", "probed_us", "slowdown", "original_spread_us", "probed_spread_us"]
    assert table[figures].values.tolist() == [[12, 36, 3, 2, 30]]
    assert events == ["flush", "launch"] * 8
    assert list(gpu.allocations) == [values]


def test_a_block_leaves_its_data_as_one_run_would(driver):
    increment, follow, wait = load(SOURCE, "increment", "follow", "wait")
    values, hidden, table = zeros(64), zeros(32), zeros(2)
    driver.cuMemcpyHtoD(
        table, (pointer := np.array([hidden], np.uint64)).ctypes.data, pointer.nbytes
    )
    with (run := benchmarking("dmat", repeats=3)):
        for _ in range(2):
            launch(increment, 2, 32, values)
        launch(follow, 1, 32, table)
        launch(wait, 1, 1, values)
    assert (read(values, 64).tolist(), read(hidden, 32).tolist()) == ([2, 3] + [2] * 62, [2] * 32)
    print(run.table.to_string())
    assert run.table.kernel.tolist() == ["increment", "follow", "wait"]
    assert run.table.slowdown.notna().tolist() == [True, True, False]
    assert "lab.benchmark" in run.table.reason[2]


def test_memory_that_cannot_be_saved_or_restored_is_never_passed_over(gpu):
    (increment,), values = load(INCREMENT, "increment"), zeros(32)
    gpu.cuptiCheckpointSave, save = lambda _: 8, gpu.cuptiCheckpointSave
    with (run := benchmarking()):
        launch(increment, 1, 32, values)
    assert "could not be saved" in run.table.reason[0]
    assert read(values, 1) == 1

    gpu.cuptiCheckpointSave, gpu.cuptiCheckpointRestore = save, lambda _: 999
    with pytest.raises(lab.SetupError, match="results are wrong"), benchmarking():
        launch(increment, 1, 32, values)


def test_the_cpu_executor_gives_no_times():
    kernel, values = lab.Kernel(INCREMENT, backend="cpu")[1, 32], np.zeros(32, np.int32)
    with (run := benchmarking()):
        kernel(values)
    assert (values == 1).all()
    for table in (run.table, lab.benchmark(lambda: kernel(values), repeats=1, warmup=0)):
        assert table.slowdown.isna().tolist() == [True]
        assert "counts steps" in table.reason[0]
    assert list(lab.benchmark(lambda: None).columns) == list(run.table.columns)


@pytest.mark.parametrize(
    ("args", "options", "expected"),
    [
        ((3,), {}, "needs a function"),
        ((print, "none"), {}, "needs a probe"),
        ((print,), {"repeats": 0}, "repeats must be"),
        ((print,), {"save": "run.zarr"}, "Leave out save"),
    ],
)
def test_bad_arguments(args, options, expected):
    with pytest.raises(lab.NeutrinoError, match=expected):
        lab.benchmark(*args, **options)
