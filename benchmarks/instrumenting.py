"""The host's time to put a probe into a kernel. It needs Triton, and no GPU."""

import json
import os
import re
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import pandas as pd
from triton.backends.compiler import GPUTarget

from benchmarks import triton_baseline
from benchmarks.cuda_kernels import HELD_OUT
from neutrino_lab.engine.kernel.nvrtc import compile_cuda
from neutrino_lab.engine.ptx import assembler

CAPABILITY, MODULE_BYTES = 90, 5_000_000
PROBES = ("block_sched", "dmat")
REPEATS = {"ptx": 2, "sass": 1}
#: It imports what a `profile` block has imported before its first launch.
_PROCESS = """
import json, sys, time
import numpy

code, marks = open(sys.argv[1], "rb").read(), [time.perf_counter()]
import cuda.pathfinder
from neutrino_lab import instrument, profile
from neutrino_lab.engine import cache

for _ in range(2):
    marks.append(time.perf_counter())
    instrument(code, *sys.argv[2:])
    cache._recent.clear()
print(json.dumps(list(1000 * numpy.diff([*marks, time.perf_counter()]))))
"""


def cases() -> dict[str, tuple[bytes, str, str]]:
    """Each one's code, kernel and route."""
    target, found = GPUTarget("cuda", CAPABILITY, 32), {}
    for name in triton_baseline.BASELINES:
        cubin = triton_baseline.compiled(name, target).asm["cubin"]
        found |= {f"{name} by {route}": (cubin, name, route) for route in ("ptx", "sass")}
    ptx = _held_out_ptx()
    text, code = _grown(ptx, len(ptx)), _assembled(_grown(ptx, len(_assembled(ptx))))
    return found | {
        "one kernel of 5 MB by ptx": (text.encode(), "stencil", "ptx"),
        "one kernel of 5 MB by sass": (code, "stencil", "sass"),
    }


def _held_out_ptx() -> str:
    """Without line information, so that its cubin holds only machine code."""
    ptx = compile_cuda(HELD_OUT.source, "held_out.cu", CAPABILITY, ())[0]
    return re.sub(r"\.(loc|file)\s.*|\.section[^}]*}", "", ptx)


def _grown(ptx: str, nbytes: int) -> str:
    """With renamed copies of its kernels, each of which adds `nbytes` to the module."""
    kernels = ptx[ptx.index(".visible .entry") :]
    names = re.compile(rf"\b({'|'.join(HELD_OUT.elements_per_thread)})(?=\(|_param)")
    return ptx + "".join(names.sub(rf"\1_{n}", kernels) for n in range(MODULE_BYTES // nbytes))


def _assembled(ptx: str) -> bytes:
    return assembler.assemble(ptx, f"sm_{CAPABILITY}", assembler.installed())


def _milliseconds(code: bytes, probe: str, kernel: str, route: str) -> dict[str, float]:
    """One process fills the cache and reads it, and a second one reads it."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "code")).write_bytes(code)
        command = [sys.executable, "-c", _PROCESS, path, probe, kernel, f"sm_{CAPABILITY}", route]
        environment = os.environ | {"NEUTRINO_CACHE": folder}
        (_, built, again), (imports, read, _) = (
            json.loads(subprocess.check_output(command, env=environment)) for _ in range(2)
        )
    return {
        "new process, empty cache": built,
        "new process, from disk": read,
        "from disk": again,
        "imports": imports,
    }


def table() -> pd.DataFrame:
    """Milliseconds, as the least of `REPEATS`. The other columns leave out the imports."""
    rows = [
        {"kernel": case, "probe": probe} | _milliseconds(code, probe, kernel, route)
        for (case, (code, kernel, route)), probe in product(cases().items(), PROBES)
        for _ in range(REPEATS[route])
    ]
    return pd.DataFrame(rows).groupby(["kernel", "probe"], sort=False).min().round().astype(int)
