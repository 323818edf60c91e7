"""Host memory for records. Its first use costs more than the transfer that fills it."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from numpy.typing import NDArray

PIECE_BYTES = 2 << 20
_MOST_THREADS, _MOST_SPARE_BYTES, _PAGE_BYTES = 12, 64 << 20, 4096
#: A spare array is taken if this share of it is wanted.
_LEAST_USE = 7 / 8
_spare: list[NDArray[np.uint8]] = []


def empty(nbytes: int) -> NDArray[np.uint8]:
    with contextlib.suppress(IndexError):
        spare = _spare.pop()
        if _LEAST_USE * len(spare) <= nbytes <= len(spare):
            return spare[:nbytes]
        _spare[:] = [spare]
    return np.empty(nbytes, np.uint8)


def expect(nbytes: int) -> None:
    """A cell is often run again, so map the pages for its records while the user reads."""

    def prepare() -> None:
        pages = np.empty(nbytes + nbytes // 32, np.uint8)
        pages[::_PAGE_BYTES] = 0
        _spare[:] = [pages]

    _spare.clear()
    if PIECE_BYTES < nbytes <= _MOST_SPARE_BYTES:
        # An executor takes no more work once the main thread has ended.
        with contextlib.suppress(RuntimeError):
            staging()[1].submit(prepare)


@cache
def staging() -> tuple[NDArray[np.uint8], ThreadPoolExecutor]:
    """A piece of memory for each of the threads that copy from it."""
    count = max(2, min(_MOST_THREADS, len(os.sched_getaffinity(0))))
    return np.empty((count, PIECE_BYTES), np.uint8), ThreadPoolExecutor(count, "neutrino-copy")
