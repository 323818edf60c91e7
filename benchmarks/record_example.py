"""Record the trace that ships as `lab.example("attention")`. Give the folder to save it in."""

import linecache
import sys
from pathlib import Path

import torch
import triton

import neutrino_lab as lab
from benchmarks.triton_baseline import attention

HEADS, TOKENS, DEPTH = 24, 2048, 64


def record() -> lab.Trace:
    # Compiled from a copy, so that the trace names no path of the machine that recorded it.
    lines = ["@triton.jit\n", *attention.src.splitlines(keepends=True)]
    linecache.cache["attention.py"] = (0, None, lines, "attention.py")
    scope = {"triton": triton, "tl": triton.language, "__name__": __name__}
    exec(compile("".join(lines), "attention.py", "exec"), scope)

    shape = (HEADS, TOKENS, DEPTH)
    tensors = [torch.randn(shape, device="cuda", dtype=torch.half) for _ in range(4)]
    for _ in range(3):
        with lab.profile(["dmat", "block_sched"]) as trace:
            scope["attention"][TOKENS // 128, HEADS](
                *tensors, TOKENS, DEPTH, 128, 64, num_warps=4, num_stages=3
            )
    sources = trace[0].code.sources
    for name in set(sources) - {"attention.py"}:
        del sources[name]
    return trace


if __name__ == "__main__":
    record().save(Path(sys.argv[1]))
