"""Device memory for records, and the way from there to the host."""

import contextlib
from concurrent.futures import Future

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.engine.cuda import host_pages
from neutrino_lab.engine.cuda.driver import Driver, DriverError
from neutrino_lab.engine.cuda.host_pages import PIECE_BYTES
from neutrino_lab.errors import InstrumentError

_DEFAULT_BYTES = 2 << 30
_DEFAULT_SHARE = 8
_ALL_CONTEXTS = 1


class DeviceMemory:
    """It is made and freed in the current context. Only what is claimed gets zeroed."""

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
        self._context, self._stream = driver.handle("cuCtxGetCurrent"), driver.new_stream()
        self._zeroed = self._largest_read = 0

    def claim(self, end: int) -> None:
        if end > self._zeroed:
            end = min(self.nbytes, max(end, 2 * self._zeroed, PIECE_BYTES))
            with self._driver.using(self._context):
                self.clear(self._zeroed, end - self._zeroed)
            self._zeroed = end

    def read(self, offset: int, nbytes: int) -> NDArray[np.uint8]:
        """Fresh pages cost more than the transfer, so several threads fill them from staging."""
        data, self._largest_read = host_pages.empty(nbytes), max(self._largest_read, nbytes)
        if nbytes <= PIECE_BYTES:
            self._copy(data, offset)
            return data
        staging, threads = host_pages.staging()
        with contextlib.suppress(DriverError):
            # It stays pinned for as long as the context lives. Unpinned, it is only slower.
            self._driver.cuMemHostRegister(staging.ctypes.data, staging.nbytes, _ALL_CONTEXTS)
        copies: list[Future[None]] = []
        for number, start in enumerate(range(0, nbytes, PIECE_BYTES)):
            if number >= len(staging):
                copies[number - len(staging)].result()
            piece = data[start : start + PIECE_BYTES]
            staged = staging[number % len(staging), : len(piece)]
            self._copy(staged, offset + start)
            try:
                copies.append(threads.submit(np.copyto, piece, staged))
            except RuntimeError:
                # An executor takes no more work once the main thread has ended.
                self._copy(data[start:], offset + start)
                break
        for copy in copies:
            copy.result()
        return data

    def clear(self, offset: int, nbytes: int) -> None:
        self._driver.cuMemsetD8Async(self.address + offset, 0, nbytes, self._stream)
        self._driver.cuStreamSynchronize(self._stream)

    def free(self) -> None:
        """Waits for every running kernel."""
        self._driver.cuStreamDestroy(self._stream)
        self._driver.cuMemFree(self.address)
        host_pages.expect(self._largest_read)

    def _copy(self, to: NDArray[np.uint8], offset: int) -> None:
        self._driver.cuMemcpyDtoHAsync(to.ctypes.data, self.address + offset, len(to), self._stream)
        self._driver.cuStreamSynchronize(self._stream)
