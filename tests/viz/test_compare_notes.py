"""What a comparison may claim."""

import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.viz.contents import Contents
from neutrino_lab.viz.page import Page
from neutrino_lab.viz.tabs import compare

SOURCE = """__global__ void column(float* table, float* out, int width) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = table[i * width];
}"""


def column(width, probe, **options):
    with lab.profile(probe, **options) as trace:
        arrays = np.ones(1 << 15, "f"), np.ones(1024, "f")
        lab.Kernel(SOURCE, backend="cpu")[4, 256](*arrays, width)
    return trace[0]


@pytest.mark.parametrize(
    ("width", "probe", "is_gone"),
    [(1, "dmat", True), (32, "dmat", False), (32, "block_sched", False)],
)
def test_a_finding_is_gone_only_if_it_was_looked_for(width, probe, is_gone):
    before, after = Contents(column(32, "overview")), Contents(column(width, probe))
    compare(page := Page(), after, {}, before)
    assert any("No longer found" in str(part) for part in page.parts) == is_gone


def test_counts_that_are_not_exact_say_so():
    def corner(probe, **options):
        return lab.analysis.compare(*(column(n, probe, **options) for n in (1, 2))).columns.name

    assert corner("dmat") is None
    assert corner("overview") == "estimated"
    assert corner("dmat", sample=2) == "sampled"
