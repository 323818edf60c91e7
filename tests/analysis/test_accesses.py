import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neutrino_lab as lab
from neutrino_lab.analysis import AccessFilter, AddressAxis, access_plane, accesses, sm_frequency
from neutrino_lab.analysis.access_plane import AccessPlane
from tests.trace.synthetic import (
    MATRICES,
    ON_CPU,
    access,
    block_sched_launch,
    dmat_launch,
    tiled_addresses,
    tiled_lane_offsets,
    tiled_launch,
)

A, B, C = MATRICES


def cells_of(found, time="cycles", page_bytes=4096, step=1, first=0):
    """Rows of a time, the address of a page, and its lanes."""
    axis = found.axis(page_bytes)
    times = range(first, first + -((first - found.end(time)) // step) * step, step)
    counts = found.count(time, times, axis, range(0, axis.size, page_bytes))
    return sorted(
        (times[x], int(axis.addresses(y * page_bytes)) % (1 << 64), int(counts[y, x]))
        for y, x in np.argwhere(counts).tolist()
    )


def test_each_lane_counts_for_its_own_page():
    zigzag = [A + 4096 * (2, 0, 1, 0)[lane % 4] for lane in range(32)]
    launch = dmat_launch([[[access(5, A + 4096 - 40), access(9, zigzag)]]])
    assert cells_of(accesses(launch)) == [
        (5, A, 10),
        (5, A + 4096, 22),
        (9, A, 16),
        (9, A + 4096, 8),
        (9, A + 8192, 8),
    ]


def test_inactive_lanes_and_copies_of_no_bytes_touch_nothing():
    stray = [A] * 3 + [C] * 29
    events = [access(1, stray, mask=0b111), access(2, stray, nbytes=[16] * 2 + [0] * 30)]
    found = accesses(dmat_launch([[events]]))
    assert cells_of(found) == [(1, A, 3), (2, A, 2)]
    assert (found.lane_count, found.axis().size) == (5, 32)


def test_times_past_32_bits_and_addresses_past_63_stay_exact():
    top, late = (1 << 64) - 4096, (1 << 40) + 1
    found = accesses(dmat_launch([[[access(late, top)]]]))
    assert cells_of(found, first=late - 3) == [(late, top, 32)]


@pytest.fixture(scope="module")
def mixed():
    """Each warp has a pattern of lanes: strided, falling, broadcast, scattered or split."""
    rng, lane = np.random.default_rng(2), np.arange(32)
    patterns = [4 * lane, 520 * lane, -8 * lane, 0 * lane, rng.integers(0, 9000, 32) * 4]
    patterns.append(np.where(lane < 20, 4 * lane, B - A + 64 * lane))

    def warp():
        pattern, mask = patterns[rng.integers(6)], int(rng.choice([0xFFFFFFFF, 0xF0F0, 1 << 31]))
        for clock in np.sort(rng.integers(0, 5000, 12)).tolist():
            site, start = int(rng.integers(3)), int(rng.choice([A, C]) + 4 * rng.integers(64, 9000))
            kind = "store" if site == 2 else "load"
            yield access(clock, (start + pattern).tolist(), site=site, kind=kind, mask=mask)

    block = np.arange(12)[:, None]
    events = [[list(warp()) for _ in range(3)] for _ in block]
    launch = dmat_launch(events, sm=block % 4, start_time=block * 70, start_clock=block * 140)
    records = launch.records("dmat")
    records["timer"] = records["grid"] * 70 + np.rint(records["clock"] / 2).astype(int)
    return accesses(launch), records.rename(columns={"clock": "cycles"})


@settings(max_examples=150, deadline=None)
@given(
    time=st.sampled_from(["cycles", "timer"]),
    centre=st.floats(0, 1, exclude_max=True),
    bits=st.tuples(st.integers(0, 9), st.integers(0, 15)),
    kinds=st.sampled_from([None, ("load",), ("store", "atomic")]),
    sites=st.sampled_from([None, (0,), (1, 2), ()]),
    sms=st.sampled_from([None, (1, 2)]),
    blocks=st.sampled_from([None, (0, 1, 5, 11)]),
    addresses=st.sampled_from([None, range(A + 5001, A + 20_002)]),
)
def test_cells_and_selections_equal_the_flat_records(mixed, time, centre, bits, **filters):
    (found, records), where = mixed, AccessFilter(**filters)
    axis = found.axis()
    places = records[time].to_numpy(), axis.offsets(records["addr"])
    times, offsets = (
        range((middle := values[int(centre * len(records))] >> n) - 9 << n, middle + 9 << n, 1 << n)
        for values, n in zip(places, bits, strict=True)
    )
    kept = records["addr"].between(A + 5001, A + 20_001) | (where.addresses is None)
    columns = records["kind"], records["site"], records["grid"] % 4, records["grid"]
    for column, wanted in zip(
        columns, (where.kinds, where.sites, where.sms, where.blocks), strict=True
    ):
        kept &= wanted is None or column.isin(wanted)
    for values, span in zip(places, (times, offsets), strict=True):
        kept &= (span.start <= values) & (values < span.stop)
    expected = np.zeros((18, 18), int)
    x, y = ((v[kept] - s.start) // s.step for v, s in zip(places, (times, offsets), strict=True))
    np.add.at(expected, (y, x), 1)

    plane = AccessPlane(found, time, axis, where)
    assert (plane.count(times, offsets) == expected).all()
    wanted = found.launch.records("dmat")[kept].reset_index(drop=True)
    assert plane.records(times, offsets).equals(wanted)


@pytest.fixture(scope="module")
def tiled():
    addresses = tiled_addresses(144, 8, 63)[..., None] + tiled_lane_offsets(144, 63)
    pages, lanes = np.unique(addresses >> 16 << 16, return_counts=True)
    return tiled_launch(144, 8, 63), list(zip(0 * pages, pages, lanes, strict=True))


@pytest.mark.parametrize("cache_bytes", [0, 1_000_000, None])
def test_every_lane_is_counted_however_little_is_cached(tiled, cache_bytes):
    found = accesses(tiled[0], cache_bytes=cache_bytes)
    assert cells_of(found, page_bytes=1 << 16, step=1 << 20) == tiled[1]


def test_wide_windows_are_exact_sums_of_the_fine_image(tiled, monkeypatch):
    monkeypatch.setattr(access_plane, "_MANY_LANES", 0)
    found = accesses(tiled[0])
    times, offsets = range(-256, 30_720, 128), range(1 << 18, 1 << 24, 1 << 15)
    direct = found.count("timer", times, found.axis(), offsets)
    plane = AccessPlane(found, "timer", found.axis())
    assert direct.any()
    assert (plane.count(times, offsets) == direct).all()
    assert "_fine_image" in vars(plane)


def test_a_cluster_counts_the_same_image(tiled):
    from distributed import Client, get_task_stream

    def image():
        return lab.viz.dmat(tiled[0], time="timer", kind="load")[()].dimension_values("accesses")

    alone = image()
    cluster = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", **cluster), get_task_stream() as tasks:
        assert (image() == alone).all()
    assert alone.sum() == 144 * 8 * 126 * 32
    assert len(tasks.data) >= 2 * len(tiled[0].runs("dmat"))


def test_pages_are_smaller_for_a_launch_that_touches_little():
    assert accesses(dmat_launch([[[access(0, A)]]])).axis().page_bytes == 32
    assert accesses(tiled_launch(64, 8, 63)).axis().page_bytes == 4096


def test_the_axis_folds_long_gaps_and_keeps_strides():
    axis = AddressAxis.around(np.array([100, 102, 104, 10**9, 10**9 + 1]), 4096)
    assert axis.size == 7 * 4096
    pages = np.array([0, 100, 104, 5000, 10**9 + 1, 10**10])
    assert (axis.offsets(pages * 4096) / 4096).tolist() == [0, 0, 4, 5, 6, 7]
    assert (axis.addresses([0, 3 * 4096, 5 * 4096]) // 4096).tolist() == [100, 103, 10**9]


def test_thousands_of_equal_gaps_stay_as_a_stride():
    pages = np.r_[np.arange(5000) * 100, 10**10]
    axis = AddressAxis.around(pages, 32)
    assert len(axis.first_offsets) == 2
    assert (axis.addresses(axis.offsets(pages * 32)) == pages * 32).all()


def waves(ghz, spacing_ns):
    """Blocks on two SMs whose clocks are far apart, timed by a timer that ticks every 32 ns."""
    time, sm = np.arange(40)[:, None] // 2 * spacing_ns, np.arange(40)[:, None] % 2
    clock = (time * ghz).astype(int) + sm * 10**9
    events = [[[access(1500, A)]]] * 40
    return dmat_launch(events, sm=sm, start_clock=clock, start_time=time // 32 * 32)


def test_the_timer_follows_the_measured_frequency_rather_than_the_nominal():
    launch = waves(ghz=1.5, spacing_ns=3200)
    assert sm_frequency(launch) == (pytest.approx(1.5), "measured")
    assert cells_of(accesses(launch), "timer") == [(1000 + 3200 * n, A, 64) for n in range(20)]


def test_starts_too_close_to_measure_fall_back_to_the_nominal_frequency():
    assert sm_frequency(waves(ghz=1.5, spacing_ns=10)) == (2.0, "nominal")


def test_both_clocks_of_the_cpu_executor_count_steps():
    launch = dmat_launch([[[access(7, A)], [access(7, B)]]], start_time=[[0, 100]], **ON_CPU)
    assert cells_of(accesses(launch), "timer") == [(7, A, 32), (107, B, 32)]


def test_the_wrong_input_says_what_is_needed():
    launch = block_sched_launch([[0]], [[1]], [[0]])
    with pytest.raises(lab.TraceError, match="-p dmat"):
        accesses(launch)
    with pytest.raises(lab.TraceError, match=r"such as trace\[0\], not a Trace"):
        accesses(lab.Trace([launch]))
    found = accesses(dmat_launch([[[access(7, A)]]]))
    with pytest.raises(lab.TraceError, match="power of two"):
        found.count("cycles", range(0, 9, 3), found.axis(), range(8))
