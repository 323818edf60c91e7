import holoviews as hv
import numpy as np

import neutrino_lab as lab
from tests.trace.synthetic import BLOCK_SCHED, ON_CPU, block_sched_launch, encode, launch_of


def plot_of(times, **info):
    return lab.viz.block_cdf(block_sched_launch(0, np.array(times)[:, None], 0, **info))


def cdf_of(times, **info):
    return plot_of(times, **info).traverse(specs=[hv.Curve])[0]


def test_the_curve_steps_up_at_each_block_time():
    curve = cdf_of([30, 10, 30, 90])
    assert isinstance(curve, hv.Curve)
    assert curve.array()[::2].tolist() == [[10, 0], [10, 0.25], [30, 0.75], [90, 1]]
    assert hv.render(curve, "bokeh").xaxis[0].axis_label == "Block time on the SM clock, cycles"


def test_a_long_curve_is_thinned_to_exact_points_and_keeps_its_tail():
    times = np.r_[np.arange(10_000, 22_000), 500_000, 900_000]
    x, share = cdf_of(times).array()[2::2].T
    assert len(x) <= 4000
    assert x[-2:].tolist() == [500_000, 900_000]
    assert share.tolist() == [(times <= value).mean() for value in x]


def test_the_slowest_tenth_is_marked_as_the_tail():
    (tail,) = plot_of([100] * 18 + [150, 300]).traverse(specs=[hv.Rectangles])
    assert tail.array([0, 2]).tolist() == [[100, 300]]
    assert tail.label.endswith("3.00× the median")


def test_the_cpu_executor_counts_steps():
    assert cdf_of([5], **ON_CPU).kdims[0].label.endswith("steps (CPU executor)")


def test_a_launch_without_records_gives_an_empty_curve():
    curve = lab.viz.block_cdf(launch_of(encode(BLOCK_SCHED, [[[]]])))
    hv.render(curve, "bokeh")
    assert len(curve) == 0
