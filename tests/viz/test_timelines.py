"""Blocks on SMs, warps, rates and the roofline."""

import holoviews as hv
import numpy as np
import pytest

import neutrino_lab as lab
from neutrino_lab.viz.spans import stack
from tests.analysis.test_warp_spans import COMMIT, LOAD, RET, WAIT, WAIT_1, timeline_launch
from tests.trace.synthetic import block_sched_launch, dmat_launch, tiled_launch
from tests.viz.launches import transposed


def waves(blocks):
    """Two SMs hold two blocks each. A block takes 2,000 cycles, which is 1 µs."""
    block = np.arange(blocks)[:, None]
    return block_sched_launch(block // 4 * 2000, 2000, block % 2)


def test_each_block_is_a_box_in_a_slot_of_its_sm_and_the_tail_is_marked():
    _, blocks, tail = lab.viz.sm_timeline(waves(9))[()]
    left, bottom, right, top = blocks.array([0, 1, 2, 3]).T
    assert left.tolist() == [0] * 4 + [1] * 4 + [2]
    assert right == pytest.approx(left + 1, abs=0.01)
    assert np.round((bottom + top) / 2).tolist() == [0, 1] * 4 + [0]
    assert len(set(zip(left, bottom, strict=True))) == 9
    assert tail.array([0, 2]).tolist() == [[2, 3]]


def test_too_many_blocks_become_a_count_until_a_zoom_parts_them():
    plot = lab.viz.sm_timeline(waves(6000))
    image, blocks, _ = plot[()]
    left, _, right, _ = image.bounds.lbrt()
    assert len(blocks) == 0
    assert np.nansum(image.data) / image.data.shape[1] * (right - left) == pytest.approx(6000)
    plot.event(x_range=(10.5, 12.5))
    assert len(plot[()].get(1)) == 12
    hv.render(plot, "bokeh")


def test_what_a_warp_has_in_flight_lies_below_its_waits_and_does_not_overlap():
    producer = [(10, 0, LOAD, 8), (20, 0, LOAD, 16), (30, 0, RET, 0)]
    consumer = [(300, 250, WAIT, 16), (400, 5, WAIT, 8), (420, 9, COMMIT, 0), (500, 9, WAIT_1, 0)]
    plot = lab.viz.warp_timeline(timeline_launch(producer, consumer))[()]
    boxes = {each.label: each.array([0, 1, 2, 3]) for each in plot}
    first, second = boxes["TMA in flight"]
    assert (first[0], second[0], second[2]) == (10, 20, pytest.approx(300, abs=1))
    assert boxes[""][0, 1] > first[3] > first[1] > second[3] > second[1] > boxes["mbarrier"][0, 3]


def test_a_long_timeline_is_merged_to_pixels_and_keeps_its_total():
    waits = [(10 * n, 3, WAIT, 8) for n in range(1, 6001)]
    boxes = lab.viz.warp_timeline(timeline_launch(waits))[()].get(1).array([0, 2])
    assert len(boxes) < 1000
    assert np.diff(boxes).sum() == 18_000


def test_spans_on_one_level_never_overlap():
    assert stack([0, 1, 5, 2, 9], [5, 3, 9, 4, 10]).tolist() == [0, 1, 1, 2, 2]
    assert stack([0, 1, 2], [9, 8, 7], most=2).tolist() == [0, 1, 1]


def test_the_area_under_a_rate_is_its_total():
    plot = lab.viz.throughput(tiled_launch(16, 2, 15))
    left, _, right, rate = plot.get(1).array([0, 1, 2, 3]).T
    assert plot.get(0).vdims[0].label == "GB/s"
    assert ((right - left) * rate).sum() * 1e3 == pytest.approx(16 * 2 * 31 * 512)


def test_bytes_and_flops_share_their_time_axis():
    layout = lab.viz.throughput(transposed(["dmat", "flops"])[0])
    first, second = (child for child, *_ in hv.render(layout, "bokeh").children)
    assert first.x_range is second.x_range


def test_the_roofline_puts_the_kernel_under_its_roofs():
    launch = transposed(["gmem_bytes", "flops"])[0]
    assert not lab.viz.roofline(launch).traverse(specs=[hv.Points])
    properties = {"memory_clock_rate": 2_619_000, "global_memory_bus_width": 5120}
    device = type(launch.device)("H100", 0, "sm_90", 132, 1_980_000, properties)
    launch.info = type(launch.info)(**vars(launch.info) | {"device": device, "route": "ptx"})
    plot = lab.viz.roofline(launch, duration_us=2.0)
    # One product for each element, which is read and written.
    point = [[1 / 8, pytest.approx(3 * 64 * 64 / 2e-6 / 1e12)]]
    assert [each.array([0, 1]).tolist() for each in plot.traverse(specs=[hv.Points])] == [point] * 2
    roof = plot.traverse(specs=[hv.Curve])[-1].array()
    assert (roof[0, 1] / roof[0, 0], roof[-1, 1]) == pytest.approx((3.35, 66.9), rel=0.01)
    hv.render(plot, "bokeh")


def test_a_trace_without_the_timer_keeps_its_cdf_and_says_what_is_missing(tmp_path):
    launch = block_sched_launch(0, [[70]], 0, unrecorded=("start_time",))
    assert "fastest 70" in repr(lab.explore(launch))
    assert "did not record" in repr(lab.explore(launch))
    lab.to_perfetto(launch, tmp_path / "trace.json")
    assert "SM" not in (tmp_path / "trace.json").read_text()


def test_the_second_that_probing_a_kernel_takes_does_not_dwarf_the_streams():
    launches = [
        dmat_launch([[[]]], start_us=start, hook_us=held, duration_us=50.0)
        for start, held in ((0.0, 0.0), (1e6 + 60, 1e6))
    ]
    (view,) = lab.explore(lab.Trace(launches)).navigator().streams().views
    gap, kernels = (each.boxes.corners[:, [0, 2]].tolist() for each in view.spans)
    assert (gap, kernels) == ([[60, 64]], [[0, 50], [64, 114]])
    assert view.x.label.endswith("cut short")
    assert view.caption.endswith("The profiler caused 1,000.0 ms of the gaps")
