"""The pages that are mapped ahead for the next block's records."""

import numpy as np

from neutrino_lab.engine.cuda import host_pages
from neutrino_lab.engine.interrupts import wait_until

SIZE = 2 * host_pages.PIECE_BYTES


def prepared():
    host_pages.expect(SIZE)
    assert wait_until(lambda: bool(host_pages._spare))
    return host_pages._spare[0]


def test_they_are_given_out_once():
    spare = prepared()
    first, second = host_pages.empty(SIZE), host_pages.empty(SIZE)
    assert (len(first), len(second)) == (SIZE, SIZE)
    assert np.shares_memory(first, spare)
    assert not np.shares_memory(first, second)


def test_records_of_another_size_leave_them():
    spare = prepared()
    for nbytes in (16, SIZE // 2, 2 * SIZE):
        assert len(other := host_pages.empty(nbytes)) == nbytes
        assert not np.shares_memory(other, spare)
    assert np.shares_memory(host_pages.empty(SIZE), spare)


def test_a_block_with_few_records_frees_them():
    prepared()
    host_pages.expect(16)
    assert not host_pages._spare
