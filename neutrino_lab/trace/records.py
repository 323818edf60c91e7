"""The records of one map in one launch."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.probes.layout import CELL_BYTES, BufferPlan, MapLayout
from neutrino_lab.probes.schema import MapSchema
from neutrino_lab.trace.batch import Batch, Warps
from neutrino_lab.trace.cell_tables import tabulate
from neutrino_lab.trace.compaction import compact
from neutrino_lab.trace.run import ALL_EVENTS, Run
from neutrino_lab.trace.streams import Cells, Counts, Streams, StreamSource
from neutrino_lab.trace.warp_starts import origins_of, warps_of

#: A batch holds at most this many events, unless a single block has more.
BATCH_EVENTS = 1 << 16
#: Only this many maps keep their outlines, so reading through a long trace takes bounded memory.
_KEPT_OUTLINES = 16

_outlined: deque[weakref.ref[MapRecords]] = deque()


class _Outline:
    """What it takes to cut a map into runs: values for each warp, and none for each event."""

    def __init__(self, source: StreamSource, schema: MapSchema, blocks: int) -> None:
        self._heads, self._schema, self._blocks = source.heads(), schema, blocks
        self.origins = origins_of(self._heads)

    @cached_property
    def warps(self) -> Warps:
        return warps_of(self._heads, self._schema, self._blocks, self.origins)

    @cached_property
    def cells_before(self) -> Counts:
        return self._before_each_block(self._heads.cell_count)

    @cached_property
    def events_before(self) -> Counts:
        return self._before_each_block(self._heads.event_count)

    def _before_each_block(self, counts: Counts) -> Counts:
        return np.concatenate([[0], np.einsum("bw->b", counts.reshape(self._blocks, -1)).cumsum()])


class MapRecords:
    """`load` is called once, when the records are first read."""

    def __init__(
        self,
        layout: MapLayout,
        shape: tuple[int, int],
        load: Callable[[], StreamSource],
        dropped: int | None = None,
        held_bytes: int = 0,
    ) -> None:
        """`shape` is blocks and warps per block. Pass `dropped` if it is known without loading.

        `held_bytes` is the memory that `load` holds until it is called.
        """
        self.layout = layout
        self.shape = shape
        self._content: StreamSource | Callable[[], StreamSource] = load
        self._dropped, self._held_bytes = dropped, held_bytes
        self._kept_outline: _Outline | None = None
        self._lock = threading.Lock()

    @classmethod
    def from_buffer(
        cls,
        layout: MapLayout,
        blocks: int,
        plan: BufferPlan,
        map_index: int,
        cells: Cells,
        dropped: Counts | None,
    ) -> MapRecords:
        """Wrap what a kernel wrote, with its tally of dropped records where there were any."""
        known = 0 if dropped is None else int(dropped.sum())
        # Divergent lanes cannot share a count, so compacting applies a warp's cap once more.
        recount = layout.may_exceed_cap and layout.schema.level == "warp"
        load = partial(compact, layout, plan, map_index, cells, dropped)
        share = cells.nbytes // max(1, sum(map(bool, plan.slab_cells)))
        return cls(layout, (blocks, plan.warps // blocks), load, None if recount else known, share)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.layout, self.shape, self.streams.load)

    @property
    def schema(self) -> MapSchema:
        return self.layout.schema

    @property
    def source(self) -> StreamSource:
        with self._lock:
            if callable(self._content):
                self._content = self._content()
            return self._content

    @source.setter
    def source(self, same_records: StreamSource) -> None:
        self._content = same_records

    @property
    def streams(self) -> Streams:
        """All records at once. Those of a saved trace are read each time."""
        return self.source.load()

    @property
    def host_bytes(self) -> int:
        """The memory that the records hold now. Saved ones hold none."""
        return self._held_bytes if callable(self._content) else self._content.nbytes

    @property
    def dropped(self) -> int:
        """The records that did not fit: of threads or of warps, as the map's level says."""
        if self._dropped is None:
            self._dropped = int(self.source.heads().dropped.sum())
        return self._dropped

    @property
    def warps(self) -> Warps:
        return self._outline.warps

    def block_runs(self, max_events: int = BATCH_EVENTS) -> Iterator[range]:
        """Split the recorded blocks into runs, each of which `decode` reads on its own."""
        totals, start = self._outline.events_before, 0
        while start < self.shape[0]:
            stop = int(np.searchsorted(totals, totals[start] + max_events, "right")) - 1
            yield range(start, stop := max(stop, start + 1))
            start = stop

    def run(self, positions: range, blocks: NDArray[np.int64] | None = None) -> Run:
        """`blocks` are the indices of all the recorded blocks, where they are a sample."""
        outline, (start, stop) = self._outline, (positions.start, positions.stop)
        cells = range(outline.cells_before[start], outline.cells_before[stop])
        return Run(
            self.schema,
            positions,
            None if blocks is None else blocks[start:stop],
            int(outline.events_before[stop] - outline.events_before[start]),
            len(cells) * CELL_BYTES,
            tabulate(self.layout),
            outline.origins,
            self.source.part(range(start * self.shape[1], stop * self.shape[1]), cells),
        )

    def decode(
        self,
        run: range,
        fields: Sequence[str] | None = None,
        window: range = ALL_EVENTS,
        blocks: NDArray[np.int64] | None = None,
    ) -> Batch:
        return self.run(run, blocks).decode(fields, window)

    @property
    def _outline(self) -> _Outline:
        if (outline := self._kept_outline) is None:
            outline = self._kept_outline = _Outline(self.source, self.schema, self.shape[0])
            _outlined.append(weakref.ref(self))
            if len(_outlined) > _KEPT_OUTLINES and (oldest := _outlined.popleft()()):
                oldest._kept_outline = None
        return outline
