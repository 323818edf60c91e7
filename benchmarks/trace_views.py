"""Time the views and the storage of traces, on synthetic launches. Needs no GPU.

Run from the repository's root: python -m benchmarks.trace_views
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import neutrino_lab as lab
from neutrino_lab.probes.layout import BufferPlan
from neutrino_lab.trace.buffers import read_map
from neutrino_lab.trace.metadata import AddressSpace, Origin, Tensor, Variant
from neutrino_lab.trace.storage import TraceWriter
from tests.trace.synthetic import launch_of, tiled_launch

FRESH_PROCESS = """
import sys, time, numpy
start = time.perf_counter()
import neutrino_lab as lab
next(lab.open(sys.argv[1])[0].batches("dmat"))
print(f"  open and decode, after NumPy's import {(time.perf_counter() - start) * 1e3:9,.1f} ms")
"""


def report(label: str, work: Callable[[], object]) -> None:
    start, cpu = time.perf_counter(), time.process_time()
    work()
    wall, cpu = time.perf_counter() - start, time.process_time() - cpu
    print(f"  {label:36} {wall * 1e3:10,.1f} ms {cpu * 1e3:10,.1f} ms of CPU")


def read_all(path: Path) -> None:
    for launch in lab.open(path):
        for run in launch.runs("dmat"):
            run.source.load()


def time_storage(trace: lab.Trace, path: Path) -> None:
    report("save", lambda: trace.save(path))
    report("open", lambda: lab.open(path))
    report("open and read all", lambda: read_all(path))
    stored = sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
    raw = sum(run.nbytes for launch in trace for run in launch.runs("dmat"))
    print(f"  {raw / 1e6:,.2f} MB of cells take {stored / 1e6:,.2f} MB on disk")


def time_first_read(name: str, warps: int = 1 << 19) -> None:
    """The buffer that `p[i] += 1` leaves: one warp's from the CPU executor, repeated."""
    kernel = lab.Kernel("__global__ void inc(float* p) { p[threadIdx.x] += 1; }", "inc")
    with lab.profile(name) as trace:
        kernel[1, 32](np.ones(32, np.float32))
    layout, stream = trace[0].maps[name].layout, trace[0].maps[name].streams.cells
    plan = BufferPlan(warps, (layout.slab_cells,), (0,), 0)
    cells = np.zeros((plan.heap_start, 4), np.uint32)
    cells[plan.slab_start(0) :].reshape(warps, -1, 4)[:, : len(stream)] = stream
    steps: dict[str, Callable[[lab.Launch], object]] = {
        "records of one block": lambda launch: launch.records(name, blocks=0),
        "cut into runs": lambda launch: launch.runs(name),
        "Dataset": lambda launch: launch[name],
        "a block of the Dataset": lambda launch: launch[name].isel(grid=5).compute(),
        "all batches": lambda launch: sum(map(len, launch.batches(name))),
    }
    for label, step in steps.items():
        first, second = (
            launch_of(read_map(layout, warps // 8, plan, 0, cells, None)) for _ in "12"
        )
        step(first)
        report(f"{name}: {label}", partial(step, second))
    report(f"{name}: NumPy's max of it", cells.max)


def time_views(launch: lab.Launch) -> None:
    report("print the Dataset", lambda: repr(launch["dmat"]))
    report("select one warp", lambda: launch["dmat"].isel(grid=-1, warp=1).compute())
    report("mean of clock", lambda: launch["dmat"].clock.mean().compute())
    report("mean of addr", lambda: launch["dmat"].addr.mean().compute())
    report("all batches", lambda: sum(map(len, launch.batches("dmat"))))
    report("records without lanes", lambda: launch.records("dmat", fields=["clock", "site"]))
    if len(launch.warps("dmat").sm) > 1:
        report("records of up to 64 blocks", lambda: launch.records("dmat", blocks=slice(64)))


def training_run(count: int) -> lab.Trace:
    """Steps of 500 launches of 50 kernels, each with its own origin, tensors and times."""
    tiny, allocations = tiled_launch(4, 2, 2), tuple((n << 21, 1 << 21) for n in range(300))
    variants = [Variant(f"{n:032x}", 40, 0, 0, (("num_warps", "4"),)) for n in range(50)]

    def launch(number: int) -> lab.Launch:
        place, shape = number % 500, (8, 1024, 768)
        tensors = tuple(
            Tensor(name, (place + n) << 21, shape, (3 << 20, 3072, 4), "float32", 4)
            for n, name in enumerate("qkv")
        )
        info = replace(
            tiny.info,
            kernel=f"void at::native::vectorized_elementwise_kernel<4, Functor{place % 50}>",
            start_us=number * 20.125,
            duration_us=number % 977 / 32,
            variant=variants[place % 50],
            origin=Origin("gpt.py", 80, "y = f(x)", "aten::add", f"h.{place}", (shape,), ("step",)),
            address_space=AddressSpace(tensors, allocations),
        )
        return lab.Launch(info, tiny.code, tiny.maps, tiny.probes)

    return lab.Trace(map(launch, range(count)))


def time_many_launches(path: Path) -> None:
    trace = training_run(10_000)
    report("launches", lambda: trace.launches)
    report("text and HTML", lambda: (repr(trace), trace._repr_html_()))
    report("select", lambda: trace.select("Functor1", range="step"))
    time_storage(trace, path / "many.zarr")
    with TraceWriter(path / "live.zarr") as writer:
        report("a commit for each launch", lambda: list(map(writer.append, trace)))


def main() -> None:
    cases = {
        "First use, with imports": (4, 2, 2),
        "40 events": (4, 2, 2),
        "4 million events": (1024, 8, 255),
        "4 million events in one block": (1, 2, 1 << 20),
    }
    with tempfile.TemporaryDirectory() as folder:
        for title, shape in cases.items():
            print(title)
            launch = tiled_launch(*shape)
            time_views(launch)
            time_storage(lab.Trace([launch]), Path(folder, "one.zarr"))
        print("4 million events, saved as a zip file")
        time_storage(lab.Trace([tiled_launch()]), Path(folder, "one.zip"))
        time_views(lab.open(Path(folder, "one.zip"))[0])
        print("4 million events in one block, saved")
        time_views(lab.open(Path(folder, "one.zarr"))[0])
        print("A fresh process", flush=True)
        subprocess.run([sys.executable, "-c", FRESH_PROCESS, Path(folder, "one.zip")], check=True)
        print("The first read of 2^19 warps")
        time_first_read("block_sched")
        time_first_read("dmat")
        print("A launch of 1 GB")
        time_storage(lab.Trace([tiled_launch(16384, 8, 255)]), Path(folder, "one.zarr"))
        print("10,000 tiny launches")
        time_many_launches(Path(folder))


if __name__ == "__main__":
    main()
