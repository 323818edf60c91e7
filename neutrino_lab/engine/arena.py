"""The memory that holds records until they are collected, shared by the launches in flight."""

import math
import threading
from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.engine.interrupts import wait_until
from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes.layout import (
    CELL_BYTES,
    MARGIN_CELLS,
    MAX_CELLS,
    PAGE_CELLS,
    BufferPlan,
    MapLayout,
)

_ALIGNMENT = 256
#: A launch of unknown size takes this much of the budget, and leaves the rest to later ones. What
#: earlier launches used is no guide, as the data decides it.
_SHARE = 7 / 8
#: Beyond this, a warp takes chunks as it needs them: most sites of a large kernel never run.
_LARGEST_SLAB_CELLS = 160
#: A stream's first chunks, and the part of its last one that may stay empty.
_SPARE_CELLS = 16 + 64 + 256
#: With this many warps, one counter could not hand out chunks as fast as they are wanted.
_CROWD, _SHARDS = 1 << 14, 32
#: With fewer pages in each shard, too much of a heap would be of no use.
_FEWEST_PAGES = 16
#: More than a record's flags and a chunk's header add to a form: a mask, and 64 bits for each lane.
_FLAGGED_CELLS = 24


class Memory(Protocol):
    """Memory that kernels can write."""

    address: int
    nbytes: int

    def claim(self, end: int) -> None:
        """Zero what lies before `end` and was never claimed."""

    def read(self, offset: int, nbytes: int) -> NDArray[np.uint8]: ...

    def clear(self, offset: int, nbytes: int) -> None: ...


class Demand:
    """What the maps of a launch need. `plan` has no heap, and `lean` has no spare cells either."""

    def __init__(self, layouts: Sequence[MapLayout], warps: int) -> None:
        self.grows = any(each.grows for each in layouts)
        tables = tuple(each.table.cells if each.table else 0 for each in layouts)
        is_crowded = (
            self.grows and warps >= _CROWD and max(map(_most_record_cells, layouts)) < MARGIN_CELLS
        )
        shards = _SHARDS if is_crowded else 1

        def with_slabs_of(most: int) -> BufferPlan:
            slabs = (min(m.slab_cells, most) if m.grows else m.slab_cells for m in layouts)
            return BufferPlan(warps, tuple(slabs), tables, 0, shards)

        self.plan, self.lean = with_slabs_of(_LARGEST_SLAB_CELLS), with_slabs_of(1)
        self.nbytes = self.plan.nbytes
        #: No data can make it use more. This is infinite where a map has no cap.
        self.most_bytes = self.nbytes + warps * CELL_BYTES * sum(map(_most_heap_cells, layouts))


class Region(NamedTuple):
    """It `is_short` if launches that would not end kept it from its whole share."""

    offset: int
    end: int
    plan: BufferPlan
    is_short: bool


class Arena:
    def __init__(self, memory: Memory, reclaim: Callable[[], object] = lambda: None) -> None:
        """`reclaim` gives back the regions of the launches that have finished."""
        self.memory, self._reclaim = memory, reclaim
        #: The start and end of each free stretch, in order.
        self._gaps = [(0, memory.nbytes)]
        self._regions: set[int] = set()
        self._overdue: set[int] = set()
        self._lock = threading.Lock()

    def take(self, demand: Demand) -> Region:
        """Wait for earlier launches to make room, but not for long: they may wait for this one."""
        most = int(min(self.memory.nbytes * _SHARE, demand.most_bytes))
        wanted = max(demand.nbytes, most * demand.grows)
        if self._largest_gap()[0] < wanted:
            self._wait_for(wanted)
        with self._lock:
            gap, offset, index = self._largest_gap()
            room = min(gap, (MAX_CELLS - 1) * CELL_BYTES)
            plan, nbytes = demand.plan, demand.nbytes
            if is_short := demand.grows and gap < most:
                most = int(gap * _SHARE)
            if demand.grows:
                share = min(most, room)
                plan = demand.lean if nbytes > share else plan
                plan = _with_heap(plan, share)
                nbytes = plan.nbytes
            if nbytes > room:
                raise InstrumentError(
                    f"Its {plan.warps:,} warps need at least {nbytes:,} bytes for their maps, and "
                    f"{room:,} are free. Raise --max-bytes."
                )
            end = offset + min(gap, -(-nbytes // _ALIGNMENT) * _ALIGNMENT)
            self._gaps[index] = end, offset + gap
            self._regions.add(offset)
        self.memory.claim(end)
        return Region(offset, end, plan, is_short)

    def give_back(self, neighbours: Iterable[Region]) -> None:
        """The regions must follow each other, and be all zero again."""
        regions = list(neighbours)
        start, end, offsets = regions[0].offset, regions[-1].end, {r.offset for r in regions}
        with self._lock:
            self._regions -= offsets
            self._overdue -= offsets
            gaps = [gap for gap in self._gaps if gap[0] < gap[1]]
            first = last = bisect(gaps, (start, end))
            if first and gaps[first - 1][1] == start:
                start = gaps[first := first - 1][0]
            if last < len(gaps) and gaps[last][0] == end:
                end, last = gaps[last][1], last + 1
            self._gaps = [*gaps[:first], (start, end), *gaps[last:]]

    def _wait_for(self, nbytes: int) -> None:
        def is_ready() -> bool:
            self._reclaim()
            with self._lock:
                return self._largest_gap()[0] >= nbytes or self._overdue >= self._regions

        if not wait_until(is_ready):
            with self._lock:
                self._overdue = set(self._regions)

    def _largest_gap(self) -> tuple[int, int, int]:
        """Its size, start and index."""
        if len(gaps := self._gaps) == 1:
            start, end = gaps[0]
            return end - start, start, 0
        return max([(end - start, start, index) for index, (start, end) in enumerate(gaps)])


def _with_heap(plan: BufferPlan, nbytes: int) -> BufferPlan:
    """Its heap takes what is left of these bytes."""
    if nbytes - plan.nbytes < plan.shards * _FEWEST_PAGES * PAGE_CELLS * CELL_BYTES:
        plan = replace(plan, shards=1)
    return replace(plan, heap_cells=max(0, nbytes - plan.nbytes) // CELL_BYTES)


def _most_record_cells(layout: MapLayout) -> int:
    """Of one record, and the note that may come with it."""
    return 2 * (max((form.cells for form in layout.forms), default=0) + _FLAGGED_CELLS)


def _most_heap_cells(layout: MapLayout) -> float:
    """Of one warp, if each lane saves apart from the others, and its chunks are half empty."""
    if not layout.grows:
        return 0
    if layout.schema.cap is None:
        return math.inf
    save = _most_record_cells(layout) * len(layout.schema.fields)
    return layout.warp_size * (2 * layout.schema.cap * save + _SPARE_CELLS)
