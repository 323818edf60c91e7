"""Device memory for records, and the way from there to the host."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.engine.cuda.driver import Driver, DriverError
from neutrino_lab.errors import InstrumentError

_DEFAULT_BYTES = 2 << 30
_DEFAULT_SHARE = 8
_PIECE_BYTES = 4 << 20
_PAGE_BYTES = 4096


class DeviceMemory:
    """All methods need the context to be current."""

    def __init__(self, driver: Driver, max_bytes: int | None) -> None:
        self._driver = driver
        free, _ = driver.cuMemGetInfo()
        self.nbytes = max_bytes or min(_DEFAULT_BYTES, free // _DEFAULT_SHARE)
        try:
            self.address = driver.handle("cuMemAlloc", self.nbytes)
        except DriverError as error:
            raise InstrumentError(
                f"The GPU has no memory for the maps: {self.nbytes:,} bytes were wanted, and "
                f"{free:,} are free ({error.status}). Free some, or lower --max-bytes."
            ) from None
        self._stream = driver.new_stream()
        self.clear(0, self.nbytes)

    def read(self, offset: int, nbytes: int) -> NDArray[np.uint8]:
        """Fresh pages cost more than the copy, so other threads fault them in ahead of it."""
        data = np.empty(nbytes, np.uint8)
        pieces = [data[start : start + _PIECE_BYTES] for start in range(0, nbytes, _PIECE_BYTES)]
        for piece in _threads().map(_touched, pieces) if len(pieces) > 1 else pieces:
            source = self.address + offset + piece.ctypes.data - data.ctypes.data
            self._driver.cuMemcpyDtoHAsync(piece.ctypes.data, source, len(piece), self._stream)
        self._driver.cuStreamSynchronize(self._stream)
        return data

    def clear(self, offset: int, nbytes: int) -> None:
        self._driver.cuMemsetD8Async(self.address + offset, 0, nbytes, self._stream)
        self._driver.cuStreamSynchronize(self._stream)

    def free(self) -> None:
        """Waits for every running kernel."""
        self._driver.cuStreamDestroy(self._stream)
        self._driver.cuMemFree(self.address)


def _touched(piece: NDArray[np.uint8]) -> NDArray[np.uint8]:
    piece[::_PAGE_BYTES] = 0
    return piece


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(8, len(os.sched_getaffinity(0))), "neutrino-pages")
