"""Appending rows to an array in a local folder."""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.trace.storage.arrays import METADATA, PARTIAL, ArraySpec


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
            while len(rows):
                filled = self.rows % size
                part, rows = rows[: size - filled], rows[size - filled :]
                so_far = checksums.pop() if filled and checksums else 0
                checksums.append(zlib.crc32(part.data, so_far))
                self.rows += len(part)
                if len(part) < size:
                    self._chunk[filled : filled + len(part)] = part
                if self.rows % size == 0:
                    self._write_chunk(part if len(part) == size else self._chunk)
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
            self._write_chunk(self._chunk)
        self._write_metadata(self.rows, True)

    def _write_chunk(self, chunk: NDArray[Any]) -> None:
        name = self._spec.chunk_name((self.rows - 1) // len(chunk))
        write_whole(self._root / name, self._spec.compress(chunk))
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
