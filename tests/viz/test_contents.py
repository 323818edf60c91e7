"""Every map has a display: in text, in HTML and as pictures."""

from dataclasses import replace

import holoviews as hv
import numpy as np
import pytest
from bs4 import BeautifulSoup

import neutrino_lab as lab
from neutrino_lab.probes.schema import Field, MapSchema, Type, Unit
from neutrino_lab.viz.holoviews_plot import holoviews_plot
from neutrino_lab.viz.map_tables import map_table
from neutrino_lab.viz.page import part_text
from neutrino_lab.viz.sheet import Sheet
from neutrino_lab.viz.table import Note
from tests.trace.synthetic import CODE, encode, latency_launch, launch_of
from tests.viz.launches import HOSTILE, TRANSPOSE, transposed


def pages_of(launch):
    navigator = lab.explore(launch).navigator()
    return {name: navigator.page(name) for name in navigator.tabs()}


def text_of(pages):
    return " ".join(" ".join(part_text(x) for page in pages.values() for x in page.parts).split())


def draw_all(pages):
    """In every way that a picture can be drawn."""
    for page in pages.values():
        assert not any(isinstance(part, Note) and part.tone == "remark" for part in page.parts)
        Sheet(page.views, page.widths(900), {}).description()
        for view in page.views:
            assert hv.render(holoviews_plot([view]), "bokeh").title.text == view.stamp


@pytest.mark.parametrize(
    ("probe", "tabs", "expected"),
    [
        ("dmat", ["Memory", "Throughput"], "Memory accesses over time: 12,288 lane accesses"),
        ("smem_access", ["Shared memory"], "Shared memory accesses over time: 12,288 lane"),
        ("block_sched", ["Blocks"], "Block times: 2 blocks"),
        ("warp_timeline", ["Warps"], "Block 0 (0, 0), 4 warps. Of their time they wait"),
        ("flops", ["Throughput"], "Arithmetic: Mean"),
        ("overview", ["Source", "Blocks", "Roofline"], "Figures are estimated from a sample"),
        ("program_progress", ["program_progress"], "16 events in 2 blocks"),
        ("gmem_bytes", ["gmem_bytes"], "Distribution of sync_bytes: 256 values from 192 to 192"),
        ("tensorop_count", ["tensorop_count"], "count 0 0 0 0"),
        ("divergence", ["divergence"], "24 0 0 768 32"),
        ("mem_latency", ["mem_latency"], "(mem_latency): 192 values"),
        ("barrier_wait", ["barrier_wait"], "All 2 48"),
        ("inst_count", ["inst_count"], "ranked by warp_instructions"),
        ("regions", ["regions"], "load"),
    ],
)
def test_each_built_in_probe_has_a_display(probe, tabs, expected):
    pages = pages_of(transposed(probe, sample=2)[0])
    assert list(pages) == list(dict.fromkeys([*tabs, "Source"]))
    assert expected in text_of(pages)
    draw_all(pages)
    for view in pages[tabs[0]].views:
        assert view.stamp == "Sampled: 1 block in 2 (2 of 4)"
        assert view.stamp in view.caption


def figures_by_line(listing):
    head, *rows = BeautifulSoup(listing.html(), "html.parser").find_all("tr")
    names = [cell.get_text() for cell in head][1:-1]
    cells = {int(row.td.get_text()): [c.get("title", c.get_text()) for c in row] for row in rows}
    return {
        line: [pair for pair in zip(names, texts[1:-1], strict=True) if pair[1]]
        for line, texts in cells.items()
    }


def test_the_source_has_each_lines_figures_and_findings():
    launch = transposed(["dmat", "smem_access", "barrier_wait"])[0]
    source, assembly = pages_of(launch)["Source"].parts
    figures, waits = figures_by_line(source), launch.records("barrier_wait")["cycles"]
    # 16 warps make 24 requests of 128 bytes. A column of the tile lies in one bank.
    moved = [("Bytes", "49,152"), ("Sectors", "1,536"), ("× ideal", "1")]
    assert figures[7] == [*moved, ("Shared", "384"), ("× ideal", "1")]
    assert figures[11] == [*moved, ("Shared", "12,288"), ("× ideal", "32")]
    assert [figures[9], figures[12]] == [[("Waiting", f"{cycles:,}")] for cycles in waits]
    marked = BeautifulSoup(source.html(), "html.parser").select_one("tr:has(.neutrino-badge)")
    assert marked.code.get_text().strip() == TRANSPOSE.split("\n")[10].strip()
    same_line = BeautifulSoup(assembly.html(), "html.parser").find_all(
        attrs={"data-line": marked["data-line"]}
    )
    assert {row.code.get_text().split()[0] for row in same_line} == {
        "ld.shared.f32",
        "st.global.f32",
    }


def test_a_field_of_ones_own_has_its_distribution_and_its_map():
    fields = Field("a", Type.S32, False), Field("b", Type.F32, True)
    lanes = [np.nan, np.inf, *range(30)]
    events = [[[{"a": 10 * b - w, "b": lanes}] * 2 for w in range(2)] for b in range(3)]
    navigator = lab.explore(
        launch_of(encode(MapSchema("mine", "warp", 2, fields), events))
    ).navigator()
    histogram, grid = navigator.page().views
    bars = histogram.fixed[0].corners
    filled = {round(bar[[0, 2]].mean()): bar[3] for bar in bars if bar[3]}
    assert filled == dict.fromkeys([-1, 0, 9, 10, 19, 20], 2)
    assert grid.chart(grid.whole()).image.values.tolist() == [[0, 10, 20], [-1, 9, 19]]
    assert grid.detail(2.2, 0.9).text == "Mean a: 19\nblock 2 · warp 1 · 2 values"
    navigator.choose({"field": "b"})
    assert navigator.page().views[0].caption == (
        "360 values from 0 to 29, with a mean of 14.5. Not drawn: 24 that are NaN or infinite"
    )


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
    (view,) = pages_of(latency_launch({0: [2, 3, 8], 2: [9, 15]}))["latency"].views
    assert view.fixed[0].corners[:, 3].tolist() == [2, 0, 3]
    assert view.fixed[0].tips == ["2–3\n2 records", "4–7\n0 records", "8–15\n3 records"]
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
    pages = pages_of(launch_of(encode(schema, [[events]])))
    assert ("Nothing was saved" in text_of(pages)) == (not events)
    assert "neutrino-remark" not in pages["mine"].html()
    for view in pages["mine"].views:
        assert all(np.isfinite([*view.x.limits, *view.y.limits]))
        assert view.chart(view.whole()).marks


def test_source_and_file_names_stay_text():
    launch = latency_launch({0: [1]})
    site = replace(CODE.sites[0], file="<img src=x>.cu", line=1)
    launch.code = replace(CODE, sites=(site,), sources={site.file: HOSTILE})
    page = BeautifulSoup(map_table(launch, "latency").html(), "html.parser")
    assert (page.code.get_text(), site.file in page.div.get_text()) == (HOSTILE, True)
    assert not page.find_all(["a", "img", "script"])


def test_a_long_source_is_highlighted_up_to_its_last_shown_line():
    launch, lines = latency_launch({0: [1]}), [f"x{n} = {n}" for n in range(1, 500)]
    lines[100:104] = ['"""', "a", "b", '"""']
    site = replace(CODE.sites[0], line=100)
    launch.code = replace(CODE, sites=(site,), sources={site.file: "\n".join(lines)})
    page = BeautifulSoup(pages_of(launch)["Source"].parts[0].html(), "html.parser")
    assert [code.get_text() for code in page.find_all("code")] == lines[94:102]
    assert page.find_all("code")[-1].select_one("i.s").get_text() == "a"
