"""Probe the stock kernels of four libraries. Run `python -m benchmarks.stock [PROBE...]`."""

import math
import multiprocessing
import os
import statistics
import sys
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

import neutrino_lab as lab
from benchmarks.stock_workloads import LIBRARIES

PROBES = ("block_sched", "gmem_bytes", "dmat")
#: PyTorch's workloads are shared among this many processes.
SHARES = 8
REPEATS, SHORTEST_US = 5, 50
Rows = list[dict[str, Any]]


def survey(probes: tuple[str, ...]) -> pd.DataFrame:
    """A row for each launch, with whether its workload's results kept their bits."""
    jobs = [
        (library, probes, slice(share, None, SHARES if library == "torch" else 1))
        for library in LIBRARIES
        for share in range(SHARES if library == "torch" else 1)
    ]
    with _processes(min(len(jobs), os.cpu_count() or 1)) as pool:
        return pd.DataFrame(
            [row for rows in pool.map(_check, *zip(*jobs, strict=True)) for row in rows]
        )


def slowdowns(probes: tuple[str, ...]) -> pd.DataFrame:
    """Median device time of each launch, probed and not. One library has the GPU at a time."""
    with _processes(1) as pool:
        found = pool.map(_time, LIBRARIES, [probes] * len(LIBRARIES))
        return pd.DataFrame([row for rows in found for row in rows])


def _processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), max_tasks_per_child=1)


def _check(library: str, probes: tuple[str, ...], share: slice) -> Rows:
    rows = []
    for name, run in list(LIBRARIES[library]().items())[share]:
        plain, again = _checksums(run()), _checksums(run())
        for probe in probes:
            start = time.perf_counter()
            with lab.profile(probe) as trace:
                results = run()
            seconds = (time.perf_counter() - start) / max(1, trace.launches.kernel.nunique())
            triples = zip(plain, again, _checksums(results), strict=True)
            same = all(first != second or first == probed for first, second, probed in triples)
            shared = {"workload": f"{library} {name}", "probe": probe, "same": same}
            launches = trace.launches[["kernel", "status", "route", "reason", "dropped"]]
            rows += launches.assign(**shared, first_ms=1000 * seconds).to_dict("records")
    return rows


def _checksums(results: Any) -> list[int]:
    if isinstance(results, tuple | list):
        return [checksum for each in results for checksum in _checksums(each)]
    if hasattr(results, "untyped_storage"):
        # NumPy has no bfloat16.
        results = results.contiguous().flatten().view(sys.modules["torch"].uint8).cpu()
    return [zlib.crc32(np.ascontiguousarray(results.get() if hasattr(results, "get") else results))]


def _time(library: str, probes: tuple[str, ...]) -> Rows:
    rows = []
    for name, run in LIBRARIES[library]().items():
        run()
        plain = _durations(run, probes[0], kernel="re:^$")
        for probe in probes:
            probed = _durations(run, probe).assign(plain_us=plain.duration_us)
            rows += probed.assign(workload=f"{library} {name}", probe=probe).to_dict("records")
    return rows


def _durations(run: Any, probe: str, **options: Any) -> pd.DataFrame:
    with lab.profile(probe, **options) as trace:
        run()
        # The driver scrubs the memory that the last cell freed, which takes bandwidth.
        time.sleep(0.03)
        for _ in range(REPEATS):
            run()
    launches = trace.launches
    count = len(launches) // (REPEATS + 1)
    first = trace.all_launches[:count]
    medians = np.median(launches.duration_us.to_numpy(float).reshape(-1, count)[1:], axis=0)
    return launches[["kernel", "status", "dropped"]][:count].assign(
        duration_us=medians,
        warps=[math.prod(each.grid_dim) * -(-math.prod(each.block_dim) // 32) for each in first],
        registers=[each.code and each.code.registers for each in first],
        extra=[each.code and each.code.extra_registers for each in first],
    )


def main() -> None:
    probes = tuple(sys.argv[1:]) or PROBES
    pd.set_option("display.width", 250, "display.max_colwidth", 110)
    launches = survey(probes)
    for probe, rows in launches.groupby("probe"):
        probed = (rows.status == "probed").groupby(rows.kernel).all()
        first = rows.drop_duplicates("kernel").first_ms.median()
        print(f"{probe}: {probed.sum()} of {len(probed)} kernels probed, first in {first:.0f} ms")
        print("  results changed in:", sorted(set(rows.workload[~rows.same])) or "none")
    skipped = launches[launches.status != "probed"].drop_duplicates(["probe", "kernel"])
    print(skipped[["probe", "workload", "kernel", "reason"]].to_string(index=False), flush=True)

    times = slowdowns(probes).query(f"status == 'probed' and plain_us >= {SHORTEST_US}")
    times = times.assign(slowdown=times.duration_us / times.plain_us)
    for probe, rows in times.drop_duplicates(["probe", "kernel"]).groupby("probe"):
        mean, dropping = statistics.geometric_mean(rows.slowdown), (rows.dropped > 0).sum()
        print(f"{probe}: {mean:.3f} times over {len(rows)} kernels, {dropping} dropping records")
        slowest = rows.nlargest(15, "slowdown")[
            ["workload", "plain_us", "slowdown", "warps", "registers", "extra", "kernel"]
        ]
        print(slowest.round(2).to_string(index=False, max_colwidth=90))


if __name__ == "__main__":
    main()
