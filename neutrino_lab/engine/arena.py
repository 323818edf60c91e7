"""The memory that holds records until they are collected, shared by the launches in flight."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.engine.interrupts import wait_until
from neutrino_lab.errors import InstrumentError
from neutrino_lab.probes.layout import CELL_BYTES, MAX_CELLS, BufferPlan, MapLayout

_ALIGNMENT = 256
#: A launch of unknown size takes this much of the free room, and leaves the rest to later ones.
_SHARE = 7 / 8
#: Beyond this, a warp takes chunks as it needs them: most sites of a large kernel never run.
_LARGEST_SLAB_CELLS = 160


class Memory(Protocol):
    """Zeroed memory that kernels can write."""

    address: int
    nbytes: int

    def read(self, offset: int, nbytes: int) -> NDArray[np.uint8]: ...

    def clear(self, offset: int, nbytes: int) -> None: ...


@dataclass(frozen=True)
class Region:
    offset: int
    plan: BufferPlan

    @property
    def end(self) -> int:
        return self.offset + -(-self.plan.nbytes // _ALIGNMENT) * _ALIGNMENT


class Arena:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._regions: list[Region] = []
        self._overdue: set[Region] = set()
        self._changed = threading.Condition()

    def take(self, layouts: Sequence[MapLayout], warps: int) -> Region:
        """Wait for earlier launches to make room, but not for long: they may wait for this one."""
        slabs = (
            min(each.slab_cells, _LARGEST_SLAB_CELLS) if each.grows else each.slab_cells
            for each in layouts
        )
        tables = tuple(each.table.cells if each.table else 0 for each in layouts)
        plan, grows = (
            BufferPlan(warps, tuple(slabs), tables, 0),
            any(each.grows for each in layouts),
        )
        wanted = max(plan.nbytes, self.memory.nbytes * _SHARE if grows else 0)

        def is_ready() -> bool:
            return self._largest_gap()[1] >= wanted or self._overdue.issuperset(self._regions)

        with self._changed:
            if not wait_until(is_ready, self._changed.wait):
                self._overdue = set(self._regions)
            offset, room = self._largest_gap()
            room = min(room, (MAX_CELLS - 1) * CELL_BYTES)
            if plan.nbytes > room * _SHARE:
                headers = (1 if each.grows else each.slab_cells for each in layouts)
                plan = replace(plan, slab_cells=tuple(headers))
            if plan.nbytes > room:
                raise InstrumentError(
                    f"Its {warps:,} warps need at least {plan.nbytes:,} bytes for their maps, and "
                    f"{room:,} are free. Raise --max-bytes."
                )
            heap_cells = max(0, int(room * _SHARE) - plan.nbytes) // CELL_BYTES if grows else 0
            region = Region(offset, replace(plan, heap_cells=heap_cells))
            self._regions.append(region)
            return region

    def give_back(self, region: Region) -> None:
        """The region must be all zero again."""
        with self._changed:
            self._regions.remove(region)
            self._overdue.discard(region)
            self._changed.notify_all()

    def _largest_gap(self) -> tuple[int, int]:
        regions = sorted(self._regions, key=lambda region: region.offset)
        starts = [0, *(region.end for region in regions)]
        ends = [*(region.offset for region in regions), self.memory.nbytes]
        gaps = ((start, end - start) for start, end in zip(starts, ends, strict=True))
        return max(gaps, key=lambda gap: gap[1])
