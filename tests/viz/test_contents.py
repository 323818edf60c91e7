"""Every map has a display: in text, in HTML and as pictures."""

from dataclasses import replace

import holoviews as hv
import numpy as np
import pytest
from bs4 import BeautifulSoup

import neutrino_lab as lab
from neutrino_lab.probes.schema import Field, MapSchema, Type, Unit
from neutrino_lab.viz.contents import Contents
from neutrino_lab.viz.map_tables import map_table
from neutrino_lab.viz.still import still_png
from tests.trace.synthetic import CODE, encode, latency_launch, launch_of
from tests.viz.test_overview import HOSTILE

REVERSE = """
__global__ void reverse(float* x, int rounds) {
    __shared__ float tile[64];
    float* own = x + blockIdx.x * 64 + threadIdx.x;
    #pragma unroll 1
    for (int round = 0; round < rounds; round++) {
        // neutrino: region swap
        tile[threadIdx.x] = *own;
        __syncthreads();
        *own = tile[63 - threadIdx.x];
        // neutrino: end
        __syncthreads();
    }
}"""


@pytest.fixture(scope="module")
def reverse():
    return lab.Kernel(REVERSE, "reverse", backend="cpu")


def profiled(kernel, probe, **options):
    """4 blocks of 2 warps, and 3 rounds."""
    with lab.profile(probe, **options) as trace:
        kernel[4, 64](np.zeros(256, np.float32), 3)
    return trace


@pytest.mark.parametrize(
    ("probe", "pictures", "expected"),
    [
        ("dmat", 1, "Memory accesses over time: 1,536 lane accesses"),
        ("smem_access", 1, "Shared memory accesses over time: 1,536 lane accesses"),
        ("block_sched", 1, "Block times: 4 blocks"),
        ("program_progress", 1, "16 events in 4 blocks"),
        ("gmem_bytes", 0, "sync_bytes 6,144 24 24 24"),
        ("tensorop_count", 0, "matches 'tensor_core'"),
        ("divergence", 0, "24 0 0 768 32"),
        ("mem_latency", 1, "(mem_latency): 24 values"),
        ("barrier_wait", 0, "All 2 48"),
        ("inst_count", 0, "ranked by warp_instructions"),
        ("regions", 0, "swap"),
    ],
)
def test_each_built_in_probe_has_a_display(reverse, probe, pictures, expected):
    trace = profiled(reverse, probe)
    assert expected in " ".join(repr(lab.explore(trace)).split())
    sampled = Contents(profiled(reverse, probe, sample=2)[0])
    assert (len(sampled.views), sampled.problems) == (pictures, [])
    assert all("Sampled: 1 block in 2 (2 of 4)" in part.caption for part in sampled.parts)
    for view in sampled.views:
        assert hv.render(view.plot(), "bokeh").title.text == "Sampled: 1 block in 2 (2 of 4)"
        assert still_png(view, "reverse").startswith(b"\x89PNG")


def test_a_ranking_locates_its_sites_and_draws_their_histograms():
    launch = latency_launch({0: [2, 2, 2, 8], 2: [16, 20], 3: [2]}, dropped=1)
    assert map_table(launch, "latency").text().splitlines() == [
        "latency by site: 3 rows, ranked by cycles. Incomplete: 1 record dropped",
        "                                                           cycles /",
        "site                                 loads  cycles  share     loads  slowest  spread 2–31",
        "tiled.py:4 st.global.v4.f32 [2]          2      36  69.2%        18       20         ▁▁▁█"
        "  store(C, a @ b)",
        "tiled.py:2 ld.global.v4.f32 [0]          4      14  26.9%       3.5        8         █▁▄▁"
        "  a = load(A)",
        "assembly line 5 atom.global.add [3]      1       2   3.8%         2        2         █▁▁▁",
        "All 3                                    7      52                                   █▁▃▅",
    ]


def test_the_histogram_sums_its_keys():
    (view,) = Contents(latency_launch({0: [2, 3, 8], 2: [9, 15]})).views
    assert view.plot().data[["bounds", "records"]].values.tolist() == [
        ["2–3", 2],
        ["4–7", 0],
        ["8–15", 3],
    ]
    assert view.caption == "5 values, with the median in 8–15 cycles"


def test_scaled_totals_and_rates_say_that_they_are_estimates():
    fields = Field("count", Type.U64, False), Field("flops", Type.U64, False, Unit.FLOPS)
    records = encode(MapSchema("mine", "warp", 1, fields), [[[{"count": 2, "flops": 5_000_000}]]])
    launch = launch_of(records, duration_us=2.0, grid_dim=(3, 1, 1), sample=3)
    assert map_table(launch, "mine").text().splitlines() == [
        "mine: 1 record of a warp. Rates are over 2.0 µs, with the probe. "
        "Sampled: 1 block in 3 (1 of 3)",
        "field  total in sample  estimated total  estimated rate       mean        min        max",
        "count                2                6                          2          2          2",
        "flops        5,000,000       15,000,000     7.5 TFLOP/s  5,000,000  5,000,000  5,000,000",
    ]


@pytest.mark.parametrize("unit", list(Unit))
@pytest.mark.parametrize(("level", "per_lane"), [("warp", False), ("warp", True), ("thread", True)])
@pytest.mark.parametrize("events", [[], [{"share": 1}]])
def test_any_map_has_a_display_even_when_it_is_empty(unit, level, per_lane, events):
    schema = MapSchema("mine", level, 1, (Field("share", Type.U64, per_lane, unit),))
    contents = Contents(launch_of(encode(schema, [[events]])))
    assert not contents.problems
    assert ("Nothing was saved" in contents.text()) == (not events)
    for view in contents.views:
        hv.render(view.plot(), "bokeh")


def test_source_and_file_names_stay_text():
    launch = latency_launch({0: [1]})
    site = replace(CODE.sites[0], file="<img src=x>.cu", line=1)
    launch.code = replace(CODE, sites=(site,), sources={site.file: HOSTILE})
    page = BeautifulSoup(map_table(launch, "latency").html(), "html.parser")
    assert (page.code.get_text(), site.file in page.div.get_text()) == (HOSTILE, True)
    assert not page.find_all(["a", "img", "script"])
