"""The `neutrino` command, in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import neutrino_lab as lab

NEUTRINO = [sys.executable, "-m", "neutrino_lab"]
ROOT = Path(lab.__file__).parents[1]
#: A write past this size fails, as on a full disk. Python ignores the signal that comes with it.
FILL_DISK = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (1, r.RLIM_INFINITY))"
#: On the CPU executor, `work(n)` makes n launches of 2 blocks, and returns n.
WORK = """
import os, sys, numpy as np, neutrino_lab as lab
def work(times, blocks=2):
    source = "__global__ void bump(int* p) { p[blockIdx.x * 64 + threadIdx.x] += 1; }"
    bump, x = lab.Kernel(source, backend="cpu"), np.zeros(blocks * 64, np.int32)
    for _ in range(times):
        bump[blocks, 64](x)
    return int(x.max())
"""


def environment(**more):
    paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, paths))} | more


def neutrino(folder, *arguments, env=None, timeout=120, **keywords):
    command = [*NEUTRINO, *map(str, arguments)]
    env = env or environment()
    return subprocess.run(
        command, cwd=folder, env=env, capture_output=True, text=True, timeout=timeout, **keywords
    )


def script(folder, text, name="program.py"):
    """The command that runs `text`."""
    (folder / name).write_text(text)
    return [sys.executable, name]


def opened(folder):
    (run,) = (folder / "trace").iterdir()
    return lab.open(run)
