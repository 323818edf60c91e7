"""The benchmarks' CUDA kernels stay in bounds, take probes, and keep their results."""

import pandas as pd
import pytest

from benchmarks import slowdowns
from benchmarks.cuda_kernels import HELD_OUT, TUNING, inputs
from tests.engine.support import probed

SIDE = 256
KERNELS = {name: each for each in (HELD_OUT, TUNING) for name in each.elements_per_thread}


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_keeps_its_bits(name, backend):
    plain, arrays = inputs(SIDE), inputs(SIDE)
    if name == "permute":
        # Threads that write to one place would race.
        plain[2][:] = arrays[2][:] = plain[0].argsort()
    KERNELS[name].workload(name, plain, SIDE, backend)()
    launch = probed(KERNELS[name].workload(name, arrays, SIDE, backend))
    assert plain[1].any()
    assert plain[1].tobytes() == arrays[1].tobytes()
    assert launch.dropped == 0


def test_the_means_leave_out_a_kernel_that_dropped_records():
    rows = pd.DataFrame(
        {"kernel": list("abc"), "slowdown": [2, 8, 1.1], "reason": ["", "", "It dropped some."]}
    ).assign(probe="dmat", route="ptx", original_us=100.0, extra_registers=[2, 4, 90])
    table = slowdowns.table(rows.assign(is_resident=[True, False, False]))
    assert table["`dmat`"].tolist() == ["2.00", "8.00", "", "**4.000**", "+3.0", "50%", "1"]
