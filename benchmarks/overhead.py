"""What probes cost on a GPU. Run `python -m benchmarks.overhead [PROBE...]`.

It needs PyTorch and Triton.
"""

import statistics
import sys
import time
from collections.abc import Callable

import pandas as pd
import torch
import triton

import neutrino_lab as lab
from benchmarks.triton_baseline import workloads

REPEATS = 15
PROBES = ("dmat", "block_sched", "gmem_bytes", "tensorop_count", "overview")
INCREMENT = """__global__ void increment(int* p, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) p[i] += 1;
}"""


def kernel_times() -> pd.DataFrame:
    """Median device time with a flushed L2. Probed and unprobed runs take turns."""
    flush, rows = torch.empty(256 << 20, dtype=torch.uint8, device="cuda"), {}
    for name, run in workloads().items():
        by_events = 1000 * triton.testing.do_bench(run, return_mode="median")
        for probe in sys.argv[1:] or PROBES:
            times: dict[bool, list[float]] = {False: [], True: []}
            for is_probed in (False, True) * REPEATS:
                with lab.profile(probe, kernel=name if is_probed else "re:^$") as trace:
                    # The first launch of a cell loads code, and the flush must come after that.
                    run()
                    torch.cuda.synchronize()
                    # The driver scrubs the memory that the last cell freed, which takes bandwidth.
                    time.sleep(0.02)
                    run()
                    flush.zero_()
                    run()
                times[is_probed].append(trace.all_launches[-1].duration_us)
            launch, (plain, probed) = trace[-1], map(statistics.median, times.values())
            assert launch.dropped == 0
            row = rows[probe, name] = {
                "by events µs": by_events,
                "unprobed µs": plain,
                "slowdown": probed / plain,
            }
            row["extra registers"] = launch.code.extra_registers
            if probe == "dmat":
                stored = launch.maps[probe].streams.cells.nbytes
                row["bytes per access"] = stored / launch.warps(probe).event_count.sum()
    table = pd.DataFrame(rows).T
    for probe, group in table.groupby(level=0):
        table.loc[(probe, "~ mean"), "slowdown"] = statistics.geometric_mean(group["slowdown"])
        table.loc[(probe, "~ mean"), "extra registers"] = group["extra registers"].mean()
    return table.sort_index()


def caller_times() -> pd.DataFrame:
    """Wall time in ms of a whole `with lab.profile` block around one launch of 2^24 threads."""
    threads, rows = 1 << 24, {}
    values = torch.zeros(threads, dtype=torch.int32, device="cuda")
    run = lab.Kernel(INCREMENT)[threads // 256, 256]
    run(values, threads)
    for probe in PROBES[:2]:
        traces = []

        def cell(probe: str = probe, traces: list[lab.Trace] = traces) -> None:
            with lab.profile(probe) as trace:
                run(values, threads)
            # Kept, so that no run reuses the host memory of the one before.
            traces.append(trace)

        first = _milliseconds(cell)
        warm = statistics.median(_milliseconds(cell) for _ in range(REPEATS))
        traces.pop()[0].records(probe, blocks=range(1))
        reads = [
            _milliseconds(lambda t=t, p=probe: t[0].records(p, blocks=range(1))) for t in traces
        ]
        rows[probe] = {
            "first": first,
            "warm": warm,
            "then the first read": statistics.median(reads),
        }
        rows[probe]["kernel"] = traces[-1][0].duration_us / 1000
    return pd.DataFrame(rows).T


def _milliseconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start)


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for table in (kernel_times, caller_times):
        text = table().round(3).to_string(na_rep="")
        print(table.__doc__, text, sep="\n", end="\n\n", flush=True)
