"""How a map's Dataset is cut into Dask's chunks."""

import threading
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

from neutrino_lab.trace import long_warp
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
        self._runs: WeakValueDictionary[range, _Blocks] = WeakValueDictionary()

    def array(self, box: Box, label: str) -> Any:
        """In chunks of whole blocks if they fit, else of whole warps, else of a warp's events."""
        blocks, warps, events, *lanes = box.shape
        room = max(1, min(CHUNK_VALUES // max(lanes, default=1), _CHUNK_EVENTS))
        whole_warps = max(1, room // max(events, 1))
        size, name = max(1, whole_warps // warps), f"{label}-{uuid.uuid4().hex}"
        parts = _Pieces(blocks, size, lambda positions: _Part(box, self._run(positions)))
        chunks = tuple(map(_sizes, box.shape, (size, whole_warps, room, *lanes)))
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

    def _run(self, positions: range) -> "_Blocks":
        return self._runs.get(positions) or self._runs.setdefault(
            positions, _Blocks(self._records.run(positions))
        )


class _Blocks:
    """A run, with the bookmarks that the chunks of its long warps share."""

    def __init__(self, run: Run) -> None:
        self._run, self._lock = run, threading.Lock()
        self._long: dict[tuple[range, range | None], long_warp.LongWarp] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Blocks, (self._run,)

    def holding(self, positions: range, warps: range | None, events: range) -> Run:
        run = self._run.within(positions, warps)
        is_late = long_warp.BOOKMARK_EVENTS <= events.start < run.event_count
        if not (is_late and events and len(run.source.heads().stamp) == 1):
            return run
        with self._lock:
            if (positions, warps) not in self._long:
                self._long[positions, warps] = long_warp.LongWarp(run)
        return self._long[positions, warps].around(events)


@dataclass(frozen=True)
class _Part:
    """The blocks of a run, indexed as in the whole box."""

    box: Box
    blocks: _Blocks

    def __getitem__(self, key: tuple[Any, ...]) -> NDArray[Any]:
        within = list(key)
        grid, warp, event, *_ = (axis for axis, index in enumerate(key) if index is not None)
        positions, within[grid] = _covering(key[grid])
        events, within[event] = _covering(key[event])
        warps, count = None, self.box.shape[1]
        if len(positions) == 1 and len((narrow := _covering(key[warp]))[0]) < count:
            (warps, within[warp]), count = narrow, len(narrow[0])
        run = self.blocks.holding(positions, warps, events)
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
