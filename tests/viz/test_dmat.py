import holoviews as hv
import numpy as np
import pytest
from bokeh.document import Document
from hypothesis import given, settings
from hypothesis import strategies as st

import neutrino_lab as lab
from tests.trace.synthetic import MATRICES, ON_CPU, access, block_sched_launch, dmat_launch
from tests.viz.launches import diagonal

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

A, B, _ = MATRICES
PAGES = 700


def counts(image):
    return image.dimension_values("accesses", flat=False)


@pytest.fixture(scope="module")
def scattered():
    """A plot on each time base, with the x and y of every lane. Two tensors lie 4 GiB apart."""
    rng = np.random.default_rng(1)
    cycles = np.sort(rng.integers(0, 25_000, (8, 100)) * 2)
    rows = rng.integers(0, 2 * PAGES, (8, 100, 32))
    rows[0, 0, :4] = 0, PAGES - 1, PAGES, 2 * PAGES - 1
    addresses = np.where(rows < PAGES, A, B) + rows % PAGES * 4096 + 8
    events = [
        [list(map(access, *warp))] for warp in zip(cycles.tolist(), addresses.tolist(), strict=True)
    ]
    started = np.arange(8)[:, None] * 100
    launch = dmat_launch(events, start_time=started, start_clock=started * 2)
    times = {"cycles": cycles, "timer": (started + cycles // 2) / 1000}
    return {
        base: (lab.viz.dmat(launch, time=base), x.repeat(32), rows.ravel() * 4096 + 8)
        for base, x in times.items()
    }


@settings(max_examples=60, deadline=None)
@given(
    base=st.sampled_from(["cycles", "timer"]),
    centre=st.integers(0, 25_599),
    zoom=st.tuples(st.floats(-5, 0.3), st.floats(-6, 0.3)),
    size=st.tuples(st.integers(50, 1500), st.integers(50, 600)),
)
def test_each_cell_counts_its_lane_accesses_at_every_zoom(scattered, base, centre, zoom, size):
    plot, x, y = scattered[base]
    x_range, y_range = (
        (values[centre] - reach, values[centre] + reach)
        for values, reach in ((x, x.max() * 10 ** zoom[0]), (y, y.max() * 10 ** zoom[1]))
    )
    plot.event(x_range=x_range, y_range=y_range, width=size[0], height=size[1])
    image = plot[()]

    left, bottom, right, top = image.bounds.lbrt()
    assert left - 1e-9 <= x_range[0] < x_range[1] <= right + 1e-9
    assert bottom <= y_range[0] < y_range[1] <= top
    shape, window = counts(image).shape, [(bottom, top), (left, right)]
    expected, _, _ = np.histogram2d(y + 0.5, x + 1e-4, shape, window)
    assert expected.sum() > 0
    assert (counts(image) == expected).all()


def test_the_first_image_holds_every_access():
    launch = dmat_launch([[[access(0, A), access(4096, B, mask=1)]]])
    plot = lab.viz.dmat(launch)
    assert isinstance(plot, hv.DynamicMap)
    figure = hv.render(plot, "bokeh")
    assert figure.x_range.start < 0 < 4096 + 20 < figure.x_range.end
    assert figure.ygrid[0].ticker.ticks == [128]
    assert counts(plot[()]).sum() == 33


@pytest.mark.parametrize("height", [97, 360, 511])
def test_evenly_touched_memory_shows_no_stripes(height):
    # Every other tile of 4 pages, which a cell of 3, 7 or 13 pages would beat against.
    pages = [page for page in range(8192) if page % 8 < 4]
    warp = [access(0, [A + page * 4096 for page in pages[i : i + 32]]) for i in range(0, 4096, 32)]
    plot = lab.viz.dmat(dmat_launch([[warp]]), page_bytes=4096)
    plot.event(height=height)
    assert len(set(np.trim_zeros(counts(plot[()]).sum(1)))) == 1


def test_a_lone_access_gets_a_cell_that_can_be_seen():
    warp = [access(i * 997, A + i * 3 * 4096, mask=1) for i in range(1000)]
    plot = lab.viz.dmat(dmat_launch([[warp[::4]]]), page_bytes=4096)
    plot.event(width=800, height=400)
    rows, columns = counts(plot[()]).shape
    assert (800 / columns >= 3.9, 400 / rows >= 3.9) == (True, True)
    assert counts(plot[()]).sum() == 250


@pytest.mark.parametrize(
    ("info", "base", "x_label", "cell"),
    [
        ({}, "cycles", "SM clock, cycles since each warp started", "1 cycle"),
        (
            {},
            "timer",
            "Global timer, µs since the first warp started "
            "(derived from cycles at the nominal 2.00 GHz)",
            "1 ns",
        ),
        (ON_CPU, "cycles", "SM clock, steps (CPU executor) since each warp started", "1 step"),
        (
            ON_CPU,
            "timer",
            "Global timer, steps (CPU executor) since the first warp started",
            "1 step",
        ),
    ],
)
def test_the_axis_names_its_clock_and_the_colour_bar_its_cell(info, base, x_label, cell):
    figure = hv.render(lab.viz.dmat(dmat_launch([[[access(8, A)]]], **info), time=base), "bokeh")
    assert figure.xaxis[0].axis_label == x_label
    assert figure.right[0].title == f"Lane accesses per 4 B × {cell}"


def y_labels(plot):
    return hv.render(plot[()], "bokeh").yaxis[0].formatter.args["labels"]


def test_ticks_mark_each_region_and_round_addresses():
    pages = np.r_[1003:1403, 50_001:50_401].reshape(-1, 32) * 4096
    plot = lab.viz.dmat(dmat_launch([[[access(0, row) for row in pages.tolist()]]]))
    labelled = [int(label, 16) / 4096 for label in y_labels(plot)]
    assert labelled == [1003, 1152, 1280, 50_001, 50_176, 50_304]


def test_ticks_name_the_elements_of_a_tensor():
    plot = lab.viz.dmat(diagonal())
    assert y_labels(plot)[:3] == ["x[0,0]", "x[512,0]", "x[1024,0]"]
    plot.event(y_range=(7 * 4096, 7 * 4096 + 100))
    assert y_labels(plot)[:2] == ["x[7,0]", "x[7,4]"]


@pytest.mark.parametrize(
    ("filters", "lanes"),
    [
        ({"kind": "store"}, 32),
        ({"kind": "atomic"}, 0),
        ({"tensor": "x"}, 4000),
        ({"tensor": "out", "kind": "load"}, 0),
        ({"site": [0, 1]}, 4000),
        ({"line": 4}, 32),
        ({"line": 4, "site": 0}, 0),
        ({"sm": 5}, 32),
        ({"block": range(1)}, 4000),
    ],
)
def test_filters_apply_to_the_image_and_to_the_selection(filters, lanes):
    plot = lab.viz.dmat(diagonal(), **filters)
    assert counts(plot[()]).sum() == len(lab.viz.selection(plot)) == lanes


def test_a_zoom_is_read_back_as_records():
    launch = diagonal()
    plot = lab.viz.dmat(launch)
    plot.event(x_range=(1000, 1250), y_range=(0, 1 << 30))
    assert lab.viz.selection(plot).equals(launch.records("dmat")[10:13].reset_index(drop=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"page_bytes": size}, "power of two") for size in (0, 3000, -4096, "4KB", 4096.0)),
        ({"kind": "read"}, "load, store, atomic"),
        ({"tensor": "q"}, "It touched: x, out."),
        ({"block": "3"}, "whole number"),
    ],
)
def test_a_bad_option_states_the_rule(options, message):
    with pytest.raises(lab.TraceError, match=message):
        lab.viz.dmat(diagonal(), **options)


def test_plots_combine_and_show_in_several_documents():
    accesses, blocks = dmat_launch([[[access(8, A)]]]), block_sched_launch([[0]], [[5]], [[0]])
    layout = (lab.viz.dmat(accesses) * hv.VLine(4)).opts(title="mine") + lab.viz.block_cdf(blocks)
    for document in (Document(), Document()):
        document.add_root(hv.render(layout, "bokeh"))


def test_a_launch_without_accesses_gives_an_empty_image():
    plot = lab.viz.dmat(dmat_launch([[[]]]))
    hv.render(plot, "bokeh")
    assert counts(plot[()]).sum() == 0


def test_an_unknown_time_base_lists_the_choices():
    with pytest.raises(lab.TraceError, match="'cycles' or 'timer', not 'ns'"):
        lab.viz.dmat(dmat_launch([[[]]]), time="ns")
