"""Append-only zarr v3 arrays, written and read with fixed codecs.

The zarr library reads them, but is not used here. It takes a missing chunk for zeros, loads the
codecs that a file names, and writes from a thread that an interrupt does not stop.
"""

import json
import math
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import CRC32C, Blosc
from numpy.typing import NDArray

METADATA = "zarr.json"
#: The suffix of a file that is still being written.
PARTIAL = ".partial"

_CHECKSUM = CRC32C(location="end")
_LEVEL = 5
#: Where the header of a Blosc frame holds the size of its content, and its own.
_CONTENT_SIZE, _FRAME_SIZE = slice(4, 8), slice(12, 16)


@dataclass(frozen=True)
class ArraySpec:
    """A table that grows by rows. Bytes are shuffled by row, as columns are very regular."""

    name: str
    data_type: str
    columns: int
    chunk_rows: int
    compressor: str

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.data_type).newbyteorder("<")

    @property
    def row_bytes(self) -> int:
        return self.columns * self.dtype.itemsize

    def chunk_path(self, root: Path, number: int) -> Path:
        return root / self.name / f"c.{number}.0"

    def metadata(self, rows: int, attributes: dict[str, Any]) -> dict[str, Any]:
        blosc = {"cname": self.compressor, "clevel": _LEVEL, "shuffle": "shuffle"}
        blosc |= {"typesize": self.row_bytes, "blocksize": 0}
        chunk_shape = [self.chunk_rows, self.columns]
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [rows, self.columns],
            "data_type": self.data_type,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": 0,
            "codecs": [
                {"name": "bytes", "configuration": {"endian": "little"}},
                {"name": "blosc", "configuration": blosc},
                {"name": "crc32c"},
            ],
            "attributes": attributes,
        }


class ArrayWriter:
    """Rows become visible to readers at `commit`."""

    def __init__(self, root: Path, spec: ArraySpec) -> None:
        self.rows = self._committed = 0
        self._root, self._spec = root, spec
        self._chunk = np.zeros((spec.chunk_rows, spec.columns), spec.dtype)
        self._codec = Blosc(spec.compressor, _LEVEL, Blosc.SHUFFLE, typesize=spec.row_bytes)
        (root / spec.name).mkdir()
        self._write_metadata({})

    def append(self, rows: NDArray[Any]) -> None:
        while len(rows):
            filled = self.rows % len(self._chunk)
            part, rows = np.split(rows, [len(self._chunk) - filled])
            self._chunk[filled : filled + len(part)] = part
            self.rows += len(part)
            if self.rows % len(self._chunk) == 0:
                self._write_chunk()
                self._chunk[:] = 0

    def commit(self, **attributes: Any) -> None:
        if self.rows == self._committed:
            return
        if self.rows % len(self._chunk):
            self._write_chunk()
        self._write_metadata(attributes)
        self._committed = self.rows

    def _write_chunk(self) -> None:
        path = self._spec.chunk_path(self._root, (self.rows - 1) // len(self._chunk))
        write_whole(path, _CHECKSUM.encode(self._codec.encode(self._chunk)))

    def _write_metadata(self, attributes: dict[str, Any]) -> None:
        metadata = self._spec.metadata(self.rows, attributes)
        write_whole(self._root / self._spec.name / METADATA, json.dumps(metadata).encode())


class ArrayReader:
    """Reads the rows that were committed when it was made. Damage raises ValueError or OSError."""

    def __init__(self, root: Path, spec: ArraySpec) -> None:
        self._root, self._spec = root, spec
        metadata = read_json(root / spec.name / METADATA)
        self.rows: int = metadata["shape"][0]
        self.attributes: dict[str, Any] = metadata["attributes"]
        if metadata != spec.metadata(self.rows, self.attributes) or self.rows < 0:
            raise ValueError(f"{spec.name}/{METADATA} was changed")
        for number in range(math.ceil(self.rows / spec.chunk_rows)):
            if not (path := spec.chunk_path(root, number)).is_file():
                raise ValueError(f"chunk {path.relative_to(root)} is missing")
        # Small launches share a chunk, and are mostly read in order.
        self._chunk = lru_cache(maxsize=1)(self._read_chunk)

    def read(self, start: int, count: int) -> NDArray[Any]:
        if not 0 <= start <= start + count <= self.rows:
            raise ValueError(f"array '{self._spec.name}' is truncated")
        rows, done = np.empty((count, self._spec.columns), self._spec.dtype), 0
        while done < count:
            number, first = divmod(start + done, self._spec.chunk_rows)
            part = self._chunk(number)[first : first + count - done]
            rows[done : done + len(part)] = part
            done += len(part)
        return rows

    def _read_chunk(self, number: int) -> NDArray[Any]:
        path = self._spec.chunk_path(self._root, number)
        chunk = np.empty((self._spec.chunk_rows, self._spec.columns), self._spec.dtype)
        try:
            frame = bytes(_CHECKSUM.decode(path.read_bytes()))
            sizes = [int.from_bytes(frame[at], "little") for at in (_CONTENT_SIZE, _FRAME_SIZE)]
            if sizes == [chunk.nbytes, len(frame)]:
                Blosc().decode(frame, chunk)
                return chunk
        except (RuntimeError, ValueError):
            pass
        raise ValueError(f"chunk {path.relative_to(self._root)} fails its checksum")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise ValueError(f"{path.parent.name}/{path.name} is not JSON") from None


def write_whole(path: Path, content: bytes) -> None:
    """Leave the old content or the new, even if the process is killed."""
    partial = path.with_name(path.name + PARTIAL)
    partial.write_bytes(content)
    partial.replace(path)
