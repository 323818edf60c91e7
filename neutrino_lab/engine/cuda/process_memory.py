"""Follow pointers through the driver's private objects, without the risk of a crash."""

import os
from collections.abc import Callable, Iterator

import numpy as np

#: The offset of the pointer to follow in each object on the way.
Path = tuple[int, ...]
SizeReader = Callable[[bytes], int | None]

_OBJECT_BYTES = 1024
_HEADER_BYTES = 64
_LARGEST_IMAGE_BYTES = 1 << 31
_PIECE_BYTES = 1 << 18


class ProcessMemory:
    def __init__(self) -> None:
        self._file = os.open("/proc/self/mem", os.O_RDONLY)

    def close(self) -> None:
        os.close(self._file)

    def read(self, address: int, nbytes: int) -> bytes:
        """As many of the bytes as are mapped."""
        try:
            return os.pread(self._file, nbytes, address)
        except (OSError, OverflowError):
            return b""

    def follow(self, address: int, path: Path) -> int:
        for offset in path:
            address = int.from_bytes(self.read(address + offset, 8), "little")
        return address

    def image(self, address: int, size_from_header: SizeReader) -> bytes | None:
        size = size_from_header(self.read(address, _HEADER_BYTES))
        data = self.read(address, size) if size and size < _LARGEST_IMAGE_BYTES else None
        return data if data and len(data) == size else None

    def holds(self, address: int, data: bytes, nbytes: int) -> bool:
        """Whether the first `nbytes` of `data` lie there. Pieces need no fresh pages."""
        for at in range(0, nbytes, _PIECE_BYTES):
            size = min(_PIECE_BYTES, nbytes - at)
            piece = self.read(address + at, size)
            if len(piece) < size or not data.startswith(piece, at):
                return False
        return True

    def search(self, address: int, size_from_header: SizeReader) -> Iterator[tuple[Path, bytes]]:
        """The images that lie two pointers from an object."""
        for first, middle in self._pointers(address):
            for second, target in self._pointers(middle):
                if data := self.image(target, size_from_header):
                    yield (first, second), data

    def _pointers(self, address: int) -> Iterator[tuple[int, int]]:
        data = self.read(address, _OBJECT_BYTES)
        values = np.frombuffer(data, np.uint64, len(data) // 8).tolist()
        return ((8 * at, value) for at, value in enumerate(values) if 1 << 16 <= value < 1 << 56)
