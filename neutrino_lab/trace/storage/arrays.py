"""Append-only zarr v3 arrays with fixed codecs.

The zarr library reads them, but is not used here. It takes a missing chunk for zeros, loads the
codecs that a file names, and writes from a thread that an interrupt does not stop.

A chunk is written once. Until it is full, its committed rows are appended as they are to a *tail*.
"""

import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numcodecs import CRC32C, Blosc, blosc
from numpy.typing import NDArray

from neutrino_lab.probes.layout import CELL_WORDS
from neutrino_lab.trace.streams import Heads

METADATA = "zarr.json"
#: The suffix of a file that is still being written.
PARTIAL = ".partial"

_CHECKSUM = CRC32C(location="end")
_LEVEL = 5
#: Where the header of a Blosc frame holds the size of its content, and its own.
_CONTENT_SIZE, _FRAME_SIZE = slice(4, 8), slice(12, 16)

# numcodecs would make a multiprocessing lock at its first use. That settles the program's start
# method, so that its own set_start_method fails, and leaks a semaphore from a spawned process.
if not getattr(blosc, "_MUTEX_IS_INIT", True):
    blosc._MUTEX, blosc._MUTEX_IS_INIT = threading.Lock(), True


@dataclass(frozen=True)
class ArraySpec:
    """A table that grows by rows. Bytes are shuffled by row, as columns are very regular."""

    name: str
    data_type: str
    columns: int
    chunk_rows: int
    compressor: str

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.data_type).newbyteorder("<")

    @cached_property
    def row_bytes(self) -> int:
        return self.columns * self.dtype.itemsize

    def chunk_name(self, number: int) -> str:
        return f"{self.name}/c.{number}.0"

    def tail_name(self, number: int) -> str:
        return f"{self.name}/tail.{number}"

    def compress(self, chunk: NDArray[Any]) -> bytes:
        codec = Blosc(self.compressor, _LEVEL, Blosc.SHUFFLE, typesize=self.row_bytes)
        return bytes(_CHECKSUM.encode(codec.encode(chunk)))

    def decompress(self, content: bytes) -> NDArray[Any] | None:
        """None if the chunk is damaged."""
        chunk = np.empty((self.chunk_rows, self.columns), self.dtype)
        with suppress(RuntimeError, ValueError):
            frame = bytes(_CHECKSUM.decode(content))
            sizes = [int.from_bytes(frame[at], "little") for at in (_CONTENT_SIZE, _FRAME_SIZE)]
            if sizes == [chunk.nbytes, len(frame)]:
                Blosc().decode(frame, chunk)
                return chunk
        return None

    def metadata(self, rows: int, is_whole: bool) -> dict[str, Any]:
        codec = {"cname": self.compressor, "clevel": _LEVEL, "shuffle": "shuffle"}
        codec |= {"typesize": self.row_bytes, "blocksize": 0}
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
                {"name": "blosc", "configuration": codec},
                {"name": "crc32c"},
            ],
            "attributes": {"whole": is_whole},
        }


#: The streams or the table of every map, end to end.
CELLS = ArraySpec("cells", "uint32", CELL_WORDS, 1 << 16, "lz4")
#: The `Heads` of each warp of every map.
WARPS = ArraySpec("warps", "int64", len(Heads._fields), 1 << 14, "lz4")
#: Lines of JSON. Committing this array commits the launches that it lists.
INDEX = ArraySpec("index", "uint8", 1, 1 << 18, "zstd")
ARRAYS = (CELLS, WARPS, INDEX)
