"""The host's time to put a probe into a kernel. Run `python -m benchmarks.instrumenting`.

It needs Triton, and no GPU.
"""

import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product

import pandas as pd
from triton.backends.compiler import GPUTarget

import neutrino_lab as lab
from benchmarks import held_out, triton_baseline
from neutrino_lab.engine import cache
from neutrino_lab.engine.kernel.nvrtc import compile_cuda
from neutrino_lab.engine.ptx import assembler

CAPABILITY, MODULE_BYTES, REPEATS = 90, 5_000_000, 3
PROBES = ("block_sched", "dmat")
STATES = ("empty cache", "from disk")


def cases() -> dict[str, tuple[str | bytes, str, str]]:
    """Each one's code, kernel and route."""
    target, found = GPUTarget("cuda", CAPABILITY, 32), {}
    for name in triton_baseline.BASELINES:
        cubin = triton_baseline.compiled(name, target).asm["cubin"]
        found |= {f"{name} by {route}": (cubin, name, route) for route in ("ptx", "sass")}
    ptx = _held_out_ptx()
    text, code = _grown(ptx, len(ptx)), _assembled(_grown(ptx, len(_assembled(ptx))))
    return found | {
        "one kernel of 5 MB by ptx": (text, "stencil", "ptx"),
        "one kernel of 5 MB by sass": (code, "stencil", "sass"),
    }


def _held_out_ptx() -> str:
    """Without line information, so that its cubin holds only machine code."""
    ptx = compile_cuda(held_out.SOURCE, "held_out.cu", CAPABILITY, ())[0]
    return re.sub(r"\.(loc|file)\s.*|\.section[^}]*}", "", ptx)


def _grown(ptx: str, nbytes: int) -> str:
    """With renamed copies of its kernels, each of which adds `nbytes` to the module."""
    kernels = ptx[ptx.index(".visible .entry") :]
    names = re.compile(rf"\b({'|'.join(held_out.ELEMENTS_PER_THREAD)})(?=\(|_param)")
    return ptx + "".join(names.sub(rf"\1_{n}", kernels) for n in range(MODULE_BYTES // nbytes))


def _assembled(ptx: str) -> bytes:
    return assembler.assemble(ptx, f"sm_{CAPABILITY}", assembler.installed())


def _milliseconds(instrument: Callable[[], object]) -> list[float]:
    """For each of `STATES`."""
    times = []
    with tempfile.TemporaryDirectory() as os.environ["NEUTRINO_CACHE"]:
        for _ in STATES:
            cache._recent.clear()
            start = time.perf_counter()
            instrument()
            times.append(1000 * (time.perf_counter() - start))
    return times


def main() -> None:
    rows: dict[str, dict[tuple[str, str], float]] = {}
    for (case, (code, kernel, route)), probe in product(cases().items(), PROBES):
        instrument = partial(lab.instrument, code, probe, kernel, f"sm_{CAPABILITY}", route)
        runs = zip(*(_milliseconds(instrument) for _ in range(REPEATS)), strict=True)
        for state, times in zip(STATES, runs, strict=True):
            rows.setdefault(case, {})[probe, state] = statistics.median(times)
    print("Milliseconds", pd.DataFrame(rows).T.round().astype(int).to_string(), sep="\n")


if __name__ == "__main__":
    main()
