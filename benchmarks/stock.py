"""Probe the stock kernels of four libraries."""

import math
import multiprocessing
import statistics
import sys
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, compress
from threading import BrokenBarrierError
from typing import Any

import numpy as np
import pandas as pd

import neutrino_lab as lab
from benchmarks.stock_workloads import LIBRARIES
from neutrino_lab.engine.collecting import TOO_LARGE

PROBES = ("block_sched", "gmem_bytes", "dmat")
#: PyTorch's workloads are shared among this many processes.
SHARES = 11
REPEATS, SHORTEST_US = 3, 50
_CHECKED = ["workload", "probe", "same", "first_ms", "kernel", "status", "reason", "dropped"]
Rows = list[dict[str, Any]]


def survey(probes: tuple[str, ...], *, timed: bool = False) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each launch, with whether its workload's results kept their bits, and the times.

    The processes check at the same time. They then take turns on the GPU for the timings.
    """
    jobs = [
        (library, slice(share, None, SHARES if library == "torch" else 1))
        for library in LIBRARIES
        for share in range(SHARES if library == "torch" else 1)
    ]
    spawning = multiprocessing.get_context("spawn")
    with spawning.Manager() as shared, ProcessPoolExecutor(len(jobs), spawning) as pool:
        turns = shared.Barrier(len(jobs)), shared.Lock()
        found = [pool.submit(_work, *job, probes, timed, *turns) for job in jobs]
        checks, times = zip(*(each.result() for each in found), strict=True)
    return pd.DataFrame(chain(*checks)), pd.DataFrame(chain(*times))


def _work(
    library: str, share: slice, probes: tuple[str, ...], timed: bool, everyone: Any, turn: Any
) -> tuple[Rows, Rows]:
    try:
        workloads = list(LIBRARIES[library]().items())[share]
        checks = [_check(f"{library} {name}", run, probes) for name, run in workloads]
        everyone.wait()
        with turn:
            times = [_time(f"{library} {name}", run, probes) for name, run in workloads if timed]
        # A process that ends frees its memory, which would disturb the others.
        everyone.wait()
    except BrokenBarrierError:
        return [], []
    except BaseException:
        everyone.abort()
        raise
    return list(chain(*checks)), list(chain(*times))


def _check(workload: str, run: Any, probes: tuple[str, ...]) -> Rows:
    rows, plain, again = [], _checksums(run()), _checksums(run())
    for probe in probes:
        with lab.profile(probe) as trace:
            results = run()
        triples = zip(plain, again, _checksums(results), strict=True)
        same = all(first != second or first == probed for first, second, probed in triples)
        launches = trace.launches.assign(
            workload=workload,
            probe=probe,
            same=same,
            first_ms=[each.info.hook_us / 1000 for each in trace.all_launches],
        )
        rows += launches[_is_kernel(trace)][_CHECKED].to_dict("records")
    return rows


def _is_kernel(trace: lab.Trace) -> list[bool]:
    return [each.info.activity == "kernel" for each in trace.all_launches]


def _checksums(results: Any) -> list[int]:
    if isinstance(results, tuple | list):
        return [checksum for each in results for checksum in _checksums(each)]
    if hasattr(results, "untyped_storage"):
        # NumPy has no bfloat16.
        results = results.contiguous().flatten().view(sys.modules["torch"].uint8).cpu()
    return [zlib.crc32(np.ascontiguousarray(results.get() if hasattr(results, "get") else results))]


def _time(workload: str, run: Any, probes: tuple[str, ...]) -> Rows:
    rows, plain = [], _durations(run, probes[0], kernel="re:^$")
    for probe in probes:
        probed = _durations(run, probe).assign(plain_us=plain.duration_us)
        rows += probed.assign(workload=workload, probe=probe).to_dict("records")
    return rows


def _durations(run: Any, probe: str, **options: Any) -> pd.DataFrame:
    # The records stay on the device, so that copying them does not disturb the next launch.
    with lab.profile(probe, memusage=True, **options) as trace:
        run()
        # The driver scrubs the memory that the last cell freed, which takes bandwidth.
        time.sleep(0.03)
        for _ in range(REPEATS):
            run()
    launches = trace.launches[_is_kernel(trace)].reset_index()
    count = len(launches) // (REPEATS + 1)
    first = list(compress(trace.all_launches, _is_kernel(trace)))[:count]
    medians = np.median(launches.duration_us.to_numpy(float).reshape(-1, count)[1:], axis=0)
    return launches[["kernel"]][:count].assign(
        is_probed=[each.info.probed_resident_blocks is not None for each in first],
        is_resident=[
            each.info.probed_resident_blocks == each.info.resident_blocks for each in first
        ],
        drops=[TOO_LARGE in each.reason for each in first],
        duration_us=medians,
        warps=[math.prod(each.grid_dim) * -(-math.prod(each.block_dim) // 32) for each in first],
    )


def tables() -> Iterator[pd.DataFrame]:
    """A summary, the slowest kernels, and those that ran unprobed."""
    launches, times = survey(PROBES, timed=True)
    times = times.query(f"is_probed and plain_us >= {SHORTEST_US}")
    times = times.assign(slowdown=times.duration_us / times.plain_us)
    times = times.drop_duplicates(["probe", "kernel"])
    summary = {
        f"`{probe}`": _summary(launches[launches.probe == probe], times[times.probe == probe])
        for probe in PROBES
    }
    yield pd.DataFrame(summary).rename_axis("")
    slowest = times.sort_values("slowdown", ascending=False).groupby("probe").head(8).round(2)
    yield _shortened(slowest)[["workload", "kernel", "plain_us", "slowdown", "is_resident"]]
    skipped = launches[launches.status != "probed"].drop_duplicates(["probe", "kernel"])
    yield _shortened(skipped)[["workload", "kernel", "reason"]]


def _shortened(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(kernel=rows.kernel.str[:90]).set_index("probe").sort_index(kind="stable")


def _summary(launches: pd.DataFrame, times: pd.DataFrame) -> dict[str, str]:
    is_probed = (launches.status == "probed").groupby(launches.kernel).all()
    names = ["with under 500 warps per µs", "with 500 to 2,000", "with over 2,000"]
    pace = pd.cut(times.warps / times.plain_us, [0, 500, 2000, math.inf], labels=names)
    means = times.groupby(pace, observed=True).slowdown.agg(statistics.geometric_mean)
    return {
        "Kernels probed": f"{is_probed.sum()} of {len(is_probed)}",
        "Workloads whose results changed": str(launches.workload[~launches.same].nunique()),
        "Kernels timed": str(len(times)),
        "Kernels that dropped records": str(times.drops.sum()),
        "**Slowdown, geometric mean**": f"**{statistics.geometric_mean(times.slowdown):.2f}**",
        **means.map("{:.2f}".format),
        "The worst kernel": f"{times.slowdown.max():.2f}",
        "As many blocks resident": f"{times.is_resident.mean():.0%}",
        "First launch, median ms": f"{launches.drop_duplicates('kernel').first_ms.median():.0f}",
    }
