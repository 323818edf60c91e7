"""A launch's memory accesses, counted by time and place: the data of a DMAT."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from neutrino_lab.analysis import packed_accesses as column
from neutrino_lab.analysis.access_counting import AccessFilter, Counting
from neutrino_lab.analysis.address_axis import AddressAxis
from neutrino_lab.analysis.batching import active_client, map_batches
from neutrino_lab.analysis.compiling import Integers
from neutrino_lab.analysis.frequency import sm_frequency
from neutrino_lab.analysis.meanings import AccessFields, access_fields
from neutrino_lab.analysis.packed_accesses import Packed, distinct, pack, touched_pages
from neutrino_lab.analysis.required import required_schema
from neutrino_lab.analysis.time_bases import TimeBase
from neutrino_lab.errors import TraceError
from neutrino_lab.trace import Batch, Launch
from neutrino_lab.trace.flat import available_bytes
from neutrino_lab.trace.threads import core_count, in_parallel

EVERYTHING = AccessFilter()
_SECTOR_BYTES, _PAGE_BYTES = 32, 4096
_WANTED_PAGES = 256
_FEW_EVENTS = 1 << 16
_PAGES_BEFORE_MERGING = 1 << 22


@dataclass(frozen=True)
class Part:
    """A run of blocks, with bounds on its accesses. `packed` is None where it was not kept."""

    run: range
    times: dict[TimeBase, range]
    addresses: range
    packed: Packed | None


class Accesses:
    """Every lane's access, and each 16 bytes of a copy. `unknown_copies` have no shape to count.

    `widths` are those of the narrowest and the widest access. The timer is derived: it is the
    warp's start on that timer, plus its cycles at `frequency`.
    """

    def __init__(self, launch: Launch, name: str, fields: AccessFields, cache_bytes: int) -> None:
        self.launch, self.name, self.fields = launch, name, fields
        self.frequency, self.warps = sm_frequency(launch), launch.warps(name)
        self.lane_count = self.unknown_copies = 0
        self.widths = (column.PIECE_BYTES, 0)
        self.sites: set[int] = set()
        self._parts: list[Part] = []

        is_small = fields.is_shared or self.warps.event_count.sum() <= _FEW_EVENTS
        self._grain = _SECTOR_BYTES if is_small else _PAGE_BYTES
        frequency, keep = self.frequency.cycles_per_tick, cache_bytes > 0
        survey = partial(_survey, fields, self._grain, frequency, keep)
        pages = [np.empty(0, np.int64)]
        for part, found in map_batches(launch, name, fields.names, survey):
            self.lane_count += found.lanes
            self.unknown_copies += found.unknown_copies
            self.widths = min(self.widths[0], found.narrowest), max(self.widths[1], found.widest)
            self.sites.update(found.sites.tolist())
            pages.append(found.pages)
            if sum(map(len, pages[1:])) > max(_PAGES_BEFORE_MERGING, len(pages[0])):
                pages = [distinct(np.concatenate(pages))]
            cache_bytes -= sum(array.nbytes for array in part.packed or ())
            if found.lanes:
                self._parts.append(part if cache_bytes >= 0 else replace(part, packed=None))
        self._pages = distinct(np.concatenate(pages))

    def axis(self, page_bytes: int = 0) -> AddressAxis:
        """The touched memory, in pages of 4 KiB, or less if few, but at least `page_bytes`."""
        size, pages = self._grain, self._pages
        while size < max(page_bytes, _PAGE_BYTES):
            larger = distinct(pages >> 1)
            if size >= page_bytes and len(larger) < _WANTED_PAGES:
                break
            size, pages = 2 * size, larger
        return AddressAxis.around(pages, size)

    def end(self, time: TimeBase) -> int:
        """The first cycle or tick after the last access."""
        return max((part.times[time].stop for part in self._parts), default=0)

    def count(
        self,
        time: TimeBase,
        times: range,
        axis: AddressAxis,
        offsets: range,
        where: AccessFilter = EVERYTHING,
    ) -> Integers:
        """The accesses in each cell, indexed `[offset, time]`. Both steps are powers of two."""
        counting, parts = self.plan(time, times, axis, offsets, where)
        kept = [part for part in parts if part.packed]
        threads = max(min(core_count(), len(kept) // 2), 1)

        def count_share(first: int) -> Integers:
            counts = counting.zeros()
            for part in kept[first::threads]:
                assert part.packed
                counting.add(part.packed, part.run, self._started(part), counts)
            return counts

        counts, *others = in_parallel(count_share, range(threads))
        for share in others:
            counts += share
        runs = [part.run for part in parts if not part.packed]
        count_batch = partial(_count_batch, self.fields, counting)
        for cells, lanes in map_batches(
            self.launch, self.name, self.fields.names, count_batch, runs
        ):
            counts.ravel()[cells] += lanes
        return counts

    def plan(
        self, time: TimeBase, times: range, axis: AddressAxis, offsets: range, where: AccessFilter
    ) -> tuple[Counting, list[Part]]:
        """The question to put to each part, and the parts that may have an answer."""
        for span in (times, offsets):
            if span.step.bit_count() != 1 or (span.stop - span.start) % span.step or span.step < 0:
                raise TraceError(f"Cells must be whole, and a power of two wide, unlike {span}.")
        first, last = axis.addresses([offsets.start, offsets.stop - 1]).tolist()
        addresses = _common(range(first, last + 1), where.addresses)
        kept = np.ones(len(self.launch.recorded_blocks), np.bool_)
        if where.blocks is not None:
            kept &= np.isin(self.launch.recorded_blocks, where.blocks)
        if where.sms is not None:
            if "sm" in self.launch.info.unrecorded:
                raise TraceError("This trace did not record SMs, so it cannot be filtered by them.")
            kept &= np.isin(self.warps.sm[:, 0], where.sms)
        frequency = self.frequency.cycles_per_tick if time == "timer" else None
        parts = [
            part
            for part in self._parts
            if _common(part.times[time], times)
            and _common(part.addresses, addresses)
            and kept[part.run.start : part.run.stop].any()
        ]
        return Counting(times, offsets, addresses, axis, frequency, where, kept), parts

    def hits(self, counting: Counting, parts: Iterable[Part]) -> Iterator[tuple[range, Integers]]:
        """Each run of blocks in which something counts, and which of its events do."""
        records, counts = self.launch.warp_records(self.name), np.zeros((1, 1), np.int64)
        for part in parts:
            packed = part.packed or pack(records.decode(part.run, self.fields.names), self.fields)
            hits = np.zeros(len(packed.cycles), np.bool_)
            counting.add(packed, part.run, self._started(part), counts, hits)
            if hits.any():
                yield part.run, np.flatnonzero(hits)

    def _started(self, part: Part) -> Integers:
        return self.warps.start_time[part.run.start : part.run.stop]


def accesses(launch: Launch, name: str = "dmat", *, cache_bytes: int | None = None) -> Accesses:
    """The launch's accesses, ready to be counted: those of `dmat`, or of a map like it.

    What does not fit in `cache_bytes` is decoded again for each count. The default is a third of
    the available memory, and nothing while a Dask client is active, whose cluster then counts.
    """
    if (fields := access_fields(required_schema(launch, name))) is None:
        raise TraceError(
            f"Map '{name}' holds no accesses. Save nl.elapsed() and nl.addr: in a thread-level "
            "map, or in a warp-level map with nl.addr in a per_lane field."
        )
    if cache_bytes is None:
        cache_bytes = 0 if active_client() else available_bytes() // 3
    return Accesses(launch, name, fields, cache_bytes)


@dataclass(frozen=True)
class _Found:
    lanes: int
    unknown_copies: int
    narrowest: int
    widest: int
    sites: Integers
    pages: Integers


def _survey(
    fields: AccessFields, grain: int, frequency: float, keep: bool, batch: Batch
) -> tuple[Part, _Found]:
    packed = pack(batch, fields)
    pages, patterns = touched_pages(packed, grain), packed.patterns
    uses = np.bincount(packed.pattern, minlength=len(patterns))
    found = _Found(
        int(uses @ patterns[:, column.LANES]),
        int(uses @ patterns[:, column.UNKNOWN]),
        int(patterns[:, column.NARROWEST].min(initial=column.PIECE_BYTES)),
        int(patterns[:, column.WIDEST].max(initial=0)),
        distinct(patterns[:, column.SITE]),
        pages,
    )
    if not found.lanes:
        return Part(batch.run, {}, range(0), None), found
    busy = np.flatnonzero(np.diff(packed.bounds))
    started = batch.warps.start_time.ravel()[busy]
    lasts = np.maximum.reduceat(packed.cycles, packed.bounds[busy])
    times: dict[TimeBase, range] = {
        "cycles": range(int(packed.cycles.min()), int(lasts.max()) + 1),
        "timer": range(int(started.min()), int((started + np.rint(lasts / frequency)).max()) + 1),
    }
    addresses = range(int(pages[0]) * grain, (int(pages[-1]) + 1) * grain)
    return Part(batch.run, times, addresses, packed if keep else None), found


def _count_batch(
    fields: AccessFields, counting: Counting, batch: Batch
) -> tuple[NDArray[np.intp], Integers]:
    counts = counting.zeros()
    counting.add(pack(batch, fields), batch.run, batch.warps.start_time, counts)
    cells = np.flatnonzero(counts.ravel() != 0)
    return cells, counts.ravel()[cells]


def _common(first: range, second: range | None) -> range:
    if second is None:
        return first
    return range(max(first.start, second.start), min(first.stop, second.stop))
