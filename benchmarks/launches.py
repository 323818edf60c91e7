"""What many launches cost the host. Run `python -m benchmarks.launches [host] [step]`.

It needs PyTorch and Triton, and `step` needs Nsight Compute.
"""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext

import pandas as pd
import torch

import neutrino_lab as lab
from benchmarks import training, triton_baseline

LAUNCHES, PARTS, REPEATS = 10_000, 10, 3
SETTINGS = {
    "block_sched": {"probe": "block_sched"},
    "gmem_bytes": {"probe": "gmem_bytes"},
    "dmat": {"probe": "dmat"},
    "filtered": {"probe": "block_sched", "kernel": "no such kernel"},
    "none": {"probe": "none"},
}
#: Nsight Compute's cheapest way to the bytes that a kernel moves: two counters, in one pass.
NCU = (
    *("ncu", "--profile-from-start=off", "--clock-control=none", "--cache-control=none"),
    "--metrics=" + ",".join(f"l1tex__t_bytes_pipe_lsu_mem_global_op_{x}.sum" for x in ("ld", "st")),
    # It is spared the kernels of cuBLAS and cuDNN, which we do not probe.
    *("--kernel-name-base=mangled", "--kernel-name=regex:^(?!.*(gemm_|nvjet|cublas|cudnn|splitK))"),
)


def host() -> pd.DataFrame:
    """Microseconds that a block adds to each of 10,000 warm launches: the median of 3 blocks."""
    x, rows = torch.zeros(1024, device="cuda"), {}
    launchers = {
        "PyTorch": lambda: x.add_(1),
        "Triton": lambda: triton_baseline.add[1,](x, x, x, 1024, 1024),
    }
    for library, launch in launchers.items():
        plain = statistics.median(_launch_many(launch, None)["mean"] for _ in range(REPEATS))
        for name, options in SETTINGS.items():
            times = pd.DataFrame([_launch_many(launch, options) for _ in range(REPEATS)]).median()
            times[["mean", "first tenth", "last tenth"]] -= plain
            rows[library, name] = {"unprobed": plain, **times}
    return pd.DataFrame(rows).T


def _launch_many(launch: Callable[[], object], options: dict[str, str] | None) -> dict[str, float]:
    with lab.profile(**options) if options else nullcontext() as trace:
        launch()
        torch.cuda.synchronize()
        marks = [time.perf_counter()]
        for _ in range(PARTS):
            for _ in range(LAUNCHES // PARTS):
                launch()
            marks.append(time.perf_counter())
    ending = time.perf_counter() - marks[-1]
    assert trace is None or (len(trace) in (0, LAUNCHES + 1) and not trace.launches.dropped.any())
    parts = pd.Series(marks).diff().dropna() * PARTS
    seconds = {"mean": parts.mean(), "first tenth": parts.iloc[0], "last tenth": parts.iloc[-1]}
    return {key: 1e6 * each / LAUNCHES for key, each in (seconds | {"block's end": ending}).items()}


def step() -> pd.DataFrame:
    """Seconds for one training step of GPT-2, with its kernels instrumented beforehand."""
    training.fill_cache(["gpt2"], ["gmem_bytes"])
    train = training.trainer("gpt2")
    train(), train()
    rows = {"unprobed": {"seconds": _seconds(train)}}

    def probed() -> None:
        with lab.profile("gmem_bytes"):
            train()

    for name in ("gmem_bytes, first block", "gmem_bytes, later block"):
        rows[name] = {"seconds": _seconds(probed), "kernels measured": len(lab.last())}
    print(rows, flush=True)
    command = [*NCU, sys.executable, "-m", "benchmarks.launches", "_under_ncu"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    (seconds,), count = re.findall(r"step: (\S+)", output), output.count("op_ld.sum") - 1
    rows["Nsight Compute"] = {"seconds": float(seconds), "kernels measured": count}
    return pd.DataFrame(rows).T


def _under_ncu() -> None:
    train = training.trainer("gpt2")
    train(), train()
    torch.cuda.profiler.start()
    # Its first kernel pays for its start.
    torch.ones(1, device="cuda")
    print("step:", _seconds(train))


def _seconds(function: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    function()
    torch.cuda.synchronize()
    return time.perf_counter() - start


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for table in map(globals().__getitem__, sys.argv[1:] or ("host", "step")):
        if (rows := table()) is not None:
            print(table.__doc__, rows.round(3).to_string(na_rep=""), sep="\n", end="\n\n")
