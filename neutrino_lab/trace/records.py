"""The records of one map in one launch."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.probes.layout import CELL_BYTES, BufferPlan, MapLayout
from neutrino_lab.probes.schema import MapSchema
from neutrino_lab.trace.batch import Batch, Warps
from neutrino_lab.trace.cell_tables import tabulate
from neutrino_lab.trace.compaction import Slabs, Written
from neutrino_lab.trace.run import ALL_EVENTS, Run
from neutrino_lab.trace.streams import Cells, Counts, Heads, Streams, StreamSource, total
from neutrino_lab.trace.warp_starts import Origins, origins_of, warps_of

#: A batch holds at most this many events, unless a single block has more.
BATCH_EVENTS = 1 << 16
#: Only this many maps keep their outlines, so reading through a long trace takes bounded memory.
_KEPT_OUTLINES = 16
#: To pass over this many warps costs about as much as to start again after them.
_GAP_WARPS = 1 << 12

_outlined: deque[weakref.ref[MapRecords]] = deque()


class _Outline:
    """What it takes to cut blocks into runs: values for each warp, and none for each event."""

    def __init__(self, source: StreamSource, layout: MapLayout, positions: range) -> None:
        self.heads, self._layout, self._positions = source.heads(), layout, positions
        self.warps: Warps | None = None

    def block_runs(self, within: range, max_events: int) -> Iterator[range]:
        totals, first, start = self._events_before, self._positions.start, within.start
        while start < within.stop:
            fitting = int(totals.searchsorted(totals[start - first] + max_events, "right")) - 1
            yield range(start, start := min(max(first + fitting, start + 1), within.stop))

    def run(
        self,
        source: StreamSource,
        positions: range,
        origins: Origins,
        blocks: NDArray[np.int64] | None = None,
    ) -> Run:
        start, stop = (end - self._positions.start for end in (positions.start, positions.stop))
        cells = range(self._cells_before[start], self._cells_before[stop])
        size = len(self.heads.stamp) // len(self._positions)
        return Run(
            self._layout.schema,
            positions,
            None if blocks is None else blocks[positions.start : positions.stop],
            int(self._events_before[stop] - self._events_before[start]),
            len(cells) * CELL_BYTES,
            tabulate(self._layout),
            origins,
            source.part(range(start * size, stop * size), cells),
        )

    @cached_property
    def _cells_before(self) -> Counts:
        return self._before_each_block(self.heads.cell_count)

    @cached_property
    def _events_before(self) -> Counts:
        return self._before_each_block(self.heads.event_count)

    def _before_each_block(self, counts: Counts) -> Counts:
        by_block = counts.reshape(len(self._positions), -1)
        if not counts.strides[0]:
            return np.arange(len(by_block) + 1) * total(by_block[0])
        return np.concatenate([[0], np.einsum("bw->b", by_block).cumsum()])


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
        self._origins: Origins | None = None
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
        load = Written(layout, plan, map_index, cells, dropped)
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
            self._dropped = total(self.source.heads().dropped)
        return self._dropped

    @property
    def origins(self) -> Origins:
        if self._origins is None:
            if isinstance(content := self._content, Written | Slabs):
                self._origins = content.origins()
            else:
                headers = np.stack(self.heads[:2], 1, dtype=np.int64)
                self._origins = origins_of(headers.view(np.uint32))
        return self._origins

    @property
    def heads(self) -> Heads:
        return self._outline.heads

    @property
    def warps(self) -> Warps:
        origins, outline = self.origins, self._outline
        if outline.warps is None:
            outline.warps = warps_of(outline.heads, self.schema, self.shape[0], origins)
        return outline.warps

    def block_runs(self, max_events: int = BATCH_EVENTS) -> Iterator[range]:
        """Split the recorded blocks into runs, each of which `decode` reads on its own."""
        return self._outline.block_runs(range(self.shape[0]), max_events)

    def run(self, positions: range, blocks: NDArray[np.int64] | None = None) -> Run:
        """`blocks` are the indices of all the recorded blocks, where they are a sample."""
        origins = self.origins
        return self._outline.run(self.source, positions, origins, blocks)

    def runs_over(self, positions: NDArray[np.int64], origins: Origins) -> Iterator[Run]:
        """Runs that cover these ascending positions, and may hold others between them.

        A few blocks of a map that is still in its launch's buffer are read without the rest.
        """
        size, content = self.shape[1], self._content
        gaps = np.flatnonzero(np.diff(positions) > 1 + _GAP_WARPS // size)
        groups = np.split(positions, gaps + 1) if len(positions) else []
        spans = [range(group[0], group[-1] + 1) for group in groups]
        is_few = sum(map(len, spans)) <= self.shape[0] // 4
        for span in spans:
            if is_few and isinstance(content, Written):
                source = content.compact(range(span.start * size, span.stop * size))
                outline = _Outline(source, self.layout, span)
            else:
                source, outline = self.source, self._outline
            for run in outline.block_runs(span, BATCH_EVENTS):
                first, last = positions.searchsorted([run.start, run.stop])
                if first < last:
                    yield outline.run(
                        source, range(positions[first], positions[last - 1] + 1), origins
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
            outline = self._kept_outline = _Outline(self.source, self.layout, range(self.shape[0]))
            _outlined.append(weakref.ref(self))
            if len(_outlined) > _KEPT_OUTLINES and (oldest := _outlined.popleft()()):
                oldest._kept_outline = None
        return outline
