"""What many launches cost the host. Run `python -m benchmarks.launches [host] [step]`.

It needs PyTorch and Triton, and `step` needs Nsight Compute.
"""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext

import pandas as pd
import torch

import neutrino_lab as lab
from benchmarks import nsight, training, triton_baseline

LAUNCHES, PARTS, REPEATS = 10_000, 10, 3
MODEL = "short gpt2"
QUICK = {
    "block_sched": {"probe": "block_sched"},
    "filtered": {"probe": "block_sched", "kernel": "no such kernel"},
}
#: These are timed once, and for PyTorch alone.
OTHERS = {name: {"probe": name} for name in ("none", "gmem_bytes", "dmat")}
NSIGHT = (
    f"--metrics={nsight.BYTE_COUNTERS}",
    # It is spared the kernels of cuBLAS and cuDNN, which we do not probe.
    *("--kernel-name-base=mangled", "--kernel-name=regex:^(?!.*(gemm_|nvjet|cublas|cudnn|splitK))"),
)


def host() -> None:
    """Microseconds that a block adds to each of 10,000 warm launches, as a median of 3 blocks."""
    x = torch.zeros(1024, device="cuda")
    launchers = {
        "PyTorch": lambda: x.add_(1),
        "Triton": lambda: triton_baseline.add[1,](x, x, x, 1024, 1024),
    }
    for library, launch in launchers.items():
        plain = statistics.median(_launch_many(launch, None)["mean"] for _ in range(REPEATS))
        print(f"{library}, unprobed: {plain:.1f}", flush=True)
        for name, options in (QUICK | OTHERS if library == "PyTorch" else QUICK).items():
            blocks = [_launch_many(launch, options) for _ in range(REPEATS if name in QUICK else 1)]
            times = pd.DataFrame(blocks).median()
            times[["mean", "first tenth", "last tenth"]] -= plain
            print(f"{library}, {name}:", times.round(1).to_dict(), flush=True)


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


def step() -> None:
    """Seconds for a training step of four of GPT-2's layers, instrumented beforehand."""
    with nsight.Nsight(_under_nsight, *NSIGHT) as profiler:
        training.fill_cache([MODEL], ["gmem_bytes"])
        train = training.trainer(MODEL)
        train(), train()
        print(f"unprobed: {_seconds(train):.3f}", flush=True)

        def probed(steps: int) -> float:
            with lab.profile("gmem_bytes"):
                return [_seconds(train) for _ in range(steps)][-1]

        for name in ("the process's first block", "a later block"):
            seconds = _seconds(lambda: probed(1))
            print(f"gmem_bytes, {name}: {seconds:.3f}, for {len(lab.last())} kernels", flush=True)
        print(f"gmem_bytes, a later step of one block: {probed(2):.3f}", flush=True)
        seconds, kernels = profiler.finish()
    print(f"Nsight Compute: {seconds['step']:.3f}, for {len(kernels) - 1} kernels")


def _under_nsight() -> None:
    train = training.trainer(MODEL)
    train(), train()
    torch.cuda.synchronize()
    nsight.await_turn()
    # Its first kernel pays for its start.
    torch.ones(1, device="cuda")
    nsight.report("step", _seconds(train))


def _seconds(function: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    function()
    torch.cuda.synchronize()
    return time.perf_counter() - start


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for part in map(globals().__getitem__, sys.argv[1:] or ("host", "step")):
        print(part.__doc__ or "", flush=True)
        part()
