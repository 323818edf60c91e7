"""How a map's Dataset is cut into Dask's chunks."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from neutrino_lab.trace.records import MapRecords

#: A chunk holds at most this many values, padding included.
CHUNK_VALUES = 1 << 21
#: Without lanes, the cost of decoding a chunk follows its events. Selecting one warp pays it.
_CHUNK_EVENTS = 1 << 18


class Chunking(NamedTuple):
    """Dask arrays whose chunks are each a Run, and each a range of events.

    A task thus depends on its own run alone, which is all that a cluster sends to its worker.
    """

    runs: Any
    windows: Any


def chunking(records: MapRecords, shape: tuple[int, ...]) -> Chunking:
    """Whole blocks where they fit, and otherwise a range of one block's events."""
    blocks, warps, events, *lanes = shape
    room = max(1, min(CHUNK_VALUES // max(lanes, default=1), _CHUNK_EVENTS) // warps)
    runs = _Pieces(blocks, max(1, room // max(events, 1)), records.run)
    return Chunking(runs.array(), _Pieces(events, room, lambda window: window).array())


class _Pieces(Mapping[Any, Any]):
    """A layer of a graph, whose values are made when asked for: a sparse view has very many."""

    def __init__(self, count: int, size: int, make: Callable[[range], Any]) -> None:
        self._name = f"pieces-{uuid.uuid4().hex}"
        self._whole, self._size, self._make = range(count), size, make

    def __len__(self) -> int:
        return max(1, -(-len(self._whole) // self._size))

    def __iter__(self) -> Iterator[Any]:
        return ((self._name, number) for number in range(len(self)))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, tuple) and key[0] == self._name

    def __getitem__(self, key: Any) -> Any:
        if key not in self:
            raise KeyError(key)
        return self._make(self._whole[key[1] * self._size :][: self._size])

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def array(self) -> Any:
        before_last = len(self) - 1
        sizes = (self._size,) * before_last + (len(self._whole) - before_last * self._size,)
        graph = HighLevelGraph({self._name: MaterializedLayer(self)}, {self._name: set()})
        return dask.array.Array(graph, self._name, (sizes,), meta=np.empty(0, object))  # type: ignore[no-untyped-call]
