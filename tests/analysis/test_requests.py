"""Sectors and wavefronts, against the counts that Nsight Compute made on an H100."""

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.analysis import bank_conflicts, coalescing
from tests.engine.support import probed
from tests.engine.test_truth import CASES, LAUNCHES


def totals(launch):
    requests, found = coalescing(launch), {}
    for kind in ("load", "store"):
        sums = requests.loc[requests.kind == kind, ["requests", "sectors", "bytes"]].sum()
        found |= {f"{kind}_{name}": total for name, total in sums.items()}
    return found


@pytest.mark.parametrize("case", LAUNCHES, ids=lambda case: f"{case['kernel']}{case['int_args']}")
def test_totals_equal_nsight_computes(case, backend, route):
    kernel = lab.Kernel((CASES / "truth.cu").read_text(), case["kernel"], backend=backend)
    run, arrays = kernel[tuple(case["grid"]), tuple(case["block"])], np.zeros((2, 1 << 16), "f4")
    launch = probed(run, *map(np.copy, arrays), *case["int_args"], probe=["dmat", "smem_access"])

    conflicts, found = bank_conflicts(launch), totals(launch)
    found["shared_wavefronts"] = conflicts.wavefronts.sum()
    found["shared_wavefronts_ideal"] = conflicts.ideal_wavefronts.sum()
    assert found == {name: case[name] for name in found}
    assert (conflicts.columns.name == "per PTX instruction") == (route != "sass")
