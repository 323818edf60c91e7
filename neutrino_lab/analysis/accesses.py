"""A launch's memory accesses as weighted points of time and page: the data of a DMAT."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from neutrino_lab.analysis.address_axis import AddressAxis
from neutrino_lab.analysis.frequency import sm_frequency
from neutrino_lab.analysis.meanings import AccessFields, access_fields
from neutrino_lab.analysis.page_points import page_points
from neutrino_lab.analysis.required import required_schema
from neutrino_lab.analysis.time_bases import TIME_BASES, TimeBase, event_times
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Launch
from neutrino_lab.trace.attributes import sampling_attributes

Columns = dict[str, NDArray[Any]]

_SECTOR_BYTES = 32
_AUTOMATIC_PAGE_BYTES = (4096, 2048, 1024, 512, 256, 128, 64)
_WANTED_PAGES = 256
# Large enough to hide the cost of a call to datashader, small enough to merge in little memory.
_POINTS_PER_PART = 1 << 21


@dataclass
class _Part:
    """The points of some runs of blocks. `points` is None where they are decoded on demand."""

    runs: list[range]
    spans: dict[str, range]
    points: pd.DataFrame | None


class PageAccesses:
    """Points with the columns `cycles`, `timer`, `row` and `lanes`, in frames of bounded size.

    A point stands for the `lanes` lanes of one access that hit the page in `row` of `axis`.
    A copy counts as a lane for each 16 bytes. `timer` is derived: it is the warp's start on that
    timer, plus `cycles` at `frequency`.
    """

    def __init__(
        self, launch: Launch, name: str, fields: AccessFields, page_bytes: int, cache_bytes: int
    ) -> None:
        self.launch, self.name, self.fields = launch, name, fields
        self.frequency = sm_frequency(launch)
        self.lane_count = 0
        self.has_copies = False
        self._records = launch.warp_records(name)
        self._unknown_by_run: dict[range, int] = {}
        self._page_bytes = page_bytes
        self._parts: list[_Part] = []

        # Rows are known only once every page has been seen, so kept points wait with their pages.
        touched: NDArray[np.int64] = np.empty(0, np.int64)
        kept: list[tuple[_Part, Columns]] = []
        for runs, columns in self._decode(self._records.block_runs()):
            self.lane_count += int(columns["lanes"].sum())
            touched = np.union1d(touched, pd.unique(columns["page"]))
            spans = {name: _span(columns[name]) for name in (*TIME_BASES, "page")}
            self._parts.append(part := _Part(runs, spans, None))
            cache_bytes -= sum(column.nbytes for column in columns.values())
            if cache_bytes >= 0:
                kept.append((part, columns))
        self.axis = AddressAxis.around(touched, page_bytes)
        for part in self._parts:
            pages = part.spans.pop("page")
            part.spans["row"] = _span(self.axis.rows(np.array([pages[0], pages[-1]])))
        while kept:
            part, columns = kept.pop()
            part.points = self._frame(columns)

    @property
    def unknown_copies(self) -> int:
        """The copies whose shape is unknown. They have no points."""
        return sum(self._unknown_by_run.values())

    def end(self, time: TimeBase) -> int:
        """The first cycle or tick after the last access."""
        return max((part.spans[time].stop for part in self._parts), default=0)

    def frames(self, **window: range) -> Iterator[pd.DataFrame]:
        """All points. With ranges of `cycles`, `timer` or `row`, frames outside are passed over."""
        for part in self._parts:
            if not all(_overlap(part.spans[name], span) for name, span in window.items()):
                continue
            if part.points is not None:
                yield part.points
            else:
                yield from (self._frame(columns) for _, columns in self._decode(part.runs))

    def _decode(self, runs: Iterable[range]) -> Iterator[tuple[list[range], Columns]]:
        """Merge runs of blocks until they have enough points for a part."""
        group: list[tuple[range, Columns]] = []
        points = 0
        for run in runs:
            group.append((run, columns := self._batch_columns(run)))
            points += len(columns["lanes"])
            if points >= _POINTS_PER_PART:
                yield _merge(group)
                group, points = [], 0
        if points:
            yield _merge(group)

    def _batch_columns(self, run: range) -> Columns:
        batch = self._records.decode(run, self.fields.names)
        points, self._unknown_by_run[run] = page_points(batch, self.fields, self._page_bytes)
        self.has_copies |= points.has_copies
        times = event_times(batch, self.fields.clock, self.frequency)
        columns: Columns = {base: _narrow(values)[points.event] for base, values in times.items()}
        return columns | {"page": points.page, "lanes": points.lanes}

    def _frame(self, columns: Columns) -> pd.DataFrame:
        rows = _narrow(self.axis.rows(columns["page"]))
        times: Columns = {name: columns[name] for name in TIME_BASES}
        frame = pd.DataFrame(times | {"row": rows, "lanes": columns["lanes"]}, copy=False)
        frame.attrs.update(sampling_attributes(self.launch))
        return frame


def page_accesses(
    launch: Launch, name: str = "dmat", *, page_bytes: int | None = None, cache_bytes: int = 1 << 30
) -> PageAccesses:
    """Which pages the launch's accesses hit, and when: by `dmat`, or by a map like it.

    `page_bytes` is a power of two from 32. The default is 4096, or less for a launch that
    touches few such pages. Points beyond `cache_bytes` are decoded again whenever they are read.
    """
    if (fields := access_fields(required_schema(launch, name))) is None:
        raise TraceError(
            f"Map '{name}' holds no accesses. Save nl.elapsed() in a warp-level map, with nl.addr "
            "in a per_lane field."
        )
    if page_bytes is None:
        page_bytes = _automatic_page_bytes(launch, name, fields)
    if not isinstance(page_bytes, int) or page_bytes < _SECTOR_BYTES or page_bytes.bit_count() > 1:
        raise TraceError(
            f"page_bytes must be a power of two from {_SECTOR_BYTES}, not {page_bytes!r}."
        )
    return PageAccesses(launch, name, fields, page_bytes, cache_bytes)


def _automatic_page_bytes(launch: Launch, name: str, fields: AccessFields) -> int:
    """The largest size that gives enough rows for a picture, judging by the first batch."""
    batch = next(launch.batches(name, fields.names))
    # Further blocks touch further pages, except in shared memory.
    batch_count = 1 if fields.is_shared else len(launch.recorded_blocks) / len(batch.run)
    for size in _AUTOMATIC_PAGE_BYTES:
        if len(pd.unique(page_points(batch, fields, size)[0].page)) * batch_count >= _WANTED_PAGES:
            return size
    return _SECTOR_BYTES


def _merge(group: list[tuple[range, Columns]]) -> tuple[list[range], Columns]:
    runs, batches = zip(*group, strict=True)
    return list(runs), {name: np.concatenate([b[name] for b in batches]) for name in batches[0]}


def _narrow(values: NDArray[np.int64]) -> NDArray[Any]:
    return values.astype(np.int32) if np.abs(values).max(initial=0) < 1 << 31 else values


def _span(values: NDArray[Any]) -> range:
    return range(int(values.min()), int(values.max()) + 1)


def _overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop
