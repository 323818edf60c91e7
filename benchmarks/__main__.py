"""Run the benchmarks, and print the tables of docs/benchmarks.md with their methods."""

import argparse
import inspect
import os
import statistics
from collections.abc import Iterator
from importlib import import_module, metadata

import pandas as pd

from benchmarks import profiles, slowdowns
from benchmarks.cuda_kernels import HELD_OUT, TUNING
from neutrino_lab.engine.cuda import driver as drivers

Tables = Iterator[pd.DataFrame]


def baseline() -> Tables:
    """Four Triton kernels, by the PTX route. A slowdown is probed over unprobed device time. Each
    is the median of 7 launches, which take turns and start with a flushed L2."""
    workloads = import_module("benchmarks.triton_baseline").workloads
    yield slowdowns.table(slowdowns.measure(workloads, (*slowdowns.PROBES, "overview"), ["ptx"]))


def held_out() -> Tables:
    """24 CUDA kernels that no probe is tuned for, timed as the baseline is. The other tables have
    Nsight Compute's counts for the same code, as probed over unprobed, and their geometric means.
    """
    rows = slowdowns.measure(HELD_OUT.workloads)
    yield slowdowns.table(rows)
    counts = profiles.ratios().reset_index()
    columns = counts.groupby(slowdowns.headings(counts), sort=False)[[*profiles.METRICS.values()]]
    yield columns.agg(statistics.geometric_mean).T.map("{:.2f}".format).rename_axis("Count")
    own = counts[counts.probe == "dmat"].merge(rows)
    own = own.pivot_table(["slowdown", *profiles.METRICS.values()], "kernel", "route", sort=False)
    own.columns = [f"{route.upper()}: {name}" for name, route in own.columns]
    yield own.sort_index(axis=1).map("{:.2f}".format).rename_axis("Kernel, under `dmat`")


def tuning() -> Tables:
    """18 CUDA kernels to tune probes on, timed as the baseline is."""
    yield slowdowns.table(slowdowns.measure(TUNING.workloads))


def stock() -> Tables:
    """Everyday calls of PyTorch, CuPy, JAX and Numba, by the SASS route. Each launch's time is the
    median of 3. The slowdowns are of the kernels that take at least 50 µs unprobed."""
    yield from import_module("benchmarks.stock").tables()


def waiting() -> Tables:
    """Milliseconds of wall time, as medians. First for warm launches of 2^24 threads, and then for
    one launch of each baseline kernel. Ours is a whole block, which ends with its records on the
    host. Nsight Compute is spared its start and its report. Last, how long the hook holds up a
    kernel's first probed launch in a live process, from one run."""
    module = import_module("benchmarks.waiting")
    yield module.one_launch()
    yield module.baselines()
    yield module.first_launches()


def instrumenting() -> Tables:
    """Milliseconds to put a probe into a kernel for sm_90, as the least of two runs by PTX and as
    one by SASS. It needs no GPU, and leaves out the driver's load."""
    yield import_module("benchmarks.instrumenting").table()


def features() -> Tables:
    """Each feature through each interface, as in docs/feature-times.md. It needs no GPU."""
    yield import_module("benchmarks.features").table().round(1)


PARTS = {each.__name__: each for each in (baseline, held_out, stock, waiting, instrumenting)}
EXTRAS = {each.__name__: each for each in (tuning, features)}


def hardware() -> str:
    parts = [f"{len(os.sched_getaffinity(0))} cores"]
    try:
        driver = drivers.connect()
        parts[:0] = driver.device(0).name, f"CUDA {driver.cuDriverGetVersion() / 1000:g}"
    except drivers.NoGpu:
        parts.append("no GPU")
    versions = {each.name.lower(): each.version for each in metadata.distributions()}
    return ", ".join(parts + [f"{n} {versions[n]}" for n in ("torch", "triton") if n in versions])


def markdown(table: pd.DataFrame) -> str:
    table = table.reset_index()
    heading, *rows = (" | ".join(map(str, row)) for row in (table.columns, *table.to_numpy()))
    return "\n".join([f"| {heading} |", "|---" * table.shape[1] + "|", *(f"| {x} |" for x in rows)])


def main() -> None:
    parser, known = argparse.ArgumentParser("python -m benchmarks", None, __doc__), PARTS | EXTRAS
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(known)}; the last two on request")
    names = parser.parse_args().parts or list(PARTS)
    if unknown := [name for name in names if name not in known]:
        parser.error(f"There is no part '{unknown[0]}'. Choose from: {', '.join(known)}.")
    print(hardware())
    for name in names:
        print(f"\n## {name}\n\n{inspect.getdoc(known[name])}", flush=True)
        for table in known[name]():
            print(f"\n{markdown(table)}", flush=True)


if __name__ == "__main__":
    main()
