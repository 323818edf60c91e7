from collections import Counter

import numpy as np
import pandas as pd
import pytest

import neutrino_lab as lab
from neutrino_lab.analysis import AddressAxis, page_accesses, sm_frequency
from neutrino_lab.analysis import accesses as accesses_module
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


def points_of(accesses, *times):
    """Rows of the given times, the page's address and its lanes."""
    points = pd.concat(accesses.frames())
    points["address"] = accesses.axis.addresses(points["row"])
    return sorted(points[[*times, "address", "lanes"]].itertuples(index=False, name=None))


def test_lanes_that_hit_one_page_collapse_to_one_point():
    zigzag = [A + 4096 * (2, 0, 1, 0)[lane % 4] for lane in range(32)]
    launch = dmat_launch([[[access(5, A + 4096 - 40), access(9, zigzag)]]])
    assert points_of(page_accesses(launch, page_bytes=4096), "cycles") == [
        (5, A, 10),
        (5, A + 4096, 22),
        (9, A, 16),
        (9, A + 4096, 8),
        (9, A + 8192, 8),
    ]


def test_inactive_lanes_and_copies_of_no_bytes_touch_nothing():
    stray = [A] * 3 + [C] * 29
    events = [access(1, stray, mask=0b111), access(2, stray, nbytes=[16] * 2 + [0] * 30)]
    accesses = page_accesses(dmat_launch([[events]]))
    assert points_of(accesses, "cycles") == [(1, A, 3), (2, A, 2)]
    assert (accesses.lane_count, accesses.axis.row_count) == (5, 1)


def test_times_past_32_bits_and_addresses_past_63_stay_exact():
    top = (1 << 64) - 4096
    accesses = page_accesses(dmat_launch([[[access((1 << 40) + 1, top)]]]), page_bytes=4096)
    assert points_of(accesses, "cycles") == [((1 << 40) + 1, top, 32)]


@pytest.mark.parametrize("cache_bytes", [0, 2_000_000, 1 << 30])
def test_every_lane_is_counted_however_little_is_cached(monkeypatch, cache_bytes):
    monkeypatch.setattr(accesses_module, "_POINTS_PER_PART", 1000)
    launch = tiled_launch(blocks=144, warps=8, steps=63)
    accesses = page_accesses(launch, page_bytes=1 << 16, cache_bytes=cache_bytes)
    addresses = tiled_addresses(144, 8, 63)[..., None] + tiled_lane_offsets(144, 63)
    pages, lanes = np.unique(addresses >> 16 << 16, return_counts=True)

    found = Counter()
    for address, count in points_of(accesses):
        found[address] += count
    assert found == dict(zip(pages.tolist(), lanes.tolist(), strict=True))
    twice = zip(accesses.frames(), accesses.frames(), strict=True)
    assert sum(a.memory_usage(index=False).sum() for a, b in twice if a is b) <= cache_bytes


def test_pages_are_smaller_for_a_launch_that_touches_little():
    assert page_accesses(dmat_launch([[[access(0, A)]]])).axis.page_bytes == 32
    assert page_accesses(tiled_launch(64, 8, 63)).axis.page_bytes == 4096


def test_the_axis_folds_long_gaps_and_keeps_strides():
    axis = AddressAxis.around(np.array([100, 102, 104, 10**9, 10**9 + 1]), 4096)
    assert axis.row_count == 7
    assert axis.rows(np.array([100, 104, 10**9 + 1])).tolist() == [0, 4, 6]
    assert (axis.addresses([0, 3, 5]) // 4096).tolist() == [100, 103, 10**9]


def test_scattered_pages_fold_at_the_widest_gaps_only():
    pages = np.r_[np.arange(5000) * 100, 10**10]
    axis = AddressAxis.around(pages, 32)
    assert len(axis.first_pages) == 1024
    assert axis.row_count < 500_000
    assert (axis.addresses(axis.rows(pages)) == pages * 32).all()


def waves(ghz, spacing_ns):
    """Blocks on two SMs whose clocks are far apart, timed by a timer that ticks every 32 ns."""
    time, sm = np.arange(40)[:, None] // 2 * spacing_ns, np.arange(40)[:, None] % 2
    clock = (time * ghz).astype(int) + sm * 10**9
    events = [[[access(1500, A)]]] * 40
    return dmat_launch(events, sm=sm, start_clock=clock, start_time=time // 32 * 32)


def test_the_timer_follows_the_measured_frequency_rather_than_the_nominal():
    launch = waves(ghz=1.5, spacing_ns=3200)
    assert sm_frequency(launch) == (pytest.approx(1.5), "measured")
    points = pd.concat(page_accesses(launch, page_bytes=4096).frames())
    assert sorted(set(points["timer"])) == [1000 + 3200 * wave for wave in range(20)]


def test_starts_too_close_to_measure_fall_back_to_the_nominal_frequency():
    assert sm_frequency(waves(ghz=1.5, spacing_ns=10)) == (2.0, "nominal")


def test_both_clocks_of_the_cpu_executor_count_steps():
    launch = dmat_launch([[[access(7, A)], [access(7, B)]]], start_time=[[0, 100]], **ON_CPU)
    assert points_of(page_accesses(launch, page_bytes=4096), "timer") == [(7, A, 32), (107, B, 32)]


@pytest.mark.parametrize("page_bytes", [0, 16, 3000, -4096, "4KB", 4096.0])
def test_a_bad_page_size_states_the_rule(page_bytes):
    with pytest.raises(lab.TraceError, match="power of two from 32"):
        page_accesses(dmat_launch([[[]]]), page_bytes=page_bytes)


def test_the_wrong_input_says_what_is_needed():
    launch = block_sched_launch([[0]], [[1]], [[0]])
    with pytest.raises(lab.TraceError, match="-p dmat"):
        page_accesses(launch)
    with pytest.raises(lab.TraceError, match=r"such as trace\[0\], not a Trace"):
        page_accesses(lab.Trace([launch]))
