"""Runs a notebook's measurements on the GPU, or opens those that were recorded on an H100."""

import os
import sys
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

import neutrino_lab as lab

Work = Callable[[], object]


class Gpu:
    """It `is_live` if there is a GPU, and the package that the notebook `needs` is installed."""

    def __init__(self, needs: str = "") -> None:
        lack = _lack(needs)
        self.is_live = not lack
        if self.is_live:
            from cuda.core import Device

            self.sm_count: int = Device().properties.multiprocessor_count
            print(f"Measurements run live, on this {Device().name}.")
        else:
            print(f"{lack}, so `gpu.profile` and `gpu.time` show what was recorded on an H100.")

    def profile(self, example: str, work: Work, probe: Any, **options: Any) -> lab.Trace:
        """`lab.profile` around `work`, after a warm-up. With no GPU, `lab.example(example)`."""
        if not self.is_live:
            return lab.example(example)

        def run() -> lab.Trace:
            with lab.profile(probe, **options) as trace:
                work()
            return trace

        run()
        folder = os.environ.get("NEUTRINO_RECORD")
        return _record(run, Path(folder, f"{example}.zip")) if folder else run()

    def time(self, example: str, ways: Mapping[str, Work], repeats: int = 5) -> pd.DataFrame:
        """The median device time of each way with no probe, and its speed over the first's."""

        def take_turns() -> None:
            for repeat in range(repeats):
                for name, work in ways.items():
                    with lab.annotate(name), lab.annotate(str(repeat)):
                        work()

        rows = self.profile(example, take_turns, "none").launches
        calls = rows.groupby([rows.ranges.str[0], rows.ranges.str[1]]).duration_us.sum()
        times = calls.groupby(level=0).median().loc[list(ways)].rename_axis(None)
        return pd.DataFrame({"µs": times.round(1), "speedup": (times.iloc[0] / times).round(2)})


def _lack(package: str) -> str:
    if sys.platform != "linux" or lab.Kernel("__global__ void empty() {}").backend != "gpu":
        return "There is no GPU"
    return f"The package {package} is not installed" if package and not find_spec(package) else ""


def _record(run: Callable[[], lab.Trace], path: Path) -> lab.Trace:
    import fcntl

    # Notebooks are recorded side by side, and take turns on the GPU.
    with path.with_name("lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        trace = run()
    trace.save(path)
    return trace
