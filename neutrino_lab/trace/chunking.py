"""How a map's Dataset is cut into Dask's chunks."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol
from weakref import WeakValueDictionary

import dask.array
import numpy as np
from dask.array.core import getter
from dask.blockwise import blockwise
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.layers import ArraySliceDep
from numpy.typing import NDArray

from neutrino_lab.trace.records import MapRecords
from neutrino_lab.trace.run import Run

#: A chunk holds at most this many values, padding included.
CHUNK_VALUES = 1 << 21
#: Without lanes, the cost of decoding a chunk follows its events.
_CHUNK_EVENTS = 1 << 18


class Box(Protocol):
    """An array over grid, warp, event and perhaps lane."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def read(self, run: Run, warps: int, events: range) -> NDArray[Any]: ...


class Chunker:
    """Makes Dask arrays in which a task depends on its own run alone.

    That is all that a cluster sends to its worker.
    """

    def __init__(self, records: MapRecords) -> None:
        self._records = records
        # Fields that go to a cluster together share their runs, so the cells are pickled once.
        self._runs: WeakValueDictionary[range, Run] = WeakValueDictionary()

    def array(self, box: Box, label: str) -> Any:
        """In chunks of whole blocks where they fit, and otherwise of some of a block's events."""
        blocks, warps, events, *lanes = box.shape
        room = max(1, min(CHUNK_VALUES // max(lanes, default=1), _CHUNK_EVENTS) // warps)
        size, name = max(1, room // max(events, 1)), f"{label}-{uuid.uuid4().hex}"
        parts = _Pieces(blocks, size, lambda positions: _Part(box, self._run(positions)))
        chunks = _sizes(blocks, size), (warps,), _sizes(events, room), *((each,) for each in lanes)
        axes = "gwel"[: len(chunks)]
        # Dask merges a selection into the slices of its `getter`, so no more than that is decoded.
        tasks = blockwise(  # type: ignore[no-untyped-call]
            *(getter, name, axes, parts.name, "g", ArraySliceDep(chunks), axes),
            numblocks={parts.name: (len(parts),)},
        )
        graph = HighLevelGraph(
            {parts.name: MaterializedLayer(parts), name: tasks},
            {parts.name: set(), name: {parts.name}},
        )
        meta = np.empty((0,) * len(axes), box.dtype)
        return dask.array.Array(graph, name, chunks, meta=meta)  # type: ignore[no-untyped-call]

    def _run(self, positions: range) -> Run:
        return self._runs.get(positions) or self._runs.setdefault(
            positions, self._records.run(positions)
        )


@dataclass(frozen=True)
class _Part:
    """The blocks of a run, indexed as in the whole box."""

    box: Box
    run: Run

    def __getitem__(self, key: tuple[Any, ...]) -> NDArray[Any]:
        within = list(key)
        grid, warp, event, *_ = (axis for axis, index in enumerate(key) if index is not None)
        positions, within[grid] = _covering(key[grid])
        events, within[event] = _covering(key[event])
        warps, count = None, self.box.shape[1]
        if len(positions) == 1 and len((narrow := _covering(key[warp]))[0]) < count:
            (warps, within[warp]), count = narrow, len(narrow[0])
        run = self.run.within(positions, warps)
        values: NDArray[Any] = self.box.read(run, count, events)[tuple(within)]
        return values


def _covering(index: Any) -> tuple[range, Any]:
    """The range that an index reaches, and the index within that range."""
    if isinstance(index, slice):
        return range(index.start, max(index.start, index.stop)), slice(None, None, index.step)
    first = int(np.min(index))
    return range(first, int(np.max(index)) + 1), np.subtract(index, first)


def _sizes(count: int, size: int) -> tuple[int, ...]:
    before_last = max(0, count - 1) // size
    return (size,) * before_last + (count - before_last * size,)


class _Pieces(Mapping[Any, Any]):
    """A layer of a graph, whose values are made when asked for: a sparse view has very many."""

    def __init__(self, count: int, size: int, make: Callable[[range], Any]) -> None:
        self.name = f"pieces-{uuid.uuid4().hex}"
        self._whole, self._size, self._make = range(count), size, make

    def __len__(self) -> int:
        return max(1, -(-len(self._whole) // self._size))

    def __iter__(self) -> Iterator[Any]:
        return ((self.name, number) for number in range(len(self)))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, tuple) and key[0] == self.name

    def __getitem__(self, key: Any) -> Any:
        if key not in self:
            raise KeyError(key)
        return self._make(self._whole[key[1] * self._size :][: self._size])

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
