"""Run a function of a benchmark under Nsight Compute."""

import io
import re
import subprocess
import sys
from collections.abc import Callable
from subprocess import PIPE

import pandas as pd

from neutrino_lab.engine.cuda import driver as drivers

_COMMAND = (
    *("ncu", "--profile-from-start=off", "--clock-control=none", "--cache-control=none"),
    *("--target-processes=application-only", "--csv", "--page=raw", "--print-units=base"),
)
#: Its cheapest way to the bytes that a kernel moves: two counters, in one pass.
BYTE_COUNTERS = ",".join(f"l1tex__t_bytes_pipe_lsu_mem_global_op_{x}.sum" for x in ("ld", "st"))


class Nsight(subprocess.Popen):
    """It starts at once, and runs `function` as far as its call of `await_turn`."""

    def __init__(self, function: Callable[[], object], *options: str) -> None:
        # Under `python -m`, the function's own `__module__` is `__main__`.
        module = function.__globals__["__spec__"].name
        program = f"from {module} import {function.__name__} as run; run()"
        command = [*_COMMAND, *options, sys.executable, "-c", program]
        super().__init__(command, stdin=PIPE, stdout=PIPE, text=True)

    def await_start(self) -> None:
        assert "ready\n" in iter(self.stdout.readline, ""), "Nsight Compute did not start."

    def finish(self) -> tuple[dict[str, float], pd.DataFrame]:
        """What the function gave to `report`, and a row of metrics for each launch."""
        output, _ = self.communicate("\n")
        rows = [line for line in output.splitlines() if line.startswith('"')]
        assert rows, output[-2000:]
        # The second row has the units.
        metrics = pd.read_csv(io.StringIO("\n".join(rows)), skiprows=[1], thousands=",")
        reports = re.findall(r"^report (\S+) (\S+)$", output, re.MULTILINE)
        return {name: float(value) for name, value in reports}, metrics


def await_turn() -> None:
    print("ready", flush=True)
    sys.stdin.readline()
    drivers.connect().raw("cuProfilerStart")


def report(name: str, value: float) -> None:
    print("report", name, value, flush=True)
