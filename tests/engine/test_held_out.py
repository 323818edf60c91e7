"""The kernels of `benchmarks.held_out` stay in bounds, take probes, and keep their results."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import held_out
from tests.engine.support import probed

SIDE = 128


@pytest.mark.parametrize("name", held_out.ELEMENTS_PER_THREAD)
def test_a_kernel_keeps_its_bits(name, backend):
    plain, arrays = held_out.inputs(SIDE), held_out.inputs(SIDE)
    held_out.workload(name, plain, SIDE, backend)()
    launch = probed(held_out.workload(name, arrays, SIDE, backend))
    assert plain[1].any()
    assert plain[1].tobytes() == arrays[1].tobytes()
    assert launch.dropped == 0


def test_the_means_leave_out_a_kernel_that_dropped_records():
    rows = pd.DataFrame(
        {"kernel": list("abc"), "slowdown": [2, 8, 1.1], "reason": ["", "", "It dropped some."]}
    ).assign(probe="dmat", route="ptx", original_us=100.0, extra_registers=np.array([2, 4, 90]))
    lines = [" ".join(line.split()) for line in held_out.report(rows).splitlines()]
    assert lines[-3:] == [
        "geometric mean 4.0",
        "mean extra registers 3.0",
        "Not in the means: c under dmat by ptx. It dropped some.",
    ]
