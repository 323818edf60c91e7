"""A kernel's probed device time over its unprobed time, for sets of kernels."""

import multiprocessing
import os
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import Any

import pandas as pd

import neutrino_lab as lab

PROBES, ROUTES = ("dmat", "block_sched", "gmem_bytes", "tensorop_count"), ("ptx", "sass")
REPEATS, MAX_BYTES = 7, 4 << 30
Workloads = Callable[[], dict[str, Callable[[], object]]]


def measure(
    workloads: Workloads, probes: Sequence[str] = PROBES, routes: Sequence[str] = ROUTES
) -> pd.DataFrame:
    """A row for each kernel, probe and route. Several processes instrument them beforehand."""
    shares = min(12, len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(shares, multiprocessing.get_context("spawn")) as pool:
        jobs = [
            pool.submit(_describe, workloads, probes, routes, slice(share, None, shares))
            for share in range(shares)
        ]
        runs = workloads()
        described = {key: row for job in jobs for key, row in job.result().items()}
    rows = []
    for name, probe, route in product(runs, probes, routes):
        options = {"route": route, "repeats": REPEATS, "max_bytes": MAX_BYTES}
        (timed,) = lab.benchmark(runs[name], probe, **options).to_dict("records")
        rows.append(timed | described[name, probe, route] | {"probe": probe, "route": route})
    return pd.DataFrame(rows)


def _describe(
    workloads: Workloads, probes: Sequence[str], routes: Sequence[str], share: slice
) -> dict[tuple[str, str, str], dict[str, Any]]:
    runs, found = workloads(), {}
    for name, probe, route in list(product(runs, probes, routes))[share]:
        with lab.profile(probe, route=route, memusage=True, max_bytes=MAX_BYTES) as trace:
            runs[name]()
        info = trace.all_launches[-1].info
        found[name, probe, route] = {
            "is_resident": info.probed_resident_blocks == info.resident_blocks,
            "map_bytes": info.map_bytes,
        }
    return found


def headings(rows: pd.DataFrame) -> pd.Series:
    probes = "`" + rows.probe + "`"
    return probes + ", " + rows.route.str.upper() if rows.route.nunique() > 1 else probes


def table(rows: pd.DataFrame) -> pd.DataFrame:
    """The means leave out kernels that were refused or dropped records, and count them."""
    rows = rows.assign(column=headings(rows))
    whole = rows[rows.reason == ""]
    cells = whole.pivot_table("slowdown", "kernel", "column", sort=False).map("{:.2f}".format)
    cells = cells.reindex(rows.kernel.unique(), columns=rows.column.unique())
    groups = whole.groupby("column")
    summary = {
        "**Geometric mean**": groups.slowdown.agg(statistics.geometric_mean).map(
            "**{:.3f}**".format
        ),
        "Mean change in registers": groups.extra_registers.mean().map("{:+.1f}".format),
        "As many blocks resident": groups.is_resident.mean().map("{:.0%}".format),
        "Refused, or dropped records": (rows.reason != "").groupby(rows.column).sum().map(str),
    }
    cells = pd.concat([cells, pd.DataFrame(summary).T])
    cells.insert(
        0, "Unprobed, µs", rows.groupby("kernel").original_us.median().map("{:.0f}".format)
    )
    return cells.replace("nan", None).fillna("").rename_axis("Kernel", columns=None)
