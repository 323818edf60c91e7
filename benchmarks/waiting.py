"""How long the caller waits for a launch and its records. It needs PyTorch and Triton."""

import os
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import product
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd
import torch

import neutrino_lab as lab
from benchmarks import nsight
from benchmarks.triton_baseline import workloads
from neutrino_lab.engine import cache, profiling
from neutrino_lab.engine.cuda.attachment import Attachment
from neutrino_lab.engine.cuda.context import Context
from neutrino_lab.engine.cuda.device_memory import DeviceMemory
from neutrino_lab.engine.cuda.request import GpuRequest
from neutrino_lab.engine.origins import Origins

REPEATS, THREADS, FURTHER = 9, 1 << 24, 8
INCREMENT = """__global__ void increment(int* p, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) p[i] += 1;
}"""
STAGES = {
    "hooking and unhooking": [(profiling, "attach"), (Attachment, "detach")],
    "naming lines and tensors": [(Origins, n) for n in ("__init__", "mark", "tensors", "close")],
    "finding and loading the probed kernel": [(GpuRequest, "prepare")],
    "taking and zeroing device memory": [(DeviceMemory, "__init__"), (DeviceMemory, "clear")],
    "copying to the host": [(DeviceMemory, "read")],
    "freeing both": [(Context, "release")],
}
NSIGHT = {
    "Nsight Compute, byte counters": f"--metrics={nsight.BYTE_COUNTERS}",
    "Nsight Compute, each instruction": "--section=SourceCounters",
}


def one_launch() -> pd.DataFrame:
    values = torch.zeros(THREADS, dtype=torch.int32, device="cuda")
    run = partial(lab.Kernel(INCREMENT)[THREADS // 256, 256], values, THREADS)
    rows = {f"`{probe}`": _parts(run, probe) for probe in ("dmat", "block_sched")}
    return pd.DataFrame(rows).map("{:.1f}".format).rename_axis("2^24 threads")


def _parts(run: Callable[[], object], probe: str) -> dict[str, float]:
    # The traces are kept, so that no block reuses the host memory of the one before.
    traces = [_profile(run, probe)]
    traces.pop()[0].records(probe, blocks=range(1))
    block = _milliseconds(lambda: traces.append(_profile(run, probe)))
    read = _milliseconds(lambda: traces.pop()[0].records(probe, blocks=range(1)))
    parts = _where_it_goes(lambda: traces.append(_profile(run, probe)))
    longer = _milliseconds(lambda: traces.append(_profile(run, probe, 1 + FURTHER)), 3)
    return {
        "A block with one launch": block,
        "of that, the kernel": traces[-1][0].duration_us / 1000,
        **parts,
        "The first read": read,
        "Each further launch": (longer - block) / FURTHER,
    }


def _where_it_goes(block: Callable[[], object]) -> dict[str, float]:
    """As means."""
    spent = dict.fromkeys(STAGES, 0.0)

    def timed(stage: str, function: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object, **keywords: object) -> object:
            spent[stage] -= time.perf_counter()
            result = function(*arguments, **keywords)
            spent[stage] += time.perf_counter()
            return result

        return call

    with ExitStack() as patches:
        for stage, places in STAGES.items():
            for owner, name in places:
                patches.enter_context(patch.object(owner, name, timed(stage, getattr(owner, name))))
        _milliseconds(block)
    return {stage: 1000 * seconds / REPEATS for stage, seconds in spent.items()}


def baselines() -> pd.DataFrame:
    with ExitStack() as stack:
        profilers = {
            name: stack.enter_context(nsight.Nsight(_under_nsight, option))
            for name, option in NSIGHT.items()
        }
        runs = workloads()
        for profiler in profilers.values():
            profiler.await_start()
        columns = {"Unprobed": {name: _milliseconds(run) for name, run in runs.items()}}
        for probe in ("gmem_bytes", "dmat"):
            columns[f"`{probe}`"] = {
                name: _milliseconds(partial(_profile, run, probe)) for name, run in runs.items()
            }
        columns |= {name: profiler.finish()[0] for name, profiler in profilers.items()}
    table = pd.DataFrame(columns).map("{:.1f}".format).rename_axis("Kernel")
    sizes = [_bytes_per_access(_profile(run, "dmat")[0]) for run in runs.values()]
    return table.assign(**{"`dmat`, bytes per warp access": list(map("{:.1f}".format, sizes))})


def first_launches() -> pd.DataFrame:
    rows: dict[str, dict[str, float]] = {}
    for (name, run), probe in product(workloads().items(), ("block_sched", "dmat")):
        run()
        with TemporaryDirectory() as folder, patch.dict(os.environ, NEUTRINO_CACHE=folder):
            for source in ("empty cache", "from disk"):
                cache._recent.clear()
                held = _profile(run, probe)[0].hook_us / 1000
                rows.setdefault(name, {})[f"`{probe}`, {source}"] = held
    return pd.DataFrame(rows).T.round().astype(int).rename_axis("First launch")


def _under_nsight() -> None:
    runs = workloads()
    for run in runs.values():
        run()
    torch.cuda.synchronize()
    nsight.await_turn()
    for name, run in runs.items():
        nsight.report(name, _milliseconds(run, 3))


def _bytes_per_access(launch: lab.Launch) -> float:
    return launch.maps["dmat"].streams.cells.nbytes / launch.warps("dmat").event_count.sum()


def _profile(run: Callable[[], object], probe: str, launches: int = 1) -> lab.Trace:
    with lab.profile(probe) as trace:
        for _ in range(launches):
            run()
    return trace


def _milliseconds(function: Callable[[], object], repeats: int = REPEATS) -> float:
    times = []
    for _ in range(repeats):
        # The driver scrubs the memory that the last block freed.
        time.sleep(0.03)
        start = time.perf_counter()
        function()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)
