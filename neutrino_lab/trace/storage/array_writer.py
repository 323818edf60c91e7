"""Appending rows to an array in a local folder."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.trace.storage.arrays import METADATA, PARTIAL, ArraySpec
from neutrino_lab.trace.threads import in_parallel


class ArrayWriter:
    """Rows become visible to readers at `commit`."""

    def __init__(self, root: Path, spec: ArraySpec) -> None:
        self.rows = self._committed = 0
        self._root, self._spec = root, spec
        self._chunk = np.empty((spec.chunk_rows, spec.columns), spec.dtype)
        self._tail: Path | None = None
        (root / spec.name).mkdir()
        self._write_metadata(0, False)

    def append(self, pieces: Iterable[NDArray[Any]]) -> tuple[int, int, list[int]]:
        """Gives the first row, the count, and the CRC-32 of these rows within each chunk."""
        start, size = self.rows, self._spec.chunk_rows
        checksums: list[int] = []
        for piece in pieces:
            rows = np.ascontiguousarray(piece, self._spec.dtype)
            # The rows that fill up the open chunk, whole chunks, and those that open the next.
            head = min(len(rows), -self.rows % size)
            last = len(rows) - (len(rows) - head) % size
            if head:
                so_far = checksums.pop() if checksums else 0
                checksums.append(self._fill(rows[:head], so_far))
            if last > head:
                checksums += self._write_chunks(rows[head:last])
            if last < len(rows):
                checksums.append(self._fill(rows[last:], 0))
        return start, self.rows - start, checksums

    def commit(self) -> None:
        number, filled = divmod(self.rows, self._spec.chunk_rows)
        in_chunks = self.rows - filled
        if self._committed < in_chunks:
            self._write_metadata(in_chunks, False)
        if len(fresh := self._chunk[max(0, self._committed - in_chunks) : filled]):
            self._tail = self._tail or self._root / self._spec.tail_name(number)
            append_to(self._tail, fresh.data)
        self._committed = self.rows

    def close(self) -> None:
        if filled := self.rows % self._spec.chunk_rows:
            self._chunk[filled:] = 0
            self._write_open_chunk()
        self._write_metadata(self.rows, True)

    def _fill(self, rows: NDArray[Any], checksum: int) -> int:
        filled = self.rows % len(self._chunk)
        self._chunk[filled : filled + len(rows)] = rows
        self.rows += len(rows)
        if filled + len(rows) == len(self._chunk):
            self._write_open_chunk()
        return zlib.crc32(rows.data, checksum)

    def _write_chunks(self, rows: NDArray[Any]) -> list[int]:
        chunks, first = rows.reshape(-1, *self._chunk.shape), self.rows // len(self._chunk)

        def write(index: int) -> int:
            self._write_chunk(first + index, chunks[index])
            return zlib.crc32(chunks[index].data)

        self.rows += len(rows)
        return in_parallel(write, range(len(chunks)))

    def _write_chunk(self, number: int, chunk: NDArray[Any]) -> None:
        write_whole(self._root / self._spec.chunk_name(number), self._spec.compress(chunk))

    def _write_open_chunk(self) -> None:
        self._write_chunk((self.rows - 1) // len(self._chunk), self._chunk)
        if self._tail:
            self._tail.unlink()
            self._tail = None

    def _write_metadata(self, rows: int, is_whole: bool) -> None:
        metadata = json.dumps(self._spec.metadata(rows, is_whole))
        write_whole(self._root / self._spec.name / METADATA, metadata.encode())


def append_to(path: Path, content: memoryview) -> None:
    with path.open("ab") as file:
        file.write(content)


def write_whole(path: Path, content: bytes) -> None:
    """Leave the old content or the new, even if the process is killed."""
    partial = path.with_name(path.name + PARTIAL)
    partial.write_bytes(content)
    partial.replace(path)
