"""TMA and bulk copies in the data of a DMAT."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

import neutrino_lab as lab
from neutrino_lab.analysis import accesses
from neutrino_lab.viz.dmat_view import DmatView
from tests.analysis.test_accesses import cells_of
from tests.trace.synthetic import DMAT_WITH_SHAPES, MATRICES, copy, encode, launch_of

A = MATRICES[0]


def launch_with(*events):
    return launch_of(encode(DMAT_WITH_SHAPES, [[events]]))


def by_page(launch, page_bytes):
    cells = cells_of(accesses(launch), page_bytes=page_bytes)
    return {(time, page): lanes for time, page, lanes in cells}


@settings(max_examples=40, deadline=None)
@given(
    offset=st.integers(0, 5000),
    row_bytes=st.integers(1, 2000),
    rows=st.integers(1, 256),
    pitch=st.integers(0, 20_000),
    page_bytes=st.sampled_from([32, 4096, 1 << 21]),
)
def test_each_16_bytes_of_a_copy_count_for_their_page(offset, row_bytes, rows, pitch, page_bytes):
    launch = launch_with(copy(3, A, 4), copy(7, A + offset, rows * row_bytes, rows, pitch))
    pieces = (A + offset + r * pitch + at for r in range(rows) for at in range(0, row_bytes, 16))
    expected = Counter((7, piece // page_bytes * page_bytes) for piece in pieces)
    assert by_page(launch, page_bytes) == {(3, A): 1, **expected}


def test_a_tile_weighs_the_same_however_it_is_loaded():
    by_lanes = launch_with(*(copy(0, A + 8192 * row, 16, mask=0xFF) for row in range(64)))
    assert by_page(by_lanes, 4096) == by_page(launch_with(copy(0, A, 8192, 64, 8192)), 4096)


def test_each_active_lane_makes_a_bulk_copy_of_its_own():
    launch = launch_with(copy(0, A, 6144, mask=0b101))
    assert by_page(launch, 4096) == {
        (0, A + 4096 * p): n for p, n in {0: 256, 1: 128, 3: 256, 4: 128}.items()
    }


def test_copies_of_unknown_shape_are_counted_and_not_drawn():
    launch = launch_with(copy(0, A, 1 << 17), copy(5, 0, 4096, 0, mask=0b11), copy(9, 0, 16, 0))
    found = accesses(launch, cache_bytes=0)
    view = DmatView(found, "cycles")
    assert view.chart(view.whole()).image.values.sum() == 8192
    assert (found.unknown_copies, found.axis().size) == (3, 1 << 17)
    assert view.selection()["nbytes"].tolist() == [1 << 17]
    assert view.caption == (
        "8,192 lane accesses. A copy counts as one for each 16 B. "
        "Not drawn: 3 copies of unknown shape"
    )
    assert "1 copy of unknown" in repr(lab.explore(lab.Trace([launch_with(copy(0, A, 64, 0))])))
