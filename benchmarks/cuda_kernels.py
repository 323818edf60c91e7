"""Two sets of CUDA C++ kernels. Tune probes on one, and keep the held-out one as it is."""

import re
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

import neutrino_lab as lab

SIDE, THREADS = 8192, 256


class KernelSet:
    def __init__(self, filename: str) -> None:
        self.filename, self.source = filename, Path(__file__).with_name(filename).read_text()

    @cached_property
    def elements_per_thread(self) -> dict[str, int]:
        found = re.findall(r"^KERNEL\((\w+), (\d+)\)", self.source, re.MULTILINE)
        return {name: int(count) for name, count in found}

    def blocks(self, name: str, side: int) -> int:
        return side * side // (self.elements_per_thread[name] * THREADS)

    def workload(self, name: str, arrays: list[Any], side: int, backend: str) -> Callable[[], Any]:
        kernel = lab.Kernel(self.source, name, backend=backend, filename=self.filename)
        return partial(kernel[self.blocks(name, side), THREADS], *arrays, side)

    def workloads(self) -> dict[str, Callable[[], Any]]:
        """On a GPU, with CuPy."""
        import cupy

        arrays = list(map(cupy.asarray, inputs(SIDE)))
        return {name: self.workload(name, arrays, SIDE, "gpu") for name in self.elements_per_thread}


def inputs(side: int) -> list[Any]:
    """The kernels' `x`, `y` and `index`."""
    random, size = np.random.default_rng(0), side * side
    x, index = random.random(size, np.float32), random.integers(0, size, size, np.int32)
    return [x, np.zeros_like(x), index]


HELD_OUT, TUNING = KernelSet("held_out.cu"), KernelSet("tuning.cu")
