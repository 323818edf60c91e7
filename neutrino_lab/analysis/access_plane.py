"""The accesses of a DMAT with its axes and filter fixed: as images, and as records."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from neutrino_lab.analysis.access_counting import AccessFilter
from neutrino_lab.analysis.access_index import EVERYTHING, Accesses
from neutrino_lab.analysis.address_axis import AddressAxis
from neutrino_lab.analysis.compiling import Integers
from neutrino_lab.analysis.lane_clocks import with_one_clock
from neutrino_lab.analysis.packed_accesses import PIECE_BYTES
from neutrino_lab.analysis.reporting import tracked
from neutrino_lab.analysis.time_bases import TimeBase
from neutrino_lab.errors import TraceError
from neutrino_lab.trace.attributes import sampling_attributes
from neutrino_lab.trace.fields import exact_dtype, shown_name, value_names
from neutrino_lab.trace.flat import available_bytes

_POSITION = ("grid", "warp", "event", "lane")
# Wide windows of this many accesses are sums of the cells of one fine image of them all.
_MANY_LANES = 1 << 25
_FINE_COLUMNS, _FINE_ROWS = 4096, 1024


def power_of_two(at_least: float) -> int:
    return 1 << max(int(np.ceil(at_least)) - 1, 0).bit_length()


@dataclass(frozen=True)
class AccessPlane:
    """Time runs along one axis, in cycles or ticks, and the offsets of `axis` along the other."""

    accesses: Accesses
    time: TimeBase
    axis: AddressAxis
    where: AccessFilter = EVERYTHING

    def count(self, times: range, offsets: range) -> Integers:
        """As `Accesses.count`. Cells start at multiples of their size."""
        columns, rows = self._fine_cells
        is_wide = times.step >= columns.step and offsets.step >= rows.step
        if not is_wide or self.accesses.lane_count < _MANY_LANES:
            return self.accesses.count(self.time, times, self.axis, offsets, self.where)
        return _sum_rows(_sum_rows(self._fine_image, rows, offsets).T, columns, times).T

    def records(self, times: range, offsets: range) -> pd.DataFrame:
        """The rows of `launch.records` that lie in a window. A copy does if any of its bytes do."""
        frames, room = [], available_bytes() // 3
        for frame in self.each_records(times, offsets):
            frames.append(frame)
            if (room := room - int(frame.memory_usage().sum())) < 0:
                raise TraceError(
                    f"The selection has {sum(map(len, frames)):,} records or more, too many for "
                    "the memory available. Zoom in, or filter it."
                )
        launch, name = self.accesses.launch, self.accesses.name
        frame = pd.concat(frames, ignore_index=True) if frames else launch.records(name, blocks=[])
        frame.attrs.update(sampling_attributes(launch))
        return frame

    def each_records(
        self, times: range, offsets: range, most_events: int | None = None
    ) -> Iterator[pd.DataFrame]:
        """`records`, for one run of blocks at a time, and at most this many events of each."""
        launch, fields = self.accesses.launch, self.accesses.fields
        counting, parts = self.accesses.plan(self.time, times, self.axis, offsets, self.where)
        records = launch.warp_records(self.accesses.name)
        for run, events in self.accesses.hits(counting, tracked(parts, len(parts))):
            batch, events = with_one_clock(records.decode(run), fields.clock), events[:most_events]
            addresses = batch.fields[fields.address][events].view(np.int64)
            kept = (addresses >= counting.addresses.start) & (addresses < counting.addresses.stop)
            if fields.size:
                sizes = batch.fields[fields.size][events]
                rows = batch.fields["rows"][events, None] if fields.has_shape else 1
                kept = np.where((sizes > PIECE_BYTES) | (rows > 1), True, kept & (sizes > 0))
            index, lane = np.nonzero(kept & batch.active[events])
            event = events[index]
            grid = launch.recorded_blocks[batch.position[event]]
            places = grid, batch.warp[event], batch.event[event], lane
            frame = pd.DataFrame(dict(zip(_POSITION, places, strict=True)))
            for field in records.schema.fields:
                values = batch.fields[field.name]
                values = values[event, lane] if values.ndim == 2 else values[event]
                names = value_names(field, launch.code)
                frame[shown_name(field, records.schema, _POSITION)] = (
                    pd.Categorical.from_codes(values, pd.Index(names))
                    if names
                    else values.astype(exact_dtype(field))
                )
            yield frame

    @cached_property
    def _fine_cells(self) -> tuple[range, range]:
        return (
            _cells(self.accesses.end(self.time), _FINE_COLUMNS),
            _cells(self.axis.size, _FINE_ROWS),
        )

    @cached_property
    def _fine_image(self) -> Integers:
        columns, rows = self._fine_cells
        return self.accesses.count(self.time, columns, self.axis, rows, self.where)


def _cells(end: int, most: int) -> range:
    step = power_of_two(end / most)
    return range(0, max(-(-end // step), 1) * step, step)


def _sum_rows(image: Integers, fine: range, coarse: range) -> Integers:
    """`image` has a row for each of `fine`, and the result for each of `coarse`."""
    factor, first = coarse.step // fine.step, coarse.start // fine.step
    sums = np.zeros((len(coarse), image.shape[1]), np.int64)
    for row in range(len(coarse)):
        low, high = (max(first + n * factor, 0) for n in (row, row + 1))
        image[low:high].sum(0, out=sums[row])
    return sums
