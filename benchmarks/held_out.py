"""What probes cost kernels that they were not tuned for, by both routes.

Run `python -m benchmarks.held_out [PROBE...]`. It needs a GPU and CuPy. Keep the kernels as they
are, and tune on others.
"""

import re
import statistics
import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import neutrino_lab as lab

SOURCE = Path(__file__).with_suffix(".cu").read_text()
ELEMENTS_PER_THREAD = {
    name: int(count) for name, count in re.findall(r"^KERNEL\((\w+), (\d+)\)", SOURCE, re.MULTILINE)
}
PROBES, ROUTES = ("dmat", "block_sched", "gmem_bytes", "tensorop_count"), ("ptx", "sass")
SIDE, THREADS, REPEATS = 8192, 256, 5


def inputs(side: int) -> list[Any]:
    """The kernels' `x`, `y` and `index`."""
    random, size = np.random.default_rng(0), side * side
    x, index = random.random(size, np.float32), random.integers(0, size, size, np.int32)
    return [x, np.zeros_like(x), index]


def workload(name: str, arrays: list[Any], side: int, backend: str) -> Callable[[], object]:
    kernel = lab.Kernel(SOURCE, name, backend=backend, filename="held_out.cu")
    blocks = side * side // (ELEMENTS_PER_THREAD[name] * THREADS)
    return partial(kernel[blocks, THREADS], *arrays, side)


def main() -> None:
    import cupy

    arrays, rows = list(map(cupy.asarray, inputs(SIDE))), []
    for name in ELEMENTS_PER_THREAD:
        run = workload(name, arrays, SIDE, "gpu")
        for probe, route in product(sys.argv[1:] or PROBES, ROUTES):
            row = lab.benchmark(run, probe, route=route, repeats=REPEATS, warmup=1)
            rows.append(row.assign(probe=probe, route=route))
    print(report(pd.concat(rows)))


def report(rows: pd.DataFrame) -> str:
    """Slowdowns and their means, and then each kernel that was refused or dropped records."""
    table = rows.pivot(index="kernel", columns=["probe", "route"], values="slowdown")
    whole = rows[rows.reason == ""].groupby(["probe", "route"])
    table.loc["geometric mean"] = whole.slowdown.agg(statistics.geometric_mean)
    table.loc["mean extra registers"] = whole.extra_registers.mean().astype(float)
    table.insert(0, ("unprobed", "µs"), rows.groupby("kernel").original_us.median())
    left_out = [
        f"Not in the means: {row.kernel} under {row.probe} by {row.route}. {row.reason}"
        for row in rows[rows.reason != ""].itertuples()
    ]
    return "\n".join([table.round(2).to_string(na_rep=""), *left_out])


if __name__ == "__main__":
    main()
